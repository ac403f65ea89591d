"""Compares texts by their words, to find their subjects and their near-duplicates."""

import re
from collections.abc import Sequence

# The share of words in common at which a solution to one task would also solve the other.
NEAR_DUPLICATE = 0.7

_WORD = re.compile(r"[^\W_]+")
_COMMON = frozenset(
    """
    about add after all also and any are ask asked asks been before but can code could create does
    file files fix follow for from get has have help how into its just let make need needs new not
    only other our out please run set should skill some task that the their them then there these
    this update use used user using want wants was what when where which why will with would write
    you your
    """.split()  # noqa: SIM905
)


def subject_words(text: str) -> list[str]:
    """Returns the words that may name a subject, in order, once each and without a plural's s."""
    found = (word for word in _WORD.findall(text.lower()) if len(word) > 2 and word.isalpha())
    kept = (word for word in found if word not in _COMMON)
    return list(dict.fromkeys(re.sub("(?<=..[^siu])s$", "", word) for word in kept))


def first_duplicates(texts: Sequence[str]) -> list[int]:
    """Returns, for each text, the index of the first text that near-duplicates link it to."""
    shapes = [frozenset(_WORD.findall(re.sub(r"\d+", "0", text.lower()))) for text in texts]
    first = list(range(len(texts)))
    for later, shape in enumerate(shapes):
        near = {
            first[earlier]
            for earlier, other in enumerate(shapes[:later])
            if len(shape & other) >= NEAR_DUPLICATE * len(shape | other)
        }
        first = [
            min(near) if near and (at == later or f in near) else f for at, f in enumerate(first)
        ]
    return first
