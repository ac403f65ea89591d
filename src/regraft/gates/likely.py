"""Estimates the chance that a candidate is a gain on new cases, for a `likely` recommendation."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from regraft.gates.comparison import Chance
from regraft.gates.statistics import NORMAL, points
from regraft.wording import counted

LEAST_CHANCE, MOST_CHANCE = 0.75, 0.99
# The prior chance that a change hides rare, total losses.
HIDDEN_LOSSES = 0.1


@dataclass(frozen=True)
class Belief:
    """A spike-and-slab distribution of a candidate's gain.

    The gain is exactly zero with probability `idle`, and otherwise normal with `mean` and standard
    deviation `spread`. The defaults are the prior, for a candidate that has not been run on any
    case that its proposer did not see.
    """

    idle: float = 0.2
    mean: float = 0.0
    spread: float = 0.25
    cases: int = 0  # how many cases it is based on

    @property
    def effect(self) -> float:
        """The expected gain."""
        return (1 - self.idle) * self.mean

    def above(self, floor: float = 0.0) -> float:
        """Returns the probability that the gain is above `floor`."""
        real = NORMAL.cdf((self.mean - floor) / max(self.spread, 1e-9))
        return (1 - self.idle) * real + (self.idle if floor < 0 else 0.0)

    def plus(self, other: "Belief") -> "Belief":
        """Returns the distribution of the sum of this gain and another."""
        idle = min(self.idle * other.idle, 1 - 1e-9)
        mean = (self.effect + other.effect) / (1 - idle)
        squares = sum((1 - b.idle) * (b.mean**2 + b.spread**2) for b in (self, other))
        squares = (squares + 2 * self.effect * other.effect) / (1 - idle)
        return Belief(
            idle, mean, math.sqrt(max(squares - mean**2, 0)), max(self.cases, other.cases)
        )

    def picked_from(self, others: int) -> "Belief":
        """Returns the belief discounted for selection: the version was the best of `others`."""
        as_lucky = 1 - NORMAL.cdf(self.mean / max(self.spread, 1e-9)) ** others
        return replace(self, idle=max(self.idle, as_lucky / 2))

    def after(self, differences: Sequence[float]) -> "Belief":
        """Returns the posterior, given score differences on cases that are new to the candidate.

        Each difference is the candidate's score minus the baseline's.
        """
        if not (count := len(differences)):
            return self
        seen = sum(differences) / count
        # One extra case, as extreme as any so far, keeps a few cases from looking certain.
        far = max(map(abs, differences)) or 1.0
        error = (sum((d - seen) ** 2 for d in differences) + far**2) / count**2
        # A search can be overconfident. If the new cases disagree, the prior widens so that they
        # decide.
        prior = max(self.spread**2, (seen - self.mean) ** 2 / 2 - error)
        both = prior + error
        odds = (seen**2 / error - (seen - self.mean) ** 2 / both + math.log(error / both)) / 2
        real = (1 - self.idle) * math.exp(min(odds, 50))
        return Belief(
            idle=self.idle / (self.idle + real) if self.idle else 0.0,
            mean=(self.mean * error + seen * prior) / both,
            spread=math.sqrt(prior * error / both),
            cases=self.cases + count,
        )

    def chance(self, margin: float = 0.0) -> Chance:
        """Returns the chance that the gain is above `-margin`, allowing for hidden losses."""
        undetected = math.exp(-self.cases * max(0.0, self.mean + margin))
        value = self.above(-margin) * (1 - HIDDEN_LOSSES * undetected)
        spread = math.sqrt((1 - self.idle) * (self.spread**2 + self.idle * self.mean**2))
        value = min(value, MOST_CHANCE)
        return Chance(chance=value, effect=self.effect, spread=spread, cases=self.cases)


def describe_chance(chance: Chance, margin: float) -> str:
    """Describes the chance and the expected gain, for a recommendation."""
    what = f"at most {100 * margin:g} points worse" if margin else "a gain"
    return (
        f"{chance.chance:.0%} likely to be {what} on new cases. Allowing for luck, expect"
        f" {points(chance.effect)}, give or take {math.ceil(100 * chance.spread)}; that rests on"
        f" {counted(chance.cases, 'case')} that it did not learn from"
    )


def why_not_recommended(chance: Chance) -> str:
    """Explains why the best candidate is not recommended."""
    if not chance.cases:
        return (
            "the search learned from every case that the best candidate ran on, so its scores are"
            " no evidence of a gain"
        )
    return (
        f"the best candidate has a {math.floor(100 * chance.chance)}% chance on new cases, and a"
        f" recommendation needs {LEAST_CHANCE:.0%}"
    )
