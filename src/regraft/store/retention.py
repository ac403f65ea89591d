"""Trims a store: what only an old search needed goes. The record, scores and spend never do."""

import json
import sqlite3
from contextlib import suppress
from dataclasses import dataclass

from regraft.errors import InputError
from regraft.store import campaigns, lineage
from regraft.store.lineage import CANARY, VERDICT
from regraft.store.store import Store
from regraft.store.versions import TRIMMED

_among = "IN (SELECT value FROM json_each(:{}))".format
# A kept version's search trials may be reused by any later run, and teach only with their text.
_SPARE = f"run {_among('runs')} AND NOT (purpose = 'search' AND version {_among('reused')})"
_TEXTS = {
    "outputs": f"text IS NOT NULL AND {_SPARE}",
    "trials": f"text IS NOT NULL AND series IN (SELECT id FROM series WHERE {_SPARE})",
}


@dataclass(frozen=True)
class Trimmed:
    runs: list[str]  # whose trials lost their output and feedback
    versions: list[str]
    bytes: int


def trim(store: Store, keep: int, *, dry_run: bool = False) -> Trimmed:
    """One transaction, so it is safe to kill, and safe beside a live run."""
    if keep < 0:
        raise InputError("--keep must be 0 or more")
    with store.transaction():
        whole = _whole_runs(store, keep)
        named = _named_versions(store)
        old = sorted({run for (run,) in store.db.execute("SELECT run FROM series")} - whole)
        reviews = [event.subject for event in store.record.events("review_started")]
        old += reviews[: max(0, len(reviews) - keep)]
        # A live run may have taken up an old version that nothing on record ties it to yet.
        live = store.is_locked("controller")
        versions, blobs = (
            ([], []) if live else _spare_versions(store, named | _versions_of(store, whole))
        )
        asked = {"runs": json.dumps(old), "reused": json.dumps(_reused(store, whole))}
        asked["blobs"] = json.dumps(blobs)
        runs, size = _measure(store, asked)
        if not dry_run and (runs or versions):
            store.seal()
            for table, spare in _TEXTS.items():
                store.db.execute(f"UPDATE {table} SET text = NULL WHERE {spare}", asked)
            store.db.execute(f"DELETE FROM blobs WHERE digest {_among('blobs')}", asked)
            store.record.append(TRIMMED, lineage.MAIN, runs=runs, versions=versions)
    if not dry_run and not live:
        _shrink(store)
    return Trimmed(runs, versions, size)


def _whole_runs(store: Store, keep: int) -> set[str]:
    """The newest runs, those whose release is open, and all that an unfinished one draws on."""
    record = store.record
    started = list(record.events("run_started"))
    whole = {event.subject for event in started[len(started) - min(keep, len(started)) :]}
    line = lineage.lineage(record)
    # `exec` asks the run that promoted a version which cases it is known to solve.
    whole |= {standing.run for standing in line[-1:] if standing.evidence}
    whole |= {
        event.subject
        for event in record.events(VERDICT)
        if event.body["passed"]
        and not lineage.retired_under(record, event.subject)
        and not record.last(CANARY, subject=event.subject)
    }
    if not started:
        return whole
    last = started[-1]
    campaign = campaigns.of(record, last.subject)
    unfinished = not record.last("run_finished", subject=last.subject)
    if unfinished or (campaign and not campaigns.stopped(record, campaign)):
        whole |= {e.subject for e in started if e.body["baseline"] == last.body["baseline"]}
    return whole


def _named_versions(store: Store) -> set[str]:
    """Those that were ever active, pinned, reviewed with, drafted, offered, judged or audited."""
    fields = {
        "run_started": ("baseline",),
        "chosen": ("finalist",),
        "pinned": ("version",),
        "review_started": ("version",),
        "drafted": ("draft",),
        "audited": ("baseline", "candidate"),
    } | dict.fromkeys(lineage.CHANGES, ("active",))
    events = store.record.events(*fields)
    named = {event.body[name] for event in events for name in fields[event.kind]}
    named.update(v for event in store.record.events("offered") for v in event.body["versions"])
    return named | set(store.record.subjects("audit_started", ""))


def _versions_of(store: Store, runs: set[str]) -> set[str]:
    """All that these runs made or tried."""
    query = f"SELECT DISTINCT version FROM series WHERE run {_among('runs')}"
    found = {row[0] for row in store.db.execute(query, {"runs": json.dumps(list(runs))})}
    current = None
    for event in store.record.events("run_started", "snapshot", "proposed"):
        if event.kind == "run_started":
            current = event.subject
        elif current in runs:
            found.add(event.subject if event.kind == "snapshot" else event.body["version"])
    return found


def _reused(store: Store, whole: set[str]) -> list[str]:
    return [*_versions_of(store, whole), *(one.version for one in lineage.lineage(store.record))]


def _spare_versions(store: Store, kept: set[str]) -> tuple[list[str], list[str]]:
    """The versions that can go, and the objects that nothing else needs."""
    needed: set[str] = set()
    spare: set[str] = set()
    versions = []
    for event in store.record.events():
        needed.update(event.body.get("blobs", {}).values())
    for version in sorted(set(store.record.subjects("snapshot", "")) - store.versions.removed()):
        files = store.blobs.get_json(version)["files"].values()
        (needed if version in kept else spare).update([version, *(f["blob"] for f in files)])
        if version not in kept:
            versions.append(version)
    return versions, sorted(spare - needed)


def _measure(store: Store, asked: dict[str, str]) -> tuple[list[str], int]:
    """The runs that have text to lose, and the bytes of all that can go."""
    size = "sum(length(CAST(text AS BLOB)))"
    rows = store.db.execute(
        f"SELECT run, {size} FROM outputs WHERE {_TEXTS['outputs']} GROUP BY run UNION ALL"
        f" SELECT run, {size} FROM trials JOIN series ON series.id = trials.series"
        f" WHERE {_TEXTS['trials']} GROUP BY run",
        asked,
    ).fetchall()
    query = f"SELECT coalesce(sum(length(data)), 0) FROM blobs WHERE digest {_among('blobs')}"
    (objects,) = store.db.execute(query, asked).fetchone()
    return list(dict.fromkeys(run for run, _ in rows)), objects + sum(size for _, size in rows)


def _shrink(store: Store) -> None:
    """Give freed pages back to the disk. Where that cannot be done, later runs fill them."""
    with suppress(sqlite3.OperationalError):
        if store.db.execute("PRAGMA freelist_count").fetchone()[0]:
            store.db.execute("VACUUM")
        store.db.execute("PRAGMA wal_checkpoint(TRUNCATE)")
