"""Reads a store's status. It must be quick, so it imports neither statistics nor settings."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from regraft.engine import configs, error_budget
from regraft.gates import untested
from regraft.gates.schedule import DEFAULT_ERROR_BUDGET, ErrorBudget
from regraft.store import budgets, events, exposure, ledger, lineage, unmetered
from regraft.store.database import transaction
from regraft.store.events import Event
from regraft.store.ledger import CAMPAIGN, DAY, Caps, Spend
from regraft.store.lineage import VersionChange
from regraft.store.store import Store


@dataclass(frozen=True)
class SpendStatus:
    """What a campaign or a day has spent, and its limits."""

    name: str  # a campaign's, or a date
    spent: Spend
    caps: Caps

    def as_json(self) -> dict[str, Any]:
        return {"id": self.name, "spend": self.spent.shown_in_full(), "limits": dict(self.caps)}


@dataclass(frozen=True)
class TargetStatus:
    """One of a store's targets, with its config and its lineage."""

    name: str
    config: Path | None
    line: list[VersionChange]

    def as_json(self) -> dict[str, Any]:
        return {"name": self.name, "config": self.config and str(self.config), **_ends(self.line)}


def _ends(line: list[VersionChange]) -> dict[str, str | None]:
    return {
        "active": line[-1].version if line else None,
        "evidence": line[-1].evidence if line else None,
        "parent": line[-2].version if len(line) > 1 else None,
    }


@dataclass(frozen=True)
class StoreStatus:
    """All that `regraft status` shows."""

    target: str
    targets: list[TargetStatus]
    line: list[VersionChange]
    awaiting: list[str]
    likely: list[str]  # recommended, for a person to accept
    ended_likely: bool
    ended_untested: bool  # whether the last run's verdict rests on no test
    run: str | None
    outcome: str | None  # None while the run is unfinished
    trials: int
    spend: Spend
    error_budget: ErrorBudget | None  # of the held-out cases that were tested last
    has_no_held_out: bool  # whether there is an error budget, but no case left to spend it on
    running: bool
    today: SpendStatus
    campaign: SpendStatus | None  # that of the last run
    stop: events.CampaignStopped | None  # None while that campaign is unfinished

    def as_json(self) -> dict[str, Any]:
        budget = self.error_budget
        return {
            **_ends(self.line),
            "target": self.target,
            "targets": [target.as_json() for target in self.targets],
            "awaiting_approval": self.awaiting,
            "likely": self.likely,
            "run": self.run,
            "outcome": self.outcome,
            "running": self.running,
            "campaign": self.campaign and self.campaign.as_json() | {"stop": self.stop},
            "today": self.today.as_json(),
            "trials": self.trials,
            "spend": self.spend.shown(),
            "has_no_held_out": self.has_no_held_out,
            "error_budget": budget
            and {"whole": budget.whole, "left": budget.left, "next_test": budget.level},
        }


def status(store: Store, target: str | None = None) -> StoreStatus:
    """Returns a target's status.

    With no target, it is that of the newest run's, with the versions that await approval in any.
    """
    with transaction(store.db, "DEFERRED"):  # one instant, even beside a live run
        return _status(store, target)


def _status(store: Store, only: str | None) -> StoreStatus:
    started = (
        lineage.last_run(store.record, only) if only else store.record.last(events.RUN_STARTED)
    )
    target = only or (lineage.target_of(started) if started else lineage.MAIN)
    if not (only or lineage.is_project(target)):
        target = lineage.MAIN
    paths = configs.configs(store)
    finished = store.record.last(events.RUN_FINISHED, subject=started.subject) if started else None
    newest = {event.body["candidate"]: event for event in store.record.events(events.VERDICT)}
    waiting = {
        version: event.body["passed"]
        for version, event in newest.items()
        if (event.body["passed"] or event.body["verdict"].get("likely"))
        and not store.record.last(events.CANARY, subject=event.subject)
        and _is_current(store, event)
        and only in (None, lineage.target_of_run(store.record, event.subject))
    }
    verdict = store.record.last(events.VERDICT, subject=started.subject) if started else None
    campaign = budgets.of(store.record, started.subject) if started else ""
    stop = budgets.stopped(store.record, campaign)
    baseline_retired = started and lineage.retired_under(store.record, started.subject)
    budget = _error_budget(store, started) if started or not only else None
    return StoreStatus(
        target=target,
        targets=[
            TargetStatus(name, paths.get(name), lineage.lineage(store.record, name))
            for name in lineage.project_targets(store.record)
        ],
        running=store.is_controlled(only),
        today=_allowance(store, DAY, ledger.today()),
        campaign=_allowance(store, CAMPAIGN, campaign) if campaign else None,
        stop=stop.body if stop else None,
        line=_line(store, target),
        awaiting=[version for version, passed in waiting.items() if passed],
        likely=[version for version, passed in waiting.items() if not passed],
        run=started.subject if started else None,
        ended_likely=bool(verdict and verdict.body["verdict"].get("likely")),
        ended_untested=bool(verdict and verdict.body["verdict"].get("evidence") == untested.LABEL),
        outcome=finished.body["outcome"]
        if finished
        else "rolled_back"
        if baseline_retired
        else None,
        trials=store.trials.count(),
        spend=unmetered.of_runs(store, store.spend()),
        error_budget=budget,
        has_no_held_out=bool(budget) and "held-out" not in exposure.lanes(store).values(),
    )


def _line(store: Store, target: str) -> list[VersionChange]:
    """Returns the target's lineage. A tool's begins after its last empty version."""
    line = lineage.lineage(store.record, target)
    if not target.startswith(lineage.ADDITIONS):
        return line
    empty = [at for at, change in enumerate(line) if change.version == line[0].version]
    return line[max(empty, default=0) + 1 :]


def _is_current(store: Store, verdict: Event[events.Judged]) -> bool:
    """Returns whether the verdict's baseline is still active, in a target that can be promoted."""
    target = lineage.target_of_run(store.record, verdict.subject)
    is_active = lineage.active(store.record, target) == verdict.body["baseline"]
    return bool(is_active and not target.startswith(lineage.REPAIR))


def origin(store: Store, version: str) -> tuple[str | None, str | None]:
    """Returns the version to compare this one with, and this one's evidence."""
    from regraft.engine.verdict import last_verdict

    recorded = last_verdict(store, version)
    if recorded is None:
        promoted = (one for one in lineage.changes(store.record) if one.kind == "promoted")
        evidence = next((one.evidence for one in promoted if one.version == version), None)
        return store.versions.made_from(version), evidence
    canary = store.record.last(events.CANARY, subject=recorded.run)
    if canary and not canary.body["passed"]:
        return recorded.baseline, None
    return recorded.baseline, recorded.verdict.earned


def _allowance(store: Store, scope: str, name: str) -> SpendStatus:
    caps = budgets.limits(store, DAY if scope == DAY else name)
    return SpendStatus(name, ledger.spent(store.db, scope, name), caps)


def _error_budget(store: Store, started: Event[events.RunStarted] | None) -> ErrorBudget | None:
    """Returns the error budget of the held-out cases that the run's target last tested or has."""
    target = lineage.target_of(started) if started else lineage.MAIN
    tests = reversed(list(store.record.events(events.TESTED)))
    own = (e for e in tests if lineage.target_of_run(store.record, e.subject) == target)
    if test := next(own, None):
        keys = store.blobs.get_json(test.body["blobs"]["cases"])
        return error_budget.remaining(store, keys, test.body["budget"]["whole"])
    if started:
        policy = store.blobs.get_json(started.body["blobs"]["plan"])["policy"]
        if policy["name"] in ("remeasure", "replay"):  # they hold nothing out
            return None
        whole = policy.get("error_budget", DEFAULT_ERROR_BUDGET)
        if not store.record.last(events.TESTED):
            return ErrorBudget(whole, whole)
        from regraft.cases.case import HELD_OUT
        from regraft.engine import stored_cases

        # Another target may have tested the same cases.
        cases = stored_cases.get(store, started.body["blobs"]["cases"])
        keys = {c.key for c in cases if c.lane == HELD_OUT} - exposure.opened(store)
        return error_budget.remaining(store, keys, whole)
    return None
