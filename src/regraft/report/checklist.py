"""The release checklist: a run's gates, in the groups that a reviewer thinks in."""

from dataclasses import dataclass
from typing import Literal

from regraft.config.places import Places
from regraft.gates.comparison import PROOF, Gate
from regraft.release import journal
from regraft.report.answer import STATES
from regraft.report.runs import Summary, is_stand_in
from regraft.store.lineage import is_project
from regraft.store.store import Store

Mark = Literal["pass", "fail", "open"]

GROUPS = {
    "It is a real, allowed change": "artifact identity",
    "It gains": "held_out_gain held_out_lift development_lift gain lower_bound measurement",
    "Nothing else gets worse": "retention guards precision slices stability safety coverage",
    "Its cost and speed are within limits": "cost latency saving",
}
REST = "The evidence is sound"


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
