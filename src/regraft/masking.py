"""Masks the secrets in a target's files, and puts them back when a version is installed."""

import re
from collections.abc import Iterable, Sequence

from regraft import redaction
from regraft.files import File, Tree, within

# This differs from redaction's mask, which a file may well mention.
MASK = "[REGRAFT_SECRET]"
_MASK = MASK.encode()
_REDACTED = re.compile(f"(?:{re.escape(redaction.MASK)})+")
_NAMED = re.compile(r"(\w*)(?:\W+[rb](?=\W))?\W*\Z")


def masked(file: File) -> File:
    """Returns the file with each secret replaced by `MASK`. A binary file is left unchanged."""
    return _masked(file, redaction.Redactor())


def masked_tree(tree: Tree, as_is: Sequence[str]) -> Tree:
    """Masks every file, except those under the paths in `as_is`."""
    redactor = redaction.Redactor()
    return {
        path: file if within(path, as_is) else _masked(file, redactor)
        for path, file in tree.items()
    }


def _masked(file: File, redactor: redaction.Redactor) -> File:
    if b"\0" in file.data:
        return file
    pieces = file.data.decode(errors="surrogateescape").split(redaction.MASK)
    text = redaction.MASK.join(_REDACTED.sub(MASK, redactor.text(piece)) for piece in pieces)
    return File(text.encode(errors="surrogateescape"), file.executable)


def has_masks(file: File) -> bool:
    return _MASK in file.data


def secrets(masked_file: File, real: File) -> list[bytes] | None:
    """Returns what `real` has in place of each mask, or None if the files differ elsewhere."""
    return _between(masked_file.data.split(_MASK), real.data)


def restored(file: File, reals: Iterable[File]) -> File | None:
    """Returns the file with its masks filled from the first of `reals` that has all its secrets.

    Returns None if no real file has them all.
    """
    if not has_masks(file):
        return file
    for real in reals:
        own = masked(real)
        if has_masks(real) or not (found := secrets(own, real)):
            continue
        if places(own) != places(file):  # the real file has since gained secrets, or moved them
            named = dict(zip(names(own), found, strict=True))
            if len(named) < len(found) or not named.keys() >= set(names(file)):
                continue
            found = [named[name] for name in names(file)]
        return filled(file, found)
    return None


def filled(file: File, found: Sequence[bytes]) -> File | None:
    """Returns the file with these secrets in place of its masks, or None if the counts differ."""
    first, *rest = file.data.split(_MASK)
    if len(found) != len(rest):
        return None
    return File(first + b"".join(map(bytes.__add__, found, rest)), file.executable)


def places(file: File) -> list[str]:
    """Returns a label for each mask: the word before it, or "" for a file's only mask."""
    found = names(file)
    return [""] if len(found) == 1 else found


def names(file: File) -> list[str]:
    """Returns the word before each mask, which is usually the secret's name."""
    before = file.data.decode(errors="replace").split(MASK)[:-1]
    return [found[1] if (found := _NAMED.search(text[-80:])) else "" for text in before]


def _between(pieces: list[bytes], data: bytes) -> list[bytes] | None:
    """Returns the bytes that `data` has between the pieces, or None if it lacks a piece."""
    if len(pieces) == 1:
        return [] if pieces[0] == data else None
    first, *middle, last = pieces
    at, end = len(first), len(data) - len(last)
    if not (data.startswith(first) and data.endswith(last)):
        return None
    found = []
    for piece in middle:
        start = data.find(piece, at + 1, end)
        if start < 0:
            return None
        found.append(data[at:start])
        at = start + len(piece)
    return [*found, data[at:end]] if at < end else None
