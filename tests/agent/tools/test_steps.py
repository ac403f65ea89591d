import json
import random
import re
import tracemalloc

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import TypeAdapter, ValidationError

from regraft.agent.tools import steps
from regraft.agent.tools.failure import ToolFailed

ADAPTER = TypeAdapter(steps.Steps)
read = ADAPTER.validate_python
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text(max_size=8),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=3), inner),
    max_leaves=8,
)
KEYS = st.text(st.characters(codec="utf-8", exclude_characters="'\\"), max_size=6)


def one(value, **step):
    """Returns the value of a single step, run on the argument `x`."""
    given = {} if "template" in step else {"input": "x"}
    return steps.run(read([{"name": "out", **given, **step}]), {"x": value})


def test_the_example_in_the_module_runs_and_survives_being_saved():
    example = ADAPTER.validate_json(steps.__doc__.split("\n\n")[1])
    arguments = {"text": "now at v1.20 here", "package": {"owner": {"name": "Zoë"}}}

    assert steps.inputs(example) == ["text", "package"]
    assert steps.run(example, arguments) == "Zoë ships 1.20"
    assert ADAPTER.validate_json(ADAPTER.dump_json(example)) == example


@pytest.mark.parametrize(
    ("step", "value", "expected"),
    [
        ({"template": '{"a": {"b": {{ x }}}}'}, [1, None], '{"a": {"b": [1, null]}}'),
        ({"template": "{x} $x %s {{{x}}}"}, "{{x}}", "{x} $x %s {{{x}}}"),
        ({"template": ""}, 1, ""),
        ({"regex": r"\d+"}, "a 12 34", "12"),
        ({"regex": r"\d+"}, {"n": 7}, "7"),
        ({"regex": r"é(.)"}, "é日本", "日"),
        ({"regex": r"\C"}, "é", "\ufffd"),
        ({"regex": r"(a)|(b)"}, "b", [None, "b"]),
        ({"regex": r"(?P<z>\w)=(?P<a>\d)"}, "k=1", {"z": "k", "a": "1"}),
        ({"regex": r"(\w)=", "all": True}, "a=1 b=2", ["a", "b"]),
        ({"regex": r"\d*", "all": True}, "é1 é22", ["1", "22"]),
        ({"regex": r"z", "all": True}, "a", []),
        ({"path": "$"}, [1], [1]),
        ({"path": "$.a[-1]"}, {"a": [1, None]}, None),
        ({"path": "$.a[0]"}, '{"a": [true]}', True),
        ({"path": """$['a.b']["it's"]['']"""}, {"a.b": {"it's": {"": 1}}}, 1),
        ({"path": "$[*].n"}, [{"n": 1}, {}, "n", {"n": 2}], [1, 2]),
        ({"path": "$.*[0]"}, {"a": "text", "b": {"0": 1}}, []),
    ],
)
def test_a_step_gives(step, value, expected):
    assert one(value, **step) == expected


@pytest.mark.parametrize(
    ("step", "reason"),
    [
        ({}, "exactly one of"),
        ({"regex": "a", "path": "$", "input": "x"}, "exactly one of"),
        ({"regex": "a"}, "needs an input"),
        ({"template": "a", "input": "x"}, "names its own"),
        ({"path": "$", "input": "x", "all": True}, "only a regex"),
        ({"template": "{{x.__class__}}"}, "only a name"),
        ({"template": "{{x:>999999999}}"}, "only a name"),
        ({"template": "{{bad}}"}, "read before it has run"),
        ({"regex": r"(a)\1", "input": "x"}, "RE2 refuses"),
        ({"regex": r"\pL{1000}", "input": "x"}, "too large"),
        ({"regex": r".{1000}", "input": "x"}, "instructions"),
        ({"regex": "(a)" * 17, "input": "x"}, "over 16 groups"),
        ({"regex": "(?P<n>a)(b)", "input": "x"}, "named and unnamed"),
        *(
            ({"path": path, "input": "x"}, "path that cannot be read")
            for path in ("", "a.b", "$..a", "$[?(@.a)]", "$[0,0]", "$[1:]", "$.a b", "$[[0]0]")
        ),
    ],
)
def test_a_wrong_step_is_refused_by_name(step, reason):
    with pytest.raises(ValidationError, match=f"step 'bad' .*{reason}"):
        read([{"name": "good", "template": "a"}, {"name": "bad", **step}])


@pytest.mark.parametrize(
    "listed",
    [
        [],
        [{"name": f"s{number}", "template": ""} for number in range(steps.MAX_STEPS + 1)],
        [{"name": "a", "template": ""}] * 2,
        [{"name": "a", "template": "{{b}}"}, {"name": "b", "template": ""}],
        [{"name": "a\n", "template": ""}],
        [{"name": "a", "template": "\ud800"}],
        [{"name": "a", "template": "", "shell": "ls"}],
        [{"name": "a", "regex": "a" * 513, "input": "x"}],
    ],
)
def test_a_wrong_list_is_refused(listed):
    with pytest.raises(ValidationError):
        read(listed)


@pytest.mark.parametrize(
    ("step", "value", "reason"),
    [
        ({"template": "{{y}}"}, 1, "needs the argument 'y'"),
        ({"template": "{{x}}"}, "é" * (2**17 + 1), "argument 'x': the value is over 256 KiB"),
        ({"template": "{{x}}"}, ["\ud800"], "argument 'x': the text is not valid Unicode"),
        ({"regex": "z"}, "a", "step 'out': the regex does not match"),
        ({"regex": "a", "all": True}, "a" * 1001, "more than 1,000 times"),
        ({"regex": "((a*))"}, "a" * 2**18, "step 'out': the value is over 256 KiB"),
        ({"regex": "[ab]*a[ab]{900}c"}, "ab" * 2**16, "can search only 22,050 bytes"),
        ({"path": "$.a[1]"}, {"a": [0]}, "there is nothing at"),
        ({"path": "$.a"}, "words", "not JSON"),
        ({"path": "$"}, "[" * 100_000, "not JSON"),
    ],
    ids=lambda each: str(each)[:24].encode(errors="replace").decode(),
)
def test_a_failure_gives_its_reason(step, value, reason):
    with pytest.raises(ToolFailed, match=reason):
        one(value, **step)


def test_a_pattern_that_would_backtrack_for_ever_just_fails_to_match():
    with pytest.raises(ToolFailed, match="does not match"):
        one("a" * 200_000 + "!", regex="^(a+)+$")


def test_matches_that_each_read_the_whole_text_are_cut_short():
    text = "".join(random.Random(0).choices("ab", k=2**18))
    with pytest.raises(ToolFailed, match="processor time"):
        one(text, regex="[ab]*a[ab]{20}c|[ab]", all=True)


def test_doubling_stops_at_the_limit():
    doubling = [{"name": f"s{n + 1}", "template": f"{{{{s{n}}}}}" * 2} for n in range(32)]
    with pytest.raises(ToolFailed, match="step 's19': the value is over 256 KiB"):
        steps.run(read(doubling), {"s0": "a"})


def test_a_text_that_is_too_long_is_never_built():
    tracemalloc.start()
    try:
        with pytest.raises(ToolFailed, match="over 256 KiB"):
            one("a" * 2**18, template="{{x}}" * 3000)
        assert tracemalloc.get_traced_memory()[1] < 4 * 2**20
    finally:
        tracemalloc.stop()


@given(st.text().filter(lambda text: "{{" not in text + "{"), st.text())
def test_a_template_inserts_text_as_it_is(around, text):
    assert one(text, template=around + "{{x}}" + around) == around + text + around


@given(st.lists(KEYS | st.integers(0, 3), min_size=1, max_size=6), VALUES, st.booleans())
def test_a_path_finds_what_was_put_there(route, leaf, as_text):
    value = leaf
    for key in reversed(route):
        value = {key: value} if isinstance(key, str) else [*[None] * key, value]
    path = "$" + "".join(f"['{key}']" if isinstance(key, str) else f"[{key}]" for key in route)

    assert one(json.dumps(value) if as_text else value, path=path) == leaf


@given(st.text("ab1é \n"), st.sampled_from(["[aé]+", "a(.)", "(a|é)(b*)", "(?m)^.", "b|b1"]))
def test_matches_agree_with_pythons(text, regex):
    expected = [list(each) if isinstance(each, tuple) else each for each in re.findall(regex, text)]
    assert one(text, regex=regex, all=True) == expected


@given(
    st.sampled_from(["template", "regex", "path"]),
    st.lists(st.sampled_from([*"$.*[]()'\\x0{}é", "{{x}}", "[*]", "$.x"]), max_size=5).map("".join),
    VALUES,
)
def test_any_step_is_refused_or_fails_or_gives_json(kind, text, value):
    try:
        output = one(value, **{kind: text})
    except (ValidationError, ToolFailed):
        return
    assert json.loads(json.dumps(output)) == output
