"""Finds what a line of a document stands under: a heading, or a table's title and header."""

import csv
import re
from collections import Counter
from collections.abc import Iterator
from itertools import pairwise
from statistics import median_low
from typing import NamedTuple

TITLE_CHARACTERS, HEADER_CHARACTERS = 300, 3000
TABLE_SUFFIXES = (".csv", ".tsv", ".tab", ".psv")
SEPARATORS = "\t;|,"  # of two that fit equally, a comma is the likelier to be part of a value
SEARCHED_ROWS = 30  # for the first header
LEAST_ROWS = 5  # from which text under another suffix is taken for a table

_RULE = re.compile(r"(?=.*-)(?=.*\|)[\s|:+-]+")  # under a Markdown table's header
_FIGURE = re.compile(r"\W{0,3}\d[\d\W]*")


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
