"""A verdict from development cases alone, where held-out ones would be spent for nothing."""

from regraft.gates.comparison import Gate, Verdict
from regraft.gates.statistics import lane_scores, lift, points
from regraft.search import explain
from regraft.search.search import Choice
from regraft.trials import judging
from regraft.trials.pairing import Pairing
from regraft.wording import counted

UNMOVED, TELLING = 3, 16


def dismissal(searched: Pairing, choice: Choice) -> Verdict | None:
    run = searched.bench.run
    if not (failed := _failed(searched, choice)):
        return None
    met = [pair.case for pair in searched.met(run.cases)]
    lanes = lane_scores(searched.comparison(met, 1))
    return Verdict(gates=tuple(failed), lanes=lanes)


def _failed(searched: Pairing, choice: Choice) -> list[Gate]:
    if not choice.tried:
        return []
    trials = explain.development_trials(searched.bench, searched.candidate.id)
    if all(trial.crashed for _, trial in trials):
        return [Gate(name="execution", passed=False, reason="it crashes on every development case")]
    reason = _no_gain(searched, choice)
    # These come first, since they often say why there was no gain.
    gates = judging.shared_gates(searched, with_judge=not (reason or choice.lost))
    failed = [gate for gate in gates if not gate.passed]
    if reason:
        failed.append(Gate(name="development_lift", passed=False, reason=reason))
    elif choice.lost:
        reason = f"it loses solved development cases: {', '.join(choice.lost[:5])}"
        failed.append(Gate(name="retention", passed=False, reason=reason))
    return failed


def _no_gain(searched: Pairing, choice: Choice) -> str | None:
    plan, pairs = searched.bench.run.plan, searched.met(searched.bench.run.cases)
    best = f"the best of {choice.tried} tried"
    if plan.goal != "score":
        if choice.meets_goal or choice.lost or not choice.proposals:
            return None
        return f"none of the {choice.tried} tried saves enough while scoring well enough"
    unchanged = pairs and not any(pair.change for pair in pairs)
    if unchanged and choice.proposals and (choice.gain <= 0 or len(pairs) >= TELLING):
        return f"{best} changed no score, on {counted(len(pairs), 'development case')}"
    # A person's own edit may be meant for cases unlike these, so it need not gain on them.
    failing = sum(not pair.candidate[0].solved for pair in pairs)
    if unchanged and not choice.proposals and failing >= UNMOVED:
        return (
            f"it changed no score on {len(pairs)} development cases, and still fails {failing}; to"
            " have it tested, add a development case that it mends"
        )
    # Among a few cases, all that it mends may be ones that its proposer saw.
    if (
        choice.gain <= 0
        and choice.proposals
        and not (len(pairs) < TELLING and pairs and lift(pairs) > 0)
    ):
        return f"{best} is {points(choice.gain)} on development cases"
    return None
