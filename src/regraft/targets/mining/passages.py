"""Cuts a folder of documents into short, redacted passages that know their lines.

Finds what a line of a document stands under: a heading, or a table's title and header.
"""

import csv
import os
import re
import stat
import textwrap
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from itertools import islice, pairwise
from pathlib import Path
from statistics import median_low
from typing import Literal, NamedTuple

from regraft import canonical, files, git
from regraft.errors import InputError
from regraft.redaction import Redactor
from regraft.store.snapshot import SKIPPED

TITLE_CHARACTERS, HEADER_CHARACTERS = 300, 3000
TABLE_SUFFIXES = (".csv", ".tsv", ".tab", ".psv")
SEPARATORS = "\t;|,"  # of two that fit equally, a comma is the likelier to be part of a value
SEARCHED_ROWS = 30  # for the first header
LEAST_ROWS = 5  # from which text under another suffix is taken for a table

_RULE = re.compile(r"(?=.*-)(?=.*\|)[\s|:+-]+")  # under a Markdown table's header
_FIGURE = re.compile(r"\W{0,3}\d[\d\W]*")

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


class _Row(NamedTuple):
    start: int  # the index of its first line
    end: int
    cells: list[str]

    @property
    def filled(self) -> int:
        return sum(map(bool, self.cells))


def above(lines: list[str], suffix: str) -> list[str]:
    """For each line, what a reader who starts there must be told of the lines before it."""
    rows, width = max((_read(lines, separator) for separator in SEPARATORS), key=_fit)
    fitting = _fit((rows, width))
    is_regular = fitting >= max(LEAST_ROWS, 0.8 * sum(row.filled > 0 for row in rows))
    if suffix in TABLE_SUFFIXES or (is_regular and not any(map(_RULE.fullmatch, lines))):
        return list(_in_table(lines, rows, width))
    return list(_in_prose(lines))


def _read(lines: list[str], separator: str) -> tuple[list[_Row], int]:
    """The rows, and the number of cells that most have."""
    reader, rows, start = csv.reader(lines, delimiter=separator, skipinitialspace=True), [], 0
    while start < len(lines):
        try:
            cells = [cell.strip() for cell in next(reader)]
        except csv.Error:  # a cell of over 128 KB, which is no header's
            cells = []
        rows.append(_Row(start, reader.line_num, cells))
        start = reader.line_num
    widths = Counter(len(row.cells) for row in rows if row.filled > 1)
    return rows, widths.most_common(1)[0][0] if widths else 1


def _fit(table: tuple[list[_Row], int]) -> int:
    rows, width = table
    return sum(len(row.cells) == width and row.filled > 1 for row in rows)


def _in_table(lines: list[str], rows: list[_Row], width: int) -> Iterator[str]:
    """After a blank row or a title, another table may start."""
    filled = [row for row in rows if row.filled]
    headers = {row.start for row, below in pairwise(filled) if _names_figures(row, below)}
    first = _first_header(filled, width, headers)
    context, held, after_gap = "", list[str](), False
    header, blank = "", False
    for row in rows:
        yield from [context] * (row.end - row.start)
        if not row.filled:
            after_gap = blank = True
            continue
        text = " ".join(lines[row.start : row.end]).strip()
        if row.start == first or (row.start > first and after_gap and row.start in headers):
            titles = "\n".join(held)[-HEADER_CHARACTERS:]
            context, held = f"{titles}\n{text[:HEADER_CHARACTERS]}".strip(), []
            after_gap, header = False, context
        elif (
            row.start > first
            and held
            and blank
            and row.filled > 1
            and not any(map(_FIGURE.fullmatch, row.cells))
        ):
            # With no figures, a new table's header looks like a new section's first row.
            context = "\n".join([header, *held[-1:], text])[-2 * HEADER_CHARACTERS :]
            held, after_gap = [], False
        elif row.start < first or row.filled == 1:
            held.append(text)
            after_gap = True
        else:
            held, after_gap, blank = [], False, False


def _first_header(rows: list[_Row], width: int, headers: set[int]) -> int:
    """The row of names above the first figures, or else the third that fills the table's width."""
    top = rows[:SEARCHED_ROWS]
    usual = median_low(row.filled for row in rows) if rows else 0
    full = [row for row in top if row.filled >= usual or _lacks_only_a_corner(row, width)]
    if not full:
        return rows[0].start if rows else 0
    # A title can fill a narrow table's width, and a header can have two rows.
    leading = {row.start for row in full[:4]}
    pairs = pairwise(top)
    if named := [
        one.start for one, below in pairs if one.start in headers and below.start in leading
    ]:
        return named[-1]
    return full[:3][-1].start  # any may be the header, so all are kept


def _lacks_only_a_corner(row: _Row, width: int) -> bool:
    return len(row.cells) == width > 1 and not row.cells[0] and all(row.cells[1:])


def _names_figures(row: _Row, below: _Row | None) -> bool:
    """Whether it has only words, and one of them above a figure."""
    if below is None or row.filled < 2 or any(map(_FIGURE.fullmatch, row.cells)):
        return False
    pairs = zip(row.cells, below.cells, strict=False)
    return any(name and _FIGURE.fullmatch(value) for name, value in pairs)


def _in_prose(lines: list[str]) -> Iterator[str]:
    heading, context, previous = "", "", ""
    under_title = False
    is_new = True  # the previous line came after a blank one
    for line in lines:
        if "|" not in line and "\t" not in line.strip() and line.strip():
            context = heading
        yield context
        if under_title or ("\t" in line.strip() and context == heading):
            context = f"{context}\n{line[:HEADER_CHARACTERS]}".strip()
        # A converted spreadsheet has its title where the header should be.
        is_title = (
            sum(bool(re.sub(r"Unnamed: \d+", "", cell).strip()) for cell in previous.split("|"))
            <= 1
        )
        under_title = is_title and "|" in previous and bool(_RULE.fullmatch(line))
        if line.startswith("#") and not ("|" in line and context != heading):
            heading = context = line[:TITLE_CHARACTERS].rstrip()
        elif "|" in previous and _RULE.fullmatch(line) and (context == heading or is_new):
            context = f"{heading}\n{previous[:HEADER_CHARACTERS]}".strip()
        is_new, previous = not previous.strip(), line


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
    shown = {root / name for name in git.unignored(root)}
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
    contexts = above(lines, path.suffix.lower())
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
