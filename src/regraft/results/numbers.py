"""Scores and amounts from cells, as programs and spreadsheets write them. Unknown is NaN."""

import math
import re
from collections.abc import Callable, Mapping
from functools import lru_cache, partial
from typing import Any

import numpy as np

from regraft.cases.rows import Table, error_at, shown
from regraft.gates.paired import Floats
from regraft.gates.statistics import ROUNDING

MONEY = dict.fromkeys(("", "$", "€", "£", "usd"), 1.0)
SECONDS = {"": 1.0, "s": 1.0, "sec": 1.0, "ms": 0.001}
MILLISECONDS = {**SECONDS, "": 0.001}

_UNKNOWN = {"", "-", "\u2013", "\u2014", "na", "n/a", "#n/a", "nan", "null", "none", "unknown"}
_WORDS = {
    **dict.fromkeys(("pass", "passed", "true", "yes", "y", "success", "ok", "correct"), 1.0),
    **dict.fromkeys(("fail", "failed", "false", "no", "n", "failure", "incorrect"), 0.0),
    **dict.fromkeys(("resolved", "solved"), 1.0),
    **dict.fromkeys(("unresolved", "unsolved"), 0.0),
    **dict.fromkeys(("inconclusive", "error", "skipped"), math.nan),
}
_NUMBER = re.compile(r"([$€£]?)\s*\+?([\d.,][\d.,'\u2019\s]*?)(e[-+]?\d+)?\s*([$€£%]|[a-z]*)")
_POINT = re.compile(r"(\d*|[1-9]\d{0,2}([,'\u2019\s]\d{3})+)(\.\d*)?")
_COMMA = re.compile(r"(\d*|[1-9]\d{0,2}([.'\u2019\s]\d{3})+)(,\d*)?")
# Keeps every sum of a column finite.
_LARGEST = 1e15


def scores(table: Table, column: str) -> Floats:
    return _column(table, column, _score)


def amounts(table: Table, column: str, units: Mapping[str, float]) -> Floats:
    return _column(table, column, partial(_amount, units=units, mark=_decimal_mark(table, column)))


def counts(table: Table, column: str) -> Floats:
    return _column(table, column, _count)


def _column(table: Table, column: str, parse: Callable[[str], float]) -> Floats:
    if column not in table.columns:
        return np.full(len(table.rows), math.nan)

    def read(cell: Any) -> float:
        text = _text(cell)
        return math.nan if text in _UNKNOWN else parse(text)

    # Most columns hold few distinct values.
    remembered = lru_cache(maxsize=1024, typed=True)(read)
    values = []
    for row in table.rows:
        cell = row.cells.get(column)
        try:
            values.append(read(cell) if isinstance(cell, (dict, list)) else remembered(cell))
        except ValueError as error:
            raise error_at(table.path, row.place, f"{column} is {shown(cell)}; {error}") from None
    return np.array(values, dtype=float)


def _text(cell: Any) -> str:
    if isinstance(cell, float):
        # With an exponent, a JSON number cannot be mistaken for a group of thousands.
        return f"{cell + 0.0:.16e}"
    # A spreadsheet marks a number that is kept as text with an apostrophe.
    return str(cell).strip().removeprefix("'").casefold()


def _score(text: str) -> float:
    if text in _WORDS:
        return _WORDS[text]
    # Thousands are out of range, so either mark is a decimal one.
    value = min(_readings(text, {"": 1.0, "%": 0.01}).values(), default=math.inf)
    if value > 1 + ROUNDING:
        raise ValueError(
            "write a number from 0 to 1, a percentage such as 85%, pass or fail, "
            "or leave it blank if the trial was inconclusive"
        )
    return min(value, 1.0)


def _count(text: str) -> float:
    value = min(_readings(text, {"": 1.0}).values(), default=0.5)
    if not value.is_integer():
        raise ValueError("write a whole number from 0 up, or leave it blank if it is unknown")
    return value


def _amount(text: str, units: Mapping[str, float], mark: str | None) -> float:
    readings = _readings(text, units)
    if not readings:
        known = ", ".join(filter(None, units))
        raise ValueError(
            f"write a number from 0 up, such as 1234.5, with no unit or one of {known}; "
            "or leave it blank if it is unknown"
        )
    if len(set(readings.values())) == 1:
        return min(readings.values())
    if mark is None:
        raise ValueError(
            "its mark may set off thousands or decimals; leave the mark out, or add a decimal place"
        )
    return readings[mark]


def _readings(text: str, units: Mapping[str, float]) -> dict[str, float]:
    """The value of the text under each decimal mark with which it is a number."""
    found = _NUMBER.fullmatch(text) if len(text) < 100 else None
    if not found or (unit := found[1] + found[4]) not in units or not found[2].strip(".,"):
        return {}
    digits, exponent = found[2], found[3] or ""
    readings = {}
    if _POINT.fullmatch(digits):
        readings["."] = float(re.sub(r"[^\d.]", "", digits) + exponent)
    if _COMMA.fullmatch(digits):
        readings[","] = float(re.sub(r"[^\d,]", "", digits).replace(",", ".") + exponent)
    if exponent and len(readings) > 1:
        readings = {"": min(readings.values())}
    return {mark: value * units[unit] for mark, value in readings.items() if value < _LARGEST}


def _decimal_mark(table: Table, column: str) -> str | None:
    """What the column's plain cells say about one like 1.234, or None if they do not say."""
    cells = [cell for row in table.rows if isinstance(cell := row.cells.get(column), str)]
    if table.separator != ";" and not any("," in cell for cell in cells):
        return "."
    readings = (_readings(_text(cell), {**MONEY, **SECONDS}) for cell in set(cells))
    marks = {mark for found in readings if len(found) == 1 for mark in found if mark}
    return marks.pop() if len(marks) == 1 else None
