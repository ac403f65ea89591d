"""Reads rows from an Excel workbook. Every cell becomes text, as in a CSV file."""

import io
import re
import warnings
from collections.abc import Iterator, Set
from dataclasses import dataclass
from datetime import datetime, time
from itertools import chain, islice
from pathlib import Path
from typing import Any
from zipfile import ZIP_DEFLATED, ZIP_STORED, ZipFile

from regraft.cases.rows import (
    HEADER_SEARCH,
    MAX_BYTES,
    SAVE_AS_CSV,
    Header,
    Record,
    Table,
    column_name,
    possible_headers,
    read_grid,
    shown,
    trimmed,
)
from regraft.errors import InputError

MAX_UNPACKED = 64 * 2**20
# Real workbooks unpack to some 10 times their size. This keeps the work in step with the file.
MAX_RATIO = 100
MAX_CELLS = 20_000_000  # the blank ones to the left of or above a filled one included


@dataclass(frozen=True, slots=True)
class _Sheet:
    title: str
    header: Header
    records: Iterator[Record]


def read_xlsx(path: Path, data: bytes, known: Set[str], preferred: str, max_rows: int) -> Table:
    """Reads the sheet called `preferred`, or else the one with the best header."""
    from openpyxl import load_workbook

    try:
        _check_archive(path, data)
        # Its warnings are about features that it would drop in saving.
        with warnings.catch_warnings(action="ignore"):
            book = load_workbook(io.BytesIO(data), read_only=True, data_only=True, keep_links=False)
            cells = _CellReader(path)
            visible = [sheet for sheet in book.worksheets if sheet.sheet_state == "visible"]
            sheets = [found for sheet in visible if (found := _open_sheet(sheet, cells, known))]
            if not sheets:
                return Table(path, [], [], ",", [])
            sheet = _choose(path, sheets, preferred)
            table = read_grid(path, sheet.records, sheet.header, max_rows, "row")
    except (InputError, MemoryError):
        raise
    except Exception as error:  # openpyxl has no error of its own for a damaged workbook
        raise InputError(
            f"{path}: is a damaged workbook ({shown(str(error))}); save it again, or {SAVE_AS_CSV}"
        ) from None
    if len(sheets) > 1:
        table.notices.append(f"{path}: read only the sheet {shown(sheet.title)}")
    if notice := cells.notices.get(sheet.title):
        table.notices.append(notice)
    return table


def _check_archive(path: Path, data: bytes) -> None:
    """Refuses a zip file that is not a workbook, or that would unpack to too much."""
    with ZipFile(io.BytesIO(data)) as archive:
        members = archive.infolist()
        if "xl/workbook.xml" not in archive.namelist():
            raise InputError(f"{path}: is an archive, but no .xlsx workbook; {SAVE_AS_CSV}")
        # For these two methods, zipfile never unpacks more than the size that a member declares.
        if any(member.compress_type not in (ZIP_STORED, ZIP_DEFLATED) for member in members):
            raise ValueError("it is packed as no spreadsheet packs it")
        if sum(member.file_size for member in members) > min(MAX_UNPACKED, MAX_RATIO * len(data)):
            raise InputError(
                f"{path}: unpacks to over {MAX_UNPACKED >> 20} MiB or {MAX_RATIO} times its size,"
                f" which is the limit; {SAVE_AS_CSV}"
            )
        for member in members:
            # Entities would multiply the text once more. Without NULs, UTF-16 shows them too.
            with archive.open(member) as part:
                if b"<!ENTITY" in part.read(member.file_size).replace(b"\0", b""):
                    raise ValueError("it declares XML entities")


def _open_sheet(sheet: Any, cells: "_CellReader", known: Set[str]) -> _Sheet | None:
    """Finds the sheet's header. Returns None for an empty sheet."""
    records = cells.records(sheet)
    top = list(islice(records, HEADER_SEARCH))
    header = max(possible_headers(top, known), key=lambda each: each.rank, default=None)
    if header is None:
        return None
    below = (record for record in top if record[0] >= header.number)
    return _Sheet(sheet.title, header, chain(below, records))


def _choose(path: Path, sheets: list[_Sheet], preferred: str) -> _Sheet:
    best = max(sheet.header.rank[0] for sheet in sheets)
    likely = [sheet for sheet in sheets if column_name(sheet.title) == preferred]
    likely = likely or [sheet for sheet in sheets if sheet.header.rank[0] == best]
    if len(likely) > 1:
        raise InputError(
            f"{path}: the sheet {' or '.join(shown(sheet.title) for sheet in likely[:5])} could "
            f"hold the {preferred}; call the right one {preferred!r}, or join them in one"
        )
    return likely[0]


class _CellReader:
    """Reads cells as text, within limits: a few bytes can name a far cell or repeat a long text."""

    def __init__(self, path: Path) -> None:
        self._path, self._cells, self._characters = path, 0, 0
        self.notices: dict[str, str] = {}  # one for each sheet, by its title

    def records(self, sheet: Any) -> Iterator[Record]:
        sheet.reset_dimensions()  # some programs declare too few rows, and those would be lost
        for number, row in enumerate(sheet.iter_rows(), 1):
            self._count(cells=len(row) or 1)
            texts = ["" if cell.value is None else self._text(cell) for cell in row]
            while texts and not texts[-1]:
                texts.pop()
            if texts:
                yield number, texts

    def _text(self, cell: Any) -> str:
        value = cell.value
        if isinstance(value, str):
            self._count(characters=len(value))
            # Excel writes a carriage return as _x000D_.
            return trimmed(re.sub(r"(?:_x000D_|\r)+\n?", "\n", value))
        if isinstance(value, bool):
            return str(value).upper()
        if isinstance(value, int | float) and (text := _as_shown(value, cell.number_format)):
            return text
        is_day = isinstance(value, datetime) and value.time() == time()
        text = f"{value:.15g}" if isinstance(value, float) else str(value)
        text = text.removesuffix(" 00:00:00") if is_day else text
        self.notices.setdefault(
            cell.parent.title,
            f"{self._path}: dates and formatted numbers, as in cell {cell.coordinate}, are read "
            "like 2026-01-31 and 1234.5; to keep what you type, format the column as Text",
        )
        return text

    def _count(self, cells: int = 0, characters: int = 0) -> None:
        self._cells += cells
        self._characters += characters
        if self._cells > MAX_CELLS or self._characters > MAX_BYTES:
            raise InputError(
                f"{self._path}: spans over {MAX_CELLS:,} cells or {MAX_BYTES >> 20} MiB of text, "
                "which is the limit; copy the rows that you need to a new workbook"
            )


def _as_shown(number: float, number_format: str) -> str | None:
    """Returns the number as it was typed, such as 12.5, 85% or 007, or None for other formats.

    Excel keeps 15 digits.
    """
    if re.fullmatch(r"0(\.0+)?%", number_format):
        return f"{number * 100:.15g}%"
    text = f"{number:.15g}" if isinstance(number, float) else str(number)
    if set(number_format) == {"0"} and text.isdigit():
        return text.zfill(len(number_format))
    return text if number_format.lower() in ("general", "@") else None
