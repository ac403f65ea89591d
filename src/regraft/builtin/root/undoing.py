"""Takes changes back and brings them again, whether to the body or to what the agent has added."""

from dataclasses import replace
from itertools import islice

from regraft.builtin.notes import notebook
from regraft.builtin.root import watch
from regraft.builtin.root.history import History
from regraft.errors import InputError
from regraft.gates.use import sentinel
from regraft.gates.use.facts import Group
from regraft.release import additions
from regraft.store import lineage
from regraft.store.lineage import CHANGES, SELF
from regraft.store.record import Event
from regraft.store.versions import short


def changes(history: History) -> list[Event]:
    """Those that are still in force, of every target, oldest first."""
    lines = (lineage.arrivals(history.record, target) for target in _targets(history))
    events = sorted((event for line in lines for event in line[1:]), key=lambda event: event.seq)
    return [replace(e, body=e.body | {"summary": additions.summary(e)}) for e in events]


def undo_last_group(history: History, reason: str) -> None:
    if not (standing := changes(history)):
        raise InputError("the agent is its first version, so there is nothing to undo")
    group, line, groups = standing[-1].body["run"], history.line(), history.groups()
    rollback = None
    if groups and groups[-1].id == group:
        if history.watched():
            history.add_mishap("reversal", groups[-1].versions[-1], reason)
            watch.review(history)
        if history.line() == line:
            history.roll_back(group, reason)
        rollback = _last_rollback(history)
    for target in additions.targets(history.store):
        line = lineage.arrivals(history.record, target)[1:]
        while line and line.pop().body["run"] == group:
            rollback = additions.roll_back(history.store, target, reason, rollback)


def undo_watched(history: History, reason: str) -> None:
    rollback = None
    if groups := history.watched():
        history.roll_back(groups[0].id, reason)
        rollback = _last_rollback(history)
    for target in additions.targets(history.store):
        line = lineage.arrivals(history.record, target)
        # What was taken away stays away.
        while line[-1].body["active"] != line[0].body["active"] and is_young(history, line.pop()):
            rollback = additions.roll_back(history.store, target, reason, rollback)


def is_young(history: History, addition: Event) -> bool:
    """Whether the sentinel would still watch it, if it were a change to the body."""
    turns = list(islice(reversed(history.turns().values()), sentinel.WATCH_TURNS))
    group = Group("", additions.arrived(addition), tuple({turn.version for turn in turns}))
    return not sentinel.has_survived(group, (), turns, history.clock())


def taken_away(history: History) -> list[Event]:
    """The rollback of each version that has not come back, oldest first."""
    last = {
        (target, event.body.get("retired", event.body["active"])): event
        for target in _targets(history)
        for event in history.record.events(*CHANGES, subject=target)
    }
    return sorted((e for e in last.values() if e.kind == "rolled_back"), key=lambda e: e.seq)


def bring_back(history: History, version: str | None, *, force: bool) -> list[Event]:
    """That version, or all that the last rollback took."""
    if not (gone := taken_away(history)):
        raise InputError("nothing has been rolled back")
    if version:
        wanted = [event for event in gone if event.body["retired"] == version][-1:]
    else:
        wanted = [e for e in gone if e.body.get("rollback") == gone[-1].body.get("rollback")]
    if not wanted:
        raise InputError(
            f"{short(version or '')} was not rolled back; `regraft self` lists what was"
        )
    wanted = wanted if version else _whole(history, wanted)
    tops = {event.subject: event for event in reversed(wanted)}
    for target in tops:
        if objection := notebook.objection(history.record, target):
            raise InputError(f"{additions.title(target)} cannot come back: {objection}")
    chains = [_chain(history, top, gone, force) for top in tops.values()]
    redone = history.note("redone", wanted[0].body["retired"]).seq
    chains.sort(key=lambda chain: _arrival(history, chain[0]).seq)
    events = [event for chain in chains for event in chain]
    for event in events:
        was = _arrival(history, event)
        group = f"{was.body['run'].partition('+')[0]}+{redone}"
        facts = {name: was.body[name] for name in ("evidence", "rooted") if name in was.body}
        if was.subject == SELF:
            history.arrive(was.kind, was.body["active"], group, was.body["summary"], **facts)
            history.restore_state(event.body["blobs"]["state"])
        else:
            history.record.append(was.kind, was.subject, **was.body | {"run": group})
    return events


def _whole(history: History, last: list[Event]) -> list[Event]:
    """One rollback retires a version twice if a turn came back to it, and the first is the top."""
    taken = {(e.subject, e.body["retired"], e.body.get("rollback")) for e in last}
    events = history.record.events("rolled_back")
    return [e for e in events if (e.subject, e.body["retired"], e.body.get("rollback")) in taken]


def _chain(history: History, top: Event, gone: list[Event], force: bool) -> list[Event]:
    """The rollback `top`, after those of the retired versions that it was built on."""
    others = {e.body["retired"]: e for e in gone if e.subject == top.subject and e != top}
    chain, active = [top], lineage.active(history.record, top.subject)
    while (below := chain[0].body["active"]) != active and below in others:
        chain.insert(0, others.pop(below))
    if below != active and not force:
        raise InputError(
            f"{short(top.body['retired'])} lacks the changes in {short(active or '')}, which is"
            " active now. Ask the agent to make the change again, or give --force to replace them"
        )
    return chain


def _arrival(history: History, rollback: Event) -> Event:
    arrivals = history.record.events("adopted", "promoted", subject=rollback.subject)
    return [event for event in arrivals if event.body["active"] == rollback.body["retired"]][-1]


def _targets(history: History) -> list[str]:
    return [SELF, *additions.targets(history.store)]


def _last_rollback(history: History) -> int | None:
    event = history.record.last("rolling_back")
    return event.seq if event else None
