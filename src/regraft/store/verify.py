"""Finds damage in a store. The hash chain reveals edits, but not a rewrite of the whole store."""

import math
from collections.abc import Iterator

from regraft import canonical
from regraft.errors import Fault
from regraft.store import events, record, trials
from regraft.store.database import transaction
from regraft.store.ledger import SCOPES, TOTALS
from regraft.store.record import link
from regraft.store.store import Store


def verify(store: Store) -> list[str]:
    """Lists what is wrong with the store. It reads one instant of it, even beside a live run."""
    with transaction(store.db, "DEFERRED"):
        # The later checks read the record, so they mean nothing unless it is whole.
        return [*_pages(store), *_chain(store)] or [
            *_blobs(store),
            *_references(store),
            *_seals(store),
            *_texts(store),
            *_accounts(store),
        ]


def _pages(store: Store) -> Iterator[str]:
    for (finding,) in store.db.execute("PRAGMA integrity_check"):
        if finding != "ok":
            yield f"database: {finding}"


def _chain(store: Store) -> Iterator[str]:
    end = (0, "")
    for *row, digest in store.db.execute("SELECT * FROM record ORDER BY seq"):
        readable = all(isinstance(value, str) for value in row[1:])
        if not readable or row[0] != end[0] + 1 or link(end[1], *row) != digest:
            yield f"record: event {end[0] + 1} was changed or removed"
            return
        end = (row[0], digest)
    if store.db.execute("SELECT seq, hash FROM head").fetchall() != [end]:
        yield f"record: events after {end[0]} were removed"


def _blobs(store: Store) -> Iterator[str]:
    for digest, data in store.db.execute("SELECT digest, CAST(data AS BLOB) FROM blobs"):
        if canonical.sha256(data) != digest:
            yield f"object {digest[:12]} does not match its digest"


def _references(store: Store) -> Iterator[str]:
    """Finds missing objects: those under an event's `blobs`, and versions' manifests and files."""
    held = {digest for (digest,) in store.db.execute("SELECT digest FROM blobs")}
    removed = store.versions.removed()
    for event in store.record.events():
        needed = list(events.blobs_of(event).values())
        if event.kind == events.SNAPSHOT and event.subject not in removed:
            needed.append(event.subject)
            try:
                files = store.blobs.get_json(event.subject)["files"]
                needed += [entry["blob"] for entry in files.values()]
            except Fault:
                pass  # reported as missing below, or as damaged by `_blobs`
        for digest in set(needed) - held:
            yield f"object {digest[:12]} of event {event.seq} ({event.kind}) is missing"


def _seals(store: Store) -> Iterator[str]:
    for event in store.record.events(events.SEALED):
        first, last = event.body["first"], event.body["last"]
        if record.rows_digest(store.db, event.subject, first, last) != event.body["digest"]:
            yield f"{event.subject}: a row from {first} to {last} was changed or removed"


def _texts(store: Store) -> Iterator[str]:
    trimmed = {run for event in store.record.events(events.TRIMMED) for run in event.body["runs"]}
    for table, rows in (
        ("outputs", "SELECT id, run, digest, text FROM outputs"),
        (
            "trials",
            "SELECT trials.id, run, digest, text FROM trials JOIN series ON series.id = series",
        ),
    ):
        for number, run, digest, text in store.db.execute(rows):
            whole = run in trimmed if text is None else trials.digest(str(text)) == digest
            if not whole:
                yield f"{table}: the text of row {number} was changed or removed"
                break


def _accounts(store: Store) -> Iterator[str]:
    for scope in SCOPES:
        kept, summed = (
            {name: sums for name, *sums in store.db.execute(query) if name}
            for query in (
                f"SELECT name, {TOTALS} FROM accounts WHERE scope = '{scope}' GROUP BY name",
                f"SELECT {scope}, {TOTALS} FROM ledger GROUP BY {scope}",
            )
        )
        for name in sorted({*kept, *summed}):
            pairs = zip(kept.get(name, [math.nan]), summed.get(name, [math.nan]), strict=False)
            if not all(math.isclose(a, b, abs_tol=1e-6) for a, b in pairs):
                yield f"spend: the total of {name} does not match the ledger"
