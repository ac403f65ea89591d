"""Estimates what each edit is worth, from the trials of every version that holds it.

The model is a Bayesian regression. A version's quality is the sum of its edits' effects, plus an
effect for each pair of edits that has been caught interacting. So a trial of a rewrite says
something of its ancestors, and a trial of ten merged edits says something of all ten.

How trials of one case go together, and so how much each of them says about its version.

A score is its version's quality, plus the case's difficulty, plus a quirk of that version on that
case, plus luck. Close relatives share most of their quirks, so a child that repeats its parent's
results says more than a stranger would, and ten relatives that pass one case are not ten cases.
"""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache

import numpy as np
from numpy.typing import NDArray
from threadpoolctl import ThreadpoolController

from regraft.gates.likely import Belief
from regraft.gates.statistics import NORMAL

Floats = NDArray[np.float64]

INHERITED = 0.8  # of a quirk, across one edit
SMALLEST_VARIANCE = 1e-6
# The first estimates lean on so many imagined pairs of trials.
IMAGINED = 4
REESTIMATE_AFTER = 1.4  # times as many trials
FEW_CASES = 5


PAIR_SPREAD = 0.2
# Among some hundreds of pairs, this is seldom reached by chance.
PAIR_EVIDENCE = 3.4
MOST_PAIRS = 24
BY_LUCK = 0.15
# Now and then an edit breaks everything, or mends it, and says nothing of the others.
OUTLIER_SPREAD, OUTLIER_ODDS = 0.4, 0.05
MOST_OUTLIERS = 16
IDLE = 1e-3


@dataclass(frozen=True)
class Tally:
    """A row for each version."""

    has: Floats  # by edit: 1 where the version holds it
    counts: Floats  # by case: its trials
    sums: Floats  # by case: their scores
    squares: float  # of all scores

    @property
    def distances(self) -> Floats:
        """The edits that one of two versions has and the other has not."""
        sizes = self.has.sum(axis=1)
        return np.asarray(sizes[:, None] + sizes - 2 * self.has @ self.has.T)


@dataclass(frozen=True)
class Variances:
    difficulty: float
    shared: float  # quirks that are handed down
    own: float  # quirks of one version alone
    luck: float

    def between(self, distances: Floats) -> Floats:
        quirks = self.shared * INHERITED**distances + self.own * (distances == 0)
        return np.asarray(self.difficulty + quirks)

    def quirks(self, distance: int) -> float:
        """The variance of two versions' difference on a case, however often it is repeated."""
        return float(2 * (self.own + self.shared * (1 - INHERITED**distance)))


def estimate(tally: Tally, levels: Floats, *, noisy: bool) -> Variances:
    """From how far apart versions score on one case, against how far apart they are in edits."""
    counts, met = tally.counts, (tally.counts > 0).astype(float)
    trials, means = counts.sum(), tally.sums / np.maximum(counts, 1)
    spread = tally.squares - tally.sums.sum() ** 2 / max(trials, 1)
    overall = (spread + 0.5) / (trials + 2)

    residuals = (means - levels[:, None]) * met
    weights = met / np.sqrt(np.maximum(met.sum(axis=0) - 1, 1))  # a case's pairs overlap
    squares = (residuals**2 * weights) @ weights.T
    halves = (squares + squares.T) / 2 - (residuals * weights) @ (residuals * weights).T
    pairs = weights @ weights.T
    np.fill_diagonal(pairs, 0)
    np.fill_diagonal(halves, 0)
    apart = 1 - INHERITED**tally.distances
    # Least squares for `step + shared * apart`, with imagined pairs both near and far.
    x = np.array([1 - INHERITED, 1.0])
    y = overall * (0.3 + 0.3 * x)
    n = pairs.sum() + IMAGINED
    mean_x = ((pairs * apart).sum() + IMAGINED * x.mean()) / n
    mean_y = (halves.sum() + IMAGINED * y.mean()) / n
    prior = IMAGINED * 4
    slope = ((halves - mean_y * pairs) * (apart - mean_x)).sum() + prior * x.var() * 0.6 * mean_y
    slope /= (pairs * (apart - mean_x) ** 2).sum() + prior * x.var()
    shared = float(np.clip(slope, 0, 0.9 * mean_y / mean_x))
    step = mean_y - shared * mean_x

    within = max(0.0, tally.squares - float((tally.sums * means).sum()))
    repeats = trials - met.sum()
    luck = (within + IMAGINED * step * (0.7 if noisy else 0.1)) / (repeats + IMAGINED)
    averaged = float((met / np.maximum(counts, 1)).sum() / max(met.sum(), 1))
    own = max(0.0, step - luck * averaged)
    luck = max(min(luck, step / max(averaged, 0.1)), SMALLEST_VARIANCE)
    whole = float((residuals**2).sum() + IMAGINED * overall) / (met.sum() + IMAGINED)
    return Variances(max(whole - step - shared, whole / 10), shared, own, luck)


class Likelihood:
    """What the trials say of each version's quality, with all that belongs to cases summed out."""

    def __init__(self) -> None:
        self.precision: Floats = np.zeros((0, 0))
        self.weighted: Floats = np.zeros(0)  # the precision times the scores
        self.variances = Variances(1, 0, 0, 1)
        self._estimated_at = 0.0
        self._trials: Floats = np.zeros(0)
        self._terms: dict[int, tuple[NDArray[np.intp], Floats, Floats]] = {}

    def update(self, tally: Tally, *, noisy: bool) -> None:
        trials = tally.counts.sum(axis=0)
        if trials.sum() > REESTIMATE_AFTER * self._estimated_at:
            self._estimated_at = trials.sum()
            self.variances = estimate(tally, _levels(tally), noisy=noisy)
            self.precision, self.weighted, self._terms = np.zeros((0, 0)), np.zeros(0), {}
            self._trials = np.zeros(0)
        if added := len(tally.has) - len(self.weighted):
            self.precision = np.pad(self.precision, (0, added))
            self.weighted = np.pad(self.weighted, (0, added))
        changed = np.flatnonzero(
            trials != np.pad(self._trials, (0, len(trials) - len(self._trials)))
        )
        self._trials = trials
        covariance = self.variances.between(tally.distances)
        for case in changed.tolist():
            if case in self._terms:
                rows, inverse, weighted = self._terms[case]
                self.precision[rows[:, None], rows] -= inverse
                self.weighted[rows] -= weighted
            rows = np.flatnonzero(tally.counts[:, case])
            counts = tally.counts[rows, case]
            block = covariance[rows[:, None], rows]
            block.flat[:: len(rows) + 1] += self.variances.luck / counts
            inverse = np.asarray(np.linalg.inv(block), dtype=float)
            weighted = inverse @ (tally.sums[rows, case] / counts)
            self.precision[rows[:, None], rows] += inverse
            self.weighted[rows] += weighted
            self._terms[case] = rows, inverse, weighted


def _levels(tally: Tally) -> Floats:
    """Each version's rough level, allowing for the cases that it happened to meet."""
    met = tally.counts > 0
    means = tally.sums / np.maximum(tally.counts, 1)
    overall = means.sum() / max(met.sum(), 1)
    levels = np.zeros(len(met))
    for _ in range(3):
        cases = ((means - overall - levels[:, None]) * met).sum(axis=0) / (met.sum(axis=0) + 0.5)
        # Pulled in, or a version with few trials would seem to have no quirks at all.
        sizes = met.sum(axis=1)
        sums = ((means - overall - cases) * met).sum(axis=1)
        levels = sums * sizes / (sizes**2 + FEW_CASES**2)
    return np.asarray(overall + levels)


@dataclass(frozen=True)
class Prior:
    """An edit's effect is a drift that all share, plus a step of its own.

    A rewrite also gives up a part, `pull`, of what its parent had gained, as it keeps few of the
    words that gained it.
    """

    step: float
    drift: float = 0.0  # its spread
    pull: float = 0.0
    hope: float = 0.0  # the drift's mean
    # What it says of an edit that it mends the failures it was shown, give or take as much. No
    # chance may rest on this, since a patch mends them too.
    mending: float = 0.0


MERGING = Prior(0.15)
CLIMBING = Prior(0.06, drift=0.04, pull=0.12, hope=0.02, mending=0.025)
SAVING = Prior(0.04, drift=0.02, pull=0.12)


# What a chance is averaged over, with their weights. Under the first, edits do nothing.
PRIORS = {
    Prior(IDLE): 0.1,
    **{
        Prior(step, drift * step, pull, hope=step / 4): 0.9 * weight / 4
        for step, weight in {0.02: 0.15, 0.04: 0.3, 0.07: 0.3, 0.13: 0.15, 0.25: 0.1}.items()
        for drift in (0.5, 1.2)
        for pull in (0.0, 0.2)
    },
}


@dataclass(frozen=True)
class Family:
    has: Floats  # by version and edit
    rewrites: Floats  # by edit: for each edit of its parent, how much of the text it replaced
    mended: Floats  # by edit: from -1, if it mends none of the failures it was shown, to 1


@dataclass(frozen=True)
class Effects:
    pairs: list[tuple[int, int]]
    mean: Floats  # the edits, then the pairs
    covariance: Floats
    outliers: list[int]
    evidence: float  # the log of the trials' chance under the prior, but for a constant
    misfit: Floats  # by version: how much better it did than its edits explain
    information: Floats  # by version: the precision of that

    @property
    def error(self) -> Floats:
        return np.sqrt(np.diag(self.covariance))

    def stand_out(self) -> bool:
        """Whether one gain, or all together, is more than so many idle edits would show."""
        gains = np.maximum(self.mean / self.error, 0)
        count = len(gains)
        one = gains.max() > NORMAL.inv_cdf(1 - BY_LUCK / count)
        # The square of a normal draw's positive part has mean 1/2 and variance 5/4.
        together = (gains @ gains - count / 2) / np.sqrt(1.25 * count) > NORMAL.inv_cdf(1 - BY_LUCK)
        return bool(one or together)


@contextmanager
def one_thread() -> Iterator[None]:
    """On matrices this small, idle BLAS threads burn as much CPU as the whole search."""
    with _thread_pools().limit(limits=1):
        yield


@cache
def _thread_pools() -> ThreadpoolController:
    return ThreadpoolController()


def fit(family: Family, trials: Likelihood, prior: Prior, pairs: list[tuple[int, int]]) -> Effects:
    """`pairs` are the last fit's, to start from."""
    effects = _solve(family, trials, prior, pairs)
    while (
        prior == MERGING
        and len(effects.pairs) < MOST_PAIRS
        and (pair := _interacting(family.has, effects))
    ):
        effects = _solve(family, trials, prior, [*effects.pairs, pair])
    return effects


def belief(
    family: Family, trials: Likelihood, pairs: Sequence[tuple[int, int]], version: int
) -> Belief:
    """Of one version's gain over the root.

    How much edits do at all is learned from all of them, failures too. That is what allows for
    the version's being the best of many.
    """
    fits = [_solve(family, trials, prior, list(pairs)) for prior in PRIORS]
    held = features(family.has, list(pairs))[version]
    best = max(one.evidence for one in fits)
    weights = np.array([math.exp(one.evidence - best) for one in fits]) * list(PRIORS.values())
    weights /= weights.sum()
    means = np.array([held @ one.mean for one in fits])
    variances = np.array([held @ one.covariance @ held for one in fits])
    idle = 0.0
    if not held[fits[0].outliers].any():
        idle, weights[0] = float(weights[0]), 0
    weights = (weights + 1e-12) / (weights + 1e-12).sum()
    mean = float(weights @ means)
    return Belief(idle, mean, math.sqrt(weights @ (variances + (means - mean) ** 2)))


def features(has: Floats, pairs: list[tuple[int, int]]) -> Floats:
    if not pairs:
        return has
    first, second = np.array(pairs).T
    return np.hstack([has, has[:, first] * has[:, second]])


def _solve(
    family: Family, trials: Likelihood, prior: Prior, pairs: list[tuple[int, int]]
) -> Effects:
    # The unknowns are independent: the steps, the pairs, the drift, mending, and the root.
    edits = family.has.shape[1]
    size = edits + len(pairs)
    effects = np.eye(size, size + 3)
    effects[:edits, size] = 1
    effects[:edits, size + 1] = family.mended * bool(prior.mending)
    if prior.pull and family.rewrites.any():
        effects[:edits] = np.linalg.solve(
            np.eye(edits) + prior.pull * family.rewrites, effects[:edits]
        )
    design = features(family.has, pairs) @ effects
    design[:, -1] = 1
    spreads = [prior.step] * edits + [PAIR_SPREAD] * len(pairs)
    spreads += [prior.drift or IDLE / 10, prior.mending or 1, 1]
    variances = np.array(spreads) ** 2
    start = np.zeros(size + 3)
    start[-3:] = prior.hope, prior.mending, 0.5
    precision = design.T @ trials.precision @ design
    shift = design.T @ trials.weighted - precision @ start

    outliers: list[int] = []
    while True:
        whole = precision + np.diag(1 / variances)
        inverse = np.linalg.inv(whole)
        mean = inverse @ shift
        odds = _outlier_odds(mean[:edits], np.diag(inverse)[:edits], variances[:edits])
        if not edits or odds.max() <= 0 or len(outliers) == MOST_OUTLIERS:
            break
        outliers.append(int(odds.argmax()))
        variances[outliers[-1]] = OUTLIER_SPREAD**2
    evidence = (shift @ mean - np.linalg.slogdet(whole)[1] - np.log(variances).sum()) / 2
    evidence += start @ (shift + precision @ start / 2)
    mean += start
    information = np.maximum(np.diag(trials.precision), SMALLEST_VARIANCE)
    return Effects(
        pairs=pairs,
        mean=effects @ mean,
        covariance=effects @ inverse @ effects.T,
        outliers=outliers,
        evidence=float(evidence + len(outliers) * math.log(OUTLIER_ODDS)),
        misfit=(trials.weighted - trials.precision @ (design @ mean)) / information,
        information=information,
    )


def _outlier_odds(mean: Floats, variance: Floats, prior: Floats) -> Floats:
    """For each step, the log odds that it is an outlier, if the others stay as they are."""
    widened = np.maximum(1 / variance - 1 / prior, 0) + 1 / OUTLIER_SPREAD**2
    fits = (mean / variance) ** 2 * (1 / widened - variance)
    costs = np.log(widened * variance * OUTLIER_SPREAD**2 / prior)
    return np.asarray((fits - costs) / 2 + math.log(OUTLIER_ODDS))


def _interacting(has: Floats, effects: Effects) -> tuple[int, int] | None:
    """The pair whose joint presence best explains what the model misses, if any clearly does."""
    if has.shape[1] < 2:
        return None
    weights = effects.information
    centred = has - weights @ has / weights.sum()
    explained = (centred.T * (weights * effects.misfit)) @ centred
    chance = (centred.T**2 * weights) @ centred**2
    evidence = np.triu(np.abs(explained) / np.sqrt(chance + SMALLEST_VARIANCE), 1)
    evidence[has.T @ has == 0] = 0
    for pair in effects.pairs:
        evidence[pair] = 0
    first, second = np.unravel_index(evidence.argmax(), evidence.shape)
    return (int(first), int(second)) if evidence[first, second] > PAIR_EVIDENCE else None
