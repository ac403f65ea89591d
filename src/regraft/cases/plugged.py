"""Rows from a plug-in, for a file with a suffix that it has claimed."""

import json
from pathlib import Path

from regraft import installed
from regraft.cases.json_rows import read_json
from regraft.cases.rows import MAX_BYTES, Table, too_many_rows
from regraft.errors import InputError

BUILT_IN = ("", "csv", "tsv", "xlsx", "json", "jsonl", "ndjson")


def read_plugged(path: Path, max_rows: int) -> Table | None:
    """None leaves the file to the built-in reader, which also says what is wrong with a path."""
    suffix = path.suffix.lower().removeprefix(".")
    if suffix in BUILT_IN or suffix not in installed.names("case reader"):
        return None
    try:
        if not path.is_file() or path.stat().st_size > MAX_BYTES:
            return None
    except OSError:
        return None
    plugin = installed.find("case reader", suffix)
    reader, size = plugin.make(), 0
    rows: list[str] = []
    # Through JSON, so that these rows are held to all the rules of a JSON file's.
    for row in plugin.each(lambda: reader.read(path), str(path)):
        with plugin.running():
            rows.append(json.dumps(dict(row), ensure_ascii=False))
        size += len(rows[-1])
        if len(rows) > max_rows:
            raise too_many_rows(path, max_rows)
        if size > MAX_BYTES:
            raise InputError(f"{path}: its rows pass {MAX_BYTES >> 20} MiB; use a sample of them")
    if not rows:
        raise InputError(f"{path}: {plugin} found no rows; add some")
    return read_json(path, f"[{','.join(rows)}]", "cases", max_rows)
