"""Classifies the columns other than the input and the answer, and joins them into one input."""

import re
from collections.abc import Sequence
from string import ascii_uppercase
from typing import Any

from regraft import canonical
from regraft.cases import answers, task_rows
from regraft.cases.rows import Row, Table

# These are in the order in which a model reads them. The main input column follows the first two.
_DIRECTIONS = r"system(_prompt|_message)?|instructions?"
_MATERIAL = (
    r"(retrieved_|retrieval_)?contexts?|passages?|documents?|paragraphs?|article|story|background"
    r"|title|subject|headline|body|content|table|schema|snippet|transcript|dialog(ue)?"
    r"|conversation|(chat_|conversation_)?history|premise|hypothesis|claim|scenario|ctx"
    r"|(sentence|text|question|context|passage|document|input)_?[1-9ab]|question|query"
)
_OPTION = re.compile(
    r"(?:(?:option|choice|answer|ending|opt|op)_?)?([a-j])|(?:option|choice|ending|sol)_?(\d)"
)
_OPTIONS = ("choices", "options", "endings", "answer_choices", "answer_options")
_BOOKKEEPING = re.compile(
    r"(.*_)?(id|ids|uid|uuid|guid|idx|index|hash)|\w+ed_(at|by)|[qd]id|#|no\.?|nr|row|unnamed.*|lane|split|guard"
    r"|slice|lane_group|source|digest|quote|trouble|to_check|answer_start"
    r"|author|annotator|reviewer|labell?er|created|updated|modified"
    r"|_(description|metric|threshold|metadata.*)"
)
# Columns that describe a case, and are seldom part of its input.
_REMARKS = re.compile(
    r"(.*_)?(date|time|timestamp|url|link|version|count|notes?|comments?|remarks?)"
    r"|n|num|number|key|name|test_name|group|fold|set|dataset|origin|file"
    r"|filename|path|owner|user|status|reviewed|verified"
    r"|approved|weight|score|confidence|priority|difficulty|level|(sub)?category|topic|domain|tags?"
    r"|type|kind|meta|metadata.*|model|explanation|rationale|reason(ing)?|justification|why|lang(uage)?|locale"
)
_DATE_OR_LINK = re.compile(r"\d{4}-\d\d-\d\d([T ][\d:.+Z-]+)?|\d\d?[./]\d\d?[./]\d{4}|https?://\S+")


def parts_of_input(columns: Sequence[str], main: str | None) -> list[str]:
    """Returns the columns that clearly belong to the input, with `main`, in reading order."""
    directions, material = (
        [name for name in columns if name != main and re.fullmatch(pattern, name)]
        for pattern in (_DIRECTIONS, _MATERIAL)
    )
    options = sorted(name for name in columns if _OPTION.fullmatch(name))
    if len(options) < 2 or not (main or material):
        options = []
    directions.sort(key=lambda name: not name.startswith("system"))
    asked = [name for name in material if name in ("question", "query")]
    material = [name for name in material if name not in asked]
    lists = [name for name in columns if name in _OPTIONS]
    return [*directions, *material, *filter(None, [main]), *asked, *options, *lists]


def is_option(column: str) -> bool:
    """Returns whether the column holds one option of a multiple-choice question."""
    return bool(_OPTION.fullmatch(column))


def is_bookkeeping(table: Table, column: str) -> bool:
    """Returns whether the column can be left out silently: it is an id, regraft's own, or empty."""
    # Beside the columns that `ingest` and `mine` write it is ours. Else it may be the input.
    if column == "source" and {"digest", "trouble"}.isdisjoint(table.columns):
        distinct = {str(row.cells.get(column)) for row in table.rows}
        return len(distinct) <= max(1, len(table.rows) / 2) and not _has_sentences(table, column)
    if column in (*task_rows.COLUMNS, *task_rows.TASK_ONLY_COLUMNS) or _BOOKKEEPING.fullmatch(
        column
    ):
        return True
    return all(row.cells.get(column) in (None, "") for row in table.rows)


def _has_sentences(table: Table, column: str) -> bool:
    return any(str(row.cells.get(column, "")).count(" ") > 1 for row in table.rows)


def is_remark(table: Table, column: str) -> bool:
    """Returns whether the column only describes a case, as a note, a date or a link does."""
    if column == "source":
        return not _has_sentences(table, column)
    cells = (row.cells.get(column) for row in table.rows)
    return bool(_REMARKS.fullmatch(column)) or all(
        c in (None, "") or _DATE_OR_LINK.fullmatch(canonical.as_text(c)) for c in cells
    )


def option_labels(table: Table, parts: Sequence[str], expected: str | None) -> Sequence[str]:
    """Returns labels for a list of options, as the answers name them: letters or numbers.

    Returns no labels if the answers are the options' own texts.
    """
    column = next((name for name in parts if name in _OPTIONS), None)
    rows = [row for row in table.rows if column in row.cells and expected in row.cells]
    given = [(str(row.cells[expected or ""]), _items(row.cells[column or ""])) for row in rows]
    if given and all(answer in map(str, items) for answer, items in given):
        return ()
    if given and all(re.fullmatch(r"[0-9]{1,2}", answer) for answer, _ in given):
        first = int(any(int(answer) == len(items) for answer, items in given))
        return [str(number) for number in range(first, 100)]
    is_lower = given and all(re.fullmatch("[a-z]", answer) for answer, _ in given)
    return ascii_uppercase.lower() if is_lower else ascii_uppercase


def joined(row: Row, parts: Sequence[str], labels: Sequence[str]) -> Any:
    """Joins the row's parts into one text, each under its heading. A single part is unchanged."""
    given = {name: row.cells[name] for name in parts if row.cells.get(name) not in (None, "", [])}
    if len(given) <= 1:
        return next(iter(given.values()), "")
    sections, options = [], []
    for name, value in given.items():
        if option := _OPTION.fullmatch(name):
            options.append(f"{(option[1] or option[2]).upper()}. {canonical.as_text(value)}")
        elif name in _OPTIONS and (lines := _option_lines(value, labels)):
            options += lines
        else:
            texts = value if isinstance(value, list) else [value]
            is_prose = all(isinstance(text, str) for text in texts)
            text = "\n\n".join(texts) if is_prose else canonical.as_text(value)
            gap = "\n" if "\n" in text else " "
            sections.append(f"{name.replace('_', ' ').capitalize()}:{gap}{text}")
    return "\n\n".join(filter(None, [*sections, "\n".join(options)]))


def _items(cell: Any) -> list[Any]:
    value = answers.structure(cell) if isinstance(cell, str) else cell
    return value if isinstance(value, list) else []


def _option_lines(cell: Any, labels: Sequence[str]) -> list[str]:
    value = answers.structure(cell) if isinstance(cell, str) else cell
    if isinstance(value, dict):
        is_columns = value.keys() == {"label", "text"} and all(map(_items, value.values()))
        pairs = zip(value["label"], value["text"], strict=False) if is_columns else value.items()
        return [f"{label}. {canonical.as_text(text)}" for label, text in pairs]
    items = _items(value)
    if all(isinstance(item, dict) and {"label", "text"} <= item.keys() for item in items):
        return [f"{item['label']}. {canonical.as_text(item['text'])}" for item in items]
    texts = list(map(canonical.as_text, items))
    if all(re.match(r"\(?[A-Za-z0-9][.):] ", text) for text in texts):
        return texts
    if len(texts) > len(labels):
        return [f"- {text}" for text in texts]
    return [f"{label}. {text}" for label, text in zip(labels, texts, strict=False)]
