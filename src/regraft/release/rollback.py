"""Retires the active version and restores its parent. History stays."""

from dataclasses import dataclass
from pathlib import Path

from regraft.errors import Fault, InputError
from regraft.release import install
from regraft.store import lineage
from regraft.store.store import Store
from regraft.store.versions import short


@dataclass(frozen=True)
class Rollback:
    retired: str
    active: str
    restored: list[str]  # installed files that were put back
    kept: list[str]  # installed files that someone has edited since


def rollback(store: Store, version: str | None, reason: str) -> Rollback:
    """Takes no controller's lock: going back must work even while a run is going on."""
    if lineage.active(store.record, lineage.SELF):
        raise InputError("this is the built-in agent's store; use `regraft undo`")
    last = store.record.last(*lineage.CHANGES, subject=lineage.MAIN)
    if last and last.kind == "rolled_back" and version in (None, last.body["retired"]):
        # Asking again after an interruption finishes that rollback, and retires no second version.
        restored, kept = install.withdraw(store)
        if restored or kept:
            return Rollback(last.body["retired"], last.body["active"], restored, kept)
    with store.transaction():
        line = lineage.lineage(store.record)
        if not line:
            raise InputError("this store has no active version; run `regraft evolve` first")
        retired = line[-1].version
        if version not in (None, retired):
            raise InputError(
                f"{short(version or '')} is not active, {short(retired)} is; name the version"
                " to retire, or none"
            )
        if len(line) == 1:
            raise InputError(f"{short(retired)} is the first version; there is none to go back to")
        parent = line[-2].version
        lineage.retire(store.record, lineage.MAIN, reason)
    try:
        return Rollback(retired, parent, *install.withdraw(store))
    except Fault as fault:
        raise Fault(
            f"{short(retired)} is retired, but its files are still installed: {fault.args[0]}."
            " Mend that and run rollback again, which will only finish this one"
        ) from fault


def undo_command(target: str, store: Path, version: str | None = None) -> tuple[str | Path, ...]:
    """What a person types after `regraft` to retire a target's active version."""
    kind, _, name = target.partition(":")
    if target == lineage.MAIN:
        return ("rollback", *([short(version)] if version else []), "--store", store)
    if target.startswith(lineage.LENS):
        return (kind, "rollback", name, "--store", store)
    return (kind, "rollback", name) if target.startswith(lineage.TOOL) else ("undo",)
