"""Estimates what each edit is worth, from the trials of every version that holds it.

The model is a Bayesian regression. A version's quality is the sum of its edits' effects, plus an
effect for each pair of edits that has been caught interacting. So a trial of a rewrite says
something of its ancestors, and a trial of ten merged edits says something of all ten.
"""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache

import numpy as np
from threadpoolctl import ThreadpoolController

from regraft.gates.likely import Belief
from regraft.gates.statistics import NORMAL
from regraft.search.noise import SMALLEST_VARIANCE, Floats, Likelihood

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
