"""The agent's part of the record: its versions, turns and incidents."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, replace
from itertools import groupby
from pathlib import Path
from typing import Any

from regraft.files import Tree
from regraft.gates.sentinel import ChangeGroup, Incident, Turn
from regraft.home import agent_store
from regraft.store import agent_events, lineage
from regraft.store.lineage import SELF, VersionChange
from regraft.store.releases import Releases
from regraft.store.store import DATABASE, Store, open_store
from regraft.store.versions import Version

HARNESS = {"kind": "self"}
Clock = Callable[[], float]


def has_store(store: Path | None = None) -> bool:
    return ((store or agent_store()) / DATABASE).is_file()


class History:
    """Reads and writes the agent's record.

    A thread must hold `lock` to use it. Other conversations write to the same store.
    """

    def __init__(self, store: Store, clock: Clock = time.time) -> None:
        self.store, self.record, self.clock = store, store.record, clock
        self.lock, self.releases = store.db.lock, Releases(store, clock)
        self._turns: dict[str, Turn] = {}
        self._read = 0

    def last_seq(self) -> int:
        """Returns the sequence number of the record's last event, or 0."""
        event = self.record.last()
        return event.seq if event else 0

    def line(self) -> list[VersionChange]:
        """Returns the activation of each version still in the lineage. The active one is last."""
        return lineage.lineage(self.record, SELF)

    def active_id(self) -> str:
        version = lineage.active(self.record, SELF)
        assert version, "a history begins with the stock body"
        return version

    def active(self) -> Version:
        return self.store.versions.get(self.active_id())

    def put(self, files: Tree, parent: str | None) -> Version:
        return self.store.versions.put(files, HARNESS, parent)

    def groups(self) -> list[ChangeGroup]:
        """Returns the changes in force since the first version, grouped by turn."""
        made = []
        for name, members in groupby(self.line()[1:], lambda change: change.run):
            changes = list(members)
            made.append(ChangeGroup(name, changes[0].time, tuple(one.version for one in changes)))
        return made

    def watched(self) -> list[ChangeGroup]:
        """Returns the groups that the sentinel is still watching, oldest first."""
        closed = {event.subject for event in self.record.events(agent_events.SURVIVED)}
        closed |= {change.run for change in self.line() if change.kind == "adopted"}
        groups = self.groups()
        last = max((at for at, group in enumerate(groups) if group.id in closed), default=-1)
        return groups[last + 1 :]

    def roll_back(self, group: str, reason: str) -> list[VersionChange]:
        """Retires that group and every later one, and restores the state from before them."""
        with self.store.transaction():
            first = next(change for change in self.line()[1:] if change.run == group)
            return self.releases.roll_back(SELF, reason, since=first)

    def state(self) -> dict[str, str]:
        """Returns what the body has saved with `remember`."""
        return dict(self.store.blobs.get_json(self.releases.body_state()))

    def save_state(self, state: dict[str, str]) -> None:
        self.releases.set_body_state(self.store.blobs.put_json(state))

    def add_turn(self, name: str, turn: Turn) -> None:
        self.record.append(agent_events.TURN, name, **asdict(turn))

    def turns(self) -> dict[str, Turn]:
        """Returns every recorded turn, oldest first, by its name CONVERSATION/ENTRY."""
        for event in self.record.events(
            agent_events.TURN, agent_events.CORRECTED, after=self._read
        ):
            self._read = event.seq
            if agent_events.TURN.matches(event):
                fields: dict[str, Any] = {**event.body, "uses": tuple(event.body["uses"])}
                self._turns[event.subject] = Turn(**fields)
            else:
                self._turns[event.subject] = replace(self._turns[event.subject], corrected=True)
        return self._turns

    def add_incident(self, kind: agent_events.IncidentKind, version: str, detail: str = "") -> None:
        self.record.append(
            agent_events.INCIDENT, version, at=self.clock(), kind=kind, detail=detail[-2000:]
        )

    def incidents(self, versions: set[str]) -> list[Incident]:
        found = (
            e
            for version in versions
            for e in self.record.events(agent_events.INCIDENT, subject=version)
        )
        return [Incident(version=e.subject, **e.body) for e in sorted(found, key=lambda e: e.seq)]

    def level(self) -> int:
        """Returns the autonomy level on the record, before the owner's `max_level`."""
        event = self.record.last(agent_events.LEVEL)
        return event.body["level"] if event else 0


@contextmanager
def open_history(
    store: Path | None = None, *, create: bool = False, clock: Clock = time.time
) -> Iterator[History]:
    with open_store(store or agent_store(), create=create) as opened:
        yield History(opened, clock)
