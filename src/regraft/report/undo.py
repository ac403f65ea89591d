"""How to take a change back, from where the store stands now."""

import shlex
from dataclasses import dataclass, field
from pathlib import Path

from regraft.release.rollback import undo_command
from regraft.report.checklist import installed
from regraft.report.runs import Summary
from regraft.store import lineage
from regraft.store.lineage import MAIN
from regraft.store.store import Store
from regraft.store.versions import short
from regraft.wording import counted


@dataclass(frozen=True)
class Advice:
    text: str
    commands: list[str] = field(default_factory=list)


def advice(store: Store, run: Summary | None, folder: Path) -> list[Advice]:
    """The first is the answer; any others may help too. `folder` is the store, as it was typed."""
    newest = store.record.last(*lineage.CHANGES)
    target = run.target if run else newest.subject if newest else MAIN
    line = [standing.version for standing in lineage.lineage(store.record, target)]
    if run and run.state == "handed_on":
        text = "A repair goes out by git. Once it is adopted, this takes it from new runs:"
        return [Advice(text, [_typed("repair", "rollback")])]
    if run and run.state in ("active", "replaced"):
        at = len(line) - 1 - line[::-1].index(run.candidate or "")
        return [_back(store, target, line[at - 1 :], folder)]
    earlier = [_back(store, target, line[-2:], folder)] if len(line) > 1 else []
    if run is None:
        return earlier or [Advice("There is no change to undo.")]
    if run.state == "awaiting":
        promote = _typed("promote", short(run.candidate or ""), "--store", folder)
        later = _typed(*undo_command(target, folder))
        return [
            Advice("Nothing has changed yet, so there is nothing to undo."),
            Advice("To run its canaries and make it active:", [promote]),
            Advice("To go back after that:", [later]),
        ]
    if run.state == "rolled_back":
        return [Advice("It has been rolled back already."), *earlier]
    return [Advice("This run promoted nothing, so there is nothing of it to undo."), *earlier]


def _back(store: Store, target: str, line: list[str], folder: Path) -> Advice:
    """From the last version of `line` to its first."""
    leaving = line[:0:-1]
    text = f"To go from {short(line[-1])} back to {short(line[0])}"
    if files := {path for version in leaving for path in installed(store, version)}:
        text += f", and restore {counted(len(files), 'installed file')}"
    commands = [_typed(*undo_command(target, folder, version)) for version in leaving]
    return Advice(f"{text}:", commands)


def _typed(*words: str | Path) -> str:
    return shlex.join(["regraft", *map(str, words)])
