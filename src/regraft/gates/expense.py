"""Gates on what a version costs: in tokens, money, time or length."""

import math
from collections.abc import Sequence
from typing import Literal

from regraft.gates.comparison import Comparison, Gate, Pair
from regraft.gates.statistics import ROUNDING, chance_of_heads
from regraft.trial import Trial
from regraft.wording import figure

# Smaller differences in time are the machine's, not the candidate's.
NEGLIGIBLE_SECONDS = 0.05
SMALLEST_SAVING = 0.05
BY_CHANCE = 0.025

Goal = Literal["score", "tokens", "cost", "time", "length"]
CACHED = ("cost", "time")  # what a cache or a warm-up saves whichever version comes second
UNITS: dict[Goal, str] = {
    "tokens": "tokens a trial",
    "cost": "USD a trial",
    "time": "seconds a trial",
    "length": "bytes",
}


def amounts(
    goal: Goal, pairs: Sequence[Pair], lengths: tuple[int, int]
) -> list[tuple[float, float]]:
    """What each version takes on each case, where both are known. A crash is no saving."""
    if goal == "length":
        return [lengths]

    def each(trials: Sequence[Trial]) -> float | None:
        field = {"tokens": "tokens", "cost": "model_usd", "time": "seconds"}[goal]
        values = [getattr(trial, field) for trial in trials if not trial.crashed]
        return _mean(values) if values and None not in values else None

    both = ((each(pair.baseline), each(pair.candidate)) for pair in pairs)
    return [(before, after) for before, after in both if before is not None and after is not None]


def means(taken: Sequence[tuple[float, float]]) -> tuple[float, float]:
    before, after = zip(*taken or [(0, 0)], strict=True)
    return _mean(before), _mean(after)


def saved(taken: Sequence[tuple[float, float]]) -> float:
    before, after = means(taken)
    return 1 - after / before if before else 0.0


def amount(goal: Goal, value: float) -> str:
    return f"{figure(value)} {UNITS[goal]}"


def told(goal: Goal, before: float, after: float) -> str:
    return f"{figure(before)} to {amount(goal, after)}"


def saving(goal: Goal, comparison: Comparison) -> Gate:
    pairs = comparison.timed if goal in CACHED else comparison.pairs
    if not (taken := amounts(goal, pairs, comparison.lengths)):
        why = "the server reports no usage" if pairs else "no trial was left to measure it"
        return Gate(name="saving", passed=False, reason=f"unknown: {why}")
    less, more = sum(b > a for b, a in taken), sum(b < a for b, a in taken)
    reason = told(goal, *means(taken))
    if saved(taken) < SMALLEST_SAVING:
        reason += f"; it needs to save {SMALLEST_SAVING:.0%}"
    elif less < len(taken) and chance_of_heads(less, more) > BY_CHANCE:
        reason += f"; less on only {less} of {len(taken)} cases, which may be chance"
    else:
        return Gate(name="saving", passed=True, reason=reason)
    return Gate(name="saving", passed=False, reason=reason)


def cost(pairs: Sequence[Pair], multiplier: float, usd_per_second: float) -> Gate:
    """Cost per success: in money, or in tokens where a model has no known price."""
    before, after = _sides(pairs)
    if all(trial.model_usd is not None for trial in before + after):
        seconds = [_mean([trial.seconds for trial in side]) for side in (before, after)]
        if seconds[1] - seconds[0] < NEGLIGIBLE_SECONDS:
            seconds[1] = min(seconds)
        unit = "USD"
        costs = [
            _mean([trial.model_usd or 0.0 for trial in side]) + usd_per_second * time
            for side, time in zip((before, after), seconds, strict=True)
        ]
    elif all(trial.tokens is not None for trial in before + after):
        unit = "tokens"
        costs = [_mean([trial.tokens or 0 for trial in side]) for side in (before, after)]
    else:
        return Gate(name="cost", passed=False, reason="unknown: the server reports no usage")
    rates = [_mean([trial.score for trial in side]) for side in (before, after)]
    if not rates[1]:
        return Gate(name="cost", passed=False, reason="the candidate has no success to price")
    now = costs[1] / rates[1]
    if not rates[0]:
        reason = f"{now:.3g} {unit} per success; the baseline has no success to compare"
        return Gate(name="cost", passed=True, reason=reason)
    return ratio("cost", costs[0] / rates[0], now, multiplier, f"{unit} per success")


def latency(pairs: Sequence[Pair], multiplier: float) -> Gate:
    before, after = (percentile_95([trial.seconds for trial in side]) for side in _sides(pairs))
    what = "seconds at the 95th percentile"
    return ratio("latency", before, after, multiplier, what, slack=NEGLIGIBLE_SECONDS)


def ratio(
    name: str, before: float, after: float, multiplier: float, what: str, slack: float = 0.0
) -> Gate:
    return Gate(
        name=name,
        passed=after <= before * multiplier * (1 + ROUNDING) or after - before < slack,
        reason=f"{before:.3g} to {after:.3g} {what}; {multiplier:g} times is the limit",
    )


def percentile_95(values: Sequence[float]) -> float:
    return sorted(values)[math.ceil(0.95 * len(values)) - 1]


def _sides(pairs: Sequence[Pair]) -> tuple[list[Trial], list[Trial]]:
    """As many trials of one version as of the other, so that every case weighs the same."""
    both = [two for pair in pairs for two in zip(pair.baseline, pair.candidate, strict=False)]
    return [before for before, _ in both], [after for _, after in both]


def _mean(values: Sequence[float]) -> float:
    return sum(values) / len(values)
