"""Retires the active version and restores its parent. History stays."""

import shlex
from dataclasses import dataclass
from pathlib import Path

from regraft.config import targets
from regraft.errors import Fault, InputError
from regraft.release import install
from regraft.release.install import Left
from regraft.store import lineage
from regraft.store.store import Store
from regraft.store.versions import short


@dataclass(frozen=True)
class Rollback:
    target: str
    retired: str
    active: str
    restored: list[str]  # installed files that were put back
    left: list[Left]

    @property
    def kept(self) -> list[str]:
        return list(dict.fromkeys(one.path for one in self.left))

    @property
    def is_whole(self) -> bool:
        return not any(one.failed for one in self.left)


def rollback(store: Store, version: str | None, reason: str, target: str | None = None) -> Rollback:
    """Takes no controller's lock: going back must work even while a run is going on."""
    if lineage.active(store.record, lineage.SELF):
        raise InputError("this is the built-in agent's store; use `regraft undo`")
    target = target or meant(store, version)
    last = store.record.last(*lineage.CHANGES, subject=target)
    if last and last.kind == "rolled_back" and version in (None, last.body["retired"]):
        # Asking again after an interruption finishes that rollback, and retires no second version.
        done = install.withdraw(store, target)
        if done.restored or done.left:
            versions = (last.body["retired"], last.body["active"])
            return Rollback(target, *versions, done.restored, done.left)
    with store.transaction():
        line = lineage.lineage(store.record, target)
        if not line:
            raise InputError("this store has no active version; run `regraft evolve` first")
        retired = line[-1].version
        if version not in (None, retired):
            raise InputError(
                f"{short(version or '')} is not active, {short(retired)} is; name the version"
                " to retire"
            )
        if len(line) == 1:
            raise InputError(f"{short(retired)} is the first version; there is none to go back to")
        parent = line[-2].version
        lineage.retire(store.record, target, reason)
    try:
        done = install.withdraw(store, target)
    except Fault as fault:
        raise Fault(
            f"{short(retired)} is retired, but its files are still installed: {fault.args[0]}."
            " Mend that and run rollback again, which will only finish this one"
        ) from fault
    return Rollback(target, retired, parent, done.restored, done.left)


def meant(store: Store, version: str | None) -> str:
    """The version's target; with no version, the only one of this folder that has ever changed."""
    if version:
        return store.versions.target(version)
    every = lineage.project_targets(store.record)
    if len(every) < 2:
        return next(iter(every), lineage.MAIN)
    configs = targets.configs(store)
    near = [one for one in every if one in configs and configs[one].parent == Path.cwd()] or every
    changed = [t for t in near if len(list(store.record.events(*lineage.CHANGES, subject=t))) > 1]
    if len(changed) < 2:
        return (changed or near)[0]
    if not (open_ := [one for one in changed if len(lineage.lineage(store.record, one)) > 1]):
        return changed[0]
    choices = (
        shlex.join(["regraft", "rollback", "--target", one, "--store", str(store.path)])
        + (f"  # {configs[one].name}" if one in configs else "")
        for one in open_
    )
    raise InputError("\n  ".join(["this store has several targets; say which one:", *choices]))


def undo_command(target: str, store: Path, version: str) -> tuple[str | Path, ...]:
    """What a person types after `regraft` to retire a target's active version."""
    kind, _, name = target.partition(":")
    if lineage.is_project(target):
        return ("rollback", short(version), "--store", store)
    if target.startswith(lineage.LENS):
        return (kind, "rollback", name, "--store", store)
    return (kind, "rollback", name) if target.startswith(lineage.TOOL) else ("undo",)
