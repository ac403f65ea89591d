"""Puts a model's text in the place of a person's, keeping each byte it did not mean to change.

A model neither sees nor writes line ends, trailing spaces or a missing last newline.
"""

from collections import defaultdict, deque
from collections.abc import Hashable, Iterator, Sequence
from difflib import SequenceMatcher

BOM = "\ufeff"


def split(text: str) -> list[str]:
    """Each with its line end. Unlike `splitlines`, only a newline ends a line."""
    *lines, last = text.split("\n")
    return [f"{line}\n" for line in lines] + ([last] if last else [])


def ending(text: str) -> str:
    return "\r\n" if text.count("\r\n") * 2 > text.count("\n") else "\n"


def bare(line: str) -> str:
    return line.rstrip(" \t\r\n")


def rewritten(old: str, new: str, end: str) -> str:
    """The blank lines around the old text stay, whatever there are around the new."""
    before, after = split(old), split(new)
    first, last = _filled(before)
    middle = carried(before[first:last], after[slice(*_filled(after))], end)
    return joined([*before[:first], *middle, *before[last:]], old, end)


def carried(old: Sequence[str], new: Sequence[str], end: str) -> list[str]:
    """The new lines, where each that was there already is as it was."""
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
    """Ends in a newline unless the old text did not."""
    text = "".join(line if line.endswith("\n") else line + end for line in lines)
    if old and not old.endswith("\n") and text:
        return text[:-1] if old.endswith("\r") else text[:-1].removesuffix("\r")
    return text


def hunks(old: Sequence[Hashable], new: Sequence[Hashable]) -> Iterator[tuple[int, int, int, int]]:
    """Each range of `old` that changes, and the range of `new` that takes its place."""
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


def _filled(lines: Sequence[str]) -> tuple[int, int]:
    """The range without the blank lines around it. If all are blank, the place after the first."""
    filled = [at for at, line in enumerate(lines) if bare(line)]
    return (filled[0], filled[-1] + 1) if filled else (min(1, len(lines)),) * 2
