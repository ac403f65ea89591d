"""Rows from delimited text, as spreadsheets save it and people type it."""

import csv
import re
from collections.abc import Iterator, Set
from itertools import islice
from pathlib import Path

from regraft.cases.grid import Record, possible_headers, read_grid, trimmed
from regraft.cases.rows import MAX_BYTES, Table, error_at

_DECLARED_SEPARATOR = re.compile(r'"?sep=([^" \n])"?[,;\t ]*\n', re.IGNORECASE)


def read_csv(path: Path, text: str, known: Set[str], max_rows: int) -> Table:
    # The csv module's limit is process-wide, and by default refuses a cell over 128 KiB.
    csv.field_size_limit(max(csv.field_size_limit(), MAX_BYTES))
    separators = "\t,;|" if path.suffix.lower() == ".tsv" else ",;\t|"
    if declared := _DECLARED_SEPARATOR.match(text):
        separators, text = declared[1], text[declared.end() - 1 :]

    # Not strict: a title may hold any quotes, and so may a row cut at the wrong separator.
    candidates = [
        (header, mark)
        for mark in separators
        for header in possible_headers(_records(path, text, mark, 1, strict=False), known)
    ]
    if not candidates:
        return Table(path, [], [], separators[0], [])
    header, mark = max(candidates, key=lambda candidate: candidate[0].rank)
    records = _records(path, text, mark, header.number, strict=True)
    return read_grid(path, records, header, max_rows, "line", mark)


def _records(path: Path, text: str, mark: str, first: int, *, strict: bool) -> Iterator[Record]:
    # Lazy, and unlike str.splitlines it does not break at form feeds or U+2028.
    lines = (match[0] for match in islice(re.finditer(r".*\n|.+", text), first - 1, None))
    reader = csv.reader(lines, delimiter=mark, skipinitialspace=True, strict=strict)
    line = first
    try:
        for record in reader:
            if any(cells := [trimmed(cell) for cell in record]):
                yield line, cells
            line = first + reader.line_num
    except csv.Error:
        raise error_at(
            path,
            f"line {line}",
            "a quote is not closed, or something follows the closing quote; quote the whole "
            'cell, and write a quote inside it twice ("")',
        ) from None
