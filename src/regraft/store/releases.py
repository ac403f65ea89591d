"""Activates, rolls back and restores versions, for every kind of target.

Nothing else writes these events, and `Record.append` refuses them. Each call is one transaction,
and is on the disk once that commits. Inside a caller's transaction, it is part of that one.

What a rollback changes in the store, such as the agent's state, changes in the same transaction.
What it changes outside, such as installed files, is a follow-up that runs after the flush.
`lineage.py` reads the history that is written here.
"""

import time
from collections.abc import Callable, Sequence
from typing import Unpack

from regraft.errors import InputError
from regraft.store import events, lineage
from regraft.store.events import ActivationDetails, Changed, EventKind
from regraft.store.lineage import ADDITIONS, LENS, SELF, VersionChange
from regraft.store.store import Store
from regraft.store.versions import short

EMPTY = {"kind": "nothing"}  # the target settings of the empty version
# Brings the world outside the store in line with a rollback, and returns whether it found anything
# to do. A kill can interrupt it, so it must work from the record and be safe to repeat.
FollowUp = Callable[[VersionChange], bool]


class Releases:
    def __init__(self, store: Store, clock: Callable[[], float] = time.time) -> None:
        self._store, self._record, self._clock = store, store.record, clock

    def adopt(
        self,
        target: str,
        version: str,
        *,
        run: str,
        rooted: bool,
        **details: Unpack[ActivationDetails],
    ) -> VersionChange:
        """Makes a version active untested: a source as it is, or the body that regraft ships."""
        return self._activate(
            events.ADOPTED, target, active=version, run=run, rooted=rooted, **details
        )

    def activate(
        self,
        target: str,
        version: str,
        *,
        run: str,
        evidence: str | None,
        **details: Unpack[ActivationDetails],
    ) -> VersionChange:
        """Promotes a version. Changes with the same `run` are a group, which `undo` takes whole.

        A tool, generation, note or lens starts from the empty version, so that its first real
        version can be rolled back too.
        """
        with self._store.transaction():
            if target.startswith((*ADDITIONS, LENS)) and not lineage.active(self._record, target):
                self.adopt(target, self.empty_version(), run=run, rooted=True)
            return self._activate(
                events.PROMOTED, target, active=version, run=run, evidence=evidence, **details
            )

    def remove(self, target: str, *, run: str, summary: str) -> VersionChange:
        """Activates the empty version, so that a removal can be rolled back like any change."""
        return self.activate(target, self.empty_version(), run=run, evidence=None, summary=summary)

    def roll_back(
        self,
        target: str,
        reason: str,
        *,
        since: VersionChange | None = None,
        joining: int | None = None,
        follow_up: FollowUp | None = None,
    ) -> list[VersionChange]:
        """Retires the active version, or the change `since` and all later ones, newest first.

        `joining` is the `rollback` of an earlier call, so that `redo` brings both back together.
        """
        if lineage.is_project(target) and follow_up is None:
            raise TypeError("a project's rollback needs its follow-up; use release.rollback")
        with self._store.transaction():
            line = lineage.lineage(self._record, target)
            first = line.index(since) if since else len(line) - 1
            if first < 1:
                raise InputError(_nothing_to_roll_back(target, line))
            rollback = joining or self._begin_rollback(line[first], reason)
            changes = [
                self._retire(line[at], line[at - 1], reason, rollback)
                for at in reversed(range(first, len(line)))
            ]
            if follow_up:
                self._store.db.after_commit.append(lambda: follow_up(changes[-1]))
        return changes

    def finish_rollback(
        self, target: str, follow_up: FollowUp, version: str | None = None
    ) -> VersionChange | None:
        """Finishes an interrupted rollback, of that version if one is given, and returns it.

        Call this before `roll_back`, so that asking again after a kill retires no second version.
        """
        last = lineage.last_change(self._record, target)
        if last and last.kind == "rolled_back" and version in (None, last.retired):
            return last if follow_up(last) else None
        return None

    def check_active(self, target: str, version: str | None) -> None:
        """Refuses a version that was named for a rollback, unless it is the active one."""
        active = lineage.active(self._record, target)
        if version and active and version != active:
            raise InputError(
                f"{short(version)} is not active, {short(active)} is; name the version to retire"
            )

    def restore(
        self, rollbacks: Sequence[VersionChange], *, force: bool = False
    ) -> list[VersionChange]:
        """Reactivates what these rollbacks retired, with the retired versions that it was built on.

        Give one rollback for each target. Returns the new activations, oldest first.
        """
        with self._store.transaction():
            chains = [self._chain(top, force) for top in rollbacks]
            redone = self._record.append(
                events.REDONE, rollbacks[0].retired, time=self._clock()
            ).seq
            chains.sort(key=lambda chain: self._last_activation(chain[0]).seq)
            return [self._reactivate(rollback, redone) for chain in chains for rollback in chain]

    def empty_version(self) -> str:
        return self._store.versions.put({}, EMPTY).id

    def body_state(self) -> str:
        """Returns the digest of the state that the agent's body keeps between turns."""
        event = self._record.last(events.REMEMBERED, subject=SELF)
        return event.body["blobs"]["state"] if event else self._store.blobs.put_json({})

    def set_body_state(self, digest: str) -> None:
        if digest != self.body_state():
            self._record.append(events.REMEMBERED, SELF, blobs={"state": digest})

    def _activate(
        self, kind: EventKind[..., Changed], target: str, **body: Unpack[Changed]
    ) -> VersionChange:
        with self._store.transaction():
            if target == SELF:
                body |= {"blobs": {"state": self.body_state()}, "free_mb": self._store.free_mb()}
                body.setdefault("time", self._clock())
            return VersionChange.of(self._record.append_unchecked(kind, target, body))

    def _begin_rollback(self, first: VersionChange, reason: str) -> int | None:
        """Returns the id by which `redo` finds the rollback's changes. A project has no `redo`."""
        if lineage.is_project(first.target):
            return None
        subject, body = first.target, events.RollingBack(reason=reason)
        if first.target == SELF:
            subject, body["time"] = first.run, self._clock()
        return self._record.append_unchecked(events.ROLLING_BACK, subject, body).seq

    def _retire(
        self, change: VersionChange, parent: VersionChange, reason: str, rollback: int | None
    ) -> VersionChange:
        body = Changed(active=parent.version, retired=change.version, reason=reason)
        if rollback:
            body |= {"summary": change.description, "rollback": rollback}
        if change.state:
            body["blobs"] = {"state": self.body_state()}
        event = self._record.append_unchecked(events.ROLLED_BACK, change.target, body)
        if change.state:
            self.set_body_state(change.state)
        return VersionChange.of(event)

    def _chain(self, top: VersionChange, force: bool) -> list[VersionChange]:
        """Returns the rollback `top`, after those of the retired versions that it was built on."""
        if lineage.is_project(top.target):
            raise InputError(
                f"{short(top.retired)} needs new canaries to come back; promote it again"
            )
        gone = lineage.retired(self._record, [top.target])
        others = {one.retired: one for one in gone if one != top}
        chain, active = [top], lineage.active(self._record, top.target)
        while (below := chain[0].version) != active and below in others:
            chain.insert(0, others.pop(below))
        if below != active and not force:
            raise InputError(
                f"{short(top.retired)} lacks the changes in {short(active or '')}, which is active"
                " now. Ask the agent to make the change again, or give --force to replace them"
            )
        return chain

    def _last_activation(self, rollback: VersionChange) -> VersionChange:
        """Returns the last activation of the version that a rollback retired."""
        changes = lineage.changes(self._record, rollback.target)
        return [c for c in changes if c.kind != "rolled_back" and c.version == rollback.retired][-1]

    def _reactivate(self, rollback: VersionChange, redone: int) -> VersionChange:
        was = self._last_activation(rollback)
        kind = events.ADOPTED if was.kind == "adopted" else events.PROMOTED
        body = next(self._record.events(kind, subject=was.target, after=was.seq - 1)).body
        # These describe the moment of an activation, so the new one gets its own.
        body.pop("time", None)
        body.pop("seconds", None)
        body.pop("blobs", None)
        body.pop("free_mb", None)
        body["run"] = f"{was.first_run}+{redone}"
        change = self._activate(kind, was.target, **body)
        if rollback.state:
            self.set_body_state(rollback.state)
        return change


def _nothing_to_roll_back(target: str, line: list[VersionChange]) -> str:
    if not lineage.is_project(target):
        return f"{lineage.title(target)} has no change to roll back"
    if not line:
        return "this store has no active version; run `regraft evolve` first"
    return f"{short(line[0].version)} is the first version; there is none to go back to"
