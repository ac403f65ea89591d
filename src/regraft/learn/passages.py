"""Cuts a folder of documents into short, redacted passages that know their lines."""

import os
import stat
import textwrap
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Literal

from regraft import canonical, files, ignored
from regraft.errors import InputError
from regraft.learn import headings
from regraft.redaction import Redactor
from regraft.store.snapshot import SKIPPED

MAX_FILES = 5000
MAX_FILE_BYTES = 2**20
MAX_PASSAGES = 2000
PASSAGE_CHARACTERS = 1500

Kind = Literal[
    "cases drawn",
    "nothing found",
    "binary",
    "too large",
    "named like a credential",
    "ignored by git",
    "link",
    "a tool's folder",
    "regraft's own",
    "not read",
]
Line = tuple[int, str]


@dataclass(frozen=True, slots=True)
class Disposition:
    """What became of one file."""

    file: str
    kind: Kind
    detail: str = ""


@dataclass(frozen=True, slots=True)
class Passage:
    file: str
    digest: str  # of the file's bytes
    context: str  # the heading that it is under, and its table's title and header
    lines: tuple[Line, ...]  # a long line comes in several pieces with one number

    @property
    def text(self) -> str:
        return "\n".join(text for _, text in self.lines)


def read(
    folder: Path, private: Collection[Path] = ()
) -> tuple[dict[str, list[Passage]], list[Disposition]]:
    """The passages of each file that is text, and why each other file is left out."""
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder; name the one that holds the documents")
    found = list(islice(_walk(folder, private), MAX_FILES + 1))
    if len(found) > MAX_FILES:
        raise InputError(f"{folder} holds over {MAX_FILES:,} files; name a folder within it")
    passages, left_out, count = {}, [], 0
    for one in found:
        taken = one if isinstance(one, Disposition) else _open(one, _name(one, folder))
        if isinstance(taken, Disposition):
            left_out.append(taken)
            continue
        name, own = taken
        passages[name] = own
        if (count := count + len(own)) > MAX_PASSAGES:
            raise InputError(
                f"{folder} holds over {MAX_PASSAGES:,} passages, each of which takes a model call;"
                " name a folder within it"
            )
    return passages, left_out


def _name(path: Path, root: Path) -> str:
    return os.fsencode(path.relative_to(root)).decode(errors="backslashreplace")


def _walk(root: Path, private: Collection[Path]) -> Iterator[Path | Disposition]:
    shown = {root / name for name in ignored.unignored(root)}
    shown.update([root], *(path.parents for path in shown))
    pending = [root]
    while pending:
        path = pending.pop()
        name = _name(path, root)
        try:
            status = path.stat(follow_symlinks=path == root)
            if stat.S_ISLNK(status.st_mode):
                yield Disposition(name, "link")
            elif files.looks_like_credential(name):
                yield Disposition(name, "named like a credential")
            elif name.rpartition("/")[2] in (*SKIPPED, "node_modules"):
                yield Disposition(name, "a tool's folder")
            elif path.resolve() in private or name.endswith(".mined.jsonl"):
                yield Disposition(name, "regraft's own")
            elif path not in shown and _holds_anything(path):
                yield Disposition(name, "ignored by git")
            elif stat.S_ISDIR(status.st_mode):
                pending += sorted(path.iterdir(), reverse=True)
            elif not stat.S_ISREG(status.st_mode):
                yield Disposition(name, "not read", "it is not a regular file")
            elif status.st_size > MAX_FILE_BYTES:
                yield Disposition(name, "too large", f"over {MAX_FILE_BYTES:,} bytes; split it")
            else:
                yield path
        except OSError as error:
            yield Disposition(name, "not read", str(error.strerror))


def _holds_anything(path: Path) -> bool:
    """Git lists neither an empty folder nor a special file, though it does not ignore them."""
    return path.is_file() or any(names for _, _, names in os.walk(path))


def _open(path: Path, name: str) -> tuple[str, list[Passage]] | Disposition:
    try:
        data = path.read_bytes()
        text = data.decode("utf-8-sig")
    except OSError as error:
        return Disposition(name, "not read", str(error.strerror))
    except UnicodeDecodeError:
        text = "\0"
    if "\0" in text:
        return Disposition(name, "binary", "if it is text, save it as UTF-8")
    digest = canonical.sha256(data)
    # Redacted whole, since a private key spans lines. What follows one keeps its number.
    text = Redactor().text(text.replace("\r\n", "\n").replace("\r", "\n"), keep_lines=True)
    lines = text.split("\n")
    contexts = headings.above(lines, path.suffix.lower())
    cut = _cut(_numbered(lines))
    return name, [Passage(name, digest, contexts[own[0][0] - 1], own) for own in cut]


def _numbered(lines: list[str]) -> Iterator[Line]:
    for number, line in enumerate(lines, 1):
        long = len(line) > PASSAGE_CHARACTERS
        for piece in textwrap.wrap(line, PASSAGE_CHARACTERS) if long else [line.rstrip()]:
            yield number, piece


def _cut(numbered: Iterator[Line]) -> Iterator[tuple[Line, ...]]:
    """Where it can, a passage ends with a paragraph."""
    held: list[Line] = []
    size = 0
    for number, text in numbered:
        full = size + len(text) > PASSAGE_CHARACTERS
        if held and (full or (size > PASSAGE_CHARACTERS * 2 // 3 and not held[-1][1])):
            yield tuple(held)
            held, size = [], 0
        if text or held:
            held.append((number, text))
            size += len(text) + 1
    if held:
        yield tuple(held)
