"""Expected answers that are not one value: a choice of acceptable ones, or assertions to pass.

The assertions are promptfoo's, written in the answer's cell, such as `icontains:billing`.
"""

import ast
import json
import re
import warnings
from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import permutations
from typing import Any

import re2

from regraft import canonical
from regraft.cases.rows import Table, error_at, shown

_CELL = re.compile(r"(not-)?([a-z][a-z0-9-]*)(\([\d.]+\))?(?::(.*))?", re.DOTALL)
_LISTS = ("contains-any", "contains-all", "icontains-any", "icontains-all")
_WITHOUT_VALUE = ("is-json", "contains-json")
_SUPPORTED = ("equals", "contains", "icontains", "starts-with", "regex", *_LISTS, *_WITHOUT_VALUE)
_UNSUPPORTED = re.compile(
    r"(is|contains)-(html|sql|xml|refusal|valid-[a-z-]+)|(llm|search)-rubric|model-graded-[a-z]+"
    r"|context-(faithfulness|recall|relevance)|(answer|conversation)-relevance|g-eval|rouge-[nls]"
    r"|perplexity-score|finish-reason|word-count|tool-call-f1|skill-used|select-best|max-score"
    r"|trace-(error|span)-[a-z]+"
)
# Unsupported assertions whose names may also begin an ordinary answer, such as `cost: $5`.
_CODE = ("javascript", "python", "ruby", "fn", "eval")
_MEASURES = ("similar", "levenshtein", "factuality", "bleu", "gleu", "meteor", "webhook")
_EVERYDAY = (
    "grade",
    "cost",
    "latency",
    "perplexity",
    "classifier",
    "moderation",
    "guardrails",
    "pi",
)
_MOST_OPENINGS = 200  # brackets in an output at which `contains-json` tries to parse

ANY_OF, MUST_PASS = "any of", "must pass"  # each is the only key of such an answer
PROMPTFOO = re.compile(r"_expected\d*")  # `__expected`, as `column_name` spells it
ALWAYS_CHOICES = ("acceptable_answers", "accepted_answers", "valid_answers", "acceptable")
OFTEN_CHOICES = ("ideal", "answers", "references", "correct_answers", "gold_answers")
_COMPARED = 8  # how many items of a list are compared for rewordings


def parse(cell: str, *, in_promptfoo_column: bool) -> tuple[str, Any] | None:
    """Returns the name and value of the cell's assertion, or None if the cell is a plain answer.

    `in_promptfoo_column` is true for a column such as `__expected`. Raises ValueError for an
    assertion that regraft cannot run.
    """
    if cell.startswith("file://") and (in_promptfoo_column or cell.endswith((".py", ".js"))):
        raise _unsupported("file://", cell)
    if not (found := _CELL.fullmatch(cell.strip())):
        return None
    negated, name, threshold, value = found[1] or "", found[2], found[3], (found[4] or "").strip()
    if name in _WITHOUT_VALUE and value:
        raise _unsupported(f"{name} with a schema", cell)
    if name in _WITHOUT_VALUE:
        return negated + name, True
    if name in _SUPPORTED and value:
        if name == "regex":
            _pattern(value)
        items = [item.strip() for item in value.split(",") if item.strip()]
        return negated + name, items if name in _LISTS else value
    is_assertion = (
        (name in _CODE and re.search(r"\boutput\b|file://", value))
        or (name in _MEASURES and value)
        or (name == "grade" and len(value.split()) > 2)
        or (
            name in (*_CODE, *_MEASURES, *_EVERYDAY)
            and (threshold or (in_promptfoo_column and value))
        )
    )
    if is_assertion or _UNSUPPORTED.fullmatch(name):
        raise _unsupported(name, cell)
    return None


def holds(name: str, value: Any, text: str, equal: Callable[[Any], bool]) -> bool:
    """Returns whether the output `text` passes an assertion.

    `equal` returns whether the output equals a given answer.
    """
    if name.startswith("not-"):
        return not holds(name.removeprefix("not-"), value, text, equal)
    if f"{name}:" in text and f"{name}:{value if isinstance(value, str) else ''}" in text:
        return False  # the output only quotes the assertion
    if name == "equals":
        return equal(value)
    if name == "regex":
        return bool(_pattern(value).search(text.encode(errors="replace")))
    if name == "starts-with":
        return text.startswith(value)
    if name in _WITHOUT_VALUE:
        return canonical.is_json(text) if name == "is-json" else _contains_json(text)
    fold = str.casefold if name.startswith("i") else str
    within = (fold(item) in fold(text) for item in (value if name in _LISTS else [value]))
    return any(within) if name.endswith("-any") else all(within)


def _unsupported(name: str, cell: str) -> ValueError:
    return ValueError(
        f"{shown(cell)} is promptfoo's assertion `{name}`, which regraft does not run; write a"
        f" plain answer, or one of {', '.join(_SUPPORTED)}; or choose a judge or a command under"
        " [grader]. If it is the answer itself, put `equals:` before it"
    )


def _pattern(source: str) -> Any:
    options = re2.Options()
    options.log_errors = False
    try:
        return re2.compile(source.encode(errors="replace"), options)
    except re2.error:
        raise ValueError(
            f"the assertion `regex` has {shown(source)}, which is not an RE2 pattern (no"
            " look-around or back-references); correct it"
        ) from None


def _contains_json(text: str) -> bool:
    for opening, _ in zip(re.finditer(r"[{\[]", text), range(_MOST_OPENINGS), strict=False):
        with suppress(ValueError, RecursionError):
            json.JSONDecoder().raw_decode(text, opening.start())
            return True
    return False


def read_column(table: Table, column: str, *, for_program: bool) -> None:
    """Replaces the cells that hold several answers or assertions with `ANY_OF` or `MUST_PASS`."""
    in_promptfoo_column = bool(PROMPTFOO.fullmatch(column))
    sources = (
        [name for name in table.columns if PROMPTFOO.fullmatch(name)]
        if in_promptfoo_column
        else [column]
    )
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
                checks = [
                    _assertion(cell, in_promptfoo_column) or {"equals": cell} for cell in filled
                ]
                row.cells[column] = {MUST_PASS: checks}
            elif given and choices and (items := _as_list(given[0])):
                row.cells[column] = {ANY_OF: [_answer(item, in_promptfoo_column) for item in items]}
            elif given:
                row.cells[column] = _answer(given[0], in_promptfoo_column)
        except ValueError as error:
            raise error_at(table.path, row.place, error) from None


def alternatives(expected: Any) -> list[Any]:
    """Returns the acceptable answers. A plain answer is the only one."""
    return _under(ANY_OF, expected) or [expected]


def checks(expected: Any) -> list[tuple[str, Any]]:
    """Returns each assertion's name and value. A plain answer has none."""
    return [pair for check in _under(MUST_PASS, expected) for pair in check.items()]


def model_answer(expected: Any) -> Any:
    """Returns an output to show as an example, or None if the case has only assertions."""
    return next((one for one in alternatives(expected) if not checks(one)), None)


def structure(text: str) -> dict[str, Any] | list[Any] | None:
    """Parses a cell that holds an object or a list, as JSON or as pandas writes it.

    Returns None for any other cell.
    """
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


def _assertion(cell: Any, in_promptfoo_column: bool) -> dict[str, Any] | None:
    found = parse(cell, in_promptfoo_column=in_promptfoo_column) if isinstance(cell, str) else None
    return dict([found]) if found else None


def _answer(cell: Any, in_promptfoo_column: bool) -> Any:
    if not (check := _assertion(cell, in_promptfoo_column)):
        return cell
    return check.get("equals") or {MUST_PASS: [check]}


def _as_list(cell: Any) -> list[Any] | None:
    value = structure(cell) if isinstance(cell, str) else cell
    if isinstance(value, dict) and value.keys() == {"text", "answer_start"}:  # SQuAD's
        value = value["text"]
    return value if isinstance(value, list) else None


def _are_choices(column: str, cells: Sequence[Any], for_program: bool) -> bool:
    """Returns whether a column's lists hold alternative answers, and are not each one answer.

    If a list were wrongly read as a choice, one item would pass for the whole list. So the column's
    name or its contents must indicate a choice.
    """
    listed = [_as_list(cell) for cell in cells]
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
    """Returns whether one item has all the words of another, as "Paris" and "in Paris" do."""
    texts = [item for item in items[:_COMPARED] if isinstance(item, str)]
    words = [set(re.findall(r"\w+", text.casefold())) for text in dict.fromkeys(texts)]
    return any(one and one <= other for one, other in permutations(words, 2))
