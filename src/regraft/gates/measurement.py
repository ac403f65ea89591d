"""Was the comparison a controlled experiment, and does it support a gain worth having?"""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

from pydantic import Field

from regraft.gates.comparison import Estimate, Gate, Pair, Verdict
from regraft.gates.statistics import points
from regraft.settings import Settings

Axis = Literal["artifact", "model", "proposer"]


class Measurement(Settings):
    """`shadow` only records the finding, `advisory` also shows it, `required` makes it a gate."""

    mode: Literal["off", "shadow", "advisory", "required"] = "off"
    minimum_effect: float = Field(default=0.02, ge=0, le=1)
    minimum_cases: int = Field(default=10, ge=1)


def axes(files_differ: bool, before: Mapping[str, Any], after: Mapping[str, Any]) -> list[str]:
    """What differs between two versions, given their harnesses."""
    differing = sorted(key for key in {*before, *after} if before.get(key) != after.get(key))
    return ["artifact"] * files_differ + differing


def assess(
    settings: Measurement,
    declared: Axis,
    differing: Sequence[str],
    estimate: Estimate | None,
    pairs: Sequence[Pair],
) -> Gate:
    if list(differing) != [declared]:
        reason = (
            f"only the {declared} may differ, but what does is: {', '.join(differing) or 'nothing'}"
        )
    elif estimate is None or estimate.cases < settings.minimum_cases:
        reason = f"fewer than {settings.minimum_cases} held-out cases were measured"
    elif any(trial.tokens is None for pair in pairs for trial in (*pair.baseline, *pair.candidate)):
        reason = "some trials' usage is unknown"
    else:
        low = estimate.interval[0]
        return Gate(
            name="measurement",
            passed=low >= settings.minimum_effect,
            reason=f"the {declared} alone gives at least {points(low)};"
            f" needs {points(settings.minimum_effect)}",
        )
    return Gate(name="measurement", passed=False, reason=reason)


def apply(settings: Measurement, verdict: Verdict, finding: Gate) -> Verdict:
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
