from hypothesis import given
from hypothesis import strategies as st

from regraft.engine.edits.edit_set import EditSet, Values, best
from regraft.files import File

NONE = frozenset()
TREES = st.dictionaries(
    st.sampled_from("fg"),
    st.builds(
        File,
        st.lists(st.sampled_from([b"a", b"b", b"c", b"\n", b"\n"])).map(b"".join),
        st.booleans(),
    ),
)


def tree(text):
    return {"f": File(text.encode())}


def woven(root, *edits):
    edit_set = EditSet(tree(root))
    for edit in edits:
        edit_set.add(NONE, tree(edit))
    return edit_set


@given(TREES, st.lists(st.tuples(st.integers(0, 9), TREES), max_size=6))
def test_every_proposal_is_read_back_exactly_whatever_came_after(root, proposals):
    edit_set = EditSet(root)
    made = [(NONE, root)]
    for parent, edited in proposals:
        made.append((edit_set.add(made[parent % len(made)][0], edited), edited))
    for edits, edited in made:
        assert edit_set.render(edits) == edited


def test_lines_added_at_the_same_place_merge():
    for ending in ("", "\n"):
        edit_set = woven(f"base{ending}", *(f"base\n{n}{ending}" for n in "xyz"))
        assert edit_set.render(frozenset({0, 2})) == tree(f"base\nx\nz{ending}")
        assert best(edit_set, Values([1, 1, 1], [])) == {0, 1, 2}


def test_edits_to_different_lines_merge_and_to_the_same_line_do_not():
    edit_set = woven(
        "a\nb\nc\n", "A\nb\nc\n", "a\nb\nC\n", "Z\nb\nc\n", "a\nb\nc\nd\n", "a\nb\nc\nd\n"
    )
    assert edit_set.render(best(edit_set, Values([1, 1, 2, 1, 1], []))) == tree("Z\nb\nC\nd\n")


def test_an_edit_of_an_edit_brings_it_along():
    edit_set = woven("a\n", "a\nb\nc\n")
    edit_set.add(frozenset({0}), tree("a\nB\nc\n"))
    assert best(edit_set, Values([-1, 2], [])) == {0, 1}
    assert best(edit_set, Values([-3, 2], [])) == NONE


def test_pairs_that_cancel_are_split_and_pairs_that_need_each_other_joined():
    edit_set = woven("a\n", "a\nx\n", "a\ny\n")
    assert best(edit_set, Values([2, 3, -5], [(0, 1)])) == {1}
    assert best(edit_set, Values([-1, -1, 5], [(0, 1)])) == {0, 1}
