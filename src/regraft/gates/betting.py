"""A sequential test that the mean of differences in [-1, 1] is above zero.

A gambler starts with 1 and stakes part of it on each case's difference. If the true mean is zero
or less the game is at best fair, so by Ville's inequality the wealth ever reaches 1/level with
chance at most `level`, whatever the distribution and whenever we stop. Any stake is valid that
is fixed before its case is seen. Ours is the one that would just reach the goal on the last
case, which makes the test nearly as strong as one of fixed size.
"""

import math
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate

import numpy as np
from pydantic import Field

from regraft.gates.statistics import NORMAL
from regraft.settings import Settings

LARGEST_STAKE = 0.99
# The development lane's guess at the spread counts as this many held-out cases.
PRIOR_CASES = 4
SMALLEST_SPREAD = 1e-4
FIRST_HORIZON = 64  # cases; see `lower_end`
# From 5 to about 100,000 cases.
_SIZES = list(accumulate(range(136), lambda cases, _: math.ceil(cases * 1.07), initial=5))


class Design(Settings):
    """The parameters of a test, which are fixed before its first held-out trial."""

    level: float = Field(ge=0, lt=1)
    cases: int
    repeats: int
    spread: float  # the expected mean square of a case's difference


@dataclass
class Bet:
    """A test in progress: the gambler's wealth after the cases seen so far."""

    design: Design
    wealth: float = 1.0
    seen: int = 0
    squares: float = 0.0

    @property
    def won(self) -> bool:
        """Whether the wealth has reached 1/level, which proves the gain."""
        return self.wealth * self.design.level >= 1

    @property
    def hopeless(self) -> bool:
        """Whether the bet would fall short even if it won the most on every remaining case."""
        left = self.design.cases - self.seen
        return self._distance() > left * math.log(1 + LARGEST_STAKE)

    def observe(self, difference: float) -> None:
        """Bets on the next case's difference. Once the bet is won, the wealth no longer changes."""
        if not self.won:
            self.wealth *= 1 + self._stake() * difference
        self.seen += 1
        self.squares += difference**2

    def chance(self, effect: float) -> float:
        """Returns the approximate chance of still winning the bet, if the true gain is `effect`."""
        if self.won or self.hopeless:
            return float(self.won)
        left = self.design.cases - self.seen
        return power(left, effect, self._spread(), self.design.level * self.wealth)

    def _distance(self) -> float:
        """Returns the log of the factor by which the wealth must still grow."""
        share = self.wealth * self.design.level
        return -math.log(share) if share else math.inf

    def _spread(self) -> float:
        total = self.squares + PRIOR_CASES * self.design.spread
        return max(total / (self.seen + PRIOR_CASES), SMALLEST_SPREAD)

    def _stake(self) -> float:
        left = self.design.cases - self.seen
        return min(LARGEST_STAKE, math.sqrt(2 * self._distance() / (left * self._spread())))


def play(design: Design, differences: Sequence[float]) -> Bet:
    """Returns the state of the bet after these differences, in this order."""
    bet = Bet(design)
    for difference in differences:
        bet.observe(difference)
    return bet


def interval(design: Design, differences: Sequence[float]) -> tuple[float, float]:
    """Returns the 95% interval of the mean, which is valid even after an early stop.

    The interval holds the means that a bet does not reject at 2.5% a side.
    """
    seen = np.asarray(differences, dtype=float)
    mean = float(seen.mean())
    high = -lower_end(design, -seen, as_tested=False)
    return min(mean, lower_end(design, seen)), max(mean, high)


def lower_end(
    design: Design, differences: np.ndarray, level: float = 0.025, *, as_tested: bool = True
) -> float:
    """Returns the interval's lower end, by betting against every mean on a grid at once.

    A long test stakes little, so it says little about a gain's size when it stops early. These bets
    therefore plan for twice the cases seen, at most. But `as_tested`, those against a mean of 0 or
    less are the test's own, so that the interval agrees with it.
    """
    means = np.arange(-199, 200) / 200
    largest = LARGEST_STAKE / (1 + means)
    gaps = differences[:, None] - means
    squares = np.cumsum(gaps**2, axis=0) - gaps**2 + PRIOR_CASES * design.spread
    steps = np.arange(len(differences))[:, None]
    planned = design.cases - steps
    sooner = np.minimum(planned, np.maximum(FIRST_HORIZON - steps, steps))
    left = np.where(as_tested & (means <= 0), planned, sooner)
    scale = 2 / np.maximum(squares / (steps + PRIOR_CASES), SMALLEST_SPREAD) / left
    distance = np.full(len(means), -math.log(level))
    for gap, factor in zip(gaps, scale, strict=True):
        stake = np.minimum(largest, np.sqrt(distance * factor))
        distance = np.maximum(distance - np.log1p(stake * gap), 0)
    not_rejected = np.flatnonzero(distance > 0)
    first = not_rejected[0] if len(not_rejected) else len(means)
    return float(means[first - 1]) if first else -1.0


def power(cases: int, effect: float, spread: float, level: float) -> float:
    """Returns the approximate chance that the test proves a true gain of `effect`.

    It is only for planning. No verdict depends on it.
    """
    if effect <= 0 or cases < fewest_cases(level):
        return 0.0
    spread = max(spread, effect**2)
    deviation = math.sqrt(cases * max(spread - effect**2, SMALLEST_SPREAD))
    # The differences must add up to a little more than a test of fixed size would ask, and,
    # since a stake is never above 1, to more than the distance to the goal.
    needed = max(
        (0.25 - NORMAL.inv_cdf(level)) * math.sqrt(cases * spread),
        -math.log(level) / math.log(1 + LARGEST_STAKE),
    )
    return NORMAL.cdf((cases * effect - needed) / deviation)


def fewest_cases(level: float) -> float:
    """Returns how many cases a proof needs even if the candidate wins every one."""
    return math.ceil(-math.log(level) / math.log(1 + LARGEST_STAKE)) if level else math.inf


def cases_for(effect: float, spread: float, level: float, wanted: float = 0.8) -> int | None:
    """Returns about how many held-out cases prove such a gain with the `wanted` chance.

    Returns None if that is more than about 100,000.
    """
    at = bisect_left(_SIZES, True, key=lambda cases: power(cases, effect, spread, level) >= wanted)
    return _SIZES[at] if at < len(_SIZES) else None


def smallest_gain(cases: int, noise: float, level: float) -> float | None:
    """Returns the smallest gain that is proven 4 times in 5, or None if there is none.

    `noise` is the mean square difference when there is no gain.
    """
    for hundredths in range(1, 101):
        effect = hundredths / 100
        if power(cases, effect, expected_spread(effect, noise), level) >= 0.8:
            return effect
    return None


def expected_spread(effect: float, noise: float) -> float:
    """Returns the mean square difference to expect if the gain is whole cases that now pass."""
    return min(1.0, noise + effect * (0.5 + effect / 2 if noise else 1))
