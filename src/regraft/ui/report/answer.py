"""Is it better, and how sure is that? In words that claim no more than the verdict does.

The release checklist: a run's gates, in the groups that a reviewer thinks in.

How to take a change back, from where the store stands now.
"""

import shlex
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from regraft.engine.configs import Places
from regraft.engine.release import journal
from regraft.engine.release.rollback import goes_by_turn, undo_command
from regraft.gates.comparison import LIKELY, PROOF, Gate
from regraft.store import lineage
from regraft.store.lineage import Change, is_project
from regraft.store.store import Store
from regraft.store.versions import short
from regraft.ui.report.runs import State, Summary, is_stand_in, run_of
from regraft.wording import counted

Tone = Literal["good", "open", "bad"]

STATES: dict[State, str] = {
    "unfinished": "unfinished",
    "unjudged": "no verdict",
    "undecided": "inconclusive",
    "likely": "recommended, for a person to accept",
    "rejected": "rejected",
    "awaiting": "awaits approval",
    "outdated": "its baseline is no longer active",
    "overtaken": "since judged again",
    "handed_on": "passed, and handed to the repair service",
    "vouched": "passed, as evidence for a change to the agent",
    "active": "active",
    "replaced": "promoted, and since replaced",
    "rolled_back": "promoted, and since rolled back",
}
MEANINGS = {
    "proven": "It passed a sequential paired test on held-out cases, which speaks for cases like"
    " them and for no others.",
    "measured": "It passed fixed gates on measured results. No error rate is promised, so the gain"
    " may be chance.",
    "likely": "It is recommended on a calibrated chance. No error rate is promised, and only a"
    " person can promote it.",
    "structural": "It starts and can be undone. Nobody has measured a gain.",
    "survived": "It has been watched in use, and no harm showed. Nobody has measured a gain.",
}

Mark = Literal["pass", "fail", "open"]

GROUPS = {
    "It is a real, allowed change": "artifact identity",
    "It gains": "held_out_gain held_out_lift development_lift gain lower_bound measurement",
    "Nothing else gets worse": "retention guards precision slices stability safety coverage",
    "Its cost and speed are within limits": "cost latency saving",
}
REST = "The evidence is sound"


@dataclass(frozen=True)
class Answer:
    tone: Tone
    better: str
    why: str
    sure: str


def answer(run: Summary | None) -> Answer:
    if run is None:
        sure = "No gain is claimed. The lineage gives each change's own evidence."
        return Answer("open", "Not measured.", "No run in this store has judged a change.", sure)
    if run.state == "unfinished":
        why = f"{run.id} has not reached a verdict."
        return Answer("open", "Not known yet.", why, "There is no evidence yet.")
    reason = f"{run.reason[:1].upper()}{run.reason[1:]}."
    if run.state == "unjudged":
        return Answer("open", "Nothing was judged.", reason, "There is no evidence either way.")
    if run.evidence:
        return _passed(run, run.evidence)
    why = f"It did not pass {run.reason}."
    if run.state == "undecided":
        return Answer("open", "Not known yet.", why, _what_would_settle(run))
    if run.estimate and run.estimate.interval[1] < 0:
        return Answer("bad", "No, it is worse.", why, "The whole 95% interval is below zero.")
    sure = "A failed gate is final for this run: approval never overrides one."
    return Answer("bad", "No, it was rejected.", why, sure)


def _passed(run: Summary, evidence: str) -> Answer:
    why = f"{short(run.candidate or '')} passed every gate. Now: {STATES[run.state]}."
    terms = run.verdict.terms if run.verdict else None
    sure = f"{', '.join(filter(None, [evidence.capitalize(), terms]))}. {MEANINGS[evidence]}"
    if evidence == LIKELY:
        why = f"{short(run.candidate or '')} is {run.reason}. Now: {STATES[run.state]}."
    gates = run.verdict.gates if run.verdict else ()
    if saving := next((gate for gate in gates if gate.name == "saving"), None):
        why = f"It goes from {saving.reason}. {why}"
    if run.disclosed:
        sure += (
            " It was made or chosen outside regraft, so this holds only if the held-out cases"
            " played no part in that."
        )
    if evidence == LIKELY:
        return Answer("open", "Likely, but not proven.", why, sure)
    if run.state == "rolled_back":
        return Answer("open", "It passed, and was later rolled back.", why, sure)
    if run.state == "overtaken":
        return Answer("open", "It passed, and was later judged again.", why, sure)
    if evidence == "proven":
        return Answer(
            "good", "Yes: as good, for less." if saving else "Yes: a proven gain.", why, sure
        )
    return Answer("open", "It measured better, but is not proven.", why, sure)


def _what_would_settle(run: Summary) -> str:
    said = "There is too little evidence for it."
    if needed := run.verdict and run.verdict.cases_needed:
        said += f" About {needed:,} new held-out cases would likely prove a gain of this size."
    return said


@dataclass(frozen=True)
class Check:
    mark: Mark
    name: str
    reason: str


@dataclass(frozen=True)
class Group:
    title: str
    checks: list[Check]

    @property
    def mark(self) -> Mark:
        marks = {check.mark for check in self.checks}
        return "fail" if "fail" in marks else "pass" if "pass" in marks else "open"


def checklist(store: Store, run: Summary) -> list[Group]:
    if run.verdict is None:
        return []
    group_of = {name: title for title, names in GROUPS.items() for name in names.split()}
    checks: dict[str, list[Check]] = {title: [] for title in (*GROUPS, REST)}
    for gate in run.verdict.gates:
        unproven = gate.name == PROOF and run.verdict.undecided and not gate.passed
        check = Check("open", gate.name, gate.reason) if unproven else _check(gate)
        checks[group_of.get(gate.name, REST)].append(check)
    return [
        *(Group(*group) for group in checks.items()),
        Group("It is promoted", _steps(store, run)),
    ]


def installed(store: Store, version: str) -> list[str]:
    """The files that installs of this version have changed, and that no rollback has restored."""
    places = Places(store)
    return sorted(
        {
            str(now)
            for event in journal.standing(store, store.versions.target(version))
            if event.subject == version
            for path, now in journal.whereabouts(event, places).items()
            if now and event.body["before"].get(path) != event.body["after"].get(path)
        }
    )


def _check(gate: Gate) -> Check:
    if gate.passed and gate.reason.startswith("not checked"):
        return Check("open", gate.name, gate.reason)
    return Check("pass" if gate.passed else "fail", gate.name, gate.reason)


def _steps(store: Store, run: Summary) -> list[Check]:
    marks: dict[str, Mark] = {"active": "pass", "replaced": "pass", "rolled_back": "fail"}
    steps = [
        _check(run.canary) if run.canary else Check("open", "canary", "not run"),
        Check(marks.get(run.state, "open"), "promotion", STATES[run.state]),
    ]
    if is_project(run.target) and run.candidate and not is_stand_in(store, run.target):
        paths = installed(store, run.candidate)
        told = ", ".join(paths[:5]) + ", and more" * (len(paths) > 5)
        steps.append(Check("pass" if paths else "open", "install", told or "not installed"))
    return steps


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
