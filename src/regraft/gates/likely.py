"""The chance that a candidate is a gain on new cases, and whether that earns a recommendation."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from regraft.gates.comparison import Chance
from regraft.gates.statistics import NORMAL, points
from regraft.wording import counted

LEAST_CHANCE, MOST_CHANCE = 0.75, 0.99
# How often a change is taken to hide rare, total losses, before any case has been seen.
HIDDEN_LOSSES = 0.1


@dataclass(frozen=True)
class Belief:
    """The gain is nothing at all, with chance `idle`, or else normal about `mean`.

    As it stands, it is what is believed of a candidate that no fair case has met.
    """

    idle: float = 0.2
    mean: float = 0.0
    spread: float = 0.25
    cases: int = 0  # that it rests on

    @property
    def effect(self) -> float:
        return (1 - self.idle) * self.mean

    def above(self, floor: float = 0.0) -> float:
        real = NORMAL.cdf((self.mean - floor) / max(self.spread, 1e-9))
        return (1 - self.idle) * real + self.idle * (floor < 0)

    def plus(self, other: "Belief") -> "Belief":
        """Of one gain on top of another."""
        idle = min(self.idle * other.idle, 1 - 1e-9)
        mean = (self.effect + other.effect) / (1 - idle)
        squares = sum((1 - b.idle) * (b.mean**2 + b.spread**2) for b in (self, other))
        squares = (squares + 2 * self.effect * other.effect) / (1 - idle)
        return Belief(
            idle, mean, math.sqrt(max(squares - mean**2, 0)), max(self.cases, other.cases)
        )

    def picked_from(self, others: int) -> "Belief":
        """Of a version that was the best of so many others, which the belief knows nothing of."""
        as_lucky = 1 - NORMAL.cdf(self.mean / max(self.spread, 1e-9)) ** others
        return replace(self, idle=max(self.idle, as_lucky / 2))

    def after(self, differences: Sequence[float]) -> "Belief":
        """Each is the candidate's score less the baseline's, on a case that is new to both."""
        if not (count := len(differences)):
            return self
        seen = sum(differences) / count
        # One imagined case that goes as far as any has, either way, keeps a few from seeming sure.
        far = max(map(abs, differences)) or 1.0
        error = (sum((d - seen) ** 2 for d in differences) + far**2) / count**2
        # A search can be surer than it should be. Then the new cases have the last word.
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
        """That the gain is above `-margin`."""
        unmet = math.exp(-self.cases * max(0.0, self.mean + margin))
        value = self.above(-margin) * (1 - HIDDEN_LOSSES * unmet)
        spread = math.sqrt((1 - self.idle) * (self.spread**2 + self.idle * self.mean**2))
        value = min(value, MOST_CHANCE)
        return Chance(chance=value, effect=self.effect, spread=spread, cases=self.cases)


def told(chance: Chance, margin: float) -> str:
    what = f"at most {100 * margin:g} points worse" if margin else "a gain"
    return (
        f"{chance.chance:.0%} likely to be {what} on new cases. Allowing for luck, expect"
        f" {points(chance.effect)}, give or take {math.ceil(100 * chance.spread)}; that rests on"
        f" {counted(chance.cases, 'case')} that no proposer saw"
    )


def too_low(chance: Chance) -> str:
    if not chance.cases:
        return (
            "proposers have seen every case that the best candidate met, so none can vouch for it"
        )
    return (
        f"the best candidate has a {math.floor(100 * chance.chance)}% chance on new cases, and a"
        f" recommendation needs {LEAST_CHANCE:.0%}"
    )
