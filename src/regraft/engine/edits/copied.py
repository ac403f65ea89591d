"""Finds the cases that a candidate has pasted in. Such a gain does not carry over to new cases."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from regraft import files
from regraft.cases.case import Case
from regraft.files import Tree

# Shorter text turns up by chance.
SHORTEST = 12
# A copy of a long text is recognized by this many characters at its start.
LONGEST = 60


def copied(baseline: Tree, candidate: Tree, cases: Sequence[Case]) -> list[Case]:
    """Returns the cases whose own text is in the candidate and not in the baseline."""
    paths = files.changed(baseline, candidate)
    before, after = (
        _plain(" ".join(tree[path].data.decode(errors="replace") for path in paths if path in tree))
        for tree in (baseline, candidate)
    )
    texts = [set(_texts([case.input, case.expected])) for case in cases]
    # What many cases share, such as a label, belongs to the task.
    owners = Counter(text for own in texts for text in own)
    starts = {after[at : at + SHORTEST] for at in range(len(after))}
    return [
        case
        for case, own in zip(cases, texts, strict=True)
        if any(
            owners[text] == 1
            and text[:SHORTEST] in starts
            and _quotes(after, text)
            and not _quotes(before, text)
            for text in own
        )
    ]


def _quotes(whole: str, text: str) -> bool:
    ending = r"(?!\w)" if len(text) < LONGEST else ""
    return text in whole and re.search(re.escape(text) + ending, whole) is not None


def _plain(text: str) -> str:
    return " ".join(text.casefold().split())


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        if len(text := _plain(value)) >= SHORTEST:
            yield text[:LONGEST]
    elif isinstance(value, dict | list | tuple):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _texts(item)
