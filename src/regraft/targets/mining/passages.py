"""Splits a folder of documents into short, redacted passages with line numbers.

Each passage carries its context, since a model reads it alone: the heading that it is under, or its
table's title and header.
"""

import csv
import os
import re
import stat
import textwrap
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice, pairwise
from pathlib import Path
from statistics import median_low
from typing import Literal, NamedTuple

from regraft import canonical, files, git
from regraft.cases.rows import MAX_BYTES as MAX_TABLE_BYTES
from regraft.errors import InputError
from regraft.redaction import Redactor
from regraft.store.snapshot import SKIPPED

TITLE_CHARACTERS, HEADER_CHARACTERS = 300, 3000
TABLE_SUFFIXES = (".csv", ".tsv", ".tab", ".psv")
ROW_SUFFIXES = (".csv", ".tsv", ".xlsx", ".json", ".jsonl", ".ndjson")  # may need no model
SEPARATORS = "\t;|,"  # the comma is last, since it is the likeliest to be part of a value
SEARCHED_ROWS = 30  # for the first header
MIN_TABLE_ROWS = 5  # for a file with another suffix to count as a table

_RULE = re.compile(r"(?=.*-)(?=.*\|)[\s|:+-]+")  # under a Markdown table's header
_FIGURE = re.compile(r"\W{0,3}\d[\d\W]*")

MAX_FILES = 5000
MAX_FILE_BYTES = 2**20  # of a document
MAX_PASSAGES = 2000
PASSAGE_CHARACTERS = 1500

OutcomeKind = Literal[
    "cases drawn",
    "ratings found",
    "rows read",
    "joined",
    "canonical source",
    "a manifest",
    "not in the manifest",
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
NumberedLine = tuple[int, str]


class _TableRow(NamedTuple):
    start: int  # the index of its first line
    end: int
    cells: list[str]

    @property
    def filled(self) -> int:
        return sum(map(bool, self.cells))


def line_contexts(lines: list[str], suffix: str) -> list[str]:
    """Returns the context of each line: its heading, or its table's title and header."""
    rows, width = max(
        (_parse_table(lines, separator) for separator in SEPARATORS), key=_regular_rows
    )
    fitting = _regular_rows((rows, width))
    is_regular = fitting >= max(MIN_TABLE_ROWS, 0.8 * sum(row.filled > 0 for row in rows))
    if suffix in TABLE_SUFFIXES or (is_regular and not any(map(_RULE.fullmatch, lines))):
        return list(_table_contexts(lines, rows, width))
    return list(_prose_contexts(lines))


def _parse_table(lines: list[str], separator: str) -> tuple[list[_TableRow], int]:
    """Parses the lines as a table. Returns its rows, and the most common number of cells."""
    reader, rows, start = csv.reader(lines, delimiter=separator, skipinitialspace=True), [], 0
    while start < len(lines):
        try:
            cells = [cell.strip() for cell in next(reader)]
        except csv.Error:  # a cell of over 128 KB, which cannot be in a header
            cells = []
        rows.append(_TableRow(start, reader.line_num, cells))
        start = reader.line_num
    widths = Counter(len(row.cells) for row in rows if row.filled > 1)
    return rows, widths.most_common(1)[0][0] if widths else 1


def _regular_rows(table: tuple[list[_TableRow], int]) -> int:
    """Returns how many rows have the table's usual width."""
    rows, width = table
    return sum(len(row.cells) == width and row.filled > 1 for row in rows)


def _table_contexts(lines: list[str], rows: list[_TableRow], width: int) -> Iterator[str]:
    """Yields the context of each line of a table. A blank row or a title may start another."""
    filled = [row for row in rows if row.filled]
    headers = {row.start for row, below in pairwise(filled) if _is_header_of_figures(row, below)}
    first = _first_header(filled, width, headers)
    context, title_rows, after_gap = "", list[str](), False
    header, blank = "", False
    for row in rows:
        yield from [context] * (row.end - row.start)
        if not row.filled:
            after_gap = blank = True
            continue
        text = " ".join(lines[row.start : row.end]).strip()
        if row.start == first or (row.start > first and after_gap and row.start in headers):
            titles = "\n".join(title_rows)[-HEADER_CHARACTERS:]
            context, title_rows = f"{titles}\n{text[:HEADER_CHARACTERS]}".strip(), []
            after_gap, header = False, context
        elif (
            row.start > first
            and title_rows
            and blank
            and row.filled > 1
            and not any(map(_FIGURE.fullmatch, row.cells))
        ):
            # With no figures, a new table's header looks like a new section's first row.
            context = "\n".join([header, *title_rows[-1:], text])[-2 * HEADER_CHARACTERS :]
            title_rows, after_gap = [], False
        elif row.start < first or row.filled == 1:
            title_rows.append(text)
            after_gap = True
        else:
            title_rows, after_gap, blank = [], False, False


def _first_header(rows: list[_TableRow], width: int, headers: set[int]) -> int:
    """Returns the index of the line where the first header starts.

    That is the row of names above the first figures, or else the third row that fills the table's
    width.
    """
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
    return full[:3][-1].start  # any of the three may be the header, so all become context


def _lacks_only_a_corner(row: _TableRow, width: int) -> bool:
    """Returns whether only the first cell is empty, as in a header above row labels."""
    return len(row.cells) == width > 1 and not row.cells[0] and all(row.cells[1:])


def _is_header_of_figures(row: _TableRow, below: _TableRow | None) -> bool:
    """Returns whether a row looks like a header: only words, one of them above a figure."""
    if below is None or row.filled < 2 or any(map(_FIGURE.fullmatch, row.cells)):
        return False
    pairs = zip(row.cells, below.cells, strict=False)
    return any(name and _FIGURE.fullmatch(value) for name, value in pairs)


def _prose_contexts(lines: list[str]) -> Iterator[str]:
    """Yields the context of each line of prose: its heading, and any table's header."""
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
class FileOutcome:
    """What became of one file: whether it gave cases, or why it was left out."""

    file: str
    kind: OutcomeKind
    detail: str = ""


@dataclass(frozen=True, slots=True)
class Passage:
    """A short run of lines from one document."""

    file: str
    digest: str  # of the file's bytes
    context: str  # the heading that it is under, and its table's title and header
    lines: tuple[
        NumberedLine, ...
    ]  # (number, text); a long line is split into pieces with one number

    @property
    def text(self) -> str:
        return "\n".join(text for _, text in self.lines)


def find(
    paths: Sequence[Path], private: Collection[Path] = ()
) -> tuple[Path, dict[str, Path], list[FileOutcome]]:
    """Returns the folder, its files that may be read, and why each other file was left out.

    `paths` are one folder, or some files.
    """
    if missing := [path for path in paths if not os.path.exists(path)]:  # noqa: PTH110
        raise InputError(f"{missing[0]} is not a folder or a file; check the path")
    if not paths or (paths[1:] and any(path.is_dir() for path in paths)):
        raise InputError("name one folder, or some files")
    if paths[0].is_dir():
        root = paths[0]
        start, shown = [root], {root / name for name in git.unignored(root)}
    else:
        start = sorted({path.parent.resolve() / path.name for path in paths}, reverse=True)
        root, shown = Path(os.path.commonpath([path.parent for path in start])), set(start)
    found = list(islice(_walk(root, start, shown, private), MAX_FILES + 1))
    if len(found) > MAX_FILES:
        raise InputError(f"{root} holds over {MAX_FILES:,} files; name a folder within it")
    readable = {_name(one, root): one for one in found if isinstance(one, Path)}
    return root, readable, [one for one in found if isinstance(one, FileOutcome)]


def split(documents: Mapping[str, Path]) -> tuple[dict[str, list[Passage]], list[FileOutcome]]:
    """Returns the passages of each text file, and why each other file was left out."""
    passages, left_out, count = {}, [], 0
    for name, path in documents.items():
        if isinstance(taken := _read_file(path, name), FileOutcome):
            left_out.append(taken)
            continue
        passages[name] = taken
        if (count := count + len(taken)) > MAX_PASSAGES:
            raise InputError(
                f"the documents hold over {MAX_PASSAGES:,} passages, each of which takes a model"
                " call; name a folder with fewer"
            )
    return passages, left_out


def _name(path: Path, root: Path) -> str:
    return os.fsencode(path.relative_to(root)).decode(errors="backslashreplace")


def _walk(
    root: Path, pending: list[Path], shown: set[Path], private: Collection[Path]
) -> Iterator[Path | FileOutcome]:
    """Yields the path of each file to read, or the reason for leaving it out."""
    shown.update([root], *(path.parents for path in shown))
    while pending:
        path = pending.pop()
        name = _name(path, root)
        try:
            status = path.stat(follow_symlinks=path == root)
            if stat.S_ISLNK(status.st_mode):
                yield FileOutcome(name, "link")
            elif files.looks_like_credential(name):
                yield FileOutcome(name, "named like a credential")
            elif name.rpartition("/")[2] in (*SKIPPED, "node_modules"):
                yield FileOutcome(name, "a tool's folder")
            elif path.resolve() in private or name.endswith(".mined.jsonl"):
                yield FileOutcome(name, "regraft's own")
            elif path not in shown and _holds_anything(path):
                yield FileOutcome(name, "ignored by git")
            elif stat.S_ISDIR(status.st_mode):
                pending += sorted(path.iterdir(), reverse=True)
            elif not stat.S_ISREG(status.st_mode):
                yield FileOutcome(name, "not read", "it is not a regular file")
            elif status.st_size > (most := _most_bytes(path)):
                yield _too_large(name, most)
            else:
                yield path
        except OSError as error:
            yield FileOutcome(name, "not read", str(error.strerror))


def _most_bytes(path: Path) -> int:
    return MAX_TABLE_BYTES if path.suffix.lower() in ROW_SUFFIXES else MAX_FILE_BYTES


def _too_large(name: str, most: int) -> FileOutcome:
    return FileOutcome(name, "too large", f"over {most:,} bytes; split it")


def _holds_anything(path: Path) -> bool:
    """Returns whether the path is or contains a file.

    Git lists neither an empty folder nor a special file, though it does not ignore them.
    """
    return path.is_file() or any(names for _, _, names in os.walk(path))


def _read_file(path: Path, name: str) -> list[Passage] | FileOutcome:
    """Returns a file's passages, or the reason why it cannot be read."""
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            return _too_large(name, MAX_FILE_BYTES)
        data = path.read_bytes()
        text = data.decode("utf-8-sig")
    except OSError as error:
        return FileOutcome(name, "not read", str(error.strerror))
    except UnicodeDecodeError:
        text = "\0"
    if "\0" in text:
        return FileOutcome(name, "binary", "if it is text, save it as UTF-8")
    return of_text(name, canonical.sha256(data), text)


def of_text(name: str, digest: str, text: str) -> list[Passage]:
    # Redacted as a whole, since a private key spans lines. Line numbers are preserved.
    text = Redactor().text(text.replace("\r\n", "\n").replace("\r", "\n"), keep_lines=True)
    lines = text.split("\n")
    contexts = line_contexts(lines, Path(name).suffix.lower())
    parts = _split_into_passages(_numbered(lines))
    return [Passage(name, digest, contexts[part[0][0] - 1], part) for part in parts]


def _numbered(lines: list[str]) -> Iterator[NumberedLine]:
    for number, line in enumerate(lines, 1):
        long = len(line) > PASSAGE_CHARACTERS
        for piece in textwrap.wrap(line, PASSAGE_CHARACTERS) if long else [line.rstrip()]:
            yield number, piece


def _split_into_passages(numbered: Iterator[NumberedLine]) -> Iterator[tuple[NumberedLine, ...]]:
    """Groups numbered lines into passages, ending each at a paragraph break if it can."""
    current: list[NumberedLine] = []
    size = 0
    for number, text in numbered:
        full = size + len(text) > PASSAGE_CHARACTERS
        if current and (full or (size > PASSAGE_CHARACTERS * 2 // 3 and not current[-1][1])):
            yield tuple(current)
            current, size = [], 0
        if text or current:
            current.append((number, text))
            size += len(text) + 1
    if current:
        yield tuple(current)
