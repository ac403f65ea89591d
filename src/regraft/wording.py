"""Helpers that format numbers, lists and untrusted text for messages."""

import re
from collections.abc import Sequence

# Control characters, and the marks that reorder text on the screen.
_UNSAFE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def safe(text: str) -> str:
    """Escapes the characters in untrusted text that could control a terminal or hide other text."""
    return _UNSAFE.sub(lambda found: ascii(found[0])[1:-1], text.replace("\r\n", "\n"))


def counted(number: int, noun: str) -> str:
    """Returns the number with its noun, such as "1 case" or "1,200 cases"."""
    return f"{number:,} {noun}" if number == 1 else f"{number:,} {noun}s"


def figure(value: float) -> str:
    """Formats a number to three significant digits, or whole from 100 up, with no exponent."""
    if abs(value) >= 100:
        return f"{value:,.0f}"
    return f"{float(f'{value:.3g}'):.12f}".rstrip("0").removesuffix(".")


def precise(value: float, *others: float) -> str:
    """Formats a score to five significant digits, or as many as tell it from the others."""
    unlike = [other for other in others if other != value]
    digits = next(
        (n for n in range(5, 13) if all(f"{o:.{n}g}" != f"{value:.{n}g}" for o in unlike)), 5
    )
    return f"{value:,.0f}" if 10**digits <= abs(value) < 1e15 else f"{value:,.{digits}g}"


def gist(text: str, most: int = 200) -> str:
    """Returns the text's first line and its last, where a traceback names its cause."""
    first, *rest = text.strip().splitlines() or [""]
    return " ... ".join(line.strip()[:most] for line in (first, *rest[-1:]))


def not_yet_shown(answer: str, streamed: str) -> str:
    """Returns the part of an answer that has not been shown yet.

    The agent's body need not stream its answer, and may change it after streaming it.
    """
    answer, streamed = answer.rstrip(), streamed.strip()
    if answer.lstrip() in streamed:
        return ""
    if streamed and answer.lstrip().startswith(streamed):
        return answer.lstrip().removeprefix(streamed)
    return f"\n\n{answer}" if streamed else answer


def some_of(names: Sequence[str]) -> str:
    """Lists the first five names, and counts the rest."""
    return ", ".join(names[:5]) + (f" and {len(names) - 5:,} more" if names[5:] else "")


def priced(usd: float | None) -> str:
    """Formats a price for a sentence, such as "about $0.25". None is an unknown price."""
    if usd is None:
        return "an unknown price"
    return f"about ${usd:.2f}" if usd >= 0.01 else "under $0.01" if usd else "$0"
