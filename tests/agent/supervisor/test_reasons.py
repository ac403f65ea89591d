import re

import pytest

from regraft.agent.supervisor.reasons import in_words
from regraft.agent.supervisor.shipped_body import PACKAGE
from regraft.gates.reversible import CHECK_NAMES
from regraft.gates.sentinel import SIGNAL_NAMES

CODE = re.compile(r"\b[AGH]\d+\b")


@pytest.mark.parametrize(
    ("stored", "shown"),
    [
        ("H1: the kernel crashed: hung for 20 s", "crashes: the kernel crashed: hung for 20 s"),
        ("H3: the owner reversed its work: too slow", "undone by the owner: too slow"),
        ("H12: the agent vetoed the change", "vetoed by the agent"),
        ("H10", "more requests"),
        ("G1", "file list check"),
        ("A2: hung at boot", "boot check: hung at boot"),
        ("root", "supervisor"),
    ],
)
def test_a_stored_code_is_shown_as_its_name(stored, shown):
    assert in_words(stored) == shown


@pytest.mark.parametrize("text", ["", "swap", "H100: too dear", "see H1: here", "root: cause"])
def test_other_text_is_shown_as_it_is(text):
    assert in_words(text) == text


def test_every_code_of_the_supervisor_and_the_stock_kernel_has_a_name():
    kernels = CODE.findall((PACKAGE / "kernel/__main__.py").read_text())
    assert kernels
    for code in (*kernels, *CHECK_NAMES, *SIGNAL_NAMES):
        assert not CODE.search(in_words(f"{code}: a reason"))
