"""Replaces text with a model's version of it, keeping each byte that the model did not change.

A model neither sees nor writes line ends, trailing spaces or a missing last newline.
"""

from collections import defaultdict, deque
from collections.abc import Hashable, Iterator, Sequence
from difflib import SequenceMatcher

BOM = "\ufeff"


def split(text: str) -> list[str]:
    """Returns the lines with their ends. Unlike in `splitlines`, only a newline ends a line."""
    *lines, last = text.split("\n")
    return [f"{line}\n" for line in lines] + ([last] if last else [])


def ending(text: str) -> str:
    """Returns the line end that most of the text uses."""
    return "\r\n" if text.count("\r\n") * 2 > text.count("\n") else "\n"


def bare(line: str) -> str:
    return line.rstrip(" \t\r\n")


def rewritten(old: str, new: str, end: str) -> str:
    """Returns the new text, with the old text's unchanged lines and the blank lines around it."""
    before, after = split(old), split(new)
    first, last = _nonblank_range(before)
    middle = carried(before[first:last], after[slice(*_nonblank_range(after))], end)
    return joined([*before[:first], *middle, *before[last:]], old, end)


def carried(old: Sequence[str], new: Sequence[str], end: str) -> list[str]:
    """Returns the new lines. Each that is among the old ones keeps its trailing spaces and end."""
    lines = list(old)
    changes = list(hunks([*map(bare, old)], [*map(bare, new)]))
    moved: defaultdict[str, deque[str]] = defaultdict(deque)
    for start, stop, _, _ in changes:
        for line in old[start:stop]:
            moved[bare(line)].append(line)
    for start, stop, first, last in reversed(changes):
        own = "\r\n" if start < stop and old[start].endswith("\r\n") else "\n"
        own = own if start < stop and old[start].endswith("\n") else end
        lines[start:stop] = [
            moved[bare(line)].popleft() if moved[bare(line)] else line.rstrip("\r\n") + own
            for line in new[first:last]
        ]
    return lines


def joined(lines: Sequence[str], old: str, end: str) -> str:
    """Joins the lines. The result ends in a newline unless the old text did not."""
    text = "".join(line if line.endswith("\n") else line + end for line in lines)
    if old and not old.endswith("\n") and text:
        return text[:-1] if old.endswith("\r") else text[:-1].removesuffix("\r")
    return text


def hunks(old: Sequence[Hashable], new: Sequence[Hashable]) -> Iterator[tuple[int, int, int, int]]:
    """Yields each range of `old` that changes, and the range of `new` that takes its place."""
    shortest = min(len(old), len(new))
    head = next((at for at in range(shortest) if old[at] != new[at]), shortest)
    tail = next((at for at in range(shortest - head) if old[~at] != new[~at]), shortest - head)
    before, after = old[head : len(old) - tail], new[head : len(new) - tail]
    if not before or not after:
        if before or after:
            yield head, head + len(before), head, head + len(after)
        return
    for tag, start, end, first, last in SequenceMatcher(None, before, after).get_opcodes():
        if tag != "equal":
            yield head + start, head + end, head + first, head + last


def _nonblank_range(lines: Sequence[str]) -> tuple[int, int]:
    """Returns the range without its outer blank lines, or an empty one after the first line."""
    after_first = min(1, len(lines))
    filled = [at for at, line in enumerate(lines) if bare(line)]
    return (filled[0], filled[-1] + 1) if filled else (after_first, after_first)
