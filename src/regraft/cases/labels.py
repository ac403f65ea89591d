"""Reads the cells that label a case, such as its id, slice or lane. A bad one raises ValueError."""

from collections.abc import Mapping
from typing import Any, TypeVar

from regraft import canonical
from regraft.cases.case import DEVELOPMENT, HELD_OUT, NEGATIVE_CONTROL, Lane
from regraft.cases.rows import Row, column_name, shown

_VALIDATION = ("validation", "valid", "val")
# Spellings, in lower case and without blanks, hyphens or underscores.
_LANES: dict[str, Lane] = {
    **dict.fromkeys(("development", "dev", "train", "training"), DEVELOPMENT),
    **dict.fromkeys(_VALIDATION, DEVELOPMENT),
    **dict.fromkeys(("heldout", "holdout", "test", "testing"), HELD_OUT),
    **dict.fromkeys(("negativecontrol", "negative", "control"), NEGATIVE_CONTROL),
}

T = TypeVar("T")


def label(row: Row, column: str) -> str | None:
    """Returns the cell as text, or None if it is blank."""
    value: Any = row.cells.get(column)
    if value is None:
        return None
    if isinstance(value, list | dict):
        raise ValueError(f"{column} is {shown(value)}; write text or a number")
    return (value.strip() if isinstance(value, str) else canonical.dumps(value)) or None


def choice(row: Row, column: str, spellings: Mapping[str, T], usual: str) -> T | None:
    """Returns the value of the cell's spelling, or None if it is blank.

    `usual` lists the usual spellings, for the error message.
    """
    if (text := label(row, column)) is None:
        return None
    spelling = column_name(text).replace("_", "")
    if spelling not in spellings:
        raise ValueError(f"{column} is {shown(text)}; write {usual}, or leave it blank")
    return spellings[spelling]


def validation(row: Row, column: str) -> str | None:
    """Returns "validation" for a development case that was set aside from training, or None."""
    return "validation" if column_name(label(row, column) or "") in _VALIDATION else None


def lane(row: Row, column: str) -> Lane | None:
    return choice(row, column, _LANES, "development, held-out or negative-control")
