"""Reads and extends the file of mined cases, and records which of them a person has approved.

Rows are only ever appended, so a person's edits to the file are kept.
"""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from regraft.cases import reader
from regraft.cases.reader import CaseFormat, is_blank, table_of
from regraft.cases.rows import MAX_BYTES, Row
from regraft.errors import InputError
from regraft.store.store import open_store
from regraft.targets.config.setup import Setup


def read(path: Path) -> list[Row]:
    return [] if is_blank(path) else table_of(path, CaseFormat()).rows


def check_appendable(path: Path) -> None:
    """Raises InputError unless the file is JSON Lines.

    A line appended to a JSON array or a CSV file would break every case in it.
    """
    if path.suffix.lower() in (".csv", ".tsv") or not (is_blank(path) or _is_json_lines(path)):
        raise InputError(
            f"{path}: new cases are added as JSON Lines; save it with one object on each line,"
            " or name another file as cases.mined"
        )


def _is_json_lines(path: Path) -> bool:
    read(path)  # raises an error that names the line, if the file is malformed
    text = path.read_text(encoding="utf-8-sig", errors="replace").lstrip()
    if not text.startswith("{"):
        return False
    first, _ = json.JSONDecoder(strict=False).raw_decode(text)
    return not isinstance(first.get("cases"), list)


def add(path: Path, rows: Sequence[dict[str, Any]]) -> list[dict[str, Any]]:
    """Appends the rows whose id is not yet in the file, and returns them."""
    check_appendable(path)
    known = {row.cells.get("id") for row in read(path)}
    new = list({row["id"]: row for row in rows if row["id"] not in known}.values())
    if new:
        old = path.read_bytes() if path.is_file() else b""
        lines = "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in new)
        gap = b"\n" if old and not old.endswith(b"\n") else b""
        data = old + gap + lines.encode(errors="replace")
        if len(known) + len(new) > reader.MAX_CASES or len(data) > MAX_BYTES:
            raise InputError(
                f"{path} would pass {reader.MAX_CASES:,} cases or {MAX_BYTES >> 20} MiB, so"
                " nothing was added; use a sample"
            )
        staged = path.with_name(f".{path.name}.new")
        path.parent.mkdir(parents=True, exist_ok=True)
        staged.write_bytes(data)
        staged.replace(path)
    return new


def waiting(setup: Setup) -> list[Row]:
    """Returns the cases that await a decision, including any edited since their approval."""
    decided = reader.decisions(setup.store)
    return [row for row in read(setup.mined) if reader.digest(row) not in decided]


def any_approved(setup: Setup) -> bool:
    decided = reader.decisions(setup.store)
    return any(decided.get(reader.digest(row)) for row in read(setup.mined))


def named(setup: Setup, ids: Sequence[str]) -> list[Row]:
    """Returns the cases with these ids. Raises InputError for an unknown id."""
    rows = {str(row.cells.get("id")): row for row in read(setup.mined)}
    if unknown := [name for name in ids if name not in rows]:
        raise InputError(f"{setup.mined} has no case {unknown[0]}; give a whole id from that file")
    return [rows[name] for name in dict.fromkeys(ids)]


def decide(setup: Setup, approved: Sequence[Row], declined: Sequence[Row], by: str) -> None:
    """Records approvals and refusals in the store. `by` says who or what decided."""
    if approved or declined:
        with open_store(setup.store, create=True) as store, store.transaction():
            reader.decide(store, approved, by, approved=True)
            reader.decide(store, declined, by, approved=False)
