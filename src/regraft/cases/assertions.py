"""promptfoo's assertions in an answer's cell, such as `icontains:billing`."""

import json
import re
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import re2

from regraft import canonical
from regraft.cases.rows import shown

_CELL = re.compile(r"(not-)?([a-z][a-z0-9-]*)(\([\d.]+\))?(?::(.*))?", re.DOTALL)
_LISTS = ("contains-any", "contains-all", "icontains-any", "icontains-all")
_BARE = ("is-json", "contains-json")
_SUPPORTED = ("equals", "contains", "icontains", "starts-with", "regex", *_LISTS, *_BARE)
_OTHER = re.compile(
    r"(is|contains)-(html|sql|xml|refusal|valid-[a-z-]+)|(llm|search)-rubric|model-graded-[a-z]+"
    r"|context-(faithfulness|recall|relevance)|(answer|conversation)-relevance|g-eval|rouge-[nls]"
    r"|perplexity-score|finish-reason|word-count|tool-call-f1|skill-used|select-best|max-score"
    r"|trace-(error|span)-[a-z]+"
)
# Each may also begin an ordinary answer, such as `cost: $5` or `grade: A`.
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
_MOST_OPENINGS = 200  # at which JSON is sought in an output


def parse(cell: str, *, surely: bool) -> tuple[str, Any] | None:
    """The assertion's name and value, or None for a plain answer.

    `surely` is for a column that is promptfoo's own. Raises ValueError for one that cannot be run.
    """
    if cell.startswith("file://") and (surely or cell.endswith((".py", ".js"))):
        raise _unsupported("file://", cell)
    if not (found := _CELL.fullmatch(cell.strip())):
        return None
    negated, name, threshold, value = found[1] or "", found[2], found[3], (found[4] or "").strip()
    if name in _BARE and value:
        raise _unsupported(f"{name} with a schema", cell)
    if name in _BARE:
        return negated + name, True
    if name in _SUPPORTED and value:
        if name == "regex":
            _pattern(value)
        items = [item.strip() for item in value.split(",") if item.strip()]
        return negated + name, items if name in _LISTS else value
    is_meant = (
        (name in _CODE and re.search(r"\boutput\b|file://", value))
        or (name in _MEASURES and value)
        or (name == "grade" and len(value.split()) > 2)
        or (name in (*_CODE, *_MEASURES, *_EVERYDAY) and (threshold or (surely and value)))
    )
    if is_meant or _OTHER.fullmatch(name):
        raise _unsupported(name, cell)
    return None


def holds(name: str, value: Any, text: str, equal: Callable[[Any], bool]) -> bool:
    """`equal` says whether the output is a given answer."""
    if name.startswith("not-"):
        return not holds(name.removeprefix("not-"), value, text, equal)
    if f"{name}:" in text and f"{name}:{value if isinstance(value, str) else ''}" in text:
        return False  # it recites the assertion
    if name == "equals":
        return equal(value)
    if name == "regex":
        return bool(_pattern(value).search(text.encode(errors="replace")))
    if name == "starts-with":
        return text.startswith(value)
    if name in _BARE:
        return canonical.is_json(text) if name == "is-json" else _holds_json(text)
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


def _holds_json(text: str) -> bool:
    for opening, _ in zip(re.finditer(r"[{\[]", text), range(_MOST_OPENINGS), strict=False):
        with suppress(ValueError, RecursionError):
            json.JSONDecoder().raw_decode(text, opening.start())
            return True
    return False
