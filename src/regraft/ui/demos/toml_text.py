"""The pieces of TOML that several starters write."""

import json

from regraft.cases.reader import CaseFormat
from regraft.errors import InputError


def toml(value: str | list[str]) -> str:
    """JSON's strings and lists are TOML's too, except that TOML needs DEL escaped."""
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")


def cases_table(file: str, columns: CaseFormat) -> str:
    settings = {"file": file, **columns.model_dump(exclude_defaults=True)}
    return "\n".join(["[cases]", *(f"{name} = {toml(value)}" for name, value in settings.items())])


def model_lines(name: str | None, base_url: str | None, usual: str) -> list[str]:
    if base_url and not name:
        raise InputError("--base-url needs --model, with the name that the server knows")
    return [
        f"name = {toml(name or usual)}",
        *([f"base_url = {toml(base_url)}"] if base_url else []),
    ]
