"""Takes a project through one run, from its checks to its outcome.

The steps of one run: search, judge the one finalist, and release it if it has earned that.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

from regraft.cases.case import HELD_OUT
from regraft.cases.split import in_lane
from regraft.engine import explain
from regraft.engine.cautions import cautions
from regraft.engine.forecast import Forecast, forecast
from regraft.engine.lanes import withhold
from regraft.engine.outcome import Name, Outcome
from regraft.engine.policies import Policy, Prior, policy_class, policy_for
from regraft.engine.project import Consent, Project
from regraft.engine.proof import Prospect
from regraft.engine.proposers import proposal
from regraft.engine.proposers.choose import proposers_for
from regraft.engine.proposers.proposal import BadProposal, Proposer
from regraft.engine.release.promote import canary_forecast, canary_of, promote
from regraft.engine.run import Run
from regraft.engine.search import archive
from regraft.engine.search.archive import Archive
from regraft.engine.search.search import Choice, dismissal, search
from regraft.engine.start import check_project, check_search, disclosure, draft, read, start
from regraft.engine.trials.pairing import Pairing
from regraft.engine.trials.runner import SEARCH, VERDICT, Evaluate, TrialRunner, open_runner
from regraft.engine.verdict import Receipt, judge, write
from regraft.errors import BudgetExhausted, DayExhausted, InputError
from regraft.files import Tree
from regraft.gates import likely
from regraft.gates.comparison import PROOF, Gate, Verdict
from regraft.gates.likely import Belief
from regraft.progress import Progress
from regraft.sandbox.workers import Placement
from regraft.store import budgets, events, exposure, lineage
from regraft.store.ledger import DAY
from regraft.store.steps import Steps
from regraft.store.store import Store, open_store, scratch_copy
from regraft.store.versions import short


@dataclass(frozen=True)
class Caller:
    """A Python program's own parts of the pipeline."""

    evaluate: Evaluate | None = None
    proposers: Sequence[Proposer] = ()
    identity: str = ""


@dataclass
class RunSteps:
    """Each step reads what it gave from the record if it has been done, so a run can resume."""

    runner: TrialRunner
    project: Project
    caller: Caller
    results: tuple[Path, Path] | None
    choice: Choice = field(default_factory=Choice)
    receipt: Receipt | None = None
    canary: Gate | None = None

    @property
    def policy(self) -> Policy[Any]:
        run = self.runner.run
        return policy_for(self.runner.store, run.plan, run.cases)

    def run(self, expected: Forecast, given: Tree | None) -> tuple[Name, str]:
        runner, store = self.runner, self.runner.store
        runner.most_trials = expected.trials
        limit = runner.room()
        if not runner.used and limit < expected.fewest_trials:
            raise BudgetExhausted(
                f"{limit:.0f} trials are too few for one verdict,"
                f" which needs {expected.fewest_trials}"
            )
        steps = Steps(store, runner.run.id, before=self._check_baseline)
        self.choice = Choice(
            **steps.next(events.CHOSEN, lambda: self._choose(steps, given).stored())
        )
        runner.take_in(exposure.opened(store, runner.run.id))
        if self.choice.finalist is None:
            return self._nothing_to_judge()
        if self.policy.needs_results and self.results is None:
            return "inconclusive", (
                f"the benchmark policy needs results for {short(runner.run.baseline)}"
                f" (the baseline) and {short(self.choice.finalist)} (the candidate)"
            )
        self._check_baseline()
        self.receipt = receipt = self._receipt(self.choice.finalist)
        verdict = receipt.verdict
        if verdict.likely and verdict.chance:
            return (
                "inconclusive",
                "not proven, but "
                + likely.describe_chance(verdict.chance, runner.run.plan.allowed_loss),
            )
        if failed := verdict.objection:
            reason = f"{failed.name}: {failed.reason}"
            if verdict.undecided and verdict.chance and failed.name == PROOF:
                low = likely.why_not_recommended(verdict.chance)
                reason = f"{reason}; {low}" if verdict.estimate else low
            return "inconclusive" if verdict.undecided else "rejected", reason
        if receipt.cautions:
            return "awaiting_approval", (
                "every gate passed, but only a person can promote it, after reading its warnings"
            )
        if not self.project.consent.auto_promote:
            return "awaiting_approval", "every gate passed"
        self.canary = canary_of(store, runner.run.id) or promote(runner, receipt)
        if self.canary.passed:
            return "promoted", "every gate and canary passed"
        return "rejected", self.canary.reason

    def outcome(self, name: Name, reason: str) -> Outcome:
        runner, store = self.runner, self.runner.store
        baseline = store.versions.get(runner.run.baseline)
        candidate = store.versions.get(self.choice.finalist) if self.choice.finalist else None
        is_likely = bool(self.receipt and self.receipt.verdict.likely)
        passed = name in ("promoted", "awaiting_approval") or is_likely
        shown = (candidate or baseline).id
        warnings = self.receipt.cautions if self.receipt else ()
        # A caller's own function does its own grading.
        if not passed and not self.caller.evaluate:
            warnings += explain.letter_case(runner, shown)
        return Outcome(
            name=name,
            reason=reason,
            run=runner.run.id,
            policy=runner.run.plan.policy.name,
            baseline=baseline,
            active=lineage.active(store.record, runner.run.target) or baseline.id,
            candidate=candidate,
            verdict=self.receipt.verdict if self.receipt else None,
            canary=self.canary,
            choice=self.choice,
            trials=runner.used,
            regraded=store.trials.count(runner.run.id, regraded=True),
            spend=runner.account.spent(),
            warnings=warnings,
            failure=None if passed else explain.a_failure(runner, shown),
            examined=explain.finding(runner),
            disclosed=self.receipt.disclosed if self.receipt else None,
            canary_forecast=canary_forecast(store, runner.run, shown)
            if name == "awaiting_approval" or is_likely
            else None,
            judge=runner.run.judge,
            goal=runner.run.plan.goal,
            held_out=len(in_lane(runner.run.cases, HELD_OUT)),
            worse=explain.worse(runner, shown),
            taken=explain.taken(runner, shown),
        )

    def _check_baseline(self) -> None:
        """Nothing judged against a retired version could be promoted, so no more is spent."""
        if lineage.retired_under(self.runner.store.record, self.runner.run.id):
            raise InputError(
                f"{self.runner.run.id} has stopped, since its baseline was rolled back;"
                " the same command starts a new run from the active version"
            )

    def _choose(self, steps: Steps, given: Tree | None) -> Choice:
        runner, store, run = self.runner, self.runner.store, self.runner.run
        check = partial(explain.check, runner, self.project.left_out)
        if given is None:
            proposers = self.caller.proposers or proposers_for(runner, self.project.consent)
            earlier = Archive() if self.caller.evaluate else archive.recover(store, run)
            # An earlier release may have let through what is refused now.
            trees = {one: store.versions.get(one).files for one in (run.baseline, *earlier.parents)}
            problem = partial(proposal.target_problem, run.plan, trees[run.baseline])
            earlier = replace(
                earlier, parents=[v for v in earlier.parents if not problem(trees[v])]
            )
            choice = search(
                runner,
                steps,
                proposers,
                earlier,
                check,
                archive.before(store, run, self.project.as_is or ()),
            )
            if self.project.proposes_on_host:
                return replace(choice, outside=True, belief=asdict(Belief()))
            return choice
        baseline = store.versions.get(run.baseline)
        try:
            proposal.check(run.plan, baseline.files, given, proposal.details_of(run, store))
        except BadProposal as problem:
            return Choice(outside=True, refusals=[f"against {short(baseline.id)}, {problem}"])
        version = store.versions.put(given, baseline.harness, baseline.id).id
        if not self.policy.tries_first:
            return Choice(finalist=version, outside=True)
        # Its development results shape the test; whatever they are, it was sent to be judged.
        sized = search(runner, steps, (), Archive(parents=[version]), check, set())
        return replace(sized, finalist=version, outside=True, belief=asdict(Belief()))

    def _nothing_to_judge(self) -> tuple[Name, str]:
        choice = self.choice
        if choice.exhausted:
            raise BudgetExhausted(choice.exhausted)
        if choice.perfect:
            return (
                "inconclusive",
                "the baseline solves every development case; add some that it fails",
            )
        if not choice.refusals:
            raise BudgetExhausted(
                "once the verdict's share is kept back, no trial is left to search"
            )
        if not choice.proposals:
            return "rejected", choice.refusals[-1]
        return "inconclusive", f"no proposal could be tried; of the last one, {choice.refusals[-1]}"

    def _receipt(self, finalist: str) -> Receipt:
        runner, store, run = self.runner, self.runner.store, self.runner.run
        if event := store.record.last(events.VERDICT, subject=run.id):
            return Receipt.read(event)
        verdict = self._verdict(finalist).model_copy(update={"terms": run.terms})
        disclosed = disclosure(store, run) if self.choice.outside else None
        found = cautions(runner, *map(store.versions.get, (run.baseline, finalist)))
        receipt = Receipt(run.id, run.baseline, finalist, verdict, disclosed, found)
        write(runner, receipt, self.results or ())
        return receipt

    def _verdict(self, finalist: str) -> Verdict:
        runner, run = self.runner, self.runner.run
        policy, choice = self.policy, self.choice
        versions = runner.store.versions.get(run.baseline), runner.store.versions.get(finalist)
        pairing = Pairing(runner, *versions, VERDICT)
        prior = Prior(Prospect(**choice.prospect), Belief(**choice.belief), self.results)
        if policy.needs_results:  # the other gates are on trials, and there are none
            return policy.judge(pairing, prior)
        if earlier := archive.standing_pass(
            runner.store, run, finalist, outside=self.choice.outside
        ):
            runner.progress.note(f"{short(finalist)} has had this verdict already.")
            return earlier
        runner.attempts.same_pair = archive.same_pair(runner.store, run, finalist)
        if not policy.is_strict and (early := dismissal(replace(pairing, purpose=SEARCH), choice)):
            return early
        return judge(pairing, policy, prior)


class Watcher(Progress):
    def planned(self, forecast: Forecast) -> None:
        """A run is about to spend."""

    def began(self, stop: Callable[[], None]) -> None:
        """From any thread, `stop` ends this run's trials and model calls, and nothing else."""

    def ended(self, outcome: Outcome) -> None:
        """One of a campaign's runs has ended."""


class Controller:
    """The one process that runs a project's searches in its store."""

    def __init__(
        self, store: Store, project: Project, watcher: Watcher, caller: Caller, placement: Placement
    ) -> None:
        self.store, self.project, self.watcher = store, project, watcher
        self._caller, self._placement = caller, placement

    def begin(self, given: Tree | None = None) -> Run:
        return start(self.store, self.project, given, self._caller.identity, self.watcher)

    def finish(
        self, run: Run, given: Tree | None = None, results: tuple[Path, Path] | None = None
    ) -> Outcome:
        store, watcher, paused = self.store, self.watcher, False
        expected = forecast(
            store, run, self.project.files, given_proposer=bool(self._caller.proposers)
        )
        if store.record.last(events.TESTED, subject=run.id) is None:
            watcher.planned(expected)
        with open_runner(
            store, run, watcher, self._caller.evaluate, None, self._placement
        ) as runner:
            watcher.began(runner.env.stop)
            conduct = RunSteps(runner, self.project, self._caller, results)
            try:
                name, reason = conduct.run(expected, given)
            except BudgetExhausted as error:
                name, reason = "budget_exhausted", f"{error}; raise the budget"
            except DayExhausted as error:
                name, reason, paused = "budget_exhausted", str(error), True
        outcome = replace(conduct.outcome(name, reason), paused=paused)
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


@contextmanager
def control(
    project: Project, watcher: Watcher, placement: Placement, caller: Caller | None = None
) -> Iterator[Controller]:
    check_project(project)
    with (
        open_store(project.store, create=True) as store,
        store.lock("controller"),
        store.control(project.target),
    ):
        if project.day_limit is not None:
            budgets.limit(store, DAY, project.day_limit.caps())
        project = withhold(store, project, watcher)
        yield Controller(store, project, watcher, caller or Caller(), placement)


def evolve(
    project: Project,
    watcher: Watcher,
    *,
    candidate: str | None = None,
    results: tuple[Path, Path] | None = None,
    caller: Caller | None = None,
    placement: Placement | None = None,
) -> Outcome:
    """`candidate` names a folder or a version to judge, in place of a search.

    `results` are another runner's result files for the baseline and that candidate.
    """
    if results and (candidate is None or not policy_class(project.plan).needs_results):
        raise InputError("--results needs --candidate and --policy benchmark; add them")
    if candidate is not None:
        project = replace(project, plan=project.plan.without_proposers())
    elif not (caller and caller.proposers):
        check_search(project)
    with control(project, watcher, placement or Placement(), caller) as controller:
        given = None if candidate is None else read(controller.store, controller.project, candidate)
        return controller.finish(controller.begin(given), given, results)


def preview(project: Project, progress: Progress, candidate: str | None = None) -> Forecast:
    """The forecast of the run that would start now. It leaves no trace."""
    if candidate is not None:
        project = replace(project, plan=project.plan.without_proposers())
    try:
        check_project(replace(project, consent=Consent(source_access=True)))
    except InputError as error:
        progress.warn(f"This run could not start yet: {error}")
    with scratch_copy(project.store) as store:
        project = withhold(store, project, progress)
        run, _ = draft(store, project, None, progress)
        run = run if candidate is None else replace(run, spare=frozenset())
        return forecast(store, run, project.files)
