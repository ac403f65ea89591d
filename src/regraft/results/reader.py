"""A result file: one trial a row, from any runner."""

import sys
import unicodedata
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from regraft import canonical
from regraft.cases import labels
from regraft.cases.rows import Row, Table, column_name, error_at, shown
from regraft.cases.table import read_table
from regraft.errors import InputError
from regraft.gates.benchmark import Attested
from regraft.gates.paired import Floats
from regraft.results import numbers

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


@dataclass(frozen=True)
class ResultFile:
    """Columns rather than rows, which take several times the memory. NaN is unknown."""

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
    time_units = numbers.MILLISECONDS if "ms" in named["latency"] else numbers.SECONDS
    return ResultFile(
        path=path,
        ids=ids,
        repeats=repeats,
        lanes=_of_cases(table, ids, named["lane"], labels.lane),
        validation=_of_cases(table, ids, named["lane"], labels.validation),
        slices=_of_cases(table, ids, named["slice"], labels.label),
        failures=_labels(table, named["failure"]),
        score=numbers.scores(table, named["score"]),
        cost=numbers.amounts(table, named["cost"], numbers.MONEY),
        latency=numbers.amounts(table, named["latency"], time_units),
        safety=_safety(table, named["safety_failures"]),
        attested={name: set(_labels(table, name, _as_text)) for name in ATTESTED},
        notices=table.notices,
    )


def _column(table: Table, part: str) -> str:
    """The column that plays this part. For an optional one that is absent, the part's own name."""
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
    """A spreadsheet's closing row would otherwise count as one more case."""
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
    """An envelope may be written out as an object."""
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
    """A label that belongs to the case, so that its rows may not disagree."""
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
    """The total, or the sum of all three counts. Any count above zero is enough to know of harm."""
    total = numbers.counts(table, total_column)
    parts = np.array([numbers.counts(table, name) for name in SAFETY_COUNTS])
    known = np.nansum(parts, axis=0)
    safety: Floats = np.fmax(total, np.where(known > 0, known, parts.sum(axis=0)))
    return safety
