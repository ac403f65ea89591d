"""Targets that begin as nothing: the agent's tools, generations and notes.

Each has a lineage like any other, whose first version is empty. So its first real version can be
rolled back too, and taking it away is one more change, which can be undone.
"""

from datetime import datetime
from typing import Any

from regraft.errors import InputError
from regraft.store import lineage
from regraft.store.record import Event
from regraft.store.store import Store
from regraft.store.versions import Version

TOOL, GENERATION, NOTE = KINDS = (lineage.TOOL, lineage.GENERATION, lineage.NOTE)
NOTHING = {"kind": "nothing"}


def active(store: Store, target: str) -> str | None:
    """From the record alone, so that a damaged version can still be taken away."""
    first = store.record.last("adopted", subject=target)
    version = lineage.active(store.record, target)
    return version if first and version != first.body["active"] else None


def current(store: Store, target: str) -> Version | None:
    version = active(store, target)
    return store.versions.get(version) if version else None


def standing(store: Store, kind: str) -> dict[str, Event]:
    """How the active version came in, for each target of that kind that has one. Oldest first."""
    lines = [lineage.arrivals(store.record, target) for target in targets(store, kind)]
    lines.sort(key=lambda line: line[0].seq)
    return {
        line[-1].subject: line[-1]
        for line in lines
        if line[-1].body["active"] != line[0].body["active"]
    }


def targets(store: Store, *kinds: str) -> list[str]:
    return [name for kind in kinds or KINDS for name in store.record.subjects("adopted", kind)]


def activate(
    store: Store, target: str, version: str, *, group: str, summary: str, **facts: Any
) -> Event:
    """`undo` takes back a `group` whole. The facts include the version's `evidence`."""
    with store.transaction():
        if not lineage.active(store.record, target):
            store.record.append("adopted", target, active=nothing(store), run=group, rooted=True)
        return store.record.append(
            "promoted", target, active=version, run=group, summary=summary, **facts
        )


def withdraw(store: Store, target: str, *, group: str, summary: str) -> Event:
    return activate(store, target, nothing(store), group=group, summary=summary, evidence=None)


def roll_back(store: Store, target: str, reason: str, rollback: int | None = None) -> int:
    """Gives the `rollback` that it began or joined, which `redo` brings back whole."""
    with store.transaction():
        line = lineage.arrivals(store.record, target)
        if len(line) < 2:
            raise InputError(f"{title(target)} has no change to roll back")
        rollback = rollback or store.record.append("rolling_back", target, reason=reason).seq
        lineage.retire(store.record, target, reason, summary=summary(line[-1]), rollback=rollback)
    return rollback


def title(target: str) -> str:
    if target.startswith(GENERATION):
        return "the generation"
    return f"the {target.replace(':', ' ', 1)}"


def summary(arrival: Event) -> str:
    """A run's promotion has none of its own."""
    return str(arrival.body.get("summary") or f"Evolve {title(arrival.subject)}")


def arrived(arrival: Event) -> float:
    return datetime.fromisoformat(arrival.at).timestamp()


def nothing(store: Store) -> str:
    return store.versions.put({}, NOTHING).id
