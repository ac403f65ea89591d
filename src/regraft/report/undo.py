"""How to take a change back, from where the store stands now."""

import shlex
from dataclasses import dataclass, field
from pathlib import Path

from regraft.release.rollback import goes_by_turn, undo_command
from regraft.report.checklist import installed
from regraft.report.runs import Summary, is_stand_in, run_of
from regraft.store import lineage
from regraft.store.lineage import Change
from regraft.store.store import Store
from regraft.store.versions import short
from regraft.wording import counted


@dataclass(frozen=True)
class Advice:
    text: str
    commands: list[str] = field(default_factory=list)


def advice(store: Store, run: Summary | None, folder: Path) -> list[Advice]:
    """The first is the answer; any others may help too. `folder` is the store, as it was typed."""
    changes = _in_force(store)
    if run is None:
        return [
            _back(store, changes[-1], folder) if changes else Advice("There is no change to undo.")
        ]
    if run.state == "handed_on":
        return [
            Advice("A repair goes out by git, so revert it there."),
            Advice(
                "To take the last adopted repair from new runs:",
                [_typed("rollback", "--target", "repair")],
            ),
        ]
    if run.state == "vouched":
        newest = [_back(store, change, folder) for change in changes[-1:]]
        return [
            Advice("This run only gave evidence. The lineage has the agent's changes."),
            *newest,
        ]
    if own := [change for change in changes if run_of(change) == run.id]:
        return [_back(store, own[-1], folder)]
    if run.state in ("awaiting", "likely"):
        accept = ("--accept", "likely") if run.state == "likely" else ()
        promote = _typed("promote", short(run.candidate or ""), *accept, "--store", folder)
        later = _typed(*undo_command(run.target, folder, run.candidate or ""))
        return [
            Advice("Nothing has changed yet, so there is nothing to undo."),
            Advice("To run its canaries and make it active:", [promote]),
            Advice("To go back after that:", [later]),
        ]
    alike = [change for change in changes if change.target == run.target]
    earlier = [_back(store, change, folder) for change in alike[-1:]]
    if run.state == "rolled_back":
        return [Advice("It has been rolled back already."), *earlier]
    return [Advice("This run promoted nothing, so there is nothing of it to undo."), *earlier]


def _in_force(store: Store) -> list[Change]:
    """The changes to every target that no rollback has taken, oldest first."""
    targets = [one for one in lineage.targets(store.record) if not is_stand_in(store, one)]
    return lineage.in_force(store.record, targets)


def _back(store: Store, change: Change, folder: Path) -> Advice:
    """To where its target stood before it."""
    target, whole = change.target, lineage.lineage(store.record, change.target)
    line = [one.version for one in whole[whole.index(change) - 1 :]]
    if goes_by_turn(target):
        # It takes back the agent's newest group of changes, whichever targets those are of.
        groups = {one.run for one in _in_force(store) if one.seq >= change.seq}
        text = f"To take back {short(line[1])}, and all that the agent changed with it or since:"
        return Advice(text, [_typed(*undo_command(target, folder, line[-1]))] * len(groups))
    leaving = line[:0:-1]
    text = f"To go from {short(line[-1])} back to {short(line[0])}"
    if files := {path for version in leaving for path in installed(store, version)}:
        text += f", and restore {counted(len(files), 'installed file')}"
    commands = [_typed(*undo_command(target, folder, version)) for version in leaving]
    return Advice(f"{text}:", commands)


def _typed(*words: str | Path) -> str:
    return shlex.join(["regraft", *map(str, words)])
