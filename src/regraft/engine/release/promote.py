"""Makes a version active, once its verdict and its canary have passed.

The canary is a last set of trials, which the policy chooses, just before the version goes live.
"""

from dataclasses import dataclass

from regraft.engine.policies import CANARY, policy_for
from regraft.engine.run import Run
from regraft.engine.target import Target
from regraft.engine.trials.pairing import Pairing
from regraft.engine.trials.runner import SEARCH, VERDICT, TrialRunner, open_runner
from regraft.engine.verdict import RecordedVerdict, last_verdict
from regraft.errors import Fault, InputError
from regraft.gates import untested
from regraft.gates.comparison import Gate
from regraft.models import meter
from regraft.progress import Progress
from regraft.store import events, lineage
from regraft.store.releases import Releases
from regraft.store.store import Store
from regraft.store.versions import short
from regraft.wording import counted, priced

FEW_TRIALS = 20


@dataclass(frozen=True)
class CanaryForecast:
    """What the canary will cost."""

    trials: int  # at most
    model_usd: float | None  # at what the verdict's trials cost

    def __str__(self) -> str:
        trials, cost = counted(self.trials, "trial"), priced(self.model_usd)
        last = "a few last trials" if self.trials <= FEW_TRIALS else "a last check"
        return f"Promoting runs {last} first: at most {trials}, and {cost} for models."


def canary(pairing: Pairing) -> Gate:
    runner = pairing.runner
    if runner.run.plan.target.needs_caller and not runner.has_caller:
        reason = "not checked: only the Python program that made it can run it"
        return Gate(name=CANARY, passed=True, reason=reason)
    return policy_for(runner.store, runner.run.plan, runner.run.cases).canary(pairing)


def canary_forecast(store: Store, run: Run, candidate: str) -> CanaryForecast:
    trials = policy_for(store, run.plan, run.cases).canary_trials()
    if not run.plan.trying(run.plan.target).models():
        return CanaryForecast(trials, 0.0)
    judged = store.trials.finished(run.id, VERDICT, candidate, run.grader_id)
    judged = judged or store.trials.finished(None, SEARCH, candidate, run.grader_id)
    each = meter.mean_cost([trial.model_usd for own in judged.values() for trial in own])
    return CanaryForecast(trials, each and trials * each)


def canary_of(store: Store, run: str) -> Gate | None:
    """Returns the result of the run's last canary, or None if it has had none."""
    done = store.record.last(events.CANARY, subject=run)
    return (
        Gate(name=CANARY, passed=done.body["passed"], reason=done.body["reason"]) if done else None
    )


def approve(
    store: Store, version: str, progress: Progress, *, accept: str | None = None
) -> Gate | None:
    """Promotes a version that a person approves. `accept` is its label, if it has no proof.

    Returns the canary's result, or None if the version is already active.
    """
    with store.control(target_of_version(store, version)):
        return _approve(store, version, progress, accept)


def approve_as_controller(store: Store, version: str, progress: Progress) -> Gate | None:
    """Promotes a version automatically, unless it has warnings that a person must see."""
    recorded = last_verdict(store, version)
    return None if recorded and recorded.cautions else _approve(store, version, progress, None)


def _approve(store: Store, version: str, progress: Progress, accept: str | None) -> Gate | None:
    if lineage.active(store.record, target_of_version(store, version)) == version:
        return None
    recorded = last_verdict(store, version)
    if recorded is None:
        raise InputError(
            f"{short(version)} has not been judged;"
            f" judge it with `regraft evolve CONFIG --candidate {short(version)}`"
        )
    if objection := objection_to(store, recorded, accept=accept):
        raise InputError(f"{short(version)} cannot be promoted: {objection}")
    for caution in recorded.cautions:
        progress.warn(caution)
    run = Run.load(store, recorded.run)
    if not run.plan.target.needs_caller:  # or no trial can run here
        progress.note(str(canary_forecast(store, run, version)))
    with open_runner(store, run, progress) as runner:
        return promote(runner, recorded, accept=accept)


def target_of_version(store: Store, version: str) -> str:
    recorded = last_verdict(store, version)
    if recorded is None:
        return store.versions.target(version)
    return lineage.target_of_run(store.record, recorded.run)


def objection_to(
    store: Store, recorded: RecordedVerdict, *, accept: str | None = None
) -> str | None:
    """Returns why the verdict's candidate cannot be promoted, or None."""
    verdict = recorded.verdict
    if verdict.likely and not accept:
        return "it is likely, and not proven; to take it all the same, add --accept likely"
    is_untested = _is_untested(store, recorded)
    if is_untested and accept != untested.LABEL:
        return "it has no evidence of a gain; to take it all the same, add --accept untested"
    if not (verdict.likely or is_untested) and (failed := verdict.objection):
        return f"it failed {failed.name} ({failed.reason}), and approval never overrides a gate"
    if (last := store.record.last(events.CANARY, subject=recorded.run)) and not last.body["passed"]:
        return f"it failed a canary ({last.body['reason']}), and approval never overrides a gate"
    target = lineage.target_of_run(store.record, recorded.run)
    if lineage.active(store.record, target) != recorded.baseline:
        return (
            f"it was judged against {short(recorded.baseline)}, which is no longer active; judge it"
            f" again with `regraft evolve CONFIG --candidate {short(recorded.candidate)}`"
        )
    return None


def _is_untested(store: Store, recorded: RecordedVerdict) -> bool:
    if not untested.is_acceptable(recorded.verdict):
        return False
    return Target.load(store.versions.get(recorded.candidate).harness).has_replays


def promote(runner: TrialRunner, recorded: RecordedVerdict, *, accept: str | None = None) -> Gate:
    """Runs the canary, and activates the candidate if it passes. Returns the canary's result."""
    store = runner.store
    baseline, candidate = map(store.versions.get, (recorded.baseline, recorded.candidate))
    # A version that comes back after a rollback needs canaries of its own.
    attempt = len(list(store.record.events(events.CANARY, subject=recorded.run))) + 1
    gate = canary(Pairing(runner, baseline, candidate, f"{CANARY} {attempt}"))
    with store.transaction():
        # A rollback does not wait for the controller, so one may have come during the canaries.
        if objection := objection_to(store, recorded, accept=accept):
            raise InputError(f"{short(candidate.id)} cannot be promoted: {objection}")
        if runner.env.stopped:
            raise Fault(f"the run was stopped before {short(candidate.id)} was promoted")
        store.seal()
        store.record.append(
            events.CANARY,
            recorded.run,
            version=candidate.id,
            passed=gate.passed,
            reason=gate.reason,
        )
        if gate.passed:
            Releases(store).activate(
                runner.run.target,
                candidate.id,
                evidence=recorded.verdict.earned or accept,
                terms=recorded.verdict.terms,
                run=recorded.run,
            )
    return gate
