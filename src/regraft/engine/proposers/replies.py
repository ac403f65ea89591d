"""Reads a model's reply as an edit. Whatever is ambiguous is refused, never guessed at.

A fenced block holds a whole file, or SEARCH and REPLACE pairs. A search may differ from the file in
its spacing, as long as it matches in only one place.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from regraft.engine.edits import lines, parts
from regraft.engine.edits.parts import Part
from regraft.engine.proposers.proposal import BadProposal, Proposal
from regraft.errors import InputError
from regraft.files import File, Tree

SEARCH, DIVIDER, REPLACE = "<<<<<<< SEARCH", "=======", ">>>>>>> REPLACE"

_FENCE = re.compile(r"( {0,3})(`{3,}|~{3,})([^`]*)")
_LABEL = re.compile(r"[#*`\s]*(FILE|DELETE):[*`\s]*+(.{1,1024})", re.IGNORECASE)
_SAMPLE = re.compile(
    r"^([^\n]*)\n\n? *(?:```|~~~)[^\n]*\n(.*?)^ *(?:```|~~~)", re.MULTILINE | re.DOTALL
)
_ELISION = re.compile(
    r"\W{0,12}(\.\.\.|…)\W{0,4}(the )?(rest|existing|remaining|unchanged|same as|previous)\b.{0,60}"
    r"|\W{1,12}(the )?rest of (the )?\w+ (is |remains |stays )?(unchanged|the same|as before)\W*",
    re.IGNORECASE,
)
_MARKS = "*` \t"
MAX_RATIONALE = 2000

Samples = Sequence[tuple[str, str]]
"""The fenced samples that the files already have, each as (the line before it, its text)."""


def patched(path: str, current: str, patch: str) -> str:
    """Applies a block of SEARCH and REPLACE pairs to a file's text."""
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
    """Returns the range of lines to replace, and their replacement. The strictest match decides."""
    if "".join(old).strip():
        found = _starts(kept, old, lines.bare) or _starts(kept, old, _spaced)
        if len(found) == 1:
            start, stop = found[0], found[0] + len(old)
            return start, stop, _indented(path, kept[start:stop], old, new)
        if not found and (within := _within_lines(kept, old, new)):
            return within
    raise BadProposal(f"a SEARCH text must match lines of {path} exactly once")


def _starts(kept: Sequence[str], old: Sequence[str], plain: Callable[[str], str]) -> list[int]:
    """Returns the first two places, at most, where the lines match."""
    text, sought = ("\n".join(["", *map(plain, side), ""]) for side in (kept, old))
    first = text.find(sought)
    places = (first, text.find(sought, first + 1)) if first >= 0 else ()
    return [text.count("\n", 0, at) for at in places if at >= 0]


def _spaced(line: str) -> str:
    return " ".join(line.split())


def _indent(line: str) -> str:
    return line[: len(line) - len(line.lstrip(" \t"))]


def _indented(path: str, real: list[str], old: list[str], new: list[str]) -> list[str]:
    """Returns the new lines, reindented by as much as the searched lines were off."""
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
    """Matches some words within a longer line, such as one sentence of a paragraph."""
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


@dataclass(frozen=True)
class Block:
    path: str | None
    text: str | None  # None deletes the file


def read(reply: str, parent: Tree, editable: Sequence[str]) -> Proposal:
    """Applies a reply to the files. `editable` lists those that an unlabelled block could mean."""
    prose: list[str] = []
    blocks = list(_blocks(reply, prose, _samples(parent, editable)))
    if not blocks:
        raise BadProposal("the reply has no fenced block")
    if any(block.path is None for block in blocks) and (len(blocks) > 1 or len(editable) != 1):
        raise BadProposal(
            f"the reply has {len(blocks)} fenced blocks, and one has no FILE: line before it"
        )
    tree = dict(parent)
    rewritten = set()
    for block in blocks:
        path = block.path or editable[0]
        if path in rewritten:
            raise BadProposal(f"the reply gives {path} twice")
        if block.text is None:
            if tree.pop(path, None) is None:
                raise BadProposal(f"there is no file {path} to delete")
            continue
        if SEARCH not in block.text:
            rewritten.add(path)
        tree[path] = _edited(path, tree.get(path, File(b"")), block.text)
    return Proposal(tree, " ".join(" ".join(prose).split())[:MAX_RATIONALE])


def label(part: Part) -> str:
    """Returns a part's name as it is read after `FILE:`, without Markdown's marks around it."""
    return str(part).strip(_MARKS)


def read_parts(reply: str, parent: Tree, editable: Sequence[str], own: Sequence[Part]) -> Proposal:
    """Like `read`, but treats each part as a file of its own, and then writes it back."""
    pieces = {label(p): File(parts.read(parent, p).encode(errors="replace")) for p in own}
    made = read(reply, {**parent, **pieces}, editable)
    tree: Tree = {path: file for path, file in made.files.items() if path not in pieces}
    for part in own:
        piece = made.files.get(label(part))
        if piece is None:
            raise BadProposal(f"{part} may be changed, but not deleted")
        if piece != pieces[label(part)]:
            try:
                tree = parts.write(tree, part, piece.data.decode())
            except InputError as error:
                raise BadProposal(str(error)) from None
    return Proposal(tree, made.rationale)


def fence_for(text: str) -> str:
    """Returns a fence that is longer than any run of backticks in the text."""
    return "`" * max(3, 1 + max(map(len, re.findall("`+", text)), default=0))


def _blocks(reply: str, prose: list[str], samples: Samples) -> Iterator[Block]:
    """Yields the reply's blocks, and appends its other lines to `prose`."""
    rows = reply.replace("\r\n", "\n").split("\n")
    path, at = None, 0
    while at < len(rows):
        line, at = rows[at], at + 1
        if opening := _FENCE.fullmatch(line):
            end = _closing(rows, at, opening[2], samples)
            if at < end and (inner := _LABEL.fullmatch(rows[at])) and inner[1] == "FILE":
                path, at = _path(inner), at + 1
            yield Block(path, "".join(f"{row.removeprefix(opening[1])}\n" for row in rows[at:end]))
            path, at = None, end + 1
        elif named := _LABEL.fullmatch(line):
            path = _path(named)
            if named[1].upper() == "DELETE":
                yield Block(path, None)
                path = None
        else:
            prose.append(line)


def _path(label: re.Match[str]) -> str:
    return label[2].strip(_MARKS).removeprefix("./")


def _closing(rows: list[str], start: int, fence: str, samples: Samples) -> int:
    """Returns the row that closes a block.

    Models nest fences of the same length, and close a long fence with a short one.
    """
    depth, patching, shorter = 0, False, []
    for at in range(start, len(rows)):
        if rows[at].strip() in (SEARCH, REPLACE):
            patching = rows[at].strip() == SEARCH
        inner = None if patching else _FENCE.fullmatch(rows[at])
        if not inner or inner[2][0] != fence[0]:
            continue
        if len(inner[2]) < len(fence):
            shorter.append(at)
        elif inner[3].strip() or (not depth and _opens_sample(rows, at, samples)):
            depth += 1
        elif depth:
            depth -= 1
        else:
            return at
    if patching:
        raise BadProposal("a SEARCH block lacks a marker")
    if not depth and len(shorter) % 2 and not rows[shorter[-1]].strip(" `~"):
        return shorter[-1]
    raise BadProposal("a fenced block is never closed")


def _opens_sample(rows: list[str], at: int, samples: Samples) -> bool:
    """Returns whether a bare fence opens a sample within the file, rather than ends the block."""
    fences = (later for later in range(at + 1, len(rows)) if _FENCE.fullmatch(rows[later]))
    end, last = next(fences, None), next(fences, None)
    if end is None or last is None or rows[end].strip() != rows[at].strip():
        return False
    inside = "\n".join(rows[at + 1 : end]).strip()
    if not inside or any(map(_LABEL.fullmatch, rows[at + 1 : end])):
        return False
    own = set(inside.split())
    lead = next((row for row in reversed(rows[max(0, at - 2) : at]) if row.strip()), "")
    for before, sample in samples:
        known = set(sample.split())
        if before.strip() == lead.strip() or 2 * len(own & known) >= min(len(own), len(known)):
            return True
    introduced = lead.rstrip(" *").endswith(":") or (bool(samples) and lead.startswith("#"))
    return (introduced or (bool(samples) and inside[0] in "{[<$")) and not inside.endswith(":")


def _samples(parent: Tree, editable: Sequence[str]) -> Samples:
    texts = (parent[path].data.decode(errors="replace") for path in editable if path in parent)
    return [found for text in texts for found in _SAMPLE.findall(f"\n{text}") if found[1].strip()]


def _edited(path: str, old: File, text: str) -> File:
    try:
        current = old.data.decode()
        mark = lines.BOM if current.startswith(lines.BOM) else ""
        edit = patched if SEARCH in text else _whole
        data = (mark + edit(path, current.removeprefix(mark), text.removeprefix(mark))).encode()
    except UnicodeError:
        raise BadProposal(f"{path} is not UTF-8 text") from None
    return File(data, old.executable)


def _whole(path: str, current: str, text: str) -> str:
    """Returns a file's new text from a block that should hold all of it."""
    if not text.strip():
        raise BadProposal(f"the block for {path} is empty")
    before = set(map(lines.bare, current.split("\n")))
    added = [line for line in map(lines.bare, text.split("\n")) if line not in before]
    if any(_ELISION.fullmatch(line.strip()) for line in added):
        raise BadProposal(f"the block for {path} leaves part of the file out")
    if REPLACE in added or any(line.startswith(("@@ -", "@@ @@", "+++ b/")) for line in added):
        raise BadProposal(f"the block for {path} is a patch in another form than the one asked for")
    return lines.rewritten(current, text, lines.ending(current))
