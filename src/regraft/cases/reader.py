"""Reads a user's case file into distinct cases.

Rows with the same input are merged. A repeated input would count twice as evidence, or be in two
lanes and so expose a held-out case.

Mined cases count only after a person has approved them, and only while their row is unchanged.
"""

from codecs import BOM_UTF8
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import compress
from pathlib import Path
from typing import Any, Literal

from regraft import canonical
from regraft.cases import (
    answers,
    extra_columns,
    harbor,
    images,
    openai_rows,
    skill_tests,
    task_rows,
    tool_columns,
    traces,
    triggers,
    two_columns,
)
from regraft.cases.assertions import SHOULD_PASS
from regraft.cases.case import NEGATIVE_CONTROL, Case
from regraft.cases.columns import Columns, choose_columns, header_names
from regraft.cases.json_rows import parse_column
from regraft.cases.labels import choice, label, lane
from regraft.cases.rows import MAX_BYTES, Row, Table, column_name, error_at, shown
from regraft.cases.table import read_table, read_with_plugin
from regraft.cases.task_rows import TaskContext
from regraft.errors import InputError
from regraft.settings import Settings
from regraft.store import events
from regraft.store.store import DATABASE, Store, open_store
from regraft.wording import counted

# Where a case is in its file, such as "line 7", and the case.
PlacedCase = tuple[str, Case]


MAX_CASES = 100_000
TO_CHECK = "to_check"  # a mined row's statements for a judge

_GUARDS = {
    **dict.fromkeys(("true", "yes", "y", "1", "x"), True),
    **dict.fromkeys(("false", "no", "n", "0"), False),
}


def derived_id(key: str) -> str:
    """Returns an id for a case that has none. It comes from the input, so reordering keeps it."""
    return key[:12]


def merge(source: str, placed: Iterable[PlacedCase]) -> tuple[list[Case], list[str]]:
    """Returns the distinct cases in their first order, and a notice if any were merged."""
    cases: dict[str, Case] = {}
    first_place: dict[str, str] = {}
    first_with_id: dict[str, PlacedCase] = {}
    first_with_lane: dict[str, PlacedCase] = {}
    repeats: list[str] = []
    for place, case in placed:
        there, other = first_with_id.setdefault(case.id, (place, case))
        if other.key != case.key:
            raise InputError(
                f"{source}: {there} and {place} have the id {shown(case.id)} but different "
                "inputs; give each its own id"
            )
        if case.lane:
            there, other = first_with_lane.setdefault(case.key, (place, case))
            if other.lane != case.lane:
                raise InputError(
                    f"{source}: {there} and {place} have the same input in different lanes "
                    f"({other.lane} and {case.lane}); remove one"
                )
        there = first_place.setdefault(case.key, place)
        if (kept := cases.get(case.key)) is None:
            cases[case.key] = case
            continue
        if canonical.dumps(kept.expected) != canonical.dumps(case.expected):
            raise InputError(
                f"{source}: {there} and {place} have the same input but different answers "
                f"({shown(kept.expected)} and {shown(case.expected)}); correct or remove one, "
                "or make what tells them apart a part of the input"
            )
        if kept.digest != case.digest:
            raise InputError(
                f"{source}: {there} and {place} have the same input and workspace but different"
                " checks; join them in one command, or remove one"
            )
        cases[case.key] = _combined(kept, case)
        repeats.append(f"{place} repeats {there}")
    return list(cases.values()), [_notice(source, repeats)] if repeats else []


def _combined(kept: Case, repeat: Case) -> Case:
    return replace(
        kept,
        id=repeat.id if kept.id == derived_id(kept.key) else kept.id,
        lane=kept.lane or repeat.lane,
        guard=kept.guard or repeat.guard,
        slice=kept.slice or repeat.slice,
        group=kept.group or repeat.group,
    )


def _notice(source: str, repeats: list[str]) -> str:
    count = counted(len(repeats), "duplicate")
    examples = ", ".join(repeats[:3]) + (", ..." if repeats[3:] else "")
    return f"{source}: merged {count} with the same input and answer ({examples})"


def digest(row: Row) -> str:
    """Returns the digest under which a decision on a mined row is recorded."""
    return canonical.digest(row.cells)


def decisions(store: Path) -> dict[str, bool]:
    """Returns whether each reviewed row was approved, by its digest."""
    if not (store / DATABASE).is_file():
        return {}
    with open_store(store) as opened:
        return {
            case: event.kind == events.CASES_APPROVED
            for event in opened.record.events(events.CASES_APPROVED, events.CASES_DECLINED)
            for case in opened.blobs.get_json(event.body["blobs"]["cases"])
        }


def decide(store: Store, rows: Iterable[Row], by: str, *, approved: bool) -> None:
    """Records that a person approved or declined these mined rows."""
    if digests := sorted(map(digest, rows)):
        with store.transaction():
            blobs = {"cases": store.blobs.put_json(digests)}
            kind = events.CASES_APPROVED if approved else events.CASES_DECLINED
            store.record.append(kind, by, cases=len(digests), blobs=blobs)


class CaseFormat(Settings):
    """How to read a case file, where its header does not say enough."""

    # One column, or several with commas between, which make the input an object.
    input_column: str | None = None
    expected_column: str | None = None
    # "json" is for programs that read JSON: CSV columns of JSON values are then parsed.
    cells: Literal["text", "json"] = "text"
    # Answers that make a case a negative control, unless it has a lane of its own.
    negative_controls: tuple[str, ...] = ()
    # Columns of the input whose cells name image files.
    images: tuple[str, ...] = ()
    # Keeps only the conversations whose system message has this text. "" keeps those with none.
    system_contains: str | None = None


@dataclass(frozen=True, slots=True)
class CaseFile:
    """The cases that were read from a file."""

    cases: list[Case]
    # Messages for the user about what was merged, skipped or reinterpreted.
    notices: list[str]
    # The system message and the tools that all conversations shared. No case holds them.
    system_prompt: str | None = None
    tools: tuple[dict[str, Any], ...] = ()


def read_cases(
    path: Path,
    format: CaseFormat,
    *,
    need_expected: bool = True,
    around: TaskContext | None = None,
    approved_in: Path | None = None,
    text_inputs: Sequence[bool] = (),
    text_expected: bool = False,
    for_model: bool = False,
    want_expected: bool = False,
    is_judged: bool = False,
) -> CaseFile:
    """Returns the distinct cases of a file, in order. Raises InputError rather than lose a row.

    With `around`, the cases are tasks for an agent. With `approved_in`, the file holds mined cases,
    and only those approved in that store count. `text_inputs` and `text_expected` keep those
    columns as text when other cells are parsed as JSON. `want_expected` finds the answers as
    `need_expected` would, but accepts a file that has none. Cases `for_model` get their images.
    With `is_judged`, a row's statements `to_check` become its expectations.
    """
    if approved_in and is_blank(path):
        return CaseFile([], [])
    if harbor.is_tasks(path):
        tasks, left_out = harbor.read(path, around)
        cases, merged = merge(str(path), ((case.id, case) for case in tasks))
        return CaseFile(cases, [*left_out, *merged])
    table = skill_tests.read_triggers(table_of(path, format), around)
    if skill_tests.are_tests(table):
        return _skill_tests(table, around, need_expected)
    if need_expected and table.answers == "none":
        raise InputError(
            f"{path}: holds requests but no right answers, so there is nothing to compare an output"
            ' with; set kind = "judge" under [grader], with a rubric'
        )
    is_judged = is_judged and TO_CHECK in table.columns
    more = ["expected"] * (is_judged and "expected" not in table.columns)
    table = replace(table, columns=[*table.columns, *more])
    verified = not set(task_rows.CHECKING).isdisjoint(table.columns)
    columns = choose_columns(
        table,
        format.input_column,
        format.expected_column,
        need_expected=need_expected and not (around and verified),
        can_join=format.cells == "text",
        want_expected=want_expected,
    )
    if format.cells == "json" and table.separator is not None:
        texts = {*compress(columns.inputs, text_inputs), text_expected and columns.expected}
        for column in filter(None, dict.fromkeys((*columns.inputs, columns.expected))):
            if column not in texts:
                parse_column(table, column)
    table, waiting = _approved(table, approved_in)
    if is_judged:
        table = replace(table, rows=list(map(_with_expectations, table.rows)))
    # Other graders read the cells themselves.
    if need_expected and columns.expected and not approved_in and table.answers == "cells":
        answers.read_column(table, columns.expected, for_program=format.cells == "json")
    rows, unmet = list(_cases(table, columns, format, need_expected, around)), list[str]()
    if around:
        rows, unmet = task_rows.with_tasks(path, rows, around)
        unmet += task_rows.misspelt(path, table.columns)
    cases, merged = merge(
        str(path), ((row.place, _with_unique_id(row, columns, c)) for row, c in rows)
    )
    if for_model:
        cases = images.attach(path, cases, format.images)
    cases, unmatched = _mark_controls(path, cases, format.negative_controls)
    notices = [*table.notices, *columns.notices, *waiting, *unmet, *merged, *unmatched]
    return CaseFile(cases, notices, table.system_prompt, table.tools)


def _skill_tests(table: Table, around: TaskContext | None, need_expected: bool) -> CaseFile:
    lane_column = "lane" if "lane" in table.columns else "split"
    columns = Columns(("input",), "expected", "id", lane_column)
    rows = list(_cases(table, columns, CaseFormat(), need_expected and not around, None))
    notices = list(table.notices)
    if around:
        rows = skill_tests.with_tasks(table.path, rows, around)
    elif any(map(skill_tests.has_files, table.rows)):
        notices.append(f"{table.path}: only an agent gets the evals' files; give --skill.")
    cases, merged = merge(str(table.path), ((row.place, case) for row, case in rows))
    return CaseFile(cases, [*notices, *merged])


def table_of(path: Path, format: CaseFormat) -> Table:
    """Reads a case file's table, with a plug-in if one has claimed the file's suffix.

    Conversations and traces come as one row for each request, with the column `input`.
    """
    names = {*header_names(format.input_column, format.expected_column), *task_rows.CHECKING}
    names.add(triggers.COLUMN)
    table = read_with_plugin(path, MAX_CASES) or read_table(
        path, names, max_rows=MAX_CASES, prepare=traces.without_other_output
    )
    is_chosen = format.input_column or format.expected_column
    if not is_chosen and (evals := skill_tests.read_evals(table)):
        return evals
    chosen = {column_name(name) for name in (format.input_column or "").split(",")}
    if table.separator is not None:
        table = two_columns.with_first_case(table, set(map(column_name, names)))
    elif chosen.isdisjoint(table.columns):  # a column that the user names is taken as it stands
        if traces.are_traces(table):
            return traces.read(table, format.system_contains)
        table = openai_rows.read(
            table,
            chosen,
            format.expected_column and column_name(format.expected_column),
            format.system_contains,
            for_program=format.cells == "json",
        )
    return tool_columns.joined(table, format.expected_column)


def is_blank(path: Path) -> bool:
    """Returns whether the file is missing or empty.

    A user may empty a mined file to start again.
    """
    if not path.is_file():
        return True
    return path.stat().st_size <= MAX_BYTES and not path.read_bytes().removeprefix(BOM_UTF8).strip()


def distinct(cases: Sequence[Case]) -> CaseFile:
    """Applies a file's size limit and rules for duplicates to cases that came from no file."""
    if len(cases) > MAX_CASES:
        raise InputError(f"cases: more than {MAX_CASES:,}, which is the limit; use a sample")
    placed = ((f"item {number} ({case.id})", case) for number, case in enumerate(cases, 1))
    return CaseFile(*merge("cases", placed))


def _approved(table: Table, store: Path | None) -> tuple[Table, list[str]]:
    """Returns the table with only its approved rows, and a notice about the others."""
    if store is None:
        return table, []
    decided = decisions(store)
    approvals = [decided.get(digest(row)) for row in table.rows]
    kept = replace(
        table, rows=[row for row, approved in zip(table.rows, approvals, strict=True) if approved]
    )
    if not (waiting := approvals.count(None)):
        return kept, [] if kept.rows else [f"{table.path}: every mined case was declined."]
    these = "1 mined case awaits" if waiting == 1 else f"{waiting:,} mined cases await"
    return kept, [f"{table.path}: {these} `regraft approve`; only approved ones count."]


def _with_expectations(row: Row) -> Row:
    """Returns the row with its statements, and its answer as one more, in place of its answer."""
    if not (given := row.cells.get(TO_CHECK)):
        return row
    statements = list(map(canonical.as_text, given if isinstance(given, list) else [given]))
    if (answer := row.cells.get("expected")) is not None:
        good = " or ".join(f'"{canonical.as_text(one)}"' for one in answers.alternatives(answer))
        statements.insert(0, f"It is as good as this answer, and does not contradict it: {good}")
    checks = [{"type": skill_tests.EXPECTATION, "value": one} for one in statements]
    return Row(row.place, row.cells | {"expected": {SHOULD_PASS: checks}})


def _with_unique_id(row: Row, columns: Columns, case: Case) -> Case:
    """Derives a task's id from its workspace too, if other tasks have the same input."""
    if case.task and case.task.shares_input and not label(row, columns.id):
        return replace(case, id=derived_id(case.key))
    return case


def _cases(
    table: Table,
    columns: Columns,
    format: CaseFormat,
    need_expected: bool,
    around: TaskContext | None,
) -> Iterator[tuple[Row, Case]]:
    labels = extra_columns.option_labels(table, columns.inputs, columns.expected)
    for row in table.rows:
        try:
            case = _case(row, columns, labels)
            if need_expected and not (around and any(map(row.cells.get, task_rows.CHECKING))):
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
