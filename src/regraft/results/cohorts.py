"""The candidate's failures, grouped to show where to look next. No verdict depends on them."""

import math
from collections import Counter, defaultdict

import numpy as np

from regraft.cases.case import HELD_OUT
from regraft.gates.harm import SMALLEST_SLICE
from regraft.results.compare import MOST_NAMED
from regraft.results.pairing import Match
from regraft.settings import Settings


class Cohort(Settings):
    regression: bool  # the baseline did better on these cases
    slice: str | None
    kind: str
    held_out: bool
    trials: int
    cases: int
    ids: tuple[str, ...]  # the first MOST_NAMED; none for held-out cases


def cohorts(match: Match) -> list[Cohort]:
    """Regressions first, then the largest."""
    pairs, file = match.comparison.pairs, match.files[1]
    sealed = Counter(pair.case.slice for pair in pairs if pair.case.lane == HELD_OUT)
    rows = np.flatnonzero((file.score != 1) | (file.safety > 0))
    indexes = match.cases[1][rows].tolist()
    failed = ((index, pairs[index]) for index in set(indexes))
    regressed = {i for i, pair in failed if pair.baseline and pair.candidate and pair.change < 0}
    groups: defaultdict[tuple[bool, str | None, str, bool], list[str]] = defaultdict(list)
    for row, index in zip(rows.tolist(), indexes, strict=True):
        case = pairs[index].case
        held_out, name = case.lane == HELD_OUT, case.slice
        # The name of a small slice would give away which held-out case failed.
        if held_out and sealed[name] < SMALLEST_SLICE:
            name = None
        kind = _kind(file.score[row], file.safety[row], file.failures[row])
        groups[index in regressed, name, kind, held_out].append(case.id)

    found = []
    for (regression, name, kind, held_out), trials in groups.items():
        cases = sorted(set(trials))
        found.append(
            Cohort(
                regression=regression,
                slice=name,
                kind=kind,
                held_out=held_out,
                trials=len(trials),
                cases=len(cases),
                ids=() if held_out else tuple(cases[:MOST_NAMED]),
            )
        )
    return sorted(
        found, key=lambda c: (not c.regression, -c.cases, c.slice or "", c.kind, c.held_out)
    )


def _kind(score: float, safety: float, given: str | None) -> str:
    if safety > 0:
        return "safety"
    if given:
        return given[:60]
    return "inconclusive" if math.isnan(score) else "partial" if score else "failed"
