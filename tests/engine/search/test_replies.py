import pytest
from hypothesis import given
from hypothesis import strategies as st

from regraft.engine.plan import Plan
from regraft.engine.proposers import proposal, replies
from regraft.engine.proposers.proposal import BadProposal
from regraft.files import File

PARENT = {"a.md": File(b"one\ntwo\nthree\n"), "b.sh": File(b"x\nx\n", executable=True)}


def patch(old, new):
    return f"<<<<<<< SEARCH\n{old}=======\n{new}>>>>>>> REPLACE\n"


def read(reply, parent=PARENT):
    return replies.read(reply, parent, ["a.md"])


@pytest.mark.parametrize(
    ("reply", "content"),
    [
        ("```markdown\nnew\n```", "new\n"),
        ("Sure!\r\n~~~\r\nnew\r\n~~~\r\nDone.", "new\n"),
        ("  ```\n  new\n    in\n  ```", "new\n  in\n"),
        ("````\n```\ninner\n```\n````", "```\ninner\n```\n"),
        ("```md\nRun:\n```sh\nls\n```\nEnd\n```", "Run:\n```sh\nls\n```\nEnd\n"),
        ("**FILE: `./a.md`**\n\n```\nnew\n```", "new\n"),
        ("```\n" + patch("two\n", "2\nII\n") + patch("three\n", "") + "```", "one\n2\nII\n"),
    ],
)
def test_what_a_reply_means(reply, content):
    assert read(reply).files == PARENT | {"a.md": File(content.encode())}


@pytest.mark.parametrize(
    ("reply", "why"),
    [
        ("", "no fenced block"),
        ("I cannot help with that.", "no fenced block"),
        ("```\nhalf a fi", "never closed"),
        ("```\n\n```", "empty"),
        ("```\nold\n```\nbecomes\n```\nnew\n```", "2 fenced blocks"),
        ("FILE: a.md\n```\n1\n```\nFILE: a.md\n```\n2\n```", "twice"),
        ("```\none\n# ... rest of the file unchanged\n```", "leaves part"),
        ("```diff\n@@ -1 +1 @@\n-one\n+1\n```", "a patch in another form"),
        ("```\n" + patch("four\n", "4\n") + "```", "exactly once"),
        ("```\n" + patch("tw\n", "2\n") + "```", "exactly once"),
        ("```\n" + patch("", "2\n") + "```", "exactly once"),
        ("FILE: b.sh\n```\n" + patch("x\n", "y\n") + "```", "exactly once"),
        ("```\n<<<<<<< SEARCH\ntwo\n=======\n2\n```", "lacks a marker"),
        ("```\none\n" + patch("two\n", "2\n") + "```", "outside"),
        ("DELETE: nothing", "no file"),
    ],
)
def test_what_is_refused(reply, why):
    with pytest.raises(BadProposal, match=why):
        read(reply)


def test_several_files_keep_their_modes_and_line_ends():
    parent = PARENT | {"w.txt": File(b"\xef\xbb\xbfa\r\nb\r\n")}
    reply = (
        "Why.\nFILE: b.sh\n```\ny\n```\nDELETE: a.md\nFILE: w.txt\n```\n"
        + patch("a\n", "c\n")
        + "```"
    )
    made = read(reply, parent)
    assert made.files == {"b.sh": File(b"y\n", True), "w.txt": File(b"\xef\xbb\xbfc\r\nb\r\n")}
    assert made.rationale == "Why."


@given(st.lists(st.sampled_from(["`", "```", "~~~", "\n", "a", " ", "FILE: x", "é"])).map("".join))
def test_any_content_survives_the_fence_that_we_show_it_in(body):
    content = f"start\n{body}\nend\n"
    fence = replies.fence_for(content)
    assert read(f"{fence}text\n{content}{fence}").files["a.md"].data.decode() == content


@pytest.mark.parametrize(
    ("edit", "why"),
    [
        ({"b.sh": b"y"}, "not editable"),
        ({"../d/x": b"y"}, "inside the source root"),
        ({"/d/x": b"y"}, "inside the source root"),
        ({"d//x": b"y"}, "not editable"),
        ({"dx": b"y"}, "not editable"),
        ({"d/.env": b"y"}, "credential"),
        ({"d/.git/hooks/pre-commit": b"y"}, "tool's own folder"),
        ({"a.md/x": b"y"}, "both a file and a folder"),
        ({"a.md": b"one\r\ntwo\r\nthree\r\n\r\n"}, "changes nothing"),
        ({"a.md": b"one\n" + b"y" * 101}, "101 bytes"),
    ],
)
def test_the_bounds_on_every_proposal(edit, why):
    plan = Plan(
        objective="",
        editable=("a.md", "d"),
        harness={"kind": "callback"},
        grader=None,
        search={"max_changed_bytes": 100},
    )
    proposal.check(plan, PARENT, PARENT | {"d/new": File(b"fine")})
    with pytest.raises(BadProposal, match=why):
        proposal.check(plan, PARENT, PARENT | {path: File(data) for path, data in edit.items()})


FENCED = "Route it. Reply like this:\n```\nbilling\n```\nBe brief.\n"
CODE = "def f(x):\n    if x:\n        return 1\n    return 0\n"


@pytest.mark.parametrize(
    ("old", "reply", "new"),
    [
        (FENCED, f"```markdown\nNew. {FENCED}```\nWhy.", f"New. {FENCED}"),
        (FENCED, f"````\nNew. {FENCED}```\nWhy.", f"New. {FENCED}"),
        (FENCED, "```\nExample\n```\nbilling\n```\n```", "Example\n```\nbilling\n```\n"),
        (FENCED, f"FILE: a.md\n```\n{FENCED * 2}```", FENCED * 2),
        ("Route it.\n", f"```\n{FENCED}```", FENCED),
        (
            "- Say\n  ```\n  a\n  ```\n",
            "```\n- Say\n  ```\n  b\n  ```\n```",
            "- Say\n  ```\n  b\n  ```\n",
        ),
        ("Route it.\n", "```\nFILE: a.md\nNew.\n```", "New.\n"),
        (
            FENCED,
            "```\n" + patch("billing\n```\n", "sales\n```\n") + "```",
            FENCED.replace("billing", "sales"),
        ),
        (
            CODE,
            "```\n"
            + patch("if x:\n    return 1\n", "if x:\n    if y:\n        return 2\n")
            + "```",
            "def f(x):\n    if x:\n        if y:\n            return 2\n    return 0\n",
        ),
        (CODE, "```\n" + patch("return 1\n", "        return 2\n") + "```", CODE.replace("1", "2")),
        (
            CODE.replace("    ", "\t"),
            "```\n" + patch("    return 0\n", "    if y:\n        return 2\n") + "```",
            "def f(x):\n\tif x:\n\t\treturn 1\n\tif y:\n\t\treturn 2\n",
        ),
        (
            "- a\n",
            "```\n" + patch("    - a\n", "    - a\n      - b\n") + "```",
            "- a\n  - b\n",
        ),
        (
            "one\n",
            "```\n  <<<<<<< SEARCH\n  one\n  =======\n  1\n  >>>>>>> REPLACE\n```",
            "1\n",
        ),
        (
            "Route it. Be very brief. Say no more.\n",
            "```\n" + patch("Be very brief.\n", "Be kind.\n") + "```",
            "Route it. Be kind. Say no more.\n",
        ),
    ],
)
def test_a_right_edit_is_read_despite_fences_and_indentation(old, reply, new):
    assert read(reply, {"a.md": File(old.encode())}).files["a.md"].data.decode() == new


@pytest.mark.parametrize(
    ("old", "reply", "why"),
    [
        (FENCED, "```\nOne way.\n```\nOr else:\n```\nAnother.\n```", "2 fenced blocks"),
        (FENCED, "```\nNew.\n```\nIt then replies\n```\nbilling\n```", "2 fenced blocks"),
        (FENCED, "````\nNew:\n```\nbilling\n```\nBe br", "never closed"),
        ("  x\n    x\n", "```\n" + patch("x\n", "y\n") + "```", "exactly once"),
        (CODE, "```\n" + patch("if x:\nreturn 1\n", "if y:\nreturn 1\n") + "```", "indented"),
    ],
)
def test_what_could_be_read_in_two_ways_is_still_refused(old, reply, why):
    with pytest.raises(BadProposal, match=why):
        read(reply, {"a.md": File(old.encode())})
