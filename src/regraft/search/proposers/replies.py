"""Reads a model's reply as an edit. Whatever is ambiguous is refused, never guessed at."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from regraft.errors import InputError
from regraft.files import File, Tree
from regraft.search.proposal import BadProposal, Proposal
from regraft.search.proposers.patches import REPLACE, SEARCH, patched
from regraft.targets import lines, parts
from regraft.targets.parts import Part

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
"""What the files already have between fences, each after the line that leads to it."""


@dataclass(frozen=True)
class Block:
    path: str | None
    text: str | None  # None deletes the file


def read(reply: str, parent: Tree, editable: Sequence[str]) -> Proposal:
    """`editable` lists the files that a block with no label could mean."""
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
    """Its name after `FILE:`, where the marks of Markdown around a name are not read."""
    return str(part).strip(_MARKS)


def read_parts(reply: str, parent: Tree, editable: Sequence[str], own: Sequence[Part]) -> Proposal:
    """As `read`, where each part stands as a file of its own and is then put back."""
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
    return "`" * max(3, 1 + max(map(len, re.findall("`+", text)), default=0))


def _blocks(reply: str, prose: list[str], samples: Samples) -> Iterator[Block]:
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
    """Models nest fences of one length, and close a long fence with a short one."""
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
    """Whether a bare fence opens a sample in the file, rather than ends the first of two blocks."""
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
    if not text.strip():
        raise BadProposal(f"the block for {path} is empty")
    before = set(map(lines.bare, current.split("\n")))
    added = [line for line in map(lines.bare, text.split("\n")) if line not in before]
    if any(_ELISION.fullmatch(line.strip()) for line in added):
        raise BadProposal(f"the block for {path} leaves part of the file out")
    if REPLACE in added or any(line.startswith(("@@ -", "@@ @@", "+++ b/")) for line in added):
        raise BadProposal(f"the block for {path} is a patch in another form than the one asked for")
    return lines.rewritten(current, text, lines.ending(current))
