"""Checks that a comparison was a controlled experiment, and that it shows a large enough gain."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

import numpy as np
from pydantic import Field

from regraft.gates import betting, expense, paired
from regraft.gates.betting import Design
from regraft.gates.comparison import Gate, Pair, Verdict
from regraft.gates.statistics import points
from regraft.settings import Settings
from regraft.trial import Trial

Axis = Literal["artifact", "model", "proposer"]
Metric = Literal["score", "success", "tokens", "cost", "time"]


class Measurement(Settings):
    """The settings of the check.

    In `shadow` mode the finding is only recorded, `advisory` also shows it, and `required` makes it
    a gate.
    """

    mode: Literal["off", "shadow", "advisory", "required"] = "off"
    minimum_effect: float = Field(default=0.02, ge=0, le=1)
    minimum_cases: int = Field(default=10, ge=1)
    # These two are left out at their defaults, which stored plans had before there was a choice.
    primary_metric: Metric = Field(default="score", exclude_if=lambda name: name == "score")
    confidence_level: float = Field(
        default=0.95, ge=0.5, le=0.9999, exclude_if=lambda level: level == 0.95
    )


def axes(files_differ: bool, before: Mapping[str, Any], after: Mapping[str, Any]) -> list[str]:
    """Returns what differs between two versions.

    That is "artifact" for their files, then the keys of their settings.
    """
    differing = sorted(key for key in {*before, *after} if before.get(key) != after.get(key))
    return ["artifact", *differing] if files_differ else differing


def assess(
    settings: Measurement,
    declared: Axis,
    differing: Sequence[str],
    pairs: Sequence[Pair],
    design: Design | None = None,
) -> Gate:
    """Passes if only the `declared` axis differs, and the interval starts at the minimum effect.

    If a sequential test ran the pairs, `design` is its design, and they are in its order.
    """
    metric, confidence = settings.primary_metric, settings.confidence_level
    trials = [trial for pair in pairs for trial in (*pair.baseline, *pair.candidate)]
    if list(differing) != [declared]:
        reason = (
            f"only the {declared} may differ, but what does is: {', '.join(differing) or 'nothing'}"
        )
    elif len(pairs) < settings.minimum_cases:
        reason = f"fewer than {settings.minimum_cases} held-out cases were measured"
    elif any(t.tokens is None or (metric == "cost" and t.model_usd is None) for t in trials):
        reason = "some trials' usage is unknown"
    else:
        gains, level = np.array([_gain(metric, pair) for pair in pairs]), (1 - confidence) / 2
        low = betting.lower_end(design, gains, level) if design else paired.lower_end(gains, level)
        low = min(low, float(gains.mean()))
        if metric not in ("score", "success"):  # a few large cases may outweigh the rest
            low = min(low, expense.saved(expense.amounts(metric, pairs, (0, 0))))
        needed = _described(metric, settings.minimum_effect)
        return Gate(
            name="measurement",
            passed=low >= settings.minimum_effect,
            reason=f"the {declared} alone gives at least {_described(metric, low)}, with"
            f" {confidence * 100:g}% confidence; needs {needed}",
        )
    return Gate(name="measurement", passed=False, reason=reason)


def _gain(metric: Metric, pair: Pair) -> float:
    """Returns the candidate's gain on one case, from -1 to 1.

    A saving is a share of the larger of the two amounts, which keeps it in that range.
    """
    if metric == "score":
        return pair.difference
    if metric == "success":
        return _share_solved(pair.candidate) - _share_solved(pair.baseline)
    if not (amounts := expense.amounts(metric, [pair], (0, 0))):  # a crash is no saving
        return -1.0 if all(trial.crashed for trial in pair.candidate) else 0.0
    ((before, after),) = amounts
    return (before - after) / (max(before, after) or 1)


def _share_solved(trials: Sequence[Trial]) -> float:
    return sum(trial.solved for trial in trials) / len(trials)


def _described(metric: Metric, gain: float) -> str:
    if metric in ("score", "success"):
        return points(gain) + (" in cases solved" if metric == "success" else "")
    return f"a saving of {gain:.1%} in {metric}"


def apply(settings: Measurement, verdict: Verdict, finding: Gate) -> Verdict:
    """Returns the verdict with the finding attached, and in `required` mode added as a gate."""
    if settings.mode != "required":
        return verdict.model_copy(update={"measurement": finding})
    return verdict.model_copy(
        update={
            "measurement": finding,
            "gates": (*verdict.gates, finding),
            "evidence": verdict.evidence if finding.passed else None,
            "likely": verdict.likely and finding.passed,
            "undecided": verdict.undecided or (verdict.passed and not finding.passed),
        }
    )
