"""The `proven` policy: a sequential paired test on held-out cases, and no harm elsewhere."""

from dataclasses import replace
from typing import Literal

from pydantic import Field

from regraft.cases.case import HELD_OUT
from regraft.gates import betting, expense, harm, schedule, statistics
from regraft.gates.betting import Design
from regraft.gates.comparison import PROOF, Comparison, Estimate, Gate, Pair, Verdict, varies
from regraft.gates.harm import integrity
from regraft.gates.likely import LEAST_CHANCE, Belief
from regraft.gates.policy import TrialPolicySettings
from regraft.wording import counted

# The assumed share of cases that a change moves either way, before any held-out case has run.
USUAL_CHURN = 0.15
MOST_CASES_NEEDED = 5000  # asking the user for more new cases than this is not useful advice


class Proven(TrialPolicySettings):
    """The settings of the `proven` policy."""

    name: Literal["proven"] = "proven"
    error_budget: float = Field(default=schedule.DEFAULT_ERROR_BUDGET, ge=1e-6, le=0.5)
    # Test only on the held-out cases that no test has used, which have a full error budget.
    only_untested: bool = False
    repeats: int | None = Field(default=None, ge=1, le=100)
    maximum_control_loss: float = Field(default=0, ge=0, le=1)
    maximum_slice_loss: float = Field(default=0.02, ge=0, le=1)
    maximum_cost_multiplier: float | None = Field(default=None, gt=0)
    maximum_latency_multiplier: float | None = Field(default=None, gt=0)
    goal: expense.Goal = "score"
    margin: float = Field(default=0.05, gt=0, le=0.5)

    def aim(self) -> tuple[expense.Goal, float]:
        return self.goal, self.allowed_loss

    @property
    def allowed_loss(self) -> float:
        """How far the score may fall. It is 0 unless the goal is a saving."""
        return 0.0 if self.goal == "score" else self.margin

    def advantage(self, difference: float) -> float:
        """Rescales a score difference for the bet.

        The result is never below -1, and is above 0 if the goal is met.
        """
        return (difference + self.allowed_loss) / (1 - self.allowed_loss)


def judge(
    policy: Proven, design: Design, tested: list[Pair], comparison: Comparison, searched: Belief
) -> Verdict:
    """Returns the policy's verdict on the comparison.

    `tested` are the cases of the bet, in its order. The comparison also has the cases that were
    only checked for harm. `searched` is the belief about the gain at the end of the search.
    """
    differences = [pair.difference for pair in tested]
    advantages = list(map(policy.advantage, differences))
    bet, estimate, needed = betting.play(design, advantages), None, None
    if tested:
        interval = betting.interval(design, differences)
        estimate = Estimate(effect=statistics.lift(tested), interval=interval, cases=len(tested))
    others = [*integrity(comparison), *_harm(policy, comparison)]
    if policy.goal != "score":
        others.append(expense.saving(policy.goal, comparison))
    gates = (_gain(policy, bet, estimate), *others)
    refuted = estimate and estimate.interval[1] <= -policy.allowed_loss
    undecided = all(gate.passed for gate in others) and not bet.won and not refuted
    chance = searched.after(differences).chance(policy.allowed_loss)
    if undecided and chance.chance > 1 / 2:
        effect = policy.advantage(estimate.effect if estimate else chance.effect)
        spread = betting.expected_spread(effect, USUAL_CHURN)
        spread = sum(a * a for a in advantages) / len(tested) if tested else spread
        needed = betting.cases_for(effect, spread, policy.error_budget / 2)
    return Verdict(
        gates=gates,
        lanes=statistics.lane_scores(comparison),
        estimate=estimate,
        evidence="proven" if all(gate.passed for gate in gates) else None,
        undecided=undecided,
        cases_needed=needed if needed and needed <= MOST_CASES_NEEDED else None,
        chance=chance,
        likely=undecided and chance.chance >= LEAST_CHANCE,
    )


def _gain(policy: Proven, bet: betting.Bet, estimate: Estimate | None) -> Gate:
    if estimate is None:
        reason = "no held-out case was run, so nothing could be proven"
        return Gate(name=PROOF, passed=False, reason=reason)
    level = bet.design.level
    reason = f"{statistics.points(estimate.effect)} on {counted(estimate.cases, 'held-out case')}"
    if policy.allowed_loss:
        reason += f", where {statistics.points(-policy.allowed_loss)} is the limit"
    if bet.won:
        reason += f"; chance alone passes this test at most {level:.2%} of the time"
    elif not level:
        reason += "; too few for a proof"
    else:
        reason += f"; the odds against chance are {bet.wealth:.3g} to 1, short of {1 / level:.0f}"
    return Gate(name=PROOF, passed=bet.won, reason=reason)


def _harm(policy: Proven, comparison: Comparison) -> list[Gate]:
    strict = not comparison.noisy
    gates = [
        *([_retention(comparison)] if policy.keep_solved else []),
        *harm.guards(comparison),
        harm.precision(comparison, policy.maximum_control_loss, strict=strict),
        *harm.slices(comparison, policy.maximum_slice_loss, strict=strict),
    ]
    held_out = comparison.lane(HELD_OUT) or comparison.pairs
    if limit := policy.maximum_cost_multiplier:
        gates.append(expense.cost(held_out, limit, comparison.compute_usd_per_second))
    if limit := policy.maximum_latency_multiplier:
        gates.append(expense.latency(held_out, limit))
    return gates


def _retention(comparison: Comparison) -> Gate:
    """Fails if solved cases are lost.

    Against a deterministic baseline, one case that is lost in every repeat fails the gate. A miss
    that did not repeat may be noise.
    """
    if not comparison.noisy:
        steady = [pair for pair in comparison.pairs if not varies(pair.candidate)]
        gate = harm.retention(replace(comparison, pairs=steady), strict=True)
        if not gate.passed or len(steady) == len(comparison.pairs):
            return gate
    return harm.retention(comparison, strict=False)
