"""Runs in a row under one budget. Its whole state is on the record, so any process can go on.

Whether a campaign goes on, from what its runs gave. Only progress earns another run.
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
from regraft.engine.release import baseline, promote
from regraft.engine.run import Run, caps
from regraft.errors import Fault, InputError, Outage, Unavailable
from regraft.gates import betting
from regraft.gates.comparison import LIKELY
from regraft.gates.statistics import points
from regraft.sandbox.workers import Placement
from regraft.store import budgets, events, ledger, lineage
from regraft.store.events import AnyEvent, Event
from regraft.store.ledger import CAMPAIGN, Spend
from regraft.store.versions import short

# A smaller step on development cases is not worth the error budget that its test would take.
MATERIAL_GAIN = 0.02
ANOTHER = "--new-campaign starts another, with a new budget"

FIRST_WAIT, LONGEST_WAIT = 2.0, 300.0
# A run's limits on these are the whole campaign's too, unless it has its own.
INHERITED = ("model_usd", "compute_usd", "tokens")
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
    name: str
    reason: str
    next_step: str


@dataclass(frozen=True)
class Pass:
    """A finished run of a campaign."""

    result: dict[str, Any]  # its outcome, as `evolve --json` gave it
    gain: float  # on development cases; 0 where the lead could well be luck
    solved: bool
    limits: str

    @property
    def outcome(self) -> str:
        return str(self.result["outcome"])


def decide(passes: Sequence[Pass], limits: str, *, provable: bool, most: int) -> Stop | None:
    """`limits` tells today's budgets from those that a pass had."""
    if not passes:
        return None
    if passes[-1].outcome == "budget_exhausted" and passes[-1].limits == limits:
        reason = passes[-1].result["reason"].removesuffix("; raise the budget")
        return Stop("budget_exhausted", reason, "Raise that budget, and give the same command")
    whole = [one for one in passes if one.outcome != "budget_exhausted"]
    if whole and (stop := _on_its_merits(whole, provable)):
        return stop
    if len(whole) >= most:
        reason = f"it has made {len(whole)} of {most} runs, and was still making progress"
        return Stop("max_passes", reason, "Raise --max-passes to go on")
    return None


def _on_its_merits(passes: Sequence[Pass], provable: bool) -> Stop | None:
    *earlier, last = passes
    if last.outcome == "awaiting_approval":
        step = "Promote it and give the same command; with --auto-promote a campaign does not wait"
        if last.result["warnings"]:
            step = "Read its warnings, then promote it and give the same command"
        return Stop("awaiting_approval", "a candidate passed every gate", step)
    if last.solved and last.outcome != "promoted":
        reason = "the active version solves every development case"
        return Stop("solved", reason, "Add cases that it fails")
    if not provable:
        reason = "no gain could be proven on these held-out cases with the error budget they have"
        return Stop("needs_cases", reason, "Add cases, and give --only-untested")
    rivals = [one.gain for one in earlier if one.result["baseline"] == last.result["baseline"]]
    best = max([0.0, *rivals])
    if last.outcome == "promoted" or last.gain >= best + MATERIAL_GAIN:
        return None
    if last.result["cases_needed"] and last.gain:
        return Stop(
            "needs_cases",
            "the best candidate leads, but these held-out cases are too few to prove it",
            f"Add about {last.result['cases_needed']} held-out cases, and give --only-untested",
        )
    found = f"nothing better than {points(best)}" if best else "no clear gain"
    return Stop(
        "stalled",
        f"{last.result['run']} found {found} on development cases",
        f"Try a stronger model, a clearer objective or more editable files; or {ANOTHER}",
    )


@dataclass(frozen=True)
class Terms:
    max_passes: int
    patience: float  # seconds of outage to wait out
    new: bool = False


@dataclass(frozen=True)
class Report:
    campaign: str
    stop: Stop
    results: list[dict[str, Any]]  # each run's, as `evolve --json` gives it
    active: str
    spend: Spend

    @property
    def headline(self) -> dict[str, Any] | None:
        """The run that waits, made the active version or recommends one; or else the last."""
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
    return bool((result.get("recommended") or {}).get("evidence") == LIKELY)


def watch(project: Project, watcher: Watcher, placement: Placement, terms: Terms) -> Report:
    if terms.max_passes < 1 or not terms.patience >= 0:
        raise InputError("--max-passes must be 1 or more, and --patience 0 or more")
    if policy_class(project.plan).needs_results:
        raise InputError("the benchmark policy waits for your results; leave out --watch")
    start.check_search(project)
    project = replace(project, plan=project.plan.keeping_the_seal())
    with evolve.control(project, watcher, placement) as controller:
        return Campaign(controller, terms).run()


class Campaign:
    def __init__(self, controller: Controller, terms: Terms) -> None:
        self._controller, self._terms = controller, terms
        self._store, project = controller.store, controller.project
        self._target, own = project.target, caps(project.plan)
        self._caps = {name: own[name] for name in INHERITED if name in own}
        self._caps |= project.campaign_limit.caps()
        self._limits = canonical.digest([own, self._caps])
        self._about = start.subject_of(project)
        self._started = self._begun_anew() if terms.new else self._to_go_on_with()

    def run(self) -> Report:
        paused: list[dict[str, Any]] = []
        try:
            if self._started:
                self._take_up(self._started)
            while not (stop := self._started and self._decide(self._started)):
                outcome = self._patiently()
                if outcome and outcome.paused:
                    paused = [outcome.as_json()]
                    stop = Stop("day_budget", outcome.reason, "The run goes on where it paused")
                    break
        except (Fault, InputError) as error:
            self._hand_off(error)
            raise
        assert self._started
        store, name = self._store, self._started.subject
        budgets.stop(store.record, name, **asdict(stop))
        results = [one.result for one in self._passes(name)] + paused
        active = lineage.lineage(store.record, self._target)[-1].version
        return Report(name, stop, results, active, ledger.spent(store.db, CAMPAIGN, name))

    def _take_up(self, started: AnyEvent) -> None:
        """Raised limits and a new consent hold at once, even if no run follows."""
        store, controller = self._store, self._controller
        budgets.limit(store, started.subject, self._caps)
        stop = self._decide(started)
        if stop and stop.name == "awaiting_approval" and controller.project.consent.auto_promote:
            waiting = self._passes(started.subject)[-1].result["candidate"]
            if waiting:
                promote.approve_as_controller(store, waiting, controller.watcher)

    def _begun_anew(self) -> Event[events.CampaignStarted] | None:
        """The same command goes on after an interruption, though it asks for a new campaign."""
        started = budgets.newest(self._store.record, self._target)
        unfinished = started and started.body.get("anew") and not self._decide(started)
        return started if unfinished else None

    def _to_go_on_with(self) -> Event[events.CampaignStarted] | None:
        """An ended campaign stays ended, so that a restart never brings a fresh allowance.

        That lasts until there is something new to work on.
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
            change = lineage.Change.of(undone)
            reason = f"{short(change.retired)} was rolled back: {change.reason}"
            return Stop("rolled_back", reason, f"Add a case for what was wrong; or {ANOTHER}")
        passes, members = (
            self._passes(started.subject),
            budgets.members(store.record, started.subject),
        )
        if not passes or passes[-1].result["run"] != members[-1].subject:
            return None  # a run is unfinished
        run = Run.load(store, members[-1].subject)
        policy = policy_for(store, run.plan, run.cases)
        provable = policy.level is None or policy.held_out >= betting.fewest_cases(policy.level)
        return decide(passes, self._limits, provable=provable, most=self._terms.max_passes)

    def _passes(self, campaign: str) -> list[Pass]:
        store, passes = self._store, []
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
            if chosen and not chosen.body["prospect"]["long_shot"]:
                gain = chosen.body["gain"]
            passes.append(Pass(result, gain, solved, joined.body["limits"]))
        return passes

    def _patiently(self) -> Outcome | None:
        """One run, through any outage that ends in time. None if a rollback cut it short."""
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
                    wait, give_up = FIRST_WAIT, time.monotonic() + self._terms.patience
                if (left := give_up - time.monotonic()) <= 0:
                    raise
                watcher.warn(f"{outage}. Trying again in {min(wait, left):.0f} s.")
                time.sleep(min(wait, left))
                wait = min(2 * wait, LONGEST_WAIT)
            else:
                watcher.ended(outcome)
                return outcome

    def _begin(self) -> Run:
        store = self._store
        with store.transaction():
            started = self._started or budgets.start(
                store.record, self._target, anew=self._terms.new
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

    def _hand_off(self, error: Exception) -> None:
        """Whoever comes in the morning finds the cause in `status`, though the screen is gone."""
        if self._started:
            stop = Stop("fault", str(error), "Mend that, and give the same command to go on")
            with suppress(sqlite3.Error):
                budgets.stop(self._store.record, self._started.subject, **asdict(stop))
