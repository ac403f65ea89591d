"""Checks that a comparison was a controlled experiment, and that it shows a large enough gain."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

from pydantic import Field

from regraft.gates.comparison import Estimate, Gate, Pair, Verdict
from regraft.gates.statistics import points
from regraft.settings import Settings

Axis = Literal["artifact", "model", "proposer"]


class Measurement(Settings):
    """The settings of the check.

    In `shadow` mode the finding is only recorded, `advisory` also shows it, and `required` makes it
    a gate.
    """

    mode: Literal["off", "shadow", "advisory", "required"] = "off"
    minimum_effect: float = Field(default=0.02, ge=0, le=1)
    minimum_cases: int = Field(default=10, ge=1)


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
    estimate: Estimate | None,
    pairs: Sequence[Pair],
) -> Gate:
    """Passes if only the `declared` axis differs, and the interval starts at the minimum effect."""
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
