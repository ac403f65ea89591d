"""Reads a log's lines, and the values in them, whose types cannot be trusted."""

import json
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TextIO

from pydantic_core import from_json

MAX_LINE = 64 << 20  # characters of one line, or of a log that is one JSON value

IMAGE = "[image]"  # in a result, in place of its images

Record = dict[str, Any]
Parse = Callable[[str], Any]


class Skip(Exception):
    """This line cannot be read. The argument is the reason under which it is counted."""


def parse_json(text: str) -> Any:
    try:
        return from_json(text, cache_strings="keys")
    except (ValueError, TypeError):
        # The faster parser refuses half a surrogate pair, which agents write when they clip text.
        return json.loads(text)


def open_text(path: Path) -> TextIO:
    return path.open(encoding="utf-8-sig", errors="replace")


def lines(path: Path, skipped: Counter[str]) -> Iterator[str]:
    """Yields the lines that are not blank. Overlong ones are counted in `skipped`."""
    with open_text(path) as file:
        while line := file.readline(MAX_LINE):
            if len(line) == MAX_LINE:
                skipped["too long"] += 1
                while line and not line.endswith("\n"):
                    line = file.readline(1 << 20)
            elif not line.isspace():
                yield line


def parse_record(line: str, parse: Parse) -> Record:
    """Parses a line into a JSON object. Raises Skip if it is not one."""
    try:
        value = parse(line)
    except RecursionError:
        raise Skip("nested too deeply") from None
    except ValueError:
        raise Skip("unreadable" if line.endswith("\n") else "cut off") from None
    return require_record(value)


def require_record(value: Any) -> Record:
    """Returns the value if it is an object, and otherwise raises Skip."""
    if not isinstance(value, dict):
        raise Skip("malformed")
    return value


def as_record(value: Any) -> Record:
    return value if isinstance(value, dict) else {}


def as_records(value: Any) -> list[Record]:
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def as_name(value: Any) -> str | None:
    return value if isinstance(value, str) and value else None


def as_count(value: Any) -> int | None:
    return value if type(value) is int and 0 <= value < 1 << 53 else None


def as_json(value: Any) -> Any:
    """Parses a string that holds JSON, as a tool's arguments mostly do. Returns the rest as is."""
    try:
        return parse_json(value) if isinstance(value, str) else value
    except (ValueError, RecursionError):
        return value


def texts(content: Any) -> list[str]:
    """Returns the texts of a message's content, which is one string or a list of parts."""
    if isinstance(content, str):
        return [content]
    parts = [content] if isinstance(content, dict) else as_records(content)
    return [part["text"] for part in parts if isinstance(part.get("text"), str)]


def result_text(content: Any) -> str:
    """Returns a tool's result as text: its texts, or else its JSON, without any image's bytes."""
    if isinstance(content, str):
        return content
    has_image = any("image" in str(as_name(part.get("type"))) for part in as_records(content))
    if found := [*texts(content), *[IMAGE] * has_image]:
        return "\n".join(found)
    try:
        return "" if content in (None, []) else json.dumps(content, ensure_ascii=False)
    except RecursionError:
        raise Skip("nested too deeply") from None
