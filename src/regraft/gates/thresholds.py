"""The `thresholds` policy: fixed lifts and no harm. It measures a gain; it does not prove one."""

from collections import Counter
from collections.abc import Iterable
from typing import Literal, Self

from pydantic import Field

from regraft.cases.case import DEVELOPMENT, HELD_OUT, LANES, Case, Lane
from regraft.gates import expense, harm, statistics
from regraft.gates.comparison import ROUNDING, Comparison, Gate, Verdict
from regraft.gates.harm import integrity
from regraft.gates.likely import Belief
from regraft.gates.policy import TrialPolicySettings


class Thresholds(TrialPolicySettings):
    """The settings of the `thresholds` policy."""

    name: Literal["thresholds"] = "thresholds"
    repeats: int = Field(default=3, ge=2, le=100)
    canaries: int = Field(default=1, ge=0, le=100)
    # A strict policy makes no allowance for noise, and requires negative controls.
    strict: bool = False
    minimum_cases: int = Field(default=10, ge=1)
    minimum_development_lift: float = Field(default=0.05, ge=0, le=1)
    minimum_held_out_lift: float = Field(default=0.03, ge=0, le=1)
    maximum_control_loss: float = Field(default=0, ge=0, le=1)
    maximum_cost_multiplier: float = Field(default=1.5, gt=0)

    def for_target(self, *, keeps_solved: bool) -> Self:
        return super().for_target(keeps_solved=keeps_solved or self.strict)


def judge(policy: Thresholds, comparison: Comparison, cases: Iterable[Case]) -> Verdict:
    """Returns the policy's verdict on the comparison.

    `cases` also has the cases that the candidate quotes as examples, which are not compared.
    """
    strict = policy.strict or not comparison.noisy
    held_out = comparison.lane(HELD_OUT)
    gates = [
        *integrity(comparison),
        sample_size(policy, cases),
        _lift("development_lift", comparison, DEVELOPMENT, policy.minimum_development_lift),
        _lift("held_out_lift", comparison, HELD_OUT, policy.minimum_held_out_lift),
        harm.precision(comparison, policy.maximum_control_loss, strict=strict),
        expense.cost(held_out, policy.maximum_cost_multiplier, comparison.compute_usd_per_second),
        *([harm.retention(comparison, strict=strict)] if policy.keep_solved else []),
        # A baseline that solves nothing is steady even on a noisy target.
        harm.stability(comparison, strict=policy.strict or (strict and _solves_any(comparison))),
        *harm.guards(comparison),
    ]
    return Verdict(
        gates=tuple(gates),
        lanes=statistics.lane_scores(comparison, strict=policy.strict),
        estimate=statistics.estimate(held_out),
        evidence="measured" if all(gate.passed for gate in gates) else None,
        chance=Belief().after([pair.difference for pair in held_out]).chance(),
    )


def sample_size(policy: Thresholds, cases: Iterable[Case]) -> Gate:
    """Fails if a required lane has fewer than the minimum of cases."""
    counts = Counter(case.lane for case in cases)
    lanes = LANES if policy.strict else (DEVELOPMENT, HELD_OUT)
    return Gate(
        name="sample_size",
        passed=all(counts[lane] >= policy.minimum_cases for lane in lanes),
        reason=", ".join(f"{counts[lane]} {lane}" for lane in lanes)
        + f" cases; each lane needs {policy.minimum_cases}",
    )


def _lift(name: str, comparison: Comparison, lane: Lane, least: float) -> Gate:
    pairs = comparison.lane(lane)
    if not pairs:
        return Gate(name=name, passed=False, reason=f"no {lane} case is left to count")
    lift = statistics.lift(pairs)
    reason = f"{statistics.points(lift)}; needs {statistics.points(least)}"
    return Gate(name=name, passed=lift >= least - ROUNDING, reason=reason)


def _solves_any(comparison: Comparison) -> bool:
    return any(pair.baseline[0].solved for pair in comparison.pairs)
