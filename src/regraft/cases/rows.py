"""What every tabular format is read into."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from regraft import canonical
from regraft.errors import InputError

MAX_BYTES = 256 * 2**20
SAVE_AS_CSV = 'save it as UTF-8 text (in a spreadsheet: Save As, "CSV UTF-8")'


@dataclass(frozen=True, slots=True)
class Row:
    # Where a person finds it: "line 7", "row 7" or "item 3".
    place: str
    # By `column_name`. A blank cell is left out, as an absent JSON key is.
    cells: dict[str, Any]


@dataclass(frozen=True, slots=True)
class Table:
    path: Path
    columns: list[str]
    rows: list[Row]
    # None for JSON, whose cells have types. Otherwise every cell is text; a workbook has ",".
    separator: str | None
    notices: list[str]


def column_name(text: str) -> str:
    """One spelling for "Expected output", "expected-output" and " EXPECTED_OUTPUT"."""
    return re.sub(r"[\s_-]+", "_", text.strip().casefold())


def error_at(path: Path, place: str, problem: object) -> InputError:
    return InputError(f"{path}, {place}: {problem}")


def too_many_rows(path: Path, limit: int) -> InputError:
    return InputError(f"{path}: more than {limit:,} rows, which is the limit; use a sample of them")


def shown(value: Any) -> str:
    """A value, short and on one line, for a message."""
    text = canonical.as_text(value)
    text = text if len(text) <= 60 else text[:57] + "..."
    return repr(text) if isinstance(value, str) else text
