"""The append-only, hash-chained history. Which version is active is read from it, too.

Brings rows too many for an event each under the record's hash chain, a range at a time.
"""

import hashlib
import json
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from regraft import canonical
from regraft.store import trials
from regraft.store.database import Database, transaction

# The events that change which version of a target is active.
CHANGES = ("adopted", "promoted", "rolled_back")
# Only `Releases` writes these.
RELEASES = frozenset({*CHANGES, "rolling_back"})
# These are on the disk before their writer goes on. So are the owner's trust and rejections.
FLUSHED = frozenset({*CHANGES, "trusted", "rejected"})


SEALED_TABLES = ("series", "outputs", "trials", "ledger")


@dataclass(frozen=True, slots=True)
class Event:
    seq: int
    at: str
    kind: str
    subject: str
    body: dict[str, Any]


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")


def link(previous: str, seq: int, at: str, kind: str, subject: str, body: str) -> str:
    return canonical.sha256(json.dumps([previous, seq, at, kind, subject, body]).encode())


class Record:
    def __init__(self, db: Database) -> None:
        self._db = db

    def append(self, kind: str, subject: str, /, **body: Any) -> Event:
        if kind in RELEASES:
            raise ValueError(f"only Releases may write the event {kind}")
        return self.append_unchecked(kind, subject, body)

    def append_unchecked(self, kind: str, subject: str, body: dict[str, Any]) -> Event:
        """Appends an event of any kind. Only `Releases` calls this from outside."""
        with transaction(self._db):
            last, previous = self._db.execute("SELECT seq, hash FROM head").fetchone()
            row = (last + 1, now(), kind, subject, json.dumps(body, separators=(",", ":")))
            digest = link(previous, *row)
            self._db.execute("INSERT INTO record VALUES (?, ?, ?, ?, ?, ?)", (*row, digest))
            self._db.execute("UPDATE head SET seq = ?, hash = ?", (row[0], digest))
            if kind in FLUSHED:
                self._db.flush()
        return Event(*row[:4], body)

    def events(self, *kinds: str, subject: str | None = None, after: int = 0) -> Iterator[Event]:
        """Oldest first. With no kinds, every kind."""
        return self._select(kinds, subject, f"{f'AND +seq > {after:d}' * bool(after)} ORDER BY seq")

    def last(self, *kinds: str, subject: str | None = None) -> Event | None:
        return next(self._select(kinds, subject, "ORDER BY seq DESC LIMIT 1"), None)

    def hash_of(self, seq: int) -> str | None:
        rows = self._db.execute("SELECT hash FROM record WHERE seq = ?", (seq,)).fetchall()
        return rows[0][0] if rows else None

    def subjects(self, kind: str, prefix: str) -> list[str]:
        query = "SELECT DISTINCT subject FROM record WHERE kind = ? AND subject BETWEEN ? AND ?"
        return [row[0] for row in self._db.execute(query, (kind, prefix, f"{prefix}~"))]

    def count(self, kind: str) -> int:
        query = "SELECT count(*) FROM record WHERE kind = ?"
        return int(self._db.execute(query, (kind,)).fetchone()[0])

    def tally(self, kind: str, subject: str, flag: str) -> tuple[int, int]:
        """How many such events there are, and in how many that field is true."""
        query = (
            "SELECT count(*), total(json_extract(body, ?)) FROM record"
            " WHERE kind = ? AND subject = ?"
        )
        count, flagged = self._db.execute(query, (f"$.{flag}", kind, subject)).fetchone()
        return count, int(flagged)

    def _select(self, kinds: tuple[str, ...], subject: str | None, order: str) -> Iterator[Event]:
        query = "SELECT seq, at, kind, subject, body FROM record WHERE 1"
        values = kinds
        if kinds:
            query += f" AND kind IN ({', '.join('?' * len(kinds))})"
        if subject is not None:
            query += " AND subject = ?"
            values += (subject,)
        for seq, at, kind, about, body in self._db.execute(f"{query} {order}", values).fetchall():
            yield Event(seq, at, kind, about, json.loads(body))


def seal(db: Database, record: Record) -> None:
    with transaction(db):
        for table in SEALED_TABLES:
            previous = record.last("sealed", subject=table)
            first = previous.body["last"] + 1 if previous else 1
            (last,) = db.execute(f"SELECT coalesce(max(id), 0) FROM {table}").fetchone()
            if last >= first:
                digest = rows_digest(db, table, first, last)
                record.append("sealed", table, first=first, last=last, digest=digest)


def rows_digest(db: Database, table: str, first: int, last: int) -> str:
    digest = hashlib.sha256()
    rows = db.execute(f"SELECT * FROM {table} WHERE id BETWEEN ? AND ? ORDER BY id", (first, last))
    while batch := rows.fetchmany(32):
        sealed = [row[:-1] for row in batch] if table in trials.TABLES else batch
        digest.update(json.dumps(sealed, default=repr).encode())
    return digest.hexdigest()
