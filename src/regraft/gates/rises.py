"""Two tests for a rise beyond noise: one for rates, and one for amounts such as cost.

A rank test on blocks of turns would have only four or five blocks in one watch. It would also
mistake a hard conversation, or a context that has grown, for harm. So amounts are fitted instead,
as

    log amount = level + slope * log(place in the conversation) + step + difficulty + noise

where difficulty belongs to a conversation and drifts within it. Turns before and after a change in
one conversation are thereby compared with each other, and ten turns of one conversation count for
less than one turn each of ten conversations.
"""

import math
from collections.abc import Sequence
from itertools import pairwise
from operator import mul
from typing import NamedTuple

PERSISTENCE = 0.98  # of a conversation's difficulty, from one turn to the next
LEAST_SHARE, MOST_SHARE = 0.2, 0.9  # of the variance that is attributed to difficulty
LEAST_VARIANCE = 0.01


class Observation(NamedTuple):
    """The amount that one turn used."""

    conversation: str
    place: int  # 1 for a conversation's first turn
    amount: float  # above zero


class Rise(NamedTuple):
    """The fitted ratio of the amounts after a change to those before it."""

    ratio: float
    chance: float  # the p-value of a ratio this large, if the true ratio were the allowed one


def fisher(hits: int, count: int, usual_hits: int, usual_count: int) -> float:
    """Returns the p-value of `hits` or more if the rates are equal, by Fisher's exact test."""
    total, marked = count + usual_count, hits + usual_hits
    whole = _log_choose(total, count)
    return sum(
        math.exp(_log_choose(marked, k) + _log_choose(total - marked, count - k) - whole)
        for k in range(hits, min(count, marked) + 1)
    )


def _log_choose(n: int, k: int) -> float:
    return math.lgamma(n + 1) - math.lgamma(k + 1) - math.lgamma(n - k + 1)


def student(t: float, freedom: float) -> float:
    """Returns the upper tail of Student's t, by Wallace's approximation."""
    z = math.sqrt(freedom * math.log1p(t * t / freedom)) * (8 * freedom + 1) / (8 * freedom + 3)
    return math.erfc(math.copysign(z, t) / math.sqrt(2)) / 2


def step(before: Sequence[Observation], after: Sequence[Observation], allowed: float = 1) -> Rise:
    """Fits the step from `before` to `after` by generalised least squares.

    Each side needs at least two observations. The p-value is for a ratio above `allowed`.
    """
    rows = sorted(
        (name, place, side, math.log(amount))
        for side, readings in enumerate((before, after))
        for name, place, amount in readings
    )
    follows = [False] + [a[0] == b[0] for a, b in pairwise(rows)]
    columns = [
        [1.0] * len(rows),
        [math.log(row[1]) for row in rows],
        [float(row[2]) for row in rows],
        [row[3] for row in rows],
    ]
    share = _common_share(_regress(columns)[2], follows)
    size, weight, rest = _regress([_whiten(column, follows, share) for column in columns])
    variance = max(_dot(rest, rest) / (len(rows) - 3), LEAST_VARIANCE)
    t = (size - math.log(allowed)) * math.sqrt(weight / variance)
    # Half the degrees of freedom, since the share is an estimate too.
    return Rise(math.exp(size), student(t, len(rows) / 2))


def _common_share(residuals: list[float], follows: list[bool]) -> float:
    """Estimates the share of the variance that neighbouring turns have in common."""
    products = [
        a * b for (a, b), same in zip(pairwise(residuals), follows[1:], strict=True) if same
    ]
    variance = max(_dot(residuals, residuals) / len(residuals), LEAST_VARIANCE)
    common = sum(products) / max(len(products), 1) / PERSISTENCE
    return min(max(common / variance, LEAST_SHARE), MOST_SHARE)


def _whiten(column: list[float], follows: list[bool], share: float) -> list[float]:
    """Returns the part of each value that its conversation so far does not predict.

    These are the standardized innovations of a Kalman filter.
    """
    innovations = []
    estimate, variance = 0.0, share
    for value, same in zip(column, follows, strict=True):
        if not same:
            estimate, variance = 0.0, share
        total = variance + 1 - share
        innovations.append((value - estimate) / math.sqrt(total))
        estimate = PERSISTENCE * (estimate + variance / total * (value - estimate))
        variance = share + PERSISTENCE**2 * (variance * (1 - share) / total - share)
    return innovations


def _regress(columns: list[list[float]]) -> tuple[float, float, list[float]]:
    """Regresses the last column on the others.

    Returns the last coefficient, its weight, and the residuals.
    """
    first, *others = columns
    weight = _dot(first, first)
    # A column that the earlier ones already explain holds only rounding error, and is skipped.
    slopes = [_dot(first, other) / weight if weight > 1e-9 else 0.0 for other in others]
    rest = [
        [y - slope * x for x, y in zip(first, other, strict=True)]
        for slope, other in zip(slopes, others, strict=True)
    ]
    return _regress(rest) if len(rest) > 1 else (slopes[0], weight, rest[0])


def _dot(a: list[float], b: list[float]) -> float:
    return float(sum(map(mul, a, b)))
