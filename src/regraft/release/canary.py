"""The last trials before a version goes live."""

from dataclasses import dataclass

from regraft.gates.comparison import Gate
from regraft.store.lineage import CANARY
from regraft.store.store import Store
from regraft.trials import judging
from regraft.trials.bench import SEARCH
from regraft.trials.pairing import Pairing
from regraft.trials.policies import policy_for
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
    bench = pairing.bench
    if bench.run.plan.target.needs_caller and not bench.has_caller:
        reason = "not checked: only the Python program that made it can run it"
        return Gate(name=CANARY, passed=True, reason=reason)
    return policy_for(bench.store, bench.run.plan, bench.run.cases).canary(pairing)


def forecast(store: Store, run: Run, candidate: str) -> CanaryForecast:
    trials = policy_for(store, run.plan, run.cases).canary_trials()
    if not run.plan.trying(run.plan.target).models():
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
