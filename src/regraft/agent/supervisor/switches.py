"""What the owner can do from any terminal. An order goes on the record, which every root reads."""

import os
import signal
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from regraft.agent.supervisor import undoing, watch
from regraft.agent.supervisor.history import History
from regraft.errors import InputError
from regraft.store import agent_events, lease
from regraft.store.lineage import Change

PATIENCE_SECONDS = 5
UNDONE = "the owner undid it"


def locks(history: History) -> Path:
    """A conversation's root holds the lock of its name here."""
    return history.store.path / "conversations"


def running(history: History) -> list[str]:
    names = (path.stem for path in locks(history).glob("*.lock"))
    return sorted(name for name in names if lease.is_held(locks(history), name))


def stop(history: History) -> list[str]:
    """Gives the conversations that were running."""
    return _order(history, "stop")


def panic(history: History) -> tuple[list[str], list[Change]]:
    """Also gives what was rolled back. Stopping comes first, so that no change slips in after."""
    ended = _order(history, "panic")
    with history.store.transaction():
        taken = _retired_by(history, lambda: undoing.undo_watched(history, "the owner's panic"))
        watch.demote(history, "panic")
    return ended, taken


def undo(history: History, reason: str = UNDONE, version: str | None = None) -> list[Change]:
    """Rolls back the last group of changes, or that of the body `version`. Returns its changes."""
    taken = _retired_by(history, lambda: undoing.undo_group(history, reason, version))
    _order(history, "undo")
    return taken


def redo(history: History, version: str | None, *, force: bool) -> list[Change]:
    """Brings back a version with those below it, and its state. A change is watched anew."""
    with history.store.transaction():
        return undoing.bring_back(history, version, force=force)


def revive(history: History, name: str) -> None:
    if name not in (standings := watch.standings(history)):
        known = ", ".join(standings) or "it has none"
        raise InputError(f"the agent has given itself no capability {name!r} ({known})")
    history.record.append(agent_events.REVIVED, name, time=history.clock())


def _retired_by(history: History, roll_back: Callable[[], None]) -> list[Change]:
    with history.store.transaction():
        before = undoing.changes(history)
        roll_back()
        left = {change.seq for change in undoing.changes(history)}
    return [change for change in before if change.seq not in left]


def _order(history: History, what: str) -> list[str]:
    """Waits until each root has obeyed. One that does not is killed, and its monitors clean up."""
    names = running(history)
    order = history.record.append(agent_events.ORDERED, what, time=history.clock()).seq
    give_up = time.monotonic() + PATIENCE_SECONDS
    for name in names:
        while lease.is_held(locks(history), name):
            obeyed = history.record.last(agent_events.OBEYED, subject=name)
            if obeyed and obeyed.body["order"] >= order:
                break
            if time.monotonic() > give_up:
                _kill(locks(history) / f"{name}.lock")
                break
            time.sleep(0.02)
    return names


def _kill(lock: Path) -> None:
    with suppress(OSError, ValueError):
        pid = int(lock.read_bytes())
        if pid == os.getpid():  # the order came from its own chat
            return
        # In another container the number could be anyone's.
        if any(h.resolve() == lock.resolve() for h in Path(f"/proc/{pid}/fd").iterdir()):
            os.kill(pid, signal.SIGKILL)
