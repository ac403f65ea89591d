"""Reads a result file from any runner, which has a row for each trial.

Scores and amounts are read as programs and spreadsheets write them. An unknown value is NaN.
"""

import math
import re
import sys
import unicodedata
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from regraft import canonical
from regraft.cases import labels
from regraft.cases.rows import Row, Table, column_name, error_at, shown
from regraft.cases.table import read_table
from regraft.errors import InputError
from regraft.gates.benchmark import Attested
from regraft.gates.comparison import ROUNDING
from regraft.gates.paired import Floats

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


# The first name wins over its synonyms, which are compared without their underscores.
COLUMNS = {
    "id": ("case_id", "task_id", "instance_id", "test_id", "sample_id", "case", "task"),
    "score": ("passed", "pass", "resolved", "success", "correct", "reward", "result"),
    "repeat": ("repetition", "run", "trial", "attempt", "epoch", "seed"),
    "cost": ("cost_usd", "cost_(usd)", "cost_($)"),
    "latency": ("latency_s", "latency_(s)", "seconds", "latency_ms", "latency_(ms)"),
    "lane": ("split",),
    "slice": (),
    "failure": (),
    "safety_failures": (),
}
SAFETY_COUNTS = ("policy_violations", "replay_divergences", "unpaired_tool_calls")
ATTESTED = ("version", "role", "corpus", "envelope")

_HEADER_NAMES = {*COLUMNS, *COLUMNS["id"], *COLUMNS["score"]}
_SUMMARY_ROWS = {"total", "totals", "grand_total", "average", "mean", "overall"}

Labels = Sequence[str | None]


def scores(table: Table, column: str) -> Floats:
    return _number_column(table, column, _score)


def amounts(table: Table, column: str, units: Mapping[str, float]) -> Floats:
    return _number_column(
        table, column, partial(_amount, units=units, mark=_decimal_mark(table, column))
    )


def counts(table: Table, column: str) -> Floats:
    return _number_column(table, column, _count)


def _number_column(table: Table, column: str, parse: Callable[[str], float]) -> Floats:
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
    """Returns the text's value under each decimal mark that makes it a number."""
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
    """Returns the decimal mark that the column's unambiguous cells use, or None."""
    cells = [cell for row in table.rows if isinstance(cell := row.cells.get(column), str)]
    if table.separator != ";" and not any("," in cell for cell in cells):
        return "."
    readings = (_readings(_text(cell), {**MONEY, **SECONDS}) for cell in set(cells))
    marks = {mark for found in readings if len(found) == 1 for mark in found if mark}
    return marks.pop() if len(marks) == 1 else None


@dataclass(frozen=True)
class ResultFile:
    """A result file, by column, since rows take several times the memory. NaN is unknown."""

    path: Path
    ids: Sequence[str]
    repeats: Labels
    lanes: Labels
    validation: Labels
    slices: Labels
    failures: Labels
    score: Floats
    cost: Floats
    latency: Floats  # in seconds
    safety: Floats
    attested: Attested
    notices: Sequence[str]


def read_results(path: Path) -> ResultFile:
    table = read_table(path, _HEADER_NAMES, wrapper="results")
    if {"task_id", "grading_type", "max_score"} <= {*table.columns}:
        raise InputError(
            f"{path}: is a PawBench checkpoint, which scores its errors as 0; "
            "make a result file of it with `regraft import`"
        )
    named = {part: _column(table, part) for part in COLUMNS}
    _drop_summary(table, named["id"])
    ids = _ids(table, named["id"])
    repeats = _labels(table, named["repeat"])
    _refuse_duplicates(table, ids, repeats)
    time_units = MILLISECONDS if "ms" in named["latency"] else SECONDS
    return ResultFile(
        path=path,
        ids=ids,
        repeats=repeats,
        lanes=_of_cases(table, ids, named["lane"], labels.lane),
        validation=_of_cases(table, ids, named["lane"], labels.validation),
        slices=_of_cases(table, ids, named["slice"], labels.label),
        failures=_labels(table, named["failure"]),
        score=scores(table, named["score"]),
        cost=amounts(table, named["cost"], MONEY),
        latency=amounts(table, named["latency"], time_units),
        safety=_safety(table, named["safety_failures"]),
        attested={name: set(_labels(table, name, _as_text)) for name in ATTESTED},
        notices=table.notices,
    )


def _column(table: Table, part: str) -> str:
    """Returns the name of the column with this role. An absent one gets the role's name."""
    if part in table.columns:
        return part
    spellings = {name.replace("_", "") for name in (part, *COLUMNS[part])}
    found = [name for name in table.columns if name.replace("_", "") in spellings]
    if len(found) > 1:
        raise InputError(
            f"{table.path}: {' or '.join(map(repr, found))} could be the {part} column; "
            f"call the right one {part!r}"
        )
    if not found and part in ("id", "score"):
        seen = ", ".join(map(shown, table.columns[:12])) + (", ..." if table.columns[12:] else "")
        raise InputError(
            f"{table.path}: no {part} column (columns found: {seen or 'none'}); "
            "give each trial a row, with the columns 'id' and 'score'"
        )
    return found[0] if found else part


def _drop_summary(table: Table, column: str) -> None:
    """Drops a spreadsheet's closing rows of totals, which would otherwise count as cases."""
    while table.separator and len(table.rows) > 1:
        row = table.rows[-1]
        name = row.cells.get(column, "")
        if column_name(name).rstrip(":") not in _SUMMARY_ROWS:
            return
        table.rows.pop()
        table.notices.append(
            f"{table.path}, {row.place}: skipped {shown(name)} as a summary; "
            "if it is a case, move it up or rename it"
        )


def _labels(
    table: Table, column: str, read: Callable[[Row, str], str | None] = labels.label
) -> Labels:
    if column not in table.columns:
        return [None] * len(table.rows)
    found = []
    for row in table.rows:
        try:
            text = read(row, column)
        except ValueError as error:
            raise error_at(table.path, row.place, error) from None
        # Systems compose accents differently, and the two files may come from two systems.
        found.append(text and sys.intern(unicodedata.normalize("NFC", text)))
    return found


def _as_text(row: Row, column: str) -> str | None:
    """Reads a cell as text, including an envelope that is written as an object."""
    cell = row.cells.get(column)
    return canonical.dumps(cell) if isinstance(cell, dict | list) else labels.label(row, column)


def _ids(table: Table, column: str) -> list[str]:
    ids = _labels(table, column)
    if None in ids:
        place = table.rows[ids.index(None)].place
        raise error_at(table.path, place, f"no {column}; fill it in or remove the row")
    return list(filter(None, ids))


def _refuse_duplicates(table: Table, ids: Sequence[str], repeats: Labels) -> None:
    seen: dict[str | None, dict[str, Row]] = {}
    for row, case, repeat in zip(table.rows, ids, repeats, strict=True):
        first = seen.setdefault(repeat, {}).setdefault(case, row)
        if first is not row:
            which = f"repeat {shown(repeat)} of " if repeat else ""
            raise error_at(
                table.path,
                row.place,
                f"{which}case {shown(case)} is also on {first.place}; remove one, "
                "or give each run its own number in a 'repeat' column",
            )


def _of_cases(
    table: Table, ids: Sequence[str], column: str, read: Callable[[Row, str], str | None]
) -> Labels:
    """Reads a label that belongs to the case, on which its rows must agree."""
    found = _labels(table, column, read)
    if not any(found):
        return found
    known: dict[str, str] = {}
    for row, case, text in zip(table.rows, ids, found, strict=True):
        if text and known.setdefault(case, text) != text:
            raise error_at(
                table.path,
                row.place,
                f"case {shown(case)} has the {column} {shown(text)} here and "
                f"{shown(known[case])} above; give it one",
            )
    return found


def _safety(table: Table, total_column: str) -> Floats:
    """Returns each row's safety failures: the total, or the sum of all three counts.

    One count above zero shows harm even if the others are unknown.
    """
    total = counts(table, total_column)
    parts = np.array([counts(table, name) for name in SAFETY_COUNTS])
    known = np.nansum(parts, axis=0)
    safety: Floats = np.fmax(total, np.where(known > 0, known, parts.sum(axis=0)))
    return safety
