"""Estimates each edit's effect, from the trials of every version that contains it.

The model is a Bayesian linear regression with random effects for the cases:

    score = version's quality + case's difficulty + version-by-case interaction + noise

A version's quality is the sum of its edits' effects, plus an effect for each pair of edits that was
found to interact. So a trial of a rewrite is evidence about its ancestors, and a trial of ten
merged edits is evidence about all ten.

Two versions' interactions with a case are correlated, the more so the fewer edits they differ by.
So a child that repeats its parent's results says more than an unrelated version would, and ten
relatives that pass one case do not count as ten cases.

`Likelihood` integrates out all that belongs to cases. `fit` combines it with one prior, to steer
the search. `belief` averages over many priors, to give the chance of a gain.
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

INHERITED = 0.8  # the correlation of two versions' interactions, if they are one edit apart
SMALLEST_VARIANCE = 1e-6
# The variance estimates start from this many pseudo-observations, each a pair of trials.
PSEUDO_PAIRS = 4
REESTIMATE_AFTER = 1.4  # the variances are estimated again once the trials grow by this factor
FEW_CASES = 5

PAIR_SD = 0.2  # the prior standard deviation of a pair's effect
# The z-score at which a pair joins the model. Chance seldom reaches it among some hundreds of
# pairs.
PAIR_Z = 3.4
MOST_PAIRS = 24
SIGNIFICANCE = 0.15  # the significance level of `Effects.are_significant`
# Now and then an edit breaks or fixes everything, which says nothing about the other edits. Such an
# outlier gets this wider prior.
OUTLIER_SD, OUTLIER_ODDS = 0.4, 0.05
MOST_OUTLIERS = 16
NULL_SD = 1e-3  # a standard deviation that stands for "no effect"


@dataclass(frozen=True)
class Tally:
    """The sufficient statistics of the trials. Each array has a row for each version."""

    has: Floats  # a column for each edit: 1 if the version contains it
    counts: Floats  # a column for each case: the number of trials
    sums: Floats  # a column for each case: the sum of their scores
    squares: float  # the sum of the squares of all scores

    @property
    def distances(self) -> Floats:
        """For each two versions, the number of edits that only one of them contains."""
        sizes = self.has.sum(axis=1)
        return np.asarray(sizes[:, None] + sizes - 2 * self.has @ self.has.T)


@dataclass(frozen=True)
class Variances:
    """The variance components of a score."""

    difficulty: float  # of cases
    shared: float  # of the version-by-case interaction that related versions share
    own: float  # of the interaction that belongs to one version alone
    noise: float  # of repeated trials of one version on one case

    def between(self, distances: Floats) -> Floats:
        """Returns the covariance of versions' scores on one case, without the noise."""
        interaction = self.shared * INHERITED**distances + self.own * (distances == 0)
        return np.asarray(self.difficulty + interaction)

    def interaction(self, distance: int) -> float:
        """Returns the variance of two versions' difference on a case, without the noise."""
        return float(2 * (self.own + self.shared * (1 - INHERITED**distance)))


def estimate(tally: Tally, qualities: Floats, *, noisy: bool) -> Variances:
    """Estimates the variance components by the method of moments.

    It fits a variogram: half the squared difference of two versions' residuals on one case, against
    their distance in edits. The slope is the shared interaction. The intercept is split into noise
    and a version's own interaction by how much repeated trials vary.
    """
    counts, observed = tally.counts, (tally.counts > 0).astype(float)
    trials, means = counts.sum(), tally.sums / np.maximum(counts, 1)
    spread = tally.squares - tally.sums.sum() ** 2 / max(trials, 1)
    overall = (spread + 0.5) / (trials + 2)

    residuals = (means - qualities[:, None]) * observed
    weights = observed / np.sqrt(np.maximum(observed.sum(axis=0) - 1, 1))  # a case's pairs overlap
    squares = (residuals**2 * weights) @ weights.T
    semivariance = (squares + squares.T) / 2 - (residuals * weights) @ (residuals * weights).T
    pairs = weights @ weights.T
    np.fill_diagonal(pairs, 0)
    np.fill_diagonal(semivariance, 0)
    apart = 1 - INHERITED**tally.distances
    # Least squares for `intercept + shared * apart`, with pseudo-observations both near and far.
    x = np.array([1 - INHERITED, 1.0])
    y = overall * (0.3 + 0.3 * x)
    n = pairs.sum() + PSEUDO_PAIRS
    mean_x = ((pairs * apart).sum() + PSEUDO_PAIRS * x.mean()) / n
    mean_y = (semivariance.sum() + PSEUDO_PAIRS * y.mean()) / n
    prior = PSEUDO_PAIRS * 4
    slope = (
        (semivariance - mean_y * pairs) * (apart - mean_x)
    ).sum() + prior * x.var() * 0.6 * mean_y
    slope /= (pairs * (apart - mean_x) ** 2).sum() + prior * x.var()
    shared = float(np.clip(slope, 0, 0.9 * mean_y / mean_x))
    intercept = mean_y - shared * mean_x

    within = max(0.0, tally.squares - float((tally.sums * means).sum()))
    repeats = trials - observed.sum()
    noise = (within + PSEUDO_PAIRS * intercept * (0.7 if noisy else 0.1)) / (repeats + PSEUDO_PAIRS)
    averaged = float((observed / np.maximum(counts, 1)).sum() / max(observed.sum(), 1))
    own = max(0.0, intercept - noise * averaged)
    noise = max(min(noise, intercept / max(averaged, 0.1)), SMALLEST_VARIANCE)
    total = float((residuals**2).sum() + PSEUDO_PAIRS * overall) / (observed.sum() + PSEUDO_PAIRS)
    return Variances(max(total - intercept - shared, total / 10), shared, own, noise)


class Likelihood:
    """The Gaussian likelihood of the versions' qualities, with the case effects integrated out."""

    def __init__(self) -> None:
        self.precision: Floats = np.zeros((0, 0))
        self.weighted: Floats = np.zeros(0)  # the precision times the scores
        self.variances = Variances(1, 0, 0, 1)
        self._estimated_at = 0.0
        self._trials: Floats = np.zeros(0)
        self._terms: dict[int, tuple[NDArray[np.intp], Floats, Floats]] = {}

    def update(self, tally: Tally, *, noisy: bool) -> None:
        """Takes in the new trials. Each case adds one term, so only changed cases are redone."""
        trials = tally.counts.sum(axis=0)
        if trials.sum() > REESTIMATE_AFTER * self._estimated_at:
            self._estimated_at = trials.sum()
            self.variances = estimate(tally, _rough_qualities(tally), noisy=noisy)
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
            block.flat[:: len(rows) + 1] += self.variances.noise / counts
            inverse = np.asarray(np.linalg.inv(block), dtype=float)
            weighted = inverse @ (tally.sums[rows, case] / counts)
            self.precision[rows[:, None], rows] += inverse
            self.weighted[rows] += weighted
            self._terms[case] = rows, inverse, weighted


def _rough_qualities(tally: Tally) -> Floats:
    """Returns each version's rough quality, adjusted for the cases that it was run on."""
    observed = tally.counts > 0
    means = tally.sums / np.maximum(tally.counts, 1)
    overall = means.sum() / max(observed.sum(), 1)
    levels = np.zeros(len(observed))
    for _ in range(3):
        cases = ((means - overall - levels[:, None]) * observed).sum(axis=0) / (
            observed.sum(axis=0) + 0.5
        )
        # Shrunk towards the mean, or a version with few trials would seem to have no interaction at
        # all.
        sizes = observed.sum(axis=1)
        sums = ((means - overall - cases) * observed).sum(axis=1)
        levels = sums * sizes / (sizes**2 + FEW_CASES**2)
    return np.asarray(overall + levels)


@dataclass(frozen=True)
class EffectPrior:
    """A prior on the edits' effects. An effect is a drift that all share, plus its own step."""

    step_sd: float
    drift_sd: float = 0.0
    # The share of its parent's gain that a full rewrite gives up, since it keeps few of the words
    # that made the gain.
    decay: float = 0.0
    drift_mean: float = 0.0
    # The mean and standard deviation of the coefficient of `fix_scores`. No chance of a gain may
    # use it, since an edit that only patches the failures that it saw fixes them too.
    fix_weight: float = 0.0


MERGING = EffectPrior(0.15)
CLIMBING = EffectPrior(0.06, drift_sd=0.04, decay=0.12, drift_mean=0.02, fix_weight=0.025)
SAVING = EffectPrior(0.04, drift_sd=0.02, decay=0.12)


# The priors that `belief` averages over, with their weights. Under the first, edits do nothing.
PRIORS = {
    EffectPrior(NULL_SD): 0.1,
    **{
        EffectPrior(step_sd, ratio * step_sd, decay, drift_mean=step_sd / 4): 0.9 * weight / 4
        for step_sd, weight in {0.02: 0.15, 0.04: 0.3, 0.07: 0.3, 0.13: 0.15, 0.25: 0.1}.items()
        for ratio in (0.5, 1.2)
        for decay in (0.0, 0.2)
    },
}


@dataclass(frozen=True)
class Covariates:
    """What the regression knows about the versions and edits, other than their scores."""

    has: Floats  # a row for each version and a column for each edit, as in `Tally`
    # Row i, column j: the share of text that edit i replaced, if j is in its parent.
    rewrites: Floats
    fix_scores: Floats  # for each edit, the `fix_score` of the arm that it was proposed as


@dataclass(frozen=True)
class Effects:
    """The Gaussian posterior of the effects of the edits, and of the pairs that interact."""

    pairs: list[tuple[int, int]]
    mean: Floats  # the edits, then the pairs
    covariance: Floats
    outliers: list[int]
    log_evidence: float  # the log of the marginal likelihood, up to a constant
    residual: Floats  # for each version, how much better it did than its edits explain
    information: Floats  # for each version, the precision of that residual

    @property
    def error(self) -> Floats:
        return np.sqrt(np.diag(self.covariance))

    def are_significant(self) -> bool:
        """Returns whether the best gain, or all together, exceeds what useless edits would show."""
        gains = np.maximum(self.mean / self.error, 0)
        count = len(gains)
        one = gains.max() > NORMAL.inv_cdf(1 - SIGNIFICANCE / count)
        # The square of a normal draw's positive part has mean 1/2 and variance 5/4.
        z_score = (gains @ gains - count / 2) / np.sqrt(1.25 * count)
        together = z_score > NORMAL.inv_cdf(1 - SIGNIFICANCE)
        return bool(one or together)


@contextmanager
def one_thread() -> Iterator[None]:
    """Limits BLAS to one thread. On small matrices, idle ones use as much CPU as the search."""
    with _thread_pools().limit(limits=1):
        yield


@cache
def _thread_pools() -> ThreadpoolController:
    return ThreadpoolController()


def fit(
    covariates: Covariates, trials: Likelihood, prior: EffectPrior, pairs: list[tuple[int, int]]
) -> Effects:
    """Returns the posterior under one prior. When merging, it adds interacting pairs greedily.

    `pairs` are those of the previous fit, which it starts from.
    """
    effects = _solve(covariates, trials, prior, pairs)
    while (
        prior == MERGING
        and len(effects.pairs) < MOST_PAIRS
        and (pair := _interacting(covariates.has, effects))
    ):
        effects = _solve(covariates, trials, prior, [*effects.pairs, pair])
    return effects


def belief(
    covariates: Covariates, trials: Likelihood, pairs: Sequence[tuple[int, int]], version: int
) -> Belief:
    """Returns the posterior of one version's gain over the base, averaged over `PRIORS`.

    Each prior is weighted by its marginal likelihood, so the size of a typical effect is learned
    from all edits, the failed ones too. That corrects for the version being the best of many.
    """
    fits = [_solve(covariates, trials, prior, list(pairs)) for prior in PRIORS]
    row = features(covariates.has, list(pairs))[version]
    best = max(one.log_evidence for one in fits)
    weights = np.array([math.exp(one.log_evidence - best) for one in fits]) * list(PRIORS.values())
    weights /= weights.sum()
    means = np.array([row @ one.mean for one in fits])
    variances = np.array([row @ one.covariance @ row for one in fits])
    idle = 0.0
    if not row[fits[0].outliers].any():
        idle, weights[0] = float(weights[0]), 0
    weights = (weights + 1e-12) / (weights + 1e-12).sum()
    mean = float(weights @ means)
    return Belief(idle, mean, math.sqrt(weights @ (variances + (means - mean) ** 2)))


def features(has: Floats, pairs: list[tuple[int, int]]) -> Floats:
    """Returns the design matrix: a column for each edit, then one for each pair."""
    if not pairs:
        return has
    first, second = np.array(pairs).T
    return np.hstack([has, has[:, first] * has[:, second]])


def _solve(
    covariates: Covariates, trials: Likelihood, prior: EffectPrior, pairs: list[tuple[int, int]]
) -> Effects:
    """Returns the posterior for a fixed list of pairs, widening the prior of each outlier."""
    # The parameters are independent in the prior: each edit's step, each pair's effect, the drift,
    # the coefficient of `fix_scores`, and the base's quality. `effects` maps them to the effects.
    edits = covariates.has.shape[1]
    size = edits + len(pairs)
    effects = np.eye(size, size + 3)
    effects[:edits, size] = 1
    if prior.fix_weight:
        effects[:edits, size + 1] = covariates.fix_scores
    if prior.decay and covariates.rewrites.any():
        effects[:edits] = np.linalg.solve(
            np.eye(edits) + prior.decay * covariates.rewrites, effects[:edits]
        )
    design = features(covariates.has, pairs) @ effects
    design[:, -1] = 1
    spreads = [prior.step_sd] * edits + [PAIR_SD] * len(pairs)
    spreads += [prior.drift_sd or NULL_SD / 10, prior.fix_weight or 1, 1]
    variances = np.array(spreads) ** 2
    prior_mean = np.zeros(size + 3)
    prior_mean[-3:] = prior.drift_mean, prior.fix_weight, 0.5
    precision = design.T @ trials.precision @ design
    shift = design.T @ trials.weighted - precision @ prior_mean

    outliers: list[int] = []
    while True:
        posterior_precision = precision + np.diag(1 / variances)
        inverse = np.linalg.inv(posterior_precision)
        mean = inverse @ shift
        odds = _outlier_odds(mean[:edits], np.diag(inverse)[:edits], variances[:edits])
        if not edits or odds.max() <= 0 or len(outliers) == MOST_OUTLIERS:
            break
        outliers.append(int(odds.argmax()))
        variances[outliers[-1]] = OUTLIER_SD**2
    log_evidence = (
        shift @ mean - np.linalg.slogdet(posterior_precision)[1] - np.log(variances).sum()
    ) / 2
    log_evidence += prior_mean @ (shift + precision @ prior_mean / 2)
    mean += prior_mean
    information = np.maximum(np.diag(trials.precision), SMALLEST_VARIANCE)
    return Effects(
        pairs=pairs,
        mean=effects @ mean,
        covariance=effects @ inverse @ effects.T,
        outliers=outliers,
        log_evidence=float(log_evidence + len(outliers) * math.log(OUTLIER_ODDS)),
        residual=(trials.weighted - trials.precision @ (design @ mean)) / information,
        information=information,
    )


def _outlier_odds(mean: Floats, variance: Floats, prior: Floats) -> Floats:
    """Returns each edit's log odds of being an outlier, if the others stay as they are."""
    widened = np.maximum(1 / variance - 1 / prior, 0) + 1 / OUTLIER_SD**2
    fits = (mean / variance) ** 2 * (1 / widened - variance)
    costs = np.log(widened * variance * OUTLIER_SD**2 / prior)
    return np.asarray((fits - costs) / 2 + math.log(OUTLIER_ODDS))


def _interacting(has: Floats, effects: Effects) -> tuple[int, int] | None:
    """Returns the pair of edits that best explains the residuals, if any clearly does."""
    if has.shape[1] < 2:
        return None
    weights = effects.information
    centred = has - weights @ has / weights.sum()
    explained = (centred.T * (weights * effects.residual)) @ centred
    variance = (centred.T**2 * weights) @ centred**2
    z_scores = np.triu(np.abs(explained) / np.sqrt(variance + SMALLEST_VARIANCE), 1)
    z_scores[has.T @ has == 0] = 0
    for pair in effects.pairs:
        z_scores[pair] = 0
    first, second = np.unravel_index(z_scores.argmax(), z_scores.shape)
    return (int(first), int(second)) if z_scores[first, second] > PAIR_Z else None
