"""Takes a project through one run. Start reading here.

`evolve` opens the project's store, starts or resumes a run, and has `RunSteps` carry it out:

1. Search: propose candidates, try them on development cases, and choose a finalist (`search/`).
2. Verdict: compare the finalist with the baseline on held-out cases (`verdict.py`).
3. Promotion: if it passed and the user allows it, make it the active version (`release/`).

Each step stores its result in the record, so the same command resumes an interrupted run.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from regraft.cases.case import HELD_OUT
from regraft.cases.split import in_lane
from regraft.engine import explain, first_trial
from regraft.engine.cautions import cautions
from regraft.engine.forecast import Corrected, Forecast, corrected, forecast
from regraft.engine.lanes import withhold
from regraft.engine.outcome import Outcome, OutcomeName
from regraft.engine.policies import Policy, VerdictInputs, policy_class, policy_for
from regraft.engine.project import Project, RunConsent
from regraft.engine.proposers import proposal
from regraft.engine.proposers.choose import proposers_for
from regraft.engine.proposers.proposal import BadProposal, Proposer
from regraft.engine.release.promote import canary_forecast, canary_of, promote
from regraft.engine.run import Run
from regraft.engine.search import archive
from regraft.engine.search.archive import Archive
from regraft.engine.search.climb import climb
from regraft.engine.search.search import SearchResult, early_rejection, search
from regraft.engine.start import (
    check_project,
    check_search,
    disclosure,
    draft,
    read_candidate,
    start,
)
from regraft.engine.trials.pairing import Pairing
from regraft.engine.trials.runner import SEARCH, VERDICT, Evaluate, TrialRunner, open_runner
from regraft.engine.verdict import RecordedVerdict, judge, record_verdict
from regraft.errors import BudgetExhausted, DayExhausted, InputError
from regraft.files import Tree
from regraft.gates import likely
from regraft.gates.comparison import PROOF, Gate, Verdict
from regraft.gates.likely import Belief
from regraft.models import meter
from regraft.progress import Progress
from regraft.sandbox.workers import Placement
from regraft.store import budgets, events, exposure, lineage, unmetered
from regraft.store.ledger import DAY
from regraft.store.retention import trim_by_itself
from regraft.store.steps import Steps
from regraft.store.store import Store, open_store, scratch_copy
from regraft.store.versions import short


class Watcher(Progress):
    """Receives a run's progress, and the events that a user interface needs besides."""

    def planned(self, forecast: Forecast) -> None:
        """Receives the forecast of a run that is about to spend."""

    def replanned(self, forecast: Corrected) -> None:
        """Receives the forecast again, corrected by the baseline's first trials."""

    def began(self, stop: Callable[[], None]) -> None:
        """Receives a function that stops this run's trials and model calls, from any thread."""

    def ended(self, outcome: Outcome) -> None:
        """Receives the outcome of each run of a campaign."""


@dataclass(frozen=True)
class CallerFunctions:
    """The parts of the pipeline that a Python program supplies in place of a config's."""

    evaluate: Evaluate | None = None
    proposers: Sequence[Proposer] = ()
    identity: str = ""  # names the functions, so that a run resumes only with the same ones


def evolve(
    project: Project,
    watcher: Watcher,
    *,
    candidate: str | None = None,
    results: tuple[Path, Path] | None = None,
    caller: CallerFunctions | None = None,
    placement: Placement | None = None,
) -> Outcome:
    """Runs the project once, and returns the outcome.

    `candidate` names a folder or a version to judge, in place of a search. `results` are another
    runner's result files for the baseline and that candidate.
    """
    if results and (candidate is None or not policy_class(project.plan).needs_results):
        raise InputError("--results needs --candidate and --policy benchmark; add them")
    if candidate is not None:
        project = replace(project, plan=project.plan.without_proposers())
    elif not (caller and caller.proposers):
        check_search(project)
    with control(project, watcher, placement or Placement(), caller) as controller:
        given = None
        if candidate is not None:
            given = read_candidate(controller.store, controller.project, candidate)
        run = controller.begin(given)
        return controller.finish(run, given, results)


def preview(project: Project, progress: Progress, candidate: str | None = None) -> Forecast:
    """Returns the forecast of the run that would start now. It changes nothing in the store."""
    if candidate is not None:
        project = replace(project, plan=project.plan.without_proposers())
    try:
        check_project(replace(project, consent=RunConsent(source_access=True)))
    except InputError as error:
        progress.warn(f"This run could not start yet: {error}")
    for doubt in dict.fromkeys(filter(None, map(meter.doubt, project.plan.models()))):
        progress.note(doubt)
    with scratch_copy(project.store) as store:
        project = withhold(store, project, progress)
        run, _ = draft(store, project, None, progress)
        run = run if candidate is None else replace(run, spare=frozenset())
        return forecast(store, run, project.files)


@contextmanager
def control(
    project: Project, watcher: Watcher, placement: Placement, caller: CallerFunctions | None = None
) -> Iterator["Controller"]:
    """Checks the project, opens and locks its store, and yields the controller for its runs."""
    check_project(project)
    with open_store(project.store, create=True) as store:
        # Outside the locks, since no version is removed while anyone holds them.
        trim_by_itself(store, watcher)
        with store.lock("controller"), store.control(project.target):
            if project.day_limit is not None:
                budgets.limit(store, DAY, project.day_limit.caps())
            project = withhold(store, project, watcher)
            yield Controller(store, project, watcher, caller or CallerFunctions(), placement)
        trim_by_itself(store, watcher)


class Controller:
    """Starts and finishes a project's runs. Only one process at a time has one for a store."""

    def __init__(
        self,
        store: Store,
        project: Project,
        watcher: Watcher,
        caller: CallerFunctions,
        placement: Placement,
    ) -> None:
        self.store, self.project, self.watcher = store, project, watcher
        self._caller, self._placement = caller, placement

    def begin(self, given: Tree | None = None) -> Run:
        """Starts a run, or returns the unfinished one that the same command began.

        `given` is a candidate made outside regraft, to be judged in place of a search.
        """
        return start(self.store, self.project, given, self._caller.identity, self.watcher)

    def finish(
        self, run: Run, given: Tree | None = None, results: tuple[Path, Path] | None = None
    ) -> Outcome:
        """Carries out the run's remaining steps and records its outcome.

        A run that the day's budget pauses stays unfinished, so that it can resume.
        """
        store, watcher, paused = self.store, self.watcher, False
        expected = forecast(
            store, run, self.project.files, given_proposer=bool(self._caller.proposers)
        )
        if store.record.last(events.TESTED, subject=run.id) is None:
            watcher.planned(expected)
        with open_runner(
            store, run, watcher, self._caller.evaluate, placement=self._placement
        ) as runner:
            watcher.began(runner.env.stop)
            steps = RunSteps(runner, watcher, self.project, self._caller, results)
            try:
                name, reason = steps.run(expected, given)
            except BudgetExhausted as error:
                name, reason = "budget_exhausted", f"{error}; raise the budget"
            except DayExhausted as error:
                name, reason, paused = "budget_exhausted", str(error), True
        outcome = replace(steps.outcome(name, reason), paused=paused)
        if not paused:
            with store.transaction():
                store.record.append(
                    events.RUN_FINISHED,
                    run.id,
                    outcome=name,
                    reason=reason,
                    spend=outcome.spend.shown(),
                    blobs={"outcome": store.blobs.put_json(outcome.as_json())},
                )
        return outcome


@dataclass
class RunSteps:
    """The steps of one run. A step that is already in the record is read from there."""

    runner: TrialRunner
    watcher: Watcher
    project: Project
    caller: CallerFunctions
    results: tuple[Path, Path] | None
    # What the three steps have produced so far.
    choice: SearchResult = field(default_factory=SearchResult)
    recorded: RecordedVerdict | None = None
    canary: Gate | None = None

    def run(self, expected: Forecast, given: Tree | None) -> tuple[OutcomeName, str]:
        """Searches, judges the finalist, and promotes it. Returns the outcome's name and reason."""
        self._check_budget(expected)
        self.runner.run.plan.target.check_cases(self.runner.run.cases, self.runner.env)
        if not self.runner.has_caller and (given is None or self.policy.tries_first):
            first_trial.check(self.runner)

        finalist = self._search(given)
        if finalist is None:
            return self._why_no_finalist()
        if self.policy.needs_results and self.results is None:
            return "inconclusive", (
                f"the benchmark policy needs results for {short(self.runner.run.baseline)}"
                f" (the baseline) and {short(finalist)} (the candidate)"
            )

        self._check_baseline()
        self.recorded = self._judge(finalist)
        if ending := self._why_not_passed(self.recorded.verdict):
            return ending

        return self._promote(self.recorded)

    def outcome(self, name: OutcomeName, reason: str) -> Outcome:
        """Collects all that is reported about the run, however far it got."""
        runner, store = self.runner, self.runner.store
        baseline = store.versions.get(runner.run.baseline)
        candidate = store.versions.get(self.choice.finalist) if self.choice.finalist else None
        is_likely = bool(self.recorded and self.recorded.verdict.likely)
        passed = name in ("promoted", "awaiting_approval") or is_likely
        shown, one_problem = (candidate or baseline).id, runner.run.plan.is_one_problem
        warnings = self.recorded.cautions if self.recorded else ()
        # A caller's own function does its own grading.
        if not passed and not self.caller.evaluate:
            warnings += explain.letter_case_warning(runner, shown)
        return Outcome(
            name=name,
            reason=reason,
            run=runner.run.id,
            policy=runner.run.plan.policy.name,
            baseline=baseline,
            active=lineage.active(store.record, runner.run.target) or baseline.id,
            candidate=candidate,
            verdict=self.recorded.verdict if self.recorded else None,
            canary=self.canary,
            choice=self.choice,
            trials=runner.used,
            regraded=store.trials.count(runner.run.id, regraded=True),
            spend=unmetered.of_run(store, runner.run.id, runner.account.spent()),
            warnings=warnings,
            failure=None if passed or one_problem else explain.sample_failure(runner, shown),
            examined=explain.examine_baseline(runner),
            disclosed=self.recorded.disclosed if self.recorded else None,
            canary_forecast=canary_forecast(store, runner.run, shown)
            if name == "awaiting_approval" or is_likely
            else None,
            judge=runner.run.judge,
            goal=runner.run.plan.goal,
            held_out=len(in_lane(runner.run.cases, HELD_OUT)),
            worse=[] if one_problem else explain.worse(runner, shown),
            metrics=explain.last_outputs(runner, shown) if one_problem else None,
            taken=explain.taken(runner, shown),
        )

    @property
    def policy(self) -> Policy[Any]:
        run = self.runner.run
        return policy_for(self.runner.store, run.plan, run.cases)

    def _check_budget(self, expected: Forecast) -> None:
        """Limits the run to its forecast, and refuses a new run that could reach no verdict."""
        self.runner.most_trials = expected.trials
        limit = self.runner.room()
        if not self.runner.used and limit < expected.fewest_trials:
            raise BudgetExhausted(
                f"{limit:.0f} trials are too few for one verdict,"
                f" which needs {expected.fewest_trials}"
            )

    def _check_baseline(self) -> None:
        """Stops the run if its baseline was rolled back, since no candidate could be promoted."""
        if lineage.retired_under(self.runner.store.record, self.runner.run.id):
            raise InputError(
                f"{self.runner.run.id} has stopped, since its baseline was rolled back;"
                " the same command starts a new run from the active version"
            )

    # Step 1: the search

    def _search(self, given: Tree | None) -> str | None:
        """Sets `choice`, and returns the finalist's id if there is one."""
        store, run_id = self.runner.store, self.runner.run.id
        steps = Steps(store, run_id, before=self._check_baseline)

        def choose() -> events.Chosen:
            found = self._propose(steps) if given is None else self._try_given(steps, given)
            return found.stored()

        self.choice = SearchResult(**steps.next(events.CHOSEN, choose))
        self.runner.use_for_development(exposure.opened(store, run_id))
        return self.choice.finalist

    def _propose(self, steps: Steps) -> SearchResult:
        """Searches among new proposals and the best candidates of earlier runs."""
        runner, store, run = self.runner, self.runner.store, self.runner.run
        proposers = self.caller.proposers or proposers_for(runner, self.project.consent)
        earlier = Archive() if self.caller.evaluate else archive.recover(store, run)
        # An earlier release may have let through an edit that is refused now.
        baseline = store.versions.get(run.baseline).files
        allowed = [
            version
            for version in earlier.parents
            if not proposal.target_problem(run.plan, baseline, store.versions.get(version).files)
        ]
        earlier = replace(earlier, parents=allowed)
        if run.plan.is_one_problem:
            return climb(runner, steps, proposers, earlier)
        seen = archive.seen_cases(store, run, self.project.as_is or ())
        found = search(runner, steps, proposers, earlier, self._examine_baseline, seen)
        if self.project.proposes_on_host:
            return replace(found, outside=True, belief=asdict(Belief()))
        return found

    def _try_given(self, steps: Steps, given: Tree) -> SearchResult:
        """Makes a candidate from outside regraft the finalist, if it is an allowed edit."""
        store, run = self.runner.store, self.runner.run
        baseline = store.versions.get(run.baseline)
        try:
            proposal.check(run.plan, baseline.files, given, proposal.details_of(run, store))
        except BadProposal as problem:
            return SearchResult(outside=True, refusals=[f"against {short(baseline.id)}, {problem}"])
        version = store.versions.put(given, baseline.harness, baseline.id).id
        if not self.policy.tries_first:
            return SearchResult(finalist=version, outside=True)
        # Its development results only size the test. It is the finalist whatever they are.
        only = Archive(parents=[version])
        tried = search(self.runner, steps, (), only, self._examine_baseline, set())
        return replace(tried, finalist=version, outside=True, belief=asdict(Belief()))

    def _examine_baseline(self) -> None:
        explain.check_baseline(self.runner, self.project.left_out)
        given = bool(self.caller.proposers)
        self.watcher.replanned(corrected(self.runner, self.project.files, given_proposer=given))

    def _why_no_finalist(self) -> tuple[OutcomeName, str]:
        choice = self.choice
        if choice.exhausted:
            raise BudgetExhausted(choice.exhausted)
        if self.runner.run.plan.is_one_problem and choice.tried:
            return "rejected", f"no candidate beat the baseline, of the {choice.tried} tried"
        if choice.perfect:
            return (
                "inconclusive",
                "the baseline solves every development case; add some that it fails",
            )
        if not choice.refusals:
            raise BudgetExhausted("the final test needs all the trials, so none is left to search")
        if not choice.proposals:
            return "rejected", choice.refusals[-1]
        return "inconclusive", f"no proposal could be tried; of the last one, {choice.refusals[-1]}"

    # Step 2: the verdict

    def _judge(self, finalist: str) -> RecordedVerdict:
        """Returns the run's verdict from the record, or else reaches one and records it."""
        runner, store, run = self.runner, self.runner.store, self.runner.run
        if event := store.record.last(events.VERDICT, subject=run.id):
            return RecordedVerdict.read(event)
        verdict = self._reach_verdict(finalist)
        terms = run.terms if run.plan.is_one_problem else run.terms or runner.raw.terms
        verdict = verdict.model_copy(update={"terms": terms})
        disclosed = (
            disclosure(store, run) if self.choice.outside and self.policy.holds_out else None
        )
        found = cautions(runner, store.versions.get(run.baseline), store.versions.get(finalist))
        recorded = RecordedVerdict(run.id, run.baseline, finalist, verdict, disclosed, found)
        record_verdict(runner, recorded, self.results or ())
        return recorded

    def _reach_verdict(self, finalist: str) -> Verdict:
        runner, store, run = self.runner, self.runner.store, self.runner.run
        policy, choice = self.policy, self.choice
        baseline, candidate = store.versions.get(run.baseline), store.versions.get(finalist)
        pairing = Pairing(runner, baseline, candidate, VERDICT)
        inputs = VerdictInputs(choice.pilot, Belief(**choice.belief), self.results)
        if policy.needs_results:  # the gates that all policies share need trials, and it has none
            if run.plan.measurement.mode != "off":
                runner.progress.warn("[measurement] does not apply to imported results.")
            return policy.judge(pairing, inputs)
        if earlier := archive.pending_verdict(store, run, finalist, outside=choice.outside):
            runner.progress.note(f"{short(finalist)} has had this verdict already.")
            return earlier
        runner.executor.same_pair = archive.same_pair(store, run, finalist)
        searched = replace(pairing, purpose=SEARCH)
        is_exempt = policy.is_strict or run.plan.is_one_problem
        if not is_exempt and (early := early_rejection(searched, choice)):
            return early
        return judge(pairing, policy, inputs)

    def _why_not_passed(self, verdict: Verdict) -> tuple[OutcomeName, str] | None:
        """Returns how the run ends if the verdict did not pass, or else None."""
        if verdict.likely and verdict.chance:
            chance = likely.describe_chance(verdict.chance, self.runner.run.plan.allowed_loss)
            return "inconclusive", f"not proven, but {chance}"
        if not (failed := verdict.objection):
            return None
        reason = f"{failed.name}: {failed.reason}"
        if verdict.undecided and verdict.chance and failed.name == PROOF:
            low = likely.why_not_recommended(verdict.chance)
            reason = f"{reason}; {low}" if verdict.estimate else low
        return "inconclusive" if verdict.undecided else "rejected", reason

    # Step 3: the promotion

    def _promote(self, recorded: RecordedVerdict) -> tuple[OutcomeName, str]:
        """Promotes a finalist that passed, unless that needs a person's approval."""
        if recorded.cautions:
            return "awaiting_approval", (
                "every check passed, but only a person can promote it, after reading its warnings"
            )
        if not self.project.consent.auto_promote:
            return "awaiting_approval", "every check passed"
        runner = self.runner
        self.canary = canary_of(runner.store, runner.run.id) or promote(runner, recorded)
        if self.canary.passed:
            return "promoted", "every check passed, and so did the last trials"
        return "rejected", self.canary.reason
