"""Chooses the changes that `undo`, `panic` and `redo` act on.

They may be changes to the body, or additions: tools, generations and notes.
"""

from collections.abc import Callable
from itertools import islice

from regraft.agent.notes import notebook
from regraft.agent.supervisor import watch
from regraft.agent.supervisor.history import History
from regraft.errors import InputError
from regraft.gates import sentinel
from regraft.gates.sentinel import ChangeGroup
from regraft.store import lineage
from regraft.store.lineage import ADDITIONS, SELF, VersionChange
from regraft.store.versions import short


def changes(history: History) -> list[VersionChange]:
    """Returns the agent's changes that are still in force, oldest first."""
    return lineage.in_force(history.record, _targets(history))


def rolled_back(history: History) -> list[VersionChange]:
    """Returns the rollback of each version that has not been restored, oldest first."""
    return lineage.retired(history.record, _targets(history))


def undo_group(history: History, reason: str, version: str | None = None) -> None:
    """Rolls back the newest group of changes, or the group that activated this body."""
    history.releases.check_active(SELF, version)
    if not (in_force := history.line()[1:] if version else changes(history)):
        raise InputError("the agent is its first version, so there is nothing to undo")
    group, line, groups = in_force[-1].run, history.line(), history.groups()
    start = history.last_seq()
    if groups and groups[-1].id == group:
        if history.watched():
            history.add_incident("reversal", groups[-1].versions[-1], reason)
            watch.review(history)
        if history.line() == line:
            history.roll_back(group, reason)
    _roll_back_additions(history, reason, start, lambda change, _: change.run == group)


def undo_watched(history: History, reason: str) -> None:
    """Rolls back the changes that the sentinel still watches, and the additions of that age."""

    def is_due(change: VersionChange, empty: str) -> bool:
        return change.version != empty and is_recent(history, change)  # a removal stays

    start = history.last_seq()
    if groups := history.watched():
        history.roll_back(groups[0].id, reason)
    _roll_back_additions(history, reason, start, is_due)


def is_recent(history: History, addition: VersionChange) -> bool:
    """Returns whether the sentinel would still watch an addition, if it were a body change."""
    turns = list(islice(reversed(history.turns().values()), sentinel.WATCH_TURNS))
    group = ChangeGroup("", addition.time, tuple({turn.version for turn in turns}))
    return not sentinel.has_survived(group, (), turns, history.clock())


def restore(history: History, version: str | None, *, force: bool) -> list[VersionChange]:
    """Restores that version, or all that the last rollback retired. Returns the activations."""
    if not (retired := rolled_back(history)):
        raise InputError("nothing has been rolled back")
    if version:
        wanted = [change for change in retired if change.retired == version][-1:]
    else:
        wanted = _last_rollback(history, retired)
    if not wanted:
        raise InputError(
            f"{short(version or '')} was not rolled back; `regraft self` lists what was"
        )
    newest: dict[str, VersionChange] = {}
    for change in wanted:
        if objection := notebook.objection(history.record, change.target):
            raise InputError(f"{lineage.title(change.target)} cannot come back: {objection}")
        newest.setdefault(change.target, change)
    return history.releases.restore(list(newest.values()), force=force)


def _roll_back_additions(
    history: History, reason: str, start: int, is_due: Callable[[VersionChange, str], bool]
) -> None:
    """Retires each addition's newest changes while `is_due(change, its empty version)`.

    They join the body's rollback, if there has been one since the event `start`.
    """
    body = lineage.changes(history.record, SELF, after=start)
    rollback = body[-1].rollback if body else None
    for target in lineage.targets(history.record, *ADDITIONS):
        empty, *line = lineage.lineage(history.record, target)
        first = None
        while line and is_due(line[-1], empty.version):
            first = line.pop()
        if first:
            done = history.releases.roll_back(target, reason, since=first, joining=rollback)
            rollback = done[-1].rollback


def _last_rollback(history: History, retired: list[VersionChange]) -> list[VersionChange]:
    """Returns the last rollback's changes whose versions are still retired, oldest first.

    A rollback retires a version twice if a turn came back to it, and `retired` has only the second.
    """
    last = retired[-1].rollback
    versions = {(one.target, one.retired) for one in retired if one.rollback == last}
    every = lineage.changes(history.record, after=last or 0)
    return [one for one in every if one.rollback == last and (one.target, one.retired) in versions]


def _targets(history: History) -> list[str]:
    return [SELF, *lineage.targets(history.record, *ADDITIONS)]
