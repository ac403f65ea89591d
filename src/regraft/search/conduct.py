"""The steps of one run: search, judge the one finalist, and release it if it has earned that."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

from regraft.cases.case import HELD_OUT
from regraft.cases.split import in_lane
from regraft.config.project import Project
from regraft.errors import BudgetExhausted, InputError
from regraft.files import Tree
from regraft.gates import likely
from regraft.gates.comparison import PROOF, Gate, Verdict
from regraft.gates.likely import Belief
from regraft.release.canary import canary_of, forecast
from regraft.release.promote import promote
from regraft.search import archive, examine, explain, outside, proposal, seen
from regraft.search.archive import Archive
from regraft.search.cautions import cautions
from regraft.search.dismissal import dismissal
from regraft.search.forecast import Forecast
from regraft.search.outcome import Name, Outcome
from regraft.search.proposal import BadProposal, Proposer
from regraft.search.proposers.choose import proposers_for
from regraft.search.search import Choice, search
from regraft.store import exposure, lineage
from regraft.store.steps import Steps
from regraft.store.versions import short
from regraft.trials import judging
from regraft.trials.attempts import Evaluate
from regraft.trials.bench import SEARCH, Bench
from regraft.trials.judging import Receipt
from regraft.trials.pairing import Pairing
from regraft.trials.policies import Policy, Prior, policy_for
from regraft.trials.proof import Prospect


@dataclass(frozen=True)
class Caller:
    """A Python program's own parts of the pipeline."""

    evaluate: Evaluate | None = None
    proposers: Sequence[Proposer] = ()
    identity: str = ""


@dataclass
class Conduct:
    """Each step reads what it gave from the record if it has been done, so a run can resume."""

    bench: Bench
    project: Project
    caller: Caller
    results: tuple[Path, Path] | None
    choice: Choice = field(default_factory=Choice)
    receipt: Receipt | None = None
    canary: Gate | None = None

    @property
    def policy(self) -> Policy[Any]:
        run = self.bench.run
        return policy_for(self.bench.store, run.plan, run.cases)

    def run(self, expected: Forecast, given: Tree | None) -> tuple[Name, str]:
        bench, store = self.bench, self.bench.store
        bench.most_trials = expected.trials
        limit = bench.room()
        if not bench.used and limit < expected.fewest_trials:
            raise BudgetExhausted(
                f"{limit:.0f} trials are too few for one verdict,"
                f" which needs {expected.fewest_trials}"
            )
        steps = Steps(store, bench.run.id, before=self._check_baseline)
        self.choice = Choice(**steps.next("chosen", lambda: asdict(self._choose(steps, given))))
        bench.take_in(exposure.opened(store, bench.run.id))
        if self.choice.finalist is None:
            return self._nothing_to_judge()
        if self.policy.needs_results and self.results is None:
            return "inconclusive", (
                f"the benchmark policy needs results for {short(bench.run.baseline)} (the baseline)"
                f" and {short(self.choice.finalist)} (the candidate)"
            )
        self._check_baseline()
        self.receipt = receipt = self._receipt(self.choice.finalist)
        verdict = receipt.verdict
        if verdict.likely and verdict.chance:
            return (
                "inconclusive",
                f"not proven, but {likely.told(verdict.chance, bench.run.plan.allowed_loss)}",
            )
        if failed := verdict.objection:
            reason = f"{failed.name}: {failed.reason}"
            if verdict.undecided and verdict.chance and failed.name == PROOF:
                low = likely.too_low(verdict.chance)
                reason = f"{reason}; {low}" if verdict.estimate else low
            return "inconclusive" if verdict.undecided else "rejected", reason
        if receipt.cautions:
            return "awaiting_approval", (
                "every gate passed, but only a person can promote it, after reading its warnings"
            )
        if not self.project.consent.auto_promote:
            return "awaiting_approval", "every gate passed"
        self.canary = canary_of(store, bench.run.id) or promote(bench, receipt)
        if self.canary.passed:
            return "promoted", "every gate and canary passed"
        return "rejected", self.canary.reason

    def outcome(self, name: Name, reason: str) -> Outcome:
        bench, store = self.bench, self.bench.store
        baseline = store.versions.get(bench.run.baseline)
        candidate = store.versions.get(self.choice.finalist) if self.choice.finalist else None
        is_likely = bool(self.receipt and self.receipt.verdict.likely)
        passed = name in ("promoted", "awaiting_approval") or is_likely
        shown = (candidate or baseline).id
        warnings = self.receipt.cautions if self.receipt else ()
        # A caller's own function does its own grading.
        if not passed and not self.caller.evaluate:
            warnings += explain.letter_case(bench, shown)
        return Outcome(
            name=name,
            reason=reason,
            run=bench.run.id,
            policy=bench.run.plan.policy.name,
            baseline=baseline,
            active=lineage.active(store.record, bench.run.target) or baseline.id,
            candidate=candidate,
            verdict=self.receipt.verdict if self.receipt else None,
            canary=self.canary,
            choice=self.choice,
            trials=bench.used,
            regraded=store.trials.count(bench.run.id, regraded=True),
            spend=bench.account.spent(),
            warnings=warnings,
            failure=None if passed else explain.a_failure(bench, shown),
            examined=examine.finding(bench),
            disclosed=self.receipt.disclosed if self.receipt else None,
            canary_forecast=forecast(store, bench.run, shown)
            if name == "awaiting_approval" or is_likely
            else None,
            judge=bench.run.judge,
            goal=bench.run.plan.goal,
            held_out=len(in_lane(bench.run.cases, HELD_OUT)),
            worse=explain.worse(bench, shown),
            taken=explain.taken(bench, shown),
        )

    def _check_baseline(self) -> None:
        """Nothing judged against a retired version could be promoted, so no more is spent."""
        if lineage.retired_under(self.bench.store.record, self.bench.run.id):
            raise InputError(
                f"{self.bench.run.id} has stopped, since its baseline was rolled back;"
                " the same command starts a new run from the active version"
            )

    def _choose(self, steps: Steps, given: Tree | None) -> Choice:
        bench, store, run = self.bench, self.bench.store, self.bench.run
        check = partial(examine.check, bench, self.project.left_out)
        if given is None:
            proposers = self.caller.proposers or proposers_for(bench, self.project.consent)
            earlier = Archive() if self.caller.evaluate else archive.recover(store, run)
            # An earlier release may have let through what is refused now.
            trees = {one: store.versions.get(one).files for one in (run.baseline, *earlier.parents)}
            problem = partial(proposal.target_problem, run.plan, trees[run.baseline])
            earlier = replace(
                earlier, parents=[v for v in earlier.parents if not problem(trees[v])]
            )
            choice = search(
                bench,
                steps,
                proposers,
                earlier,
                check,
                seen.before(store, run, self.project.as_is or ()),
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
        sized = search(bench, steps, (), Archive(parents=[version]), check, set())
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
        bench, store, run = self.bench, self.bench.store, self.bench.run
        if event := store.record.last(judging.VERDICT, subject=run.id):
            return Receipt.read(event)
        verdict = self._verdict(finalist).model_copy(update={"terms": run.terms})
        disclosed = outside.disclosure(store, run) if self.choice.outside else None
        found = cautions(bench, *map(store.versions.get, (run.baseline, finalist)))
        receipt = Receipt(run.id, run.baseline, finalist, verdict, disclosed, found)
        judging.write(bench, receipt, self.results or ())
        return receipt

    def _verdict(self, finalist: str) -> Verdict:
        bench, run = self.bench, self.bench.run
        policy, choice = self.policy, self.choice
        versions = bench.store.versions.get(run.baseline), bench.store.versions.get(finalist)
        pairing = Pairing(bench, *versions, judging.VERDICT)
        prior = Prior(Prospect(**choice.prospect), Belief(**choice.belief), self.results)
        if policy.needs_results:  # the other gates are on trials, and there are none
            return policy.judge(pairing, prior)
        if earlier := archive.standing_pass(
            bench.store, run, finalist, outside=self.choice.outside
        ):
            bench.progress.note(f"{short(finalist)} has had this verdict already.")
            return earlier
        bench.attempts.same_pair = archive.same_pair(bench.store, run, finalist)
        if not policy.is_strict and (early := dismissal(replace(pairing, purpose=SEARCH), choice)):
            return early
        return judging.judge(pairing, policy, prior)
