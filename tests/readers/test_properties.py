"""Whatever happens to a file, its reader gives a result or a message that a person can use."""

import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from regraft.errors import InputError
from regraft.targets.review.leads import Unreadable
from tests.readers.samples import READERS

# A text in quotes, a word or a number, or any one mark.
TOKEN = re.compile(r'"(?:[^"\\\n]|\\.)*"|[\w.-]+|.', re.DOTALL)
ODD = (
    *("", "\n", "\r", "\0", "\t", '"', "'", ",", ";", "#", "---\n", "\ufeff", "\udcff", "*a", "&a"),
    *("null", "true", "0", "-1", "1.5", "1e999", "nan", "NaN", "9" * 400, "9" * 5000, "2026-01-31"),
    *('""', '" "', '".."', '"/"', '"~nobody/x"', '"\\u0000"', '"\\ud83d"', f'"{"x" * 5000}"'),
    *("[]", "{}", "[[]]", "[{}]", "[1]", "[null]", '{"a": 1}', "{a = 1}", '["a", "a"]'),
    *("[" * depth + "]" * depth for depth in (150, 700, 5000)),
)


def damaged(text):
    """The text with a few of its tokens replaced, and perhaps cut off."""
    tokens = TOKEN.findall(text)
    values = [at for at, token in enumerate(tokens) if len(token) > 1 or token.isalnum()]
    places = st.sampled_from(values) | st.integers(0, len(tokens) - 1)
    edits = st.dictionaries(places, st.sampled_from([*ODD, *tokens[:20]]), min_size=1, max_size=2)
    ends = st.sampled_from([None, None, None]) | st.integers(0, len(text))

    def apply(edits, end):
        edited = "".join(edits.get(at, token) for at, token in enumerate(tokens))
        return edited[:end].encode(errors="surrogateescape")

    return st.builds(apply, edits, ends)


@pytest.mark.parametrize("examples", [8, pytest.param(150, marks=pytest.mark.slow)])
@pytest.mark.parametrize("name", READERS)
def test_a_damaged_file_is_read_or_refused_in_a_few_lines(project, name, examples):
    @settings(max_examples=examples)
    @given(damaged(READERS[name].text))
    def check(data):
        (project / name).write_bytes(data)
        try:
            READERS[name].read(project / name)
        except (InputError, Unreadable) as error:
            assert 0 < len(str(error)) < 20_000

    check()
