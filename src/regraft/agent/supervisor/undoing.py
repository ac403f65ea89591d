"""Chooses what `undo`, `panic` and `redo` take, of the agent's body and of what it has added."""

from collections.abc import Callable
from itertools import islice

from regraft.agent.notes import notebook
from regraft.agent.supervisor import watch
from regraft.agent.supervisor.history import History
from regraft.errors import InputError
from regraft.gates import sentinel
from regraft.gates.sentinel import ChangeGroup
from regraft.store import lineage
from regraft.store.lineage import ADDITIONS, SELF, Change
from regraft.store.versions import short


def changes(history: History) -> list[Change]:
    """The agent's changes that are still in force, oldest first."""
    return lineage.in_force(history.record, _targets(history))


def taken_away(history: History) -> list[Change]:
    """The rollback of each of the agent's versions that has not come back, oldest first."""
    return lineage.retired(history.record, _targets(history))


def undo_group(history: History, reason: str, version: str | None = None) -> None:
    """Rolls back the newest group of changes, or the group that activated this body."""
    history.releases.check_active(SELF, version)
    if not (standing := history.line()[1:] if version else changes(history)):
        raise InputError("the agent is its first version, so there is nothing to undo")
    group, line, groups = standing[-1].run, history.line(), history.groups()
    start = history.position()
    if groups and groups[-1].id == group:
        if history.watched():
            history.add_mishap("reversal", groups[-1].versions[-1], reason)
            watch.review(history)
        if history.line() == line:
            history.roll_back(group, reason)
    _roll_back_additions(history, reason, start, lambda change, _: change.run == group)


def undo_watched(history: History, reason: str) -> None:
    """Rolls back the changes that the sentinel still watches, and the additions of that age."""

    def is_due(change: Change, empty: str) -> bool:
        return change.version != empty and is_young(history, change)  # a removal stays

    start = history.position()
    if groups := history.watched():
        history.roll_back(groups[0].id, reason)
    _roll_back_additions(history, reason, start, is_due)


def is_young(history: History, addition: Change) -> bool:
    """Whether the sentinel would still watch an addition, if it were a change to the body."""
    turns = list(islice(reversed(history.turns().values()), sentinel.WATCH_TURNS))
    group = ChangeGroup("", addition.time, tuple({turn.version for turn in turns}))
    return not sentinel.has_survived(group, (), turns, history.clock())


def bring_back(history: History, version: str | None, *, force: bool) -> list[Change]:
    """Restores that version, or all that the last rollback took. Returns the activations."""
    if not (gone := taken_away(history)):
        raise InputError("nothing has been rolled back")
    if version:
        wanted = [change for change in gone if change.retired == version][-1:]
    else:
        wanted = _last_rollback(history, gone)
    if not wanted:
        raise InputError(
            f"{short(version or '')} was not rolled back; `regraft self` lists what was"
        )
    tops: dict[str, Change] = {}
    for change in wanted:
        if objection := notebook.objection(history.record, change.target):
            raise InputError(f"{lineage.title(change.target)} cannot come back: {objection}")
        tops.setdefault(change.target, change)
    return history.releases.restore(list(tops.values()), force=force)


def _roll_back_additions(
    history: History, reason: str, start: int, is_due: Callable[[Change, str], bool]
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


def _last_rollback(history: History, gone: list[Change]) -> list[Change]:
    """The changes of the last rollback whose versions have not come back, oldest first.

    A rollback retires a version twice if a turn came back to it, and `gone` has only the second.
    """
    last = gone[-1].rollback
    taken = {(one.target, one.retired) for one in gone if one.rollback == last}
    every = lineage.changes(history.record, after=last or 0)
    return [one for one in every if one.rollback == last and (one.target, one.retired) in taken]


def _targets(history: History) -> list[str]:
    return [SELF, *lineage.targets(history.record, *ADDITIONS)]
