"""The last trials before a version goes live."""

from dataclasses import dataclass

from regraft.cases.case import DEVELOPMENT, HELD_OUT
from regraft.config.plan import CallbackHarness
from regraft.gates.comparison import Gate
from regraft.gates.thresholds import Thresholds
from regraft.store.lineage import CANARY
from regraft.store.store import Store
from regraft.trials import judging, proof
from regraft.trials.bench import SEARCH
from regraft.trials.pairing import Pairing
from regraft.trials.run import Run
from regraft.wording import counted, priced


@dataclass(frozen=True)
class CanaryForecast:
    trials: int  # at most
    model_usd: float | None  # at what the verdict's trials cost

    def __str__(self) -> str:
        trials, cost = counted(self.trials, "trial"), priced(self.model_usd)
        return f"Promoting runs canaries first: at most {trials}, and {cost} for models."


def canary(pairing: Pairing) -> Gate:
    policy = pairing.bench.run.plan.policy
    if isinstance(pairing.bench.run.plan.harness, CallbackHarness) and not pairing.bench.has_caller:
        reason = "not checked: only the Python program that made it can run it"
        return Gate(name=CANARY, passed=True, reason=reason)
    if isinstance(policy, Thresholds):
        return _judge_again(pairing, policy)
    return _smoke(pairing)


def forecast(store: Store, run: Run, candidate: str) -> CanaryForecast:
    policy = run.plan.policy
    if isinstance(policy, Thresholds):
        trials = 2 * policy.repeats * len(run.cases) * policy.canaries
    else:
        trials = proof.CANARY_CASES + sum(c.guard and c.lane != HELD_OUT for c in run.cases)
    if not run.plan.trying(run.plan.harness).models():
        return CanaryForecast(trials, 0.0)
    judged = store.trials.finished(run.id, judging.VERDICT, candidate, run.grader_id)
    judged = judged or store.trials.finished(None, SEARCH, candidate, run.grader_id)
    costs = [trial.model_usd for own in judged.values() for trial in own]
    known = [cost for cost in costs if cost is not None]
    return CanaryForecast(trials, trials * sum(known) / len(known) if known else None)


def canary_of(store: Store, run: str) -> Gate | None:
    """How the run's canaries last went."""
    done = store.record.last(CANARY, subject=run)
    return (
        Gate(name=CANARY, passed=done.body["passed"], reason=done.body["reason"]) if done else None
    )


def _judge_again(pairing: Pairing, policy: Thresholds) -> Gate:
    for number in range(1, policy.canaries + 1):
        again = Pairing(
            pairing.bench, pairing.baseline, pairing.candidate, f"{pairing.purpose}.{number}"
        )
        verdict = judging.by_thresholds(again, policy, f"Canary {number} of {policy.canaries}")
        if failed := [f"{gate.name}: {gate.reason}" for gate in verdict.gates if not gate.passed]:
            return Gate(name=CANARY, passed=False, reason=f"canary {number}, {'; '.join(failed)}")
    return Gate(
        name=CANARY, passed=True, reason=f"every gate held in each canary ({policy.canaries})"
    )


def _smoke(pairing: Pairing) -> Gate:
    """Does the candidate still run, and keep its guards? No held-out case is spent on this."""
    bench, candidate = pairing.bench, pairing.candidate
    searched = bench.finished(candidate.id, SEARCH)
    judged = bench.finished(candidate.id, judging.VERDICT)
    guards = [
        case
        for case in bench.run.cases
        if case.guard and case.lane != HELD_OUT
        if (known := judged[case.digest] or searched[case.digest]) and all(t.solved for t in known)
    ]
    ran_well = [
        case
        for case in bench.run.cases
        if case.lane == DEVELOPMENT
        and not case.guard
        and searched[case.digest]
        and not any(trial.crashed for trial in searched[case.digest])
    ][: proof.CANARY_CASES]
    bench.progress.stage("Canary", len(guards) + len(ran_well))
    trials = list(bench.trials([(candidate, c, 0) for c in (*guards, *ran_well)], pairing.purpose))
    lost = sum(not trial.solved for trial in trials[: len(guards)])
    crashes = sum(trial.crashed for trial in trials[len(guards) :])
    return Gate(
        name=CANARY,
        passed=not lost and 2 * crashes <= len(ran_well),
        reason=f"crashed on {crashes} of {len(ran_well)} development cases"
        + (f", and lost {lost} of {len(guards)} guards" if guards else ""),
    )
