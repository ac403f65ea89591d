"""Applies SEARCH and REPLACE blocks. A search may be inexact, as long as it fits in one place."""

import re
from collections.abc import Callable, Sequence

from regraft.search.proposal import BadProposal
from regraft.targets import lines

SEARCH, DIVIDER, REPLACE = "<<<<<<< SEARCH", "=======", ">>>>>>> REPLACE"


def patched(path: str, current: str, patch: str) -> str:
    margin = _indent(patch.lstrip("\n"))
    flush = "".join(line.removeprefix(margin) for line in lines.split(patch))
    lead, *changes = f"\n{flush}".split(f"\n{SEARCH}\n")
    if lead.strip() or not changes:
        raise BadProposal(f"the block for {path} has text outside its SEARCH and REPLACE markers")
    kept, end = lines.split(current), lines.ending(current)
    for change in changes:
        body, closed, rest = change.partition(f"\n{REPLACE}")
        sides = f"\n{body}\n".split(f"\n{DIVIDER}\n")
        if not closed or rest.strip() or len(sides) != 2:
            raise BadProposal(f"a SEARCH block for {path} lacks a marker, or has one too many")
        old, new = lines.split(f"{sides[0]}\n"[1:]), lines.split(sides[1])
        start, stop, new = _placed(path, kept, old, new)
        kept[start:stop] = lines.carried(kept[start:stop], new, end)
    return lines.joined(kept, current, end)


def _placed(
    path: str, kept: list[str], old: list[str], new: list[str]
) -> tuple[int, int, list[str]]:
    """The lines that go, and those that come. The strictest reading that fits at all decides."""
    if "".join(old).strip():
        found = _starts(kept, old, lines.bare) or _starts(kept, old, _spaced)
        if len(found) == 1:
            start, stop = found[0], found[0] + len(old)
            return start, stop, _indented(path, kept[start:stop], old, new)
        if not found and (within := _within_lines(kept, old, new)):
            return within
    raise BadProposal(f"a SEARCH text must match lines of {path} exactly once")


def _starts(kept: Sequence[str], old: Sequence[str], plain: Callable[[str], str]) -> list[int]:
    """The first two places at most."""
    text, sought = ("\n".join(["", *map(plain, side), ""]) for side in (kept, old))
    first = text.find(sought)
    places = (first, text.find(sought, first + 1)) if first >= 0 else ()
    return [text.count("\n", 0, at) for at in places if at >= 0]


def _spaced(line: str) -> str:
    return " ".join(line.split())


def _indent(line: str) -> str:
    return line[: len(line) - len(line.lstrip(" \t"))]


def _indented(path: str, real: list[str], old: list[str], new: list[str]) -> list[str]:
    """The new lines, moved as the searched ones would have to be to stand as the real ones do."""
    moves = {(_indent(a), _indent(b)) for a, b in zip(old, real, strict=True) if a.strip()}
    if all(given == meant for given, meant in moves):
        return new
    searched, meant, given = (
        next((_indent(line) for line in side if line.strip()), "") for side in (old, real, new)
    )
    if given == meant != searched:  # only the search was off
        return new
    levels = dict(moves)
    if len(levels) < len(moves):
        raise BadProposal(f"a SEARCH text is indented otherwise than {path}; copy its indentation")

    def moved(line: str) -> str:
        own = _indent(line)
        if not line.strip():
            return line
        if not (known := [level for level in levels if own.startswith(level)]):
            return (
                levels[searched][: max(0, len(meant) - len(searched) + len(own))] + line[len(own) :]
            )
        nearest = max(known, key=len)
        deeper = own[len(nearest) :]
        if "\t" in levels[nearest] and " " in deeper:
            step = len(searched) // len(meant) if searched and meant else 4
            deeper = "\t" * -(-len(deeper) // max(1, step))
        return levels[nearest] + deeper + line[len(own) :]

    return list(map(moved, new))


def _within_lines(
    kept: list[str], old: list[str], new: list[str]
) -> tuple[int, int, list[str]] | None:
    """Some words of a longer line, such as one sentence of a paragraph."""
    sought, text = "".join(old).strip(), "".join(kept).replace("\r\n", "\n")
    found = list(re.finditer(rf"(?<!\S)(?={re.escape(sought)}(?!\S))", text))
    if len(found) != 1 or len(sought.split()) < 3:
        return None
    at = found[0].start()
    start, end = text.rfind("\n", 0, at) + 1, text.find("\n", at + len(sought))
    edited = (
        text[start:at] + "".join(new).strip() + text[at + len(sought) : end if end >= 0 else None]
    )
    first = text.count("\n", 0, start)
    return first, first + sought.count("\n") + 1, lines.split(f"{edited}\n")
