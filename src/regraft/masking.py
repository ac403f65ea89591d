"""Takes the secrets out of a target's files, and puts them back when a version is installed."""

import re
from collections.abc import Iterable, Sequence

from regraft import redaction
from regraft.files import File, Tree, within

# Not redaction's own mask, which a file may well speak of.
MASK = "[REGRAFT_SECRET]"
_MASK = MASK.encode()
_REDACTED = re.compile(f"(?:{re.escape(redaction.MASK)})+")
_NAMED = re.compile(r"(\w*)(?:\W+[rb](?=\W))?\W*\Z")


def masked(file: File) -> File:
    return _masked(file, redaction.Redactor())


def masked_tree(tree: Tree, as_is: Sequence[str]) -> Tree:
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
    """What stands in `real` in the place of each mask. None if the two differ elsewhere."""
    return _between(masked_file.data.split(_MASK), real.data)


def restored(file: File, reals: Iterable[File]) -> File | None:
    """With the secrets of the first real file that has them all. None if none has."""
    if not has_masks(file):
        return file
    for real in reals:
        own = masked(real)
        if has_masks(real) or not (found := secrets(own, real)):
            continue
        if places(own) != places(file):  # it has gained others since, or moved them
            named = dict(zip(names(own), found, strict=True))
            if len(named) < len(found) or not named.keys() >= set(names(file)):
                continue
            found = [named[name] for name in names(file)]
        return filled(file, found)
    return None


def filled(file: File, found: Sequence[bytes]) -> File | None:
    """With these secrets for its masks, in order. None unless there is one for each."""
    first, *rest = file.data.split(_MASK)
    if len(found) != len(rest):
        return None
    return File(first + b"".join(map(bytes.__add__, found, rest)), file.executable)


def places(file: File) -> list[str]:
    """What tells a file's masks apart: the word before each. A lone mask may stand anywhere."""
    found = names(file)
    return [""] if len(found) == 1 else found


def names(file: File) -> list[str]:
    before = file.data.decode(errors="replace").split(MASK)[:-1]
    return [found[1] if (found := _NAMED.search(text[-80:])) else "" for text in before]


def _between(pieces: list[bytes], data: bytes) -> list[bytes] | None:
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
