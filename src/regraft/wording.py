"""Small pieces of the sentences that people read."""

import re
from collections.abc import Sequence

# Controls, and the marks that reorder text on the screen.
_UNSAFE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def safe(text: str) -> str:
    """Users' and models' text, with what could steer a terminal or hide itself spelled out."""
    return _UNSAFE.sub(lambda found: ascii(found[0])[1:-1], text.replace("\r\n", "\n"))


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def figure(value: float) -> str:
    """Three significant digits, or every whole one, and never an exponent."""
    if abs(value) >= 100:
        return f"{value:,.0f}"
    return f"{float(f'{value:.3g}'):.12f}".rstrip("0").removesuffix(".")


def gist(text: str, most: int = 200) -> str:
    """The first line and the last, which is where a traceback names its cause."""
    first, *rest = text.strip().splitlines() or [""]
    return " ... ".join(line.strip()[:most] for line in (first, *rest[-1:]))


def unsaid(answer: str, streamed: str) -> str:
    """What is left to show of an answer. A body need not stream it, or may change it afterwards."""
    answer, streamed = answer.rstrip(), streamed.strip()
    if answer.lstrip() in streamed:
        return ""
    if streamed and answer.lstrip().startswith(streamed):
        return answer.lstrip().removeprefix(streamed)
    return "\n\n" * bool(streamed) + answer


def some_of(names: Sequence[str]) -> str:
    return ", ".join(names[:5]) + (f" and {len(names) - 5:,} more" if names[5:] else "")


def priced(usd: float | None) -> str:
    if usd is None:
        return "an unknown price"
    return f"about ${usd:.2f}" if usd >= 0.01 else "under $0.01" if usd else "nothing"
