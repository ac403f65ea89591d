"""The test and the interval for the mean of a fixed set of paired differences, each in [-1, 1].

Both are Gaffke's: the differences, and one more at the worst possible value, get weights from a
flat Dirichlet distribution. The added case stands for a collapse that the sample has missed, so
nothing is assumed of the distribution. On single pass/fail runs the test is McNemar's exact one.
"""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Indexes = NDArray[np.intp]
Direction = Literal["better", "worse", "inconclusive"]

LEVEL = 0.05
# With fewer cases that differ, the p-value is above LEVEL even if all go the same way.
FEWEST_DIFFERENCES = 6

_DIGITS = 12  # beyond these, differences of means hold only rounding error
_MOST_VALUES = 512
_FEW_TOSSES = 64
_HALVINGS = 24
_STEP = 0.04
_NODES = np.arange(0, 13, _STEP)
_SHARES = 1 / (1 + np.exp(np.linspace(-12, 12, 240)))


@dataclass(frozen=True)
class PairedTest:
    """The result of the two-sided test."""

    verdict: Direction
    p_value: float  # two-sided
    method: Literal["binomial", "gaffke"]


def rounded(differences: Floats) -> Floats:
    return np.round(differences, _DIGITS) + 0.0


def test(least: Floats, most: Floats | None = None) -> PairedTest:
    """Tests whether the mean difference is above or below zero.

    If each difference is only known to lie from `least` to `most`, each direction is tested with
    the end that is less favourable to it.
    """
    sides = rounded(least), -rounded(least if most is None else most)
    better, worse = map(chance_of_no_gain, sides)
    p_value = min(1.0, 2 * min(better, worse))
    direction: Direction = "better" if better < worse else "worse"
    method: Literal["binomial", "gaffke"] = "binomial" if all(map(_is_signs, sides)) else "gaffke"
    return PairedTest(direction if p_value <= LEVEL else "inconclusive", p_value, method)


def interval(least: Floats, most: Floats | None = None) -> tuple[float, float]:
    """Returns the 95% interval of the mean. It excludes 0 exactly when `test` is conclusive."""
    return lower_end(least), -lower_end(-(least if most is None else most)) + 0.0


def chance_of_no_gain(differences: Floats) -> float:
    """Returns the one-sided p-value for a mean above zero."""
    if not _is_signs(differences):
        return _chance_below(*_with_worst_case(differences), 0.0)
    return sign_test(int((differences > 0).sum()), int((differences < 0).sum()))


def sign_test(wins: int, losses: int) -> float:
    """Returns the exact chance of at least so many wins, if each pair is a fair coin's toss."""
    tosses = wins + losses
    if tosses <= _FEW_TOSSES:
        return sum(math.comb(tosses, k) for k in range(losses + 1)) / (1 << tosses)
    if wins <= losses:
        return 1 - sign_test(losses + 1, wins - 1) if wins else 1.0
    # Binomial coefficients from the middle up, as shares of the middle one, so that none overflows.
    middle = (tosses + 1) // 2
    counts = np.arange(middle, tosses)
    shares = np.append(1.0, np.cumprod((tosses - counts) / (counts + 1)))
    return float(shares[wins - middle :].sum() / (2 * shares.sum() - (tosses % 2 == 0)))


def _is_signs(differences: Floats) -> bool:
    return bool(np.isin(differences, (-1, 0, 1)).all())


def _with_worst_case(differences: Floats) -> tuple[Floats, Floats]:
    """Returns the distinct values and their counts, with one added case at -1."""
    values, counts = np.unique(differences, return_counts=True)
    if values.size > _MOST_VALUES:
        # Near neighbours are taken together, at their mean, so that the work is bounded.
        half = _MOST_VALUES // 2
        even = np.searchsorted(values, np.linspace(values[0], values[-1], half, endpoint=False))
        starts = np.union1d(even, np.arange(half) * values.size // half)
        sums, counts = np.add.reduceat(values * counts, starts), np.add.reduceat(counts, starts)
        values = sums / counts
    return np.append(values, -1.0), np.append(counts, 1.0)


def lower_end(differences: Floats, level: float = LEVEL / 2) -> float:
    """Returns a bound that the true mean is below with a chance of at most `level`."""
    values, counts = _with_worst_case(rounded(differences))
    low, high = -1.0, 1.0
    if values.max() == low:
        return low
    for _ in range(_HALVINGS):  # the first midpoint is 0, so the interval agrees with the test
        middle = (low + high) / 2
        is_ruled_out = _chance_below(values, counts, middle) <= level
        low, high = (middle, high) if is_ruled_out else (low, middle)
    return (low + high) / 2


def _chance_below(values: Floats, counts: Floats, bound: float) -> float:
    """Returns the chance that the weighted mean is at most `bound`, which must be above -1.

    Dirichlet weights are gamma variables over their sum, so this is the chance that a sum of scaled
    gamma variables is at most 0. Its moment generating function is inverted along a vertical line
    near the saddle point, where even a tiny chance keeps its digits.
    """
    scales = values - bound
    if scales.max() <= 0:
        return 1.0
    reals = _SHARES / scales.min()
    heights = -np.log1p(-np.outer(reals, scales)) @ counts
    best = int(np.argmin(heights - np.log(-reals)))
    real = reals[best]
    tilted = scales / (1 - scales * real)
    width = 1 / math.sqrt(np.square(tilted) @ counts + real**-2)
    ups = width * np.sinh(_NODES)
    grid = np.outer(ups, tilted)
    logs = -0.5 * np.log1p(np.square(grid)) @ counts + 1j * (np.arctan(grid) @ counts)
    terms = (np.exp(logs) / -(real + 1j * ups)).real * np.cosh(_NODES)
    area = (terms.sum() - terms[0] / 2) * _STEP * width / math.pi
    return float(np.clip(area * math.exp(heights[best]), 0, 1))
