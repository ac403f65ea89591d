"""Summarizes each run of a store, and chooses the one that a report is about."""

import re
from dataclasses import dataclass
from typing import Literal

from regraft.engine.release.promote import canary_of
from regraft.engine.trials.raw_scores import RawScores
from regraft.errors import InputError
from regraft.gates import untested
from regraft.gates.comparison import Estimate, Gate, Verdict
from regraft.gates.remeasure import Remeasure
from regraft.store import budgets, events, ledger, lineage, unmetered
from regraft.store.events import Event
from regraft.store.ledger import Spend
from regraft.store.lineage import MAIN, REPAIR, SELF, VersionChange
from regraft.store.store import Store
from regraft.store.versions import short

State = Literal[
    "unfinished",
    "unjudged",  # it ended with no verdict
    "undecided",
    "likely",  # it waits for a person to accept it
    "rejected",
    "awaiting",
    "outdated",  # it passed, against a baseline that is no longer active
    "overtaken",  # it passed, and a later verdict on its candidate is the one that counts
    "handed_on",  # a repair that passed, which is released through git
    "vouched",  # it passed, but only as evidence for a change to the built-in agent
    "active",
    "replaced",  # promoted, with later versions on top of it
    "rolled_back",
]


@dataclass(frozen=True)
class RunSummary:
    """A run's versions, verdict, present state and cost."""

    id: str
    started: Event[events.RunStarted]
    target: str
    baseline: str
    candidate: str | None
    verdict: Verdict | None
    canary: Gate | None
    state: State
    reason: str
    spend: Spend
    disclosed: str | None  # a caution, for a candidate that was made outside regraft
    raw: RawScores | None  # if its points are of a scale, and not in the user's units

    @property
    def evidence(self) -> str | None:
        if not self.verdict or self.state in ("rejected", "undecided"):
            return None
        return self.verdict.earned or (untested.LABEL if self.canary else None)

    @property
    def estimate(self) -> Estimate | None:
        return self.verdict.estimate if self.verdict else None


def summaries(store: Store) -> list[RunSummary]:
    """Returns a summary of every run, oldest first."""
    starts = list(store.record.events(events.RUN_STARTED))
    lines = {
        target: lineage.lineage(store.record, target)
        for target in set(map(lineage.target_of, starts))
    }
    last_judged_in = {
        event.body["candidate"]: event.subject for event in store.record.events(events.VERDICT)
    }
    return [
        _summary(store, start, lines[lineage.target_of(start)], last_judged_in) for start in starts
    ]


def run_of(change: VersionChange) -> str | None:
    """Returns the run that earned a promotion, or None for any other change."""
    return change.first_run if change.kind == "promoted" else None


def is_stand_in(store: Store, target: str) -> bool:
    """Returns whether the target exists only to test changes to the built-in agent.

    Promoting a version of such a target releases nothing.
    """
    is_agents_main = target == MAIN and lineage.active(store.record, SELF) is not None
    return is_agents_main or target.startswith(lineage.TRIAL)


def audits(store: Store, run: RunSummary) -> list[tuple[Event[events.Audited], Estimate]]:
    """Returns the audits that compared the run's own two versions."""
    return [
        (event, Estimate.model_validate(event.body["estimate"]))
        for event in store.record.events(events.AUDITED)
        if (event.body["baseline"], event.body["candidate"]) == (run.baseline, run.candidate)
    ]


def choose(store: Store, runs: list[RunSummary], named: str | None) -> RunSummary | None:
    """Returns the named run, or else the newest.

    Of a campaign's runs, it prefers the last that passed, and then the last that is likely.
    """
    if named is not None:
        return _named(store, runs, named)
    if not runs:
        return None
    members = _members(store, budgets.of(store.record, runs[-1].id))
    earned = [run for run in runs if run.id in members and run.evidence]
    return ([run for run in earned if run.state != "likely"] or earned or runs)[-1]


def campaign_of(store: Store, run: RunSummary) -> tuple[str, int, Spend] | None:
    """Returns the run's campaign, with the number of its runs and their spend."""
    if not (name := budgets.of(store.record, run.id)):
        return None
    members, spend = _members(store, name), ledger.spent(store.db, ledger.CAMPAIGN, name)
    return name, len(members), unmetered.of_runs(store, spend, members)


def _members(store: Store, campaign: str) -> set[str]:
    return {event.subject for event in budgets.members(store.record, campaign)}


def without_case_id(refusal: str) -> str:
    """Removes the case id from a candidate's refusal, since that case may be sealed."""
    return re.sub(r"(adds the id of a case to .*?) \(.*", r"\1", refusal, flags=re.DOTALL)


def _named(store: Store, runs: list[RunSummary], named: str) -> RunSummary:
    name = named.strip().lower()
    if name.startswith("run"):
        found, lacking = [run for run in runs if run.id == name], f"this store has no {named}"
    else:
        version = store.versions.find(name)
        found = [run for run in runs if run.candidate == version]
        lacking = f"no run had {short(version)} as its candidate"
    if not found:
        raise InputError(f"{lacking}; `regraft log` lists the runs, such as run-1")
    return found[-1]


def _raw_scores(store: Store, started: Event[events.RunStarted]) -> RawScores | None:
    """Returns the scores of a Python call with cases, if a scale has changed them."""
    plan = store.blobs.get_json(started.body["blobs"]["plan"])
    if plan.get("grader") or plan["policy"]["name"] == Remeasure().name:
        return None
    raw = RawScores(store, started.subject)
    raw.load()
    return raw if raw.differ else None


def _summary(
    store: Store,
    started: Event[events.RunStarted],
    line: list[VersionChange],
    last_judged_in: dict[str, str],
) -> RunSummary:
    """Summarizes one run. `last_judged_in` maps each candidate to the run of its newest verdict."""
    run, target, baseline = started.subject, lineage.target_of(started), started.body["baseline"]
    chosen = store.record.last(events.CHOSEN, subject=run)
    judged = store.record.last(events.VERDICT, subject=run)
    finished = store.record.last(events.RUN_FINISHED, subject=run)
    candidate = chosen.body["finalist"] if chosen else None
    verdict = Verdict.model_validate(judged.body["verdict"]) if judged else None
    canary = canary_of(store, run)
    is_likely = bool(verdict and verdict.likely)
    # A canary runs only for a candidate that passed, or that a person accepted.
    failed = verdict.objection if verdict and not (is_likely or canary) else None
    failed = failed or (canary if canary and not canary.passed else None)
    state: State
    if verdict is None:
        state = "unjudged" if finished else "unfinished"
    elif failed:
        state = "undecided" if verdict.undecided and not is_likely else "rejected"
    elif is_likely and is_stand_in(store, target):
        state = "undecided"
    elif target.startswith(REPAIR):
        state = "handed_on"
    elif is_stand_in(store, target):
        state = "vouched"
    elif run in map(run_of, line):
        state = "active" if run == run_of(line[-1]) else "replaced"
    elif canary:
        state = "rolled_back"
    elif last_judged_in[candidate or ""] != run:
        state = "overtaken"
    elif line[-1].version != baseline:
        state = "outdated"
    else:
        state = "likely" if is_likely else "awaiting"
    reason = without_case_id(finished.body["reason"]) if finished else ""
    # An undecided run's own reason says more than its gate does: how far it is from `likely`.
    if failed and not (state == "undecided" and reason):
        reason = f"{failed.name}: {failed.reason}"
    spend = unmetered.of_run(store, run, ledger.spent(store.db, ledger.RUN, run))
    disclosed = judged.body["disclosed"] if judged else None
    return RunSummary(
        id=run,
        started=started,
        target=target,
        baseline=baseline,
        candidate=candidate,
        verdict=verdict,
        canary=canary,
        state=state,
        reason=reason,
        spend=spend,
        disclosed=disclosed,
        raw=_raw_scores(store, started),
    )
