"""The pieces of TOML that several starters write."""

import json

from regraft.cases.reader import CaseFormat
from regraft.errors import InputError


def toml(value: str | list[str]) -> str:
    """Returns a value as TOML. That is the same as JSON, except that DEL must be escaped."""
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")


def cases_table(file: str, columns: CaseFormat) -> str:
    settings = {"file": file, **columns.model_dump(exclude_defaults=True)}
    return "\n".join(["[cases]", *(f"{name} = {toml(value)}" for name, value in settings.items())])


def model_lines(name: str | None, base_url: str | None, default: str) -> list[str]:
    """Returns the lines for [model], with `default` as the name if none is given."""
    if base_url and not name:
        raise InputError("--base-url needs --model, with the name that the server knows")
    lines = [f"name = {toml(name or default)}"]
    if base_url:
        lines.append(f"base_url = {toml(base_url)}")
    return lines
