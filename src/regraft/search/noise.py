"""How trials of one case go together, and so how much each of them says about its version.

A score is its version's quality, plus the case's difficulty, plus a quirk of that version on that
case, plus luck. Close relatives share most of their quirks, so a child that repeats its parent's
results says more than a stranger would, and ten relatives that pass one case are not ten cases.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]

INHERITED = 0.8  # of a quirk, across one edit
SMALLEST_VARIANCE = 1e-6
# The first estimates lean on so many imagined pairs of trials.
IMAGINED = 4
REESTIMATE_AFTER = 1.4  # times as many trials
FEW_CASES = 5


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
