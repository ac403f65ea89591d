"""Stops `undo` and `redo` from acting on the agent when the last change was to something else."""

import sqlite3
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from regraft.agent.supervisor import undoing
from regraft.agent.supervisor.history import History
from regraft.engine import configs
from regraft.engine.release import journal
from regraft.engine.release.rollback import undo_command
from regraft.errors import InputError, RegraftError
from regraft.store import lineage
from regraft.store.store import DATABASE, Store, peek
from regraft.store.versions import short
from regraft.targets.review import own_lenses
from regraft.ui.cli import output
from regraft.ui.cli.options import DEFAULT_STORE, REPAIR_CONFIG

Words = tuple[str | Path, ...]


@dataclass(frozen=True)
class Latest:
    """The newest change in a store that is not the agent's."""

    at: str
    what: str
    way_back: Words | None  # None if there is nothing to roll back
    is_rollback: bool


def check_undo(history: History | None) -> None:
    """Refuses, naming the right rollback, unless the agent's last change is the newest one.

    The others are those of the project and the repairs around this folder, and of the lenses.
    """
    changes = undoing.changes(history) if history else []
    latest = max(_others(), key=lambda other: other.at, default=None)
    if latest is None or (changes and changes[-1].at > latest.at):
        return
    change = "a rollback of" if latest.is_rollback else "to"
    lines = [f"undo is for the built-in agent, and the last change was {change} {latest.what}."]
    if latest.way_back:
        step = "To go back one more version:" if latest.is_rollback else "To roll that back:"
        lines += [step, f"  {output.command(*latest.way_back)}"]
    else:
        lines.append("That has no earlier version to go back to.")
    if history and changes:
        back = output.command("rollback", "--target", "agent", "--store", history.store.path)
        lines += ["To take back the agent's last change all the same:", f"  {back}"]
    raise InputError("\n".join(lines))


def check_redo(history: History) -> None:
    """Refuses if something else has been rolled back since the agent's last rollback."""
    retired = undoing.rolled_back(history)
    others = (other for other in _others() if other.is_rollback)
    latest = max(others, key=lambda other: other.at, default=None)
    if latest is None or not retired or retired[-1].at > latest.at:
        return
    newest: dict[str, str] = {}
    for change in retired:
        if change.rollback == retired[-1].rollback:
            newest.setdefault(change.target, short(change.retired))
    lines = [
        f"redo is for the built-in agent, and the last rollback was of {latest.what}. That comes"
        " back when you promote or add it again.",
        "To bring back the agent's change all the same:",
        *(f"  {output.command('redo', version)}" for version in newest.values()),
    ]
    raise InputError("\n".join(lines))


def _others() -> Iterator[Latest]:
    for path, repair_config in _stores().items():
        # Damage to another store must not keep the agent from being undone.
        with suppress(RegraftError, sqlite3.Error, OSError):
            if (path / DATABASE).is_file():
                with peek(path) as store:
                    yield from _latest(store, repair_config)


def _stores() -> dict[Path, Path | None]:
    """The stores that a person in this folder may mean, each with its repair.toml if it has one."""
    found: dict[Path, Path | None] = {own_lenses.store_path(None): None}
    for folder in (Path.cwd(), *Path.cwd().parents):
        found.setdefault(folder / DEFAULT_STORE, None)
        for store in configs.stores_named_in(folder):
            found.setdefault(store, None)
        with suppress(RegraftError, OSError):
            if (config := folder / REPAIR_CONFIG).is_file():
                from regraft.targets.repair.config import load

                found[load(config).store] = config
    return found


def _latest(store: Store, repair_config: Path | None) -> Iterator[Latest]:
    record = store.record
    if lineage.active(record, lineage.SELF):
        return
    for target in lineage.project_targets(record):
        line = lineage.lineage(record, target)
        last = lineage.changes(record, target)[-1]
        installs = [e.at for e in journal.installs(store, target) if "withdraws" not in e.body]
        at = max([last.at, *installs])
        what, words = "this project", undo_command(target, store.path, line[-1].version)
        if repair_config:
            what = "the commit that this repository's runs get"
            words = ("rollback", "--target", "repair", "--config", repair_config)
        yield Latest(at, what, words if len(line) > 1 else None, last.kind == "rolled_back")
    for target in lineage.targets(record, lineage.LENS):
        # A lens is adopted only as the start of a run, which changes no review.
        if changes := [one for one in lineage.changes(record, target) if one.kind != "adopted"]:
            active = lineage.lineage(record, target)[-1]
            words = undo_command(target, store.path, active.version)
            at, is_rollback = changes[-1].at, changes[-1].kind == "rolled_back"
            yield Latest(at, lineage.title(target), words if active.evidence else None, is_rollback)
