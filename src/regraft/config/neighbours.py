"""The files of the other configs in a folder, which hold answers just as a config's own do."""

import json
import os
import tomllib
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from regraft.home import expanded

MAX_BYTES = 64 * 2**20  # of any config


def files_in(folder: Path) -> list[Path]:
    """Each config, its store and its cases. A mistake in a config does not give those away."""
    found = []
    for path in folder.iterdir():
        with suppress(OSError, ValueError, RecursionError):
            for name in filter(None, _named_by(path)):
                if isinstance(name, str):
                    found.append(Path(os.path.realpath(folder / expanded(name))))
    return found


def _named_by(path: Path) -> Iterator[Any]:
    form = path.suffix.lower()
    if form not in (".toml", ".json") or not path.is_file() or path.stat().st_size > MAX_BYTES:
        return
    text = path.read_text(encoding="utf-8-sig")
    if form == ".json":
        data = _table(json.loads(text)) if '"editablePaths"' in text else {}
        if "editablePaths" in data:
            yield from (path.name, data.get("storePath"), data.get("cases"))
        return
    data = tomllib.loads(text)
    # Cargo's files have a [target] too, with other keys.
    if _table(data.get("target")).keys() & {"prompt", "command", "skill", "paths"}:
        cases = _table(data.get("cases"))
        yield from (path.name, data.get("store"), cases.get("file"))
        yield cases.get("mined") or f"{path.stem}.mined.jsonl"
        if isinstance(suites := cases.get("regression"), list):
            yield from suites


def _table(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}
