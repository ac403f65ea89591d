"""Retention: drops the texts and versions that only old searches needed.

`gc` does it on request, and `trim_by_itself` around each run. The record, the scores and the spend
are never dropped.
"""

import json
import shutil
import sqlite3
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

from regraft.errors import Fault
from regraft.progress import Progress
from regraft.store import agent_events, budgets, events, lineage, target_events
from regraft.store.store import DATABASE, Store
from regraft.store.unmetered import is_callback
from regraft.wording import counted

# Twice the runs that a search learns from.
KEPT_BY_DEFAULT = 20

_among = "IN (SELECT value FROM json_each(:{}))".format
# Any later run may reuse a kept version's search trials, and a proposer needs their text.
_REUSED = f"purpose = 'search' AND version {_among('reused')} AND run NOT {_among('callbacks')}"
_SPARE = f"run {_among('runs')} AND NOT ({_REUSED})"
_TEXTS = {
    # A run's scale and raw scores are results, though they are kept among its outputs.
    "outputs": f"text IS NOT NULL AND version NOT IN ('scale', 'raw score') AND {_SPARE}",
    "trials": f"text IS NOT NULL AND series IN (SELECT id FROM series WHERE {_SPARE})",
}

# The free space that one step may need for each row, page or version that it takes on.
ROOM_FOR_A_ROW, ROOM_FOR_A_PAGE, ROOM_FOR_A_VERSION = 2**14, 2**13, 2**16


@dataclass(frozen=True)
class TrimResult:
    """What `trim` removed, or would remove."""

    runs: list[str]  # whose trials lost their output and feedback
    versions: list[str]
    bytes: int


@dataclass(frozen=True)
class Retention:
    """Which runs and reviews stay whole, besides those that something still depends on."""

    newest: int
    # Set where nobody asked for a trim: the `seq` up to which everything stays. It then keeps the
    # newest of each target, and leaves alone what `eval` and `audit` stored.
    since: int | None = None

    def old(self, started: Sequence[events.AnyEvent]) -> list[str]:
        """Returns the runs or reviews, of those that these events start, that it does not keep."""
        groups = defaultdict(list)
        for event in started:
            is_run = self.since is not None and events.RUN_STARTED.matches(event)
            groups[event.body.get("target") if is_run else None].append(event)
        old = (e for group in groups.values() for e in group[: max(0, len(group) - self.newest)])
        return [event.subject for event in old if event.seq > (self.since or 0)]


def set_automatic(store: Store, keep: int | None) -> None:
    """Sets how many runs of each target `trim_by_itself` keeps whole. None turns it off."""
    store.record.append(events.RETAINING, lineage.MAIN, keep=keep)


def trim_by_itself(store: Store, progress: Progress) -> None:
    """Trims the store as it is set to. A failure is only reported, so that it costs no result.

    What was stored before its first call is left whole, since nobody was told that it would go.
    """
    if store.db.read_only:
        return
    try:
        if not store.record.last(events.RETAINING):
            set_automatic(store, KEPT_BY_DEFAULT)
        settings = list(store.record.events(events.RETAINING))
        keep, count = settings[-1].body["keep"], store.record.count
        if keep is None or count(events.RUN_STARTED) + count(target_events.REVIEW_STARTED) <= keep:
            return
        done = trim(store, Retention(keep, since=settings[0].seq))
    except (Fault, sqlite3.OperationalError) as error:
        progress.warn(f"The store was not trimmed: {error}")
        return
    if done.runs:
        progress.note(
            f"Dropped the outputs of {counted(len(done.runs), 'old run')}; the scores stay."
            f" The newest {keep} stay whole; `regraft gc --auto N` changes that."
        )


def trim(store: Store, keep: Retention, *, dry_run: bool = False) -> TrimResult:
    """Trims all that is not to be kept, in steps that fit the free space.

    It is safe to kill, and safe beside a live run.
    """
    if not (dry_run or store.db.read_only):
        store.db.checkpoint("PASSIVE" if store.is_controlled() else "TRUNCATE")
        if not store.db.log_fits():  # trimming would only use up the room that a rollback needs
            raise Fault(
                f"the disk filled up in the middle of a write to {store.path}; the store is whole,"
                f" but needs up to {(store.path / f'{DATABASE}-wal').stat().st_size / 1e6:,.1f} MB"
                " free before it can be trimmed"
            )
    with store.transaction():
        whole = _whole_runs(store, keep)
        tried = {run for (run,) in store.db.execute("SELECT run FROM series")}
        if keep.since is not None:
            tried &= set(store.record.subjects(events.RUN_STARTED, ""))
        old = sorted(tried - whole)
        old += keep.old(list(store.record.events(target_events.REVIEW_STARTED)))
        versions, blobs = _spare_versions(store, keep)
        asked = {"runs": json.dumps(old), "reused": json.dumps(_reused(store, whole))}
        asked["callbacks"] = json.dumps(_callback_runs(store))
        runs, size = _measure(store, asked | {"blobs": json.dumps(blobs)})
        if dry_run:
            return TrimResult(runs, versions, size)
        if runs:
            store.seal()
            query = (
                "SELECT DISTINCT series FROM trials JOIN series ON series.id = trials.series"
                f" WHERE purpose = 'search' AND {_TEXTS['trials']}"
            )
            series = [number for (number,) in store.db.execute(query, asked)]
            store.record.append(events.TRIMMED, lineage.MAIN, runs=runs, versions=[], series=series)
    store.db.execute("PRAGMA secure_delete = FAST")  # or each freed page is written to the log
    for table in _TEXTS:
        _drop_texts(store, table, asked)
    removed = _drop_versions(store, keep) if versions else []
    if keep.since is None and not store.is_controlled():  # this takes time for the whole file
        _compact(store, changed=bool(runs or removed))
    return TrimResult(runs, removed, size)


def _drop_texts(store: Store, table: str, asked: dict[str, str]) -> None:
    query = f"SELECT id FROM {table} WHERE {_TEXTS[table]} ORDER BY id DESC"
    rows = [number for (number,) in store.db.execute(query, asked)]
    while rows:
        count = _fitting(store, ROOM_FOR_A_ROW)
        step, rows = {"rows": json.dumps(rows[:count])}, rows[count:]
        store.db.execute(f"UPDATE {table} SET text = NULL WHERE id {_among('rows')}", step)
        _give_back(store)


def _drop_versions(store: Store, keep: Retention) -> list[str]:
    removed: list[str] = []
    while True:
        with store.transaction():
            versions, blobs = _spare_versions(store, keep, _fitting(store, ROOM_FOR_A_VERSION))
            if not versions:
                return removed
            query = f"DELETE FROM blobs WHERE digest {_among('blobs')}"
            store.db.execute(query, {"blobs": json.dumps(blobs)})
            store.record.append(events.TRIMMED, lineage.MAIN, runs=[], versions=versions)
        removed += versions
        _give_back(store)


def _whole_runs(store: Store, keep: Retention) -> set[str]:
    """Returns the runs to keep whole.

    Those are the newest, those that a person could still promote, those that promoted an active
    version, and all that an unfinished run draws on.
    """
    record = store.record
    started = list(record.events(events.RUN_STARTED))
    whole = {event.subject for event in started}.difference(keep.old(started))
    targets = lineage.project_targets(record)
    active = {lineage.active(record, target) for target in targets}
    whole |= {
        event.subject
        for event in record.events(events.VERDICT)
        if (
            event.body["passed"]
            or (event.body["verdict"].get("likely") and event.body["baseline"] in active)
        )
        and not lineage.retired_under(record, event.subject)
        and not record.last(events.CANARY, subject=event.subject)
    }
    newest = {lineage.target_of(event): event for event in started}
    for target in targets:
        # `exec` asks the run that promoted a version which cases it is known to solve.
        whole |= {one.run for one in lineage.lineage(record, target)[-1:] if one.evidence}
    for last in (*started[-1:], *(newest[target] for target in targets if target in newest)):
        campaign = budgets.of(record, last.subject)
        unfinished = not record.last(events.RUN_FINISHED, subject=last.subject)
        if unfinished or (campaign and not budgets.stopped(record, campaign)):
            whole |= {e.subject for e in started if e.body["baseline"] == last.body["baseline"]}
    return whole


def _named_versions(store: Store) -> set[str]:
    """Returns the versions to keep, because an event shows that they were used or judged."""
    record = store.record
    named = {change.version for change in lineage.changes(record)}
    named.update(e.body["baseline"] for e in record.events(events.RUN_STARTED))
    named.update(filter(None, (e.body["finalist"] for e in record.events(events.CHOSEN))))
    named.update(e.body["version"] for e in record.events(events.PINNED))
    named.update(e.body["version"] for e in record.events(target_events.REVIEW_STARTED))
    named.update(e.body["draft"] for e in record.events(agent_events.DRAFTED))
    named.update(v for e in record.events(agent_events.OFFERED) for v in e.body["versions"])
    for audit in record.events(events.AUDITED):
        named.update((audit.body["baseline"], audit.body["candidate"]))
    return named | set(record.subjects(events.AUDIT_STARTED, ""))


def _candidates_of(store: Store, runs: set[str]) -> set[str]:
    """Returns the versions that these runs proposed or tried."""
    query = f"SELECT DISTINCT version FROM series WHERE run {_among('runs')}"
    found = {row[0] for row in store.db.execute(query, {"runs": json.dumps(list(runs))})}
    proposed = (
        e.body["version"] for e in store.record.events(events.PROPOSED) if e.subject in runs
    )
    return found.union(filter(None, proposed))


def _versions_of(store: Store, runs: set[str]) -> set[str]:
    """Returns these runs' candidates, and all else that was stored before the next run began."""
    found, current = _candidates_of(store, runs), None
    for event in store.record.events(events.RUN_STARTED, events.SNAPSHOT):
        if event.kind == events.RUN_STARTED:
            current = event.subject
        elif current in runs:
            found.add(event.subject)
    return found


def _reused(store: Store, whole: set[str]) -> list[str]:
    """Returns the versions whose search trials a later run may reuse."""
    lines = (lineage.lineage(store.record, one) for one in lineage.project_targets(store.record))
    return [*_versions_of(store, whole), *(one.version for line in lines for one in line)]


def _callback_runs(store: Store) -> list[str]:
    """Returns the runs whose trials a caller's function ran. No other run reuses those."""
    return [
        event.subject
        for event in store.record.events(events.RUN_STARTED)
        if is_callback(store.blobs.get_json(event.body["blobs"]["plan"]))
    ]


def _spare_versions(
    store: Store, keep: Retention, most: int | None = None
) -> tuple[list[str], list[str]]:
    """Returns the versions that can go, and the objects that nothing else needs."""
    # A live run may be using an old version that no event ties it to yet.
    if store.is_controlled():
        return [], []
    kept = _named_versions(store) | _versions_of(store, _whole_runs(store, keep))
    present = set(store.record.subjects(events.SNAPSHOT, "")) - store.versions.removed()
    if keep.since is not None:
        runs = set(keep.old(list(store.record.events(events.RUN_STARTED))))
        others = {run for (run,) in store.db.execute("SELECT run FROM series")} - runs
        kept |= (present - _candidates_of(store, runs)) | _candidates_of(store, others)
        kept |= {e.subject for e in store.record.events(events.SNAPSHOT) if e.seq < keep.since}
    if not (going := set(sorted(present - kept)[:most])):
        return [], []
    needed: set[str] = set()
    spare: set[str] = set()
    for event in store.record.events():
        needed.update(events.blobs_of(event).values())
    for version in present:
        files = store.blobs.get_json(version)["files"].values()
        (spare if version in going else needed).update([version, *(f["blob"] for f in files)])
    return sorted(going), sorted(spare - needed)


def _measure(store: Store, asked: dict[str, str]) -> tuple[list[str], int]:
    """Returns the runs that have text to lose, and the bytes of all that can go."""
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


def _fitting(store: Store, each: int) -> int:
    """Returns how many things of this size fit in the free space, and at least one."""
    return max(1, min(shutil.disk_usage(store.path).free // each, 2**30))


def _free_pages(store: Store) -> int:
    return int(store.db.execute("PRAGMA freelist_count").fetchone()[0])


def _give_back(store: Store) -> None:
    """Returns freed pages to the disk. Where that cannot be done, later runs fill them."""
    if store.is_controlled():
        return
    store.db.checkpoint("TRUNCATE")
    before = None
    while (free := _free_pages(store)) and free != before:
        before = free
        # The pragma frees one page for each step, and only a script is stepped to its end.
        store.db.executescript(f"PRAGMA incremental_vacuum({_fitting(store, ROOM_FOR_A_PAGE)})")
        store.db.checkpoint("TRUNCATE")


def _compact(store: Store, *, changed: bool) -> None:
    """Rewrites the file, which also packs half-empty pages, if there is room for a second one."""
    _give_back(store)
    if (changed or _free_pages(store)) and store.db.size() < shutil.disk_usage(store.path).free:
        with suppress(sqlite3.OperationalError):
            store.db.execute("PRAGMA auto_vacuum = INCREMENTAL")
            store.db.execute("VACUUM")
        store.db.checkpoint("TRUNCATE")
