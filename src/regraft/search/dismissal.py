"""A verdict from development cases alone, where held-out ones would be spent for nothing."""

from regraft.gates.comparison import Gate, Verdict
from regraft.gates.statistics import lane_scores, points
from regraft.gates.thresholds import Thresholds
from regraft.search import explain
from regraft.search.search import Choice
from regraft.trials import judging
from regraft.trials.pairing import Pairing


def dismissal(searched: Pairing, choice: Choice) -> Verdict | None:
    run = searched.bench.run
    if not (failed := _failed(searched, choice)):
        return None
    met = [pair.case for pair in searched.pairs(run.cases) if pair.baseline and pair.candidate]
    lanes = lane_scores(searched.comparison(met, 1))
    return Verdict(gates=tuple(failed), lanes=lanes)


def _failed(searched: Pairing, choice: Choice) -> list[Gate]:
    policy = searched.bench.run.plan.policy
    if not choice.tried or (isinstance(policy, Thresholds) and policy.strict):
        return []
    trials = explain.development_trials(searched.bench, searched.candidate.id)
    if all(trial.crashed for _, trial in trials):
        return [Gate(name="execution", passed=False, reason="it crashes on every development case")]
    # These come first, since they often say why there was no gain.
    failed = [gate for gate in judging.replay_gates(searched) if not gate.passed]
    # A person's own edit may be meant for cases unlike these, so it need not gain on them.
    if choice.gain <= 0 and choice.proposals:
        reason = f"the best of {choice.tried} tried is {points(choice.gain)} on development cases"
        failed.append(Gate(name="development_lift", passed=False, reason=reason))
    elif choice.lost:
        reason = f"it loses solved development cases: {', '.join(choice.lost[:5])}"
        failed.append(Gate(name="retention", passed=False, reason=reason))
    return failed
