"""A table from a grid of texts, as a CSV file or a sheet has: its header, and the rows below it."""

from collections import Counter
from collections.abc import Iterable, Iterator, Set
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Literal

from regraft.cases.rows import Row, Table, column_name, error_at, shown, too_many_rows

HEADER_SEARCH = 50  # how many filled rows from the top may be the header

# The cells of a row that holds anything, after the number of its line or its row.
Record = tuple[int, list[str]]


@dataclass(frozen=True, slots=True)
class Header:
    number: int
    # The best is the first row with two known names, else with one, else with several cells.
    rank: tuple[int, bool, int, int]
    below_titles: bool


def possible_headers(records: Iterable[Record], known: Set[str]) -> Iterator[Header]:
    widest_above = 0
    for number, cells in islice(records, HEADER_SEARCH):
        filled = [cell for cell in cells if cell]
        hits = len({column_name(cell) for cell in filled} & known)
        # One known name may be a data cell's text, so it counts only below narrower rows.
        if hits > 1 or widest_above < max(len(filled), 2):
            rank = (min(hits, 2), hits > 0 or len(filled) > 1, -number, hits)
            yield Header(number, rank, below_titles=widest_above > 0)
        if hits > 1:
            return
        widest_above = max(widest_above, len(filled))


def read_grid(
    path: Path,
    records: Iterator[Record],
    header: Header,
    max_rows: int,
    unit: Literal["line", "row"],
    separator: str = ",",
) -> Table:
    """`records` start with the header's own."""
    _, titles = next(records)
    place = f"{unit} {header.number}"
    names = [column_name(title) for title in titles]
    columns = [name for name in names if name]
    if repeated := [name for name, count in Counter(columns).items() if count > 1]:
        raise error_at(path, place, f"two columns are called {shown(repeated[0])}; rename one")

    rows: list[Row] = []
    notices = [f"{path}: the header is on {place}; skipped the text above"] * header.below_titles
    quote_it = f'put a cell that holds {separator!r} in "double quotes"'
    overlong, last_is_optional = None, False
    for number, cells in records:
        place = f"{unit} {number}"
        if cells == titles:
            notices.append(f"{path}, {place}: skipped a repeat of the header")
            continue
        if len(rows) == max_rows:
            raise too_many_rows(path, max_rows)
        try:
            rows.append(Row(place, _by_name(names, cells)))
        except ValueError as error:
            remedy = f"add one, or {quote_it}" if unit == "line" else "add one"
            raise error_at(path, place, f"{error}; {remedy}") from None
        if columns[-1] not in rows[-1].cells:
            last_is_optional |= len(cells) == len(names)
        elif len(cells) > len(names):
            overlong = overlong or place
    # A blank cell too many is harmless, unless it may be the last column's, pushed along by
    # an unquoted separator.
    if overlong and last_is_optional:
        raise error_at(path, overlong, f"more cells than the header has; {quote_it}")
    return Table(path, columns, rows, separator, notices)


def trimmed(cell: str) -> str:
    """Blanks around a cell are accidents, but indentation in a cell of several lines is not."""
    text = cell.strip()
    return cell.rstrip().lstrip("\n") if "\n" in text else text


def _by_name(names: list[str], cells: list[str]) -> dict[str, str]:
    named = {}
    for index, cell in enumerate(cells):
        name = names[index] if index < len(names) else ""
        if cell and name:
            named[name] = cell
        # A first column with no name is the row number that data frames write.
        elif cell and (index > 0 or not cell.isdigit()):
            raise ValueError(
                f"more cells than the header names: {shown(cell)} in column {index + 1} has no "
                "heading"
            )
    return named
