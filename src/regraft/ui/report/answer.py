"""The report's text: its headline, its release checklist, and how to accept or undo the change.

The wording claims no more than the verdict does.
"""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from regraft import quoting
from regraft.engine.configs import Places
from regraft.engine.release import journal
from regraft.engine.release.promote import objection_to
from regraft.engine.release.rollback import undo_command, undoes_whole_turn
from regraft.engine.run import Run
from regraft.engine.verdict import last_verdict
from regraft.gates import untested
from regraft.gates.comparison import LIKELY, PROOF, Gate
from regraft.gates.statistics import gain
from regraft.store import lineage
from regraft.store.lineage import VersionChange, is_project
from regraft.store.store import Store
from regraft.store.versions import short
from regraft.ui.report.runs import RunSummary, State, is_stand_in, run_of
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
    "untested": "A person chose it, with no evidence of a gain.",
    "structural": "It starts and can be undone. Nobody has measured a gain.",
    "survived": "It has been watched in use, and no harm showed. Nobody has measured a gain.",
}

Mark = Literal["pass", "fail", "open"]

# The checklist's headings, each with the names of its gates. Any other gate goes under the last.
LOSSES = "Its losses are within limits"
GROUPS = {
    "It is a real, allowed change": "artifact identity",
    "It meets its goal": "held_out_gain held_out_lift development_lift gain lower_bound measurement"
    " reproduced fixed",
    LOSSES: "retention guards precision controls slices stability safety coverage raw_mean",
    "Its cost and speed are within limits": "cost latency saving",
}
OTHER_GATES = "The evidence is sound"


@dataclass(frozen=True)
class Headline:
    """The answers to "Is it better?" and "How sure?"."""

    tone: Tone
    better: str
    why: str
    sure: str
    lead: str = ""  # the figures that come first, if those are not the held-out estimate


def headline(run: RunSummary | None) -> Headline:
    """Returns the headline for a run, or for a store that has none."""
    if run is None:
        sure = "No gain is claimed. The lineage gives each change's own evidence."
        return Headline("open", "Not measured.", "No run in this store has judged a change.", sure)
    if run.state == "unfinished":
        why = f"{run.id} has not reached a verdict."
        return Headline("open", "Not known yet.", why, "There is no evidence yet.")
    reason = f"{run.reason[:1].upper()}{run.reason[1:]}."
    if run.state == "unjudged":
        return Headline("open", "Nothing was judged.", reason, "There is no evidence either way.")
    if run.evidence:
        return _passed(run, run.evidence)
    if run.state == "undecided":
        is_gate = run.verdict and run.reason.startswith(tuple(g.name for g in run.verdict.gates))
        why = f"It did not pass {run.reason}." if is_gate else reason
        return Headline("open", "Not known yet.", why, _what_would_settle(run))
    why = f"It did not pass {run.reason}."
    if run.estimate and run.estimate.interval[1] < 0:
        return Headline("bad", "No, it is worse.", why, "The whole 95% interval is below zero.")
    sure = "A failed gate is final for this run: approval never overrides one."
    return Headline("bad", "No, it was rejected.", why, sure)


def _passed(run: RunSummary, evidence: str) -> Headline:
    """Returns the headline for a run that earned evidence."""
    why = f"{short(run.candidate or '')} passed every gate. Now: {STATES[run.state]}."
    terms = run.verdict.terms if run.verdict else None
    sure = f"{', '.join(filter(None, [evidence.capitalize(), terms]))}. {MEANINGS[evidence]}"
    if evidence == untested.LABEL:
        why = f"{short(run.candidate or '')} was taken as it is. Now: {STATES[run.state]}."
        return Headline("open", "Not measured.", why, sure)
    gates = run.verdict.gates if run.verdict else ()
    saving = next((gate for gate in gates if gate.name == "saving"), None)
    if saving:
        why = f"It goes from {saving.reason}. {why}"
    if run.disclosed:
        sure += (
            " It was made or chosen outside regraft, so this holds only if the held-out cases"
            " played no part in that."
        )
    if evidence == LIKELY:
        return _likely(run, saving, sure)
    if run.state == "rolled_back":
        return Headline("open", "It passed, and was later rolled back.", why, sure)
    if run.state == "overtaken":
        return Headline("open", "It passed, and was later judged again.", why, sure)
    if evidence == "proven":
        return Headline(
            "good", "Yes: as good, for less." if saving else "Yes: a proven gain.", why, sure
        )
    return Headline("open", "It measured better, but is not proven.", why, sure)


def _likely(run: RunSummary, saving: Gate | None, sure: str) -> Headline:
    """Returns the headline for a likely candidate, in the words that its run ended with."""
    chance, _, basis = run.reason.removeprefix("not proven, but ").partition("; ")
    if run.raw:
        chance = chance.replace(" points", " points of the scaled score")
    lead = [f"It goes from {saving.reason}." if saving else "", chance and f"It is {chance}."]
    why = [basis and f"{basis[0].upper()}{basis[1:]}.", f"Now: {STATES[run.state]}."]
    if run.estimate:
        sure += f" The held-out cases alone gave {gain(run.estimate)}, which is no proof."
    sure += _cases_needed(run)
    better = "Likely, but not proven."
    if run.state == "rolled_back":
        better = "It was accepted as likely, and later rolled back."
    return Headline("open", better, " ".join(filter(None, why)), sure, " ".join(filter(None, lead)))


def _what_would_settle(run: RunSummary) -> str:
    return f"There is too little evidence for it.{_cases_needed(run)}"


def _cases_needed(run: RunSummary) -> str:
    if needed := run.verdict and run.verdict.cases_needed:
        return f" If the result holds, a proof would take about {needed:,} new held-out cases."
    return ""


@dataclass(frozen=True)
class ChecklistItem:
    """One line of the checklist."""

    mark: Mark
    name: str
    reason: str


@dataclass(frozen=True)
class ChecklistGroup:
    """A heading of the checklist, with its lines."""

    title: str
    checks: list[ChecklistItem]
    note: str = ""  # what a reader must know even if they do not open it

    @property
    def mark(self) -> Mark:
        marks = {check.mark for check in self.checks}
        return "fail" if "fail" in marks else "pass" if "pass" in marks else "open"


def checklist(store: Store, run: RunSummary, worse: int) -> list[ChecklistGroup]:
    """Returns the run's gates and release steps, in the groups that a reviewer thinks in.

    `worse` is how many cases got worse, which every gate may have allowed.
    """
    if run.verdict is None:
        return []
    group_of = {name: title for title, names in GROUPS.items() for name in names.split()}
    checks: dict[str, list[ChecklistItem]] = {title: [] for title in (*GROUPS, OTHER_GATES)}
    for gate in run.verdict.gates:
        unproven = gate.name == PROOF and run.verdict.undecided and not gate.passed
        check = ChecklistItem("open", gate.name, gate.reason) if unproven else _gate_item(gate)
        checks[group_of.get(gate.name, OTHER_GATES)].append(check)

    def note(title: str) -> str:
        is_checked = any(not check.reason.startswith("not checked") for check in checks[title])
        losses = title == LOSSES and worse and f"{counted(worse, 'case')} got worse"
        return "; ".join(part for part in (losses, not is_checked and "no gate checked") if part)

    return [
        *(ChecklistGroup(title, own, note(title)) for title, own in checks.items()),
        ChecklistGroup("It is promoted", _release_steps(store, run)),
    ]


def installed_files(store: Store, version: str) -> list[str]:
    """Returns the files that installs of this version changed, and no rollback has restored."""
    places = Places(store)
    return sorted(
        {
            str(now)
            for event in journal.installs_in_force(store, store.versions.target(version))
            if event.subject == version
            for path, now in journal.present_paths(event, places).items()
            if now and event.body["before"].get(path) != event.body["after"].get(path)
        }
    )


def _gate_item(gate: Gate) -> ChecklistItem:
    if gate.passed and gate.reason.startswith("not checked"):
        return ChecklistItem("open", gate.name, gate.reason)
    return ChecklistItem("pass" if gate.passed else "fail", gate.name, gate.reason)


def _release_steps(store: Store, run: RunSummary) -> list[ChecklistItem]:
    """Returns the checklist's lines for the canary, the promotion and the install."""
    marks: dict[str, Mark] = {"active": "pass", "replaced": "pass", "rolled_back": "fail"}
    steps = [
        _gate_item(run.canary) if run.canary else ChecklistItem("open", "canary", "not run"),
        ChecklistItem(marks.get(run.state, "open"), "promotion", STATES[run.state]),
    ]
    if is_project(run.target) and run.candidate and not is_stand_in(store, run.target):
        paths = installed_files(store, run.candidate)
        listed = ", ".join(paths[:5])
        if len(paths) > 5:
            listed += ", and more"
        steps.append(
            ChecklistItem("pass" if paths else "open", "install", listed or "not installed")
        )
    return steps


@dataclass(frozen=True)
class Advice:
    """A sentence about accepting or undoing a change, and the commands that do it."""

    text: str
    commands: list[str] = field(default_factory=list)


def acceptance(store: Store, run: Run, summary: RunSummary, folder: Path) -> Advice | None:
    """Returns how a person takes the run's candidate, or None if `promote` would refuse it."""
    labels = {"awaiting": None, "likely": LIKELY, "undecided": untested.LABEL}
    recorded = last_verdict(store, summary.candidate) if summary.candidate else None
    if summary.state not in labels or not recorded or recorded.run != run.id:
        return None
    label = labels[summary.state]
    if is_stand_in(store, run.target) or objection_to(store, recorded, accept=label):
        return None
    words: list[str | Path] = ["--accept", label] if label else []
    text = "This makes it the active version"
    if run.source and is_project(run.target) and run.source.root.is_dir():
        root, here = run.source.root, Path.cwd().resolve()
        words += ["--install", root.relative_to(here) if root.is_relative_to(here) else root]
        text += ", and puts it in place"
    if not run.plan.target.needs_caller:
        text += ", if it passes a few last trials"
    if label == untested.LABEL:
        text = f"It did better on these cases, but they are too few to show a gain. {text}"
    command = _command_line("promote", short(recorded.candidate), *words, "--store", folder)
    return Advice(f"{text}.", [command])


def undo_advice(store: Store, run: RunSummary | None, folder: Path) -> list[Advice]:
    """Returns how to undo the run's change. The first item is the answer; others may help too.

    `folder` is the store's path as the user typed it.
    """
    changes = _in_force(store)
    if run is None:
        return [
            _advice_to_undo(store, changes[-1], folder)
            if changes
            else Advice("There is no change to undo.")
        ]
    if run.state == "handed_on":
        return [
            Advice("A repair goes out by git, so revert it there."),
            Advice(
                "To take the last adopted repair from new runs:",
                [_command_line("rollback", "--target", "repair")],
            ),
        ]
    if run.state == "vouched":
        newest = [_advice_to_undo(store, change, folder) for change in changes[-1:]]
        return [
            Advice("This run only gave evidence. The lineage has the agent's changes."),
            *newest,
        ]
    if own := [change for change in changes if run_of(change) == run.id]:
        return [_advice_to_undo(store, own[-1], folder)]
    if run.state in ("awaiting", "likely"):
        later = _command_line(*undo_command(run.target, folder, run.candidate or ""))
        return [
            Advice("Nothing has changed yet, so there is nothing to undo."),
            Advice("To go back after you accept it:", [later]),
        ]
    alike = [change for change in changes if change.target == run.target]
    earlier = [_advice_to_undo(store, change, folder) for change in alike[-1:]]
    if run.state == "rolled_back":
        return [Advice("It has been rolled back already."), *earlier]
    return [Advice("This run promoted nothing, so there is nothing of it to undo."), *earlier]


def _in_force(store: Store) -> list[VersionChange]:
    """Returns the changes to every target that have not been rolled back, oldest first."""
    targets = [one for one in lineage.targets(store.record) if not is_stand_in(store, one)]
    return lineage.in_force(store.record, targets)


def _advice_to_undo(store: Store, change: VersionChange, folder: Path) -> Advice:
    """Returns the commands that take the change's target back to the version before it."""
    target, whole = change.target, lineage.lineage(store.record, change.target)
    line = [one.version for one in whole[whole.index(change) - 1 :]]
    if undoes_whole_turn(target):
        # One rollback undoes the agent's newest group of changes, whichever targets they are in.
        groups = {one.run for one in _in_force(store) if one.seq >= change.seq}
        text = f"To take back {short(line[1])}, and all that the agent changed with it or since:"
        return Advice(text, [_command_line(*undo_command(target, folder, line[-1]))] * len(groups))
    leaving = line[:0:-1]
    text = f"To go from {short(line[-1])} back to {short(line[0])}"
    if files := {path for version in leaving for path in installed_files(store, version)}:
        text += f", and restore {counted(len(files), 'installed file')}"
    commands = [_command_line(*undo_command(target, folder, version)) for version in leaving]
    return Advice(f"{text}:", commands)


def _command_line(*words: str | Path) -> str:
    return quoting.join(["regraft", *map(str, words)])
