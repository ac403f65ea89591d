"""Campaigns: runs in a row under one budget, for as long as they make progress.

`run_campaign` runs one, and `decide` says when it stops. Its whole state is in the record, so any
process can resume it.
"""

import sqlite3
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from typing import Any

from regraft import canonical
from regraft.engine import evolve, start
from regraft.engine.evolve import Controller, Watcher
from regraft.engine.outcome import Outcome
from regraft.engine.policies import policy_class, policy_for
from regraft.engine.project import Project
from regraft.engine.proof import PilotEstimate
from regraft.engine.release import baseline, promote
from regraft.engine.run import Run, caps
from regraft.errors import Fault, InputError, Outage, Unavailable
from regraft.gates import betting
from regraft.gates.comparison import LIKELY
from regraft.gates.remeasure import Remeasure
from regraft.gates.statistics import points
from regraft.sandbox.workers import Placement
from regraft.store import budgets, events, ledger, lineage, unmetered
from regraft.store.events import AnyEvent, Event
from regraft.store.ledger import CAMPAIGN, Spend
from regraft.store.retention import trim_by_itself
from regraft.store.versions import short

# A smaller step on development cases is not worth the error budget that its test would take.
MATERIAL_GAIN = 0.02
ANOTHER = "--new-campaign starts another, with a new budget"

FIRST_WAIT, LONGEST_WAIT = 2.0, 300.0
# A run's limits on these apply to the whole campaign too, unless that has its own.
INHERITED = ("model_usd", "compute_usd", "tokens")
# The JSON fields of a campaign that has finished no run.
NO_RUN: dict[str, Any] = {
    "outcome": "inconclusive",
    "candidate": None,
    "evidence": None,
    "gates": [],
    "recommended": None,
    "baseline_score": None,
    "candidates": [],
}


@dataclass(frozen=True)
class Stop:
    """Why a campaign stopped, and what the user can do next."""

    name: str
    reason: str
    next_step: str


@dataclass(frozen=True)
class FinishedRun:
    """A finished run of a campaign."""

    result: dict[str, Any]  # its outcome, as `evolve --json` prints it
    gain: float  # on development cases; 0 where the lead could well be luck
    solved: bool  # whether the best version solved every development case
    limits: str  # a digest of the budgets that it ran under

    @property
    def outcome(self) -> str:
        return str(self.result["outcome"])


def decide(runs: Sequence[FinishedRun], limits: str, *, provable: bool, most: int) -> Stop | None:
    """Returns why the campaign should stop after these runs, or None to make another.

    `limits` is the digest of the present budgets, which may have been raised since the last run.
    `provable` is whether the held-out cases could still prove a gain.
    """
    if not runs:
        return None
    if runs[-1].outcome == "budget_exhausted" and runs[-1].limits == limits:
        reason = runs[-1].result["reason"].removesuffix("; raise the budget")
        return Stop("budget_exhausted", reason, "Raise that budget, and give the same command")
    complete = [one for one in runs if one.outcome != "budget_exhausted"]
    if complete and (stop := _stop_for_results(complete, provable)):
        return stop
    if len(complete) >= most:
        reason = f"it has made {len(complete)} of {most} runs, and was still making progress"
        return Stop("max_passes", reason, "Raise --max-passes to go on")
    return None


def _stop_for_results(runs: Sequence[FinishedRun], provable: bool) -> Stop | None:
    """Returns a reason to stop that comes from the runs' results, rather than from a limit."""
    *earlier, last = runs
    if last.outcome == "awaiting_approval":
        step = "Promote it and give the same command; with --auto-promote a campaign does not wait"
        if last.result["warnings"]:
            step = "Read its warnings, then promote it and give the same command"
        return Stop("awaiting_approval", "a candidate passed every check", step)
    if last.solved and last.outcome != "promoted":
        reason = "the active version solves every development case"
        return Stop("solved", reason, "Add cases that it fails")
    if not provable:
        reason = "no gain could be proven on these held-out cases with the error budget they have"
        return Stop("needs_cases", reason, "Add cases, and give --only-untested")
    rivals = [one.gain for one in earlier if one.result["baseline"] == last.result["baseline"]]
    best = max([0.0, *rivals])
    step = f"Try a stronger model, a clearer objective or more editable files; or {ANOTHER}"
    if last.result.get("policy") == Remeasure().name and last.outcome != "promoted":
        return Stop("stalled", f"{last.result['run']} found no clear gain", step)
    if last.outcome == "promoted" or last.gain >= best + MATERIAL_GAIN:
        return None
    if last.result["cases_needed"] and last.gain:
        return Stop(
            "needs_cases",
            "the best candidate leads, but these held-out cases are too few to prove it",
            f"Add about {last.result['cases_needed']} held-out cases, and give --only-untested",
        )
    found = f"nothing better than {points(best)}" if best else "no clear gain"
    return Stop("stalled", f"{last.result['run']} found {found} on development cases", step)


@dataclass(frozen=True)
class CampaignOptions:
    """The command line's options for a campaign."""

    max_passes: int
    patience: float  # seconds of outage to wait out
    new: bool = False  # whether to start another campaign, with a new budget


@dataclass(frozen=True)
class CampaignResult:
    """How a campaign ended."""

    campaign: str
    stop: Stop
    results: list[dict[str, Any]]  # each run's, as `evolve --json` prints it
    active: str
    spend: Spend

    @property
    def headline(self) -> dict[str, Any] | None:
        """The result to show: one that awaits approval, is active or is likely; or the last."""
        made = [one for one in self.results if one["candidate"] == self.active]
        likely = [r for r in self.results if is_likely(r) and r["baseline"] == self.active]
        wanted = (made or likely) if self.stop.name != "awaiting_approval" else []
        return next(reversed(wanted or self.results), None)

    def as_json(self) -> dict[str, Any]:
        shown = ("run", "outcome", "reason", "candidate", "evidence", "trials")
        return (self.headline or NO_RUN) | {
            "active": self.active,
            "trials": self.spend.trials,
            "spend": self.spend.shown(),
            "campaign": {
                "id": self.campaign,
                "stop": asdict(self.stop),
                "runs": [{name: one[name] for name in shown} for one in self.results],
            },
        }


def is_likely(result: dict[str, Any]) -> bool:
    """Returns whether a run's JSON result recommends a version that is likely but not proven."""
    return bool((result.get("recommended") or {}).get("evidence") == LIKELY)


def run_campaign(
    project: Project, watcher: Watcher, placement: Placement, options: CampaignOptions
) -> CampaignResult:
    """Starts or resumes the project's campaign, and runs it until it stops."""
    if options.max_passes < 1 or not options.patience >= 0:
        raise InputError("--max-passes must be 1 or more, and --patience 0 or more")
    if policy_class(project.plan).needs_results:
        raise InputError("the benchmark policy waits for your results; leave out --watch")
    start.check_search(project)
    project = replace(project, plan=project.plan.with_fixed_held_out())
    with evolve.control(project, watcher, placement) as controller:
        return Campaign(controller, options).run()


class Campaign:
    """Makes a project's runs one after another, until `decide` stops it."""

    def __init__(self, controller: Controller, options: CampaignOptions) -> None:
        self._controller, self._options = controller, options
        self._store, project = controller.store, controller.project
        self._target, own = project.target, caps(project.plan)
        self._caps = {name: own[name] for name in INHERITED if name in own}
        self._caps |= project.campaign_limit.caps()
        self._limits = canonical.digest([own, self._caps])
        self._about = start.subject_of(project)
        self._started = (
            self._interrupted_new_campaign() if options.new else self._current_campaign()
        )

    def run(self) -> CampaignResult:
        paused: list[dict[str, Any]] = []
        try:
            if self._started:
                self._resume(self._started)
            while not (stop := self._started and self._decide(self._started)):
                outcome = self._run_through_outages()
                if outcome and outcome.paused:
                    paused = [outcome.as_json()]
                    stop = Stop("day_budget", outcome.reason, "The run goes on where it paused")
                    break
        except (Fault, InputError) as error:
            self._record_fault(error)
            raise
        assert self._started
        store, name = self._store, self._started.subject
        budgets.stop(store.record, name, **asdict(stop))
        results = [one.result for one in self._finished_runs(name)] + paused
        active = lineage.lineage(store.record, self._target)[-1].version
        spent, runs = ledger.spent(store.db, CAMPAIGN, name), {one["run"] for one in results}
        return CampaignResult(name, stop, results, active, unmetered.of_runs(store, spent, runs))

    def _resume(self, started: AnyEvent) -> None:
        """Applies raised limits and a new --auto-promote at once, even if no run follows."""
        store, controller = self._store, self._controller
        budgets.limit(store, started.subject, self._caps)
        stop = self._decide(started)
        if stop and stop.name == "awaiting_approval" and controller.project.consent.auto_promote:
            waiting = self._finished_runs(started.subject)[-1].result["candidate"]
            if waiting:
                promote.approve_as_controller(store, waiting, controller.watcher)

    def _interrupted_new_campaign(self) -> Event[events.CampaignStarted] | None:
        """Returns the interrupted campaign that --new-campaign began, so that it resumes."""
        started = budgets.newest(self._store.record, self._target)
        unfinished = started and started.body.get("anew") and not self._decide(started)
        return started if unfinished else None

    def _current_campaign(self) -> Event[events.CampaignStarted] | None:
        """Returns the campaign to continue, or None to start another.

        A campaign that has ended is returned too, until there is something new to work on.
        Otherwise each restart would get a fresh budget.
        """
        store = self._store
        started = budgets.newest(store.record, self._target)
        if started is None or self._decide(started) is None:
            return started
        last = budgets.members(store.record, started.subject)[-1]
        newest = lineage.last_run(store.record, self._target)
        same = newest and newest.subject == last.subject and last.body["about"] == self._about
        return started if same and baseline.grew_from(store, self._controller.project) else None

    def _decide(self, started: AnyEvent) -> Stop | None:
        store = self._store
        undone = store.record.last(events.ROLLED_BACK, subject=self._target)
        if undone and undone.seq > started.seq:
            change = lineage.VersionChange.of(undone)
            reason = f"{short(change.retired)} was rolled back: {change.reason}"
            return Stop("rolled_back", reason, f"Add a case for what was wrong; or {ANOTHER}")
        runs = self._finished_runs(started.subject)
        members = budgets.members(store.record, started.subject)
        if not runs or runs[-1].result["run"] != members[-1].subject:
            return None  # a run is unfinished
        run = Run.load(store, members[-1].subject)
        policy = policy_for(store, run.plan, run.cases)
        provable = policy.level is None or policy.held_out >= betting.fewest_cases(policy.level)
        return decide(runs, self._limits, provable=provable, most=self._options.max_passes)

    def _finished_runs(self, campaign: str) -> list[FinishedRun]:
        store, runs = self._store, []
        for joined in budgets.members(store.record, campaign):
            finished = store.record.last(events.RUN_FINISHED, subject=joined.subject)
            chosen = store.record.last(events.CHOSEN, subject=joined.subject)
            canary = store.record.last(events.CANARY, subject=joined.subject)
            if finished is None:
                continue
            result = store.blobs.get_json(finished.body["blobs"]["outcome"])
            if canary:  # a person may have approved it since
                result["outcome"] = "promoted" if canary.body["passed"] else "rejected"
            gain, solved = 0.0, bool(chosen and chosen.body["perfect"])
            if chosen and not PilotEstimate.load(chosen.body["prospect"]).may_be_luck:
                gain = chosen.body["gain"]
            runs.append(FinishedRun(result, gain, solved, joined.body["limits"]))
        return runs

    def _run_through_outages(self) -> Outcome | None:
        """Makes one run, retrying through outages. Returns None if a rollback cut it short."""
        store, watcher = self._store, self._controller.watcher
        wait, give_up, scored = FIRST_WAIT, 0.0, -1
        while True:
            with store.transaction():
                if self._started and self._decide(self._started):
                    return None
                run = self._begin()
            try:
                outcome = self._controller.finish(run)
            except InputError:
                if self._started and self._decide(self._started):
                    return None
                raise
            except (Outage, Unavailable) as outage:
                if (newest := store.trials.newest_scored()) != scored:  # a new outage
                    scored = newest
                    wait, give_up = FIRST_WAIT, time.monotonic() + self._options.patience
                if (left := give_up - time.monotonic()) <= 0:
                    raise
                watcher.warn(f"{outage}. Trying again in {min(wait, left):.0f} s.")
                time.sleep(min(wait, left))
                wait = min(2 * wait, LONGEST_WAIT)
            else:
                watcher.ended(outcome)
                trim_by_itself(store, watcher)  # a campaign can hold the store for days
                return outcome

    def _begin(self) -> Run:
        store = self._store
        with store.transaction():
            started = self._started or budgets.start(
                store.record, self._target, anew=self._options.new
            )
            name = started.subject
            if budgets.stopped(store.record, name):
                store.record.append(events.CAMPAIGN_RESUMED, name)
            budgets.limit(store, name, self._caps)
            run = self._controller.begin()
            budgets.join(
                store.record, run.id, campaign=name, about=self._about, limits=self._limits
            )
        self._started = started
        return run

    def _record_fault(self, error: Exception) -> None:
        """Records the error that stopped the campaign, so that `status` can show it later."""
        if self._started:
            stop = Stop("fault", str(error), "Fix that, and give the same command to go on")
            with suppress(sqlite3.Error):
                budgets.stop(self._store.record, self._started.subject, **asdict(stop))
