"""Answers that are not one value: a choice of acceptable ones, or assertions to pass."""

import ast
import re
import warnings
from collections.abc import Sequence
from contextlib import suppress
from itertools import permutations
from typing import Any

from regraft import canonical
from regraft.cases import assertions
from regraft.cases.rows import Table, error_at

ANY_OF, MUST_PASS = "any of", "must pass"  # each is the only key of such an answer
PROMPTFOO = re.compile(r"_expected\d*")  # `__expected`, as `column_name` spells it
ALWAYS_CHOICES = ("acceptable_answers", "accepted_answers", "valid_answers", "acceptable")
OFTEN_CHOICES = ("ideal", "answers", "references", "correct_answers", "gold_answers")
_COMPARED = 8  # items of a list


def read_column(table: Table, column: str, *, for_program: bool) -> None:
    """Replace the cells that hold several answers or assertions with `ANY_OF` or `MUST_PASS`."""
    surely = bool(PROMPTFOO.fullmatch(column))
    sources = [name for name in table.columns if PROMPTFOO.fullmatch(name)] if surely else [column]
    cells = [row.cells[column] for row in table.rows if column in row.cells]
    if choices := _are_choices(column, cells, for_program):
        table.notices.append(
            f"{table.path}: a list in column {column!r} is read as acceptable answers, any one of"
            ' which scores. If the whole list is the answer, write it as text after "equals:".'
        )
    for row in table.rows:
        given = [row.cells[name] for name in sources if name in row.cells]
        try:
            if len(given) > 1 and (filled := [cell for cell in given if cell != ""]):
                checks = [_assertion(cell, surely) or {"equals": cell} for cell in filled]
                row.cells[column] = {MUST_PASS: checks}
            elif given and choices and (items := _listed(given[0])):
                row.cells[column] = {ANY_OF: [_answer(item, surely) for item in items]}
            elif given:
                row.cells[column] = _answer(given[0], surely)
        except ValueError as error:
            raise error_at(table.path, row.place, error) from None


def alternatives(expected: Any) -> list[Any]:
    return _under(ANY_OF, expected) or [expected]


def checks(expected: Any) -> list[tuple[str, Any]]:
    """Each assertion's name and value. A plain answer has none."""
    return [pair for check in _under(MUST_PASS, expected) for pair in check.items()]


def model_answer(expected: Any) -> Any:
    """An output to show as an example, or None where the case gives only assertions."""
    return next((one for one in alternatives(expected) if not checks(one)), None)


def structure(text: str) -> dict[str, Any] | list[Any] | None:
    """The object or list that a cell spells, as JSON or as pandas writes it."""
    if text[:1] + text[-1:] not in ("{}", "[]"):
        return None
    for parse in (canonical.loads, ast.literal_eval):
        with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            with warnings.catch_warnings(action="ignore"):  # of odd escapes
                value = parse(text)
            canonical.dumps(value)
            return value if isinstance(value, dict | list) else None
    return None


def _under(key: str, expected: Any) -> list[Any]:
    is_ours = isinstance(expected, dict) and len(expected) == 1
    return expected[key] if is_ours and isinstance(expected.get(key), list) else []


def _assertion(cell: Any, surely: bool) -> dict[str, Any] | None:
    found = assertions.parse(cell, surely=surely) if isinstance(cell, str) else None
    return dict([found]) if found else None


def _answer(cell: Any, surely: bool) -> Any:
    if not (check := _assertion(cell, surely)):
        return cell
    return check.get("equals") or {MUST_PASS: [check]}


def _listed(cell: Any) -> list[Any] | None:
    value = structure(cell) if isinstance(cell, str) else cell
    if isinstance(value, dict) and value.keys() == {"text", "answer_start"}:  # SQuAD's
        value = value["text"]
    return value if isinstance(value, list) else None


def _are_choices(column: str, cells: Sequence[Any], for_program: bool) -> bool:
    """Whether a column's lists offer a choice, rather than each being the answer.

    Taken wrongly for a choice, a list would let one item pass for all. So it needs a sign.
    """
    listed = [_listed(cell) for cell in cells]
    lists = [items for items in listed if items is not None]
    if column in ALWAYS_CHOICES or not lists:
        return bool(lists)
    kinds = str if for_program else str | int | float
    if not all(items and all(isinstance(item, kinds) for item in items) for items in lists):
        return False
    several = [items for items in lists if len(items) > 1]
    # Lists of other rows' answers are sets of labels, and a list of numbers is one result.
    singles = {str(cell) for cell, items in zip(cells, listed, strict=True) if items is None}
    labelled = sum(len(singles.intersection(map(str, items))) > 1 for items in several)
    numeric = sum(not any(isinstance(item, str) for item in items) for items in several)
    if 2 * numeric > len(several) or (column not in OFTEN_CHOICES and 2 * labelled > len(several)):
        return False
    reworded = sum(map(_has_rewording, several)) > len(several) / 2
    mixed = len(lists) < len(cells) / 2 or len(singles) > 1
    if for_program:
        return column in OFTEN_CHOICES and (reworded or mixed)
    return column in OFTEN_CHOICES or reworded or mixed


def _has_rewording(items: list[Any]) -> bool:
    texts = [item for item in items[:_COMPARED] if isinstance(item, str)]
    words = [set(re.findall(r"\w+", text.casefold())) for text in dict.fromkeys(texts)]
    return any(one and one <= other for one, other in permutations(words, 2))
