"""Cases from a user's file."""

from codecs import BOM_UTF8
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import compress
from pathlib import Path
from typing import Literal

from regraft import canonical
from regraft.cases import answers, approval, extra_columns, task_rows
from regraft.cases.case import NEGATIVE_CONTROL, Case
from regraft.cases.columns import Columns, choose_columns, header_names
from regraft.cases.duplicates import derived_id, merge
from regraft.cases.json_cells import parse_column
from regraft.cases.labels import choice, label, lane
from regraft.cases.plugged import read_plugged
from regraft.cases.rows import MAX_BYTES, Row, Table, error_at
from regraft.cases.table import read_table
from regraft.cases.task_rows import Surroundings
from regraft.errors import InputError
from regraft.settings import Settings

MAX_CASES = 100_000

_GUARDS = {
    **dict.fromkeys(("true", "yes", "y", "1", "x"), True),
    **dict.fromkeys(("false", "no", "n", "0"), False),
}


class CaseFormat(Settings):
    """How to read a case file, where its header does not say enough."""

    # One column, or several with commas between, which make the input an object.
    input_column: str | None = None
    expected_column: str | None = None
    # "json" is for programs that read JSON: CSV columns of JSON values are then parsed.
    cells: Literal["text", "json"] = "text"
    # Answers that make a case a negative control, unless it has a lane of its own.
    negative_controls: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class CaseFile:
    cases: list[Case]
    # What was done to the user's data that they should hear about.
    notices: list[str]


def read_cases(
    path: Path,
    format: CaseFormat,
    *,
    need_expected: bool = True,
    around: Surroundings | None = None,
    approved_in: Path | None = None,
    text_inputs: Sequence[bool] = (),
    text_expected: bool = False,
) -> CaseFile:
    """The distinct cases of a file, in its order. Raises InputError rather than lose a row.

    With `around`, they are tasks for an agent. `approved_in` is a store, for mined cases.
    The last two keep columns as text where cells are JSON.
    """
    if approved_in and is_blank(path):
        return CaseFile([], [])
    table = table_of(path, format)
    verified = not set(task_rows.VERIFY).isdisjoint(table.columns)
    columns = choose_columns(
        table,
        format.input_column,
        format.expected_column,
        need_expected=need_expected and not (around and verified),
        can_join=format.cells == "text",
    )
    if format.cells == "json" and table.separator is not None:
        texts = {*compress(columns.inputs, text_inputs), text_expected and columns.expected}
        for column in filter(None, dict.fromkeys((*columns.inputs, columns.expected))):
            if column not in texts:
                parse_column(table, column)
    table, waiting = _approved(table, approved_in)
    if need_expected and columns.expected and not approved_in:  # other graders read it themselves
        answers.read_column(table, columns.expected, for_program=format.cells == "json")
    rows, unmet = list(_cases(table, columns, format, need_expected, around)), list[str]()
    if around:
        rows, unmet = task_rows.with_tasks(path, rows, around)
        unmet += task_rows.misspelt(path, table.columns)
    cases, merged = merge(str(path), ((row.place, _named(row, columns, c)) for row, c in rows))
    cases, unmatched = _mark_controls(path, cases, format.negative_controls)
    return CaseFile(
        cases, [*table.notices, *columns.notices, *waiting, *unmet, *merged, *unmatched]
    )


def table_of(path: Path, format: CaseFormat) -> Table:
    names = header_names(format.input_column, format.expected_column)
    plugged = read_plugged(path, MAX_CASES)
    return plugged or read_table(path, {*names, *task_rows.VERIFY}, max_rows=MAX_CASES)


def is_blank(path: Path) -> bool:
    """A mined file may be emptied, to start again."""
    if not path.is_file():
        return True
    return path.stat().st_size <= MAX_BYTES and not path.read_bytes().removeprefix(BOM_UTF8).strip()


def distinct(cases: Sequence[Case]) -> CaseFile:
    """Hold cases that came from no file to a file's limit and its rules for duplicates."""
    if len(cases) > MAX_CASES:
        raise InputError(f"cases: more than {MAX_CASES:,}, which is the limit; use a sample")
    placed = ((f"item {number} ({case.id})", case) for number, case in enumerate(cases, 1))
    return CaseFile(*merge("cases", placed))


def _approved(table: Table, store: Path | None) -> tuple[Table, list[str]]:
    if store is None:
        return table, []
    decided = approval.decisions(store)
    fates = [decided.get(approval.digest(row)) for row in table.rows]
    kept = replace(table, rows=[row for row, fate in zip(table.rows, fates, strict=True) if fate])
    if not (waiting := fates.count(None)):
        return kept, [] if kept.rows else [f"{table.path}: every mined case was declined."]
    these = "1 mined case awaits" if waiting == 1 else f"{waiting:,} mined cases await"
    return kept, [f"{table.path}: {these} `regraft approve`; only approved ones count."]


def _named(row: Row, columns: Columns, case: Case) -> Case:
    """An id that was derived from the input alone would not tell such cases apart."""
    if case.task and case.task.shares_input and not label(row, columns.id):
        return replace(case, id=derived_id(case.key))
    return case


def _cases(
    table: Table,
    columns: Columns,
    format: CaseFormat,
    need_expected: bool,
    around: Surroundings | None,
) -> Iterator[tuple[Row, Case]]:
    labels = extra_columns.option_labels(table, columns.inputs, columns.expected)
    for row in table.rows:
        try:
            case = _case(row, columns, labels)
            if need_expected and not (around and any(map(row.cells.get, task_rows.VERIFY))):
                _require_answer(row, columns.expected or "expected", format)
        except ValueError as error:
            raise error_at(table.path, row.place, error) from None
        yield row, case


def _case(row: Row, columns: Columns, labels: Sequence[str]) -> Case:
    given = {name: row.cells[name] for name in columns.inputs if name in row.cells}
    if not given:
        raise ValueError(f"no input in column {columns.inputs[0]!r}; fill it in or remove the row")
    if columns.joined:
        value = extra_columns.joined(row, columns.inputs, labels)
    else:
        value = given if len(columns.inputs) > 1 else given[columns.inputs[0]]
    return Case(
        id=label(row, columns.id) or derived_id(canonical.digest(value)),
        input=value,
        expected=row.cells.get(columns.expected) if columns.expected else None,
        lane=lane(row, columns.lane),
        guard=choice(row, "guard", _GUARDS, "true or false") or False,
        slice=label(row, "slice"),
        group=label(row, "lane_group"),
    )


def _require_answer(row: Row, column: str, format: CaseFormat) -> None:
    problem = f"no answer in column {column!r}; fill it in or remove the row"
    if column not in row.cells:
        raise ValueError(problem)
    # A program may rightly return "". Elsewhere it is a blank cell that was exported to JSON.
    answer = row.cells[column]
    if format.cells == "text" and isinstance(answer, str) and not answer.strip():
        raise ValueError(f'{problem} (with cells = "json", empty text is an answer)')


def _mark_controls(
    path: Path, cases: list[Case], controls: tuple[str, ...]
) -> tuple[list[Case], list[str]]:
    if not controls:
        return cases, []
    answers = [canonical.as_text(case.expected) for case in cases]
    marked = [
        replace(case, lane=NEGATIVE_CONTROL) if case.lane is None and answer in controls else case
        for case, answer in zip(cases, answers, strict=True)
    ]
    return marked, [
        f"{path}: no case has the answer {control!r}, which negative_controls lists"
        for control in controls
        if control not in answers
    ]
