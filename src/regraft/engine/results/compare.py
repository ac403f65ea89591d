"""`compare`: says whether one result file is better than another, and what that leaves out.

`cohorts` groups the candidate's failures, to show where to look next. No verdict depends on them.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from regraft.cases.case import DEVELOPMENT, HELD_OUT, NEGATIVE_CONTROL, Lane
from regraft.engine.results.pairing import SIDES, Match
from regraft.gates import harm, paired
from regraft.gates.benchmark import provenance
from regraft.gates.comparison import Gate, Verdict
from regraft.gates.harm import SMALLEST_SLICE
from regraft.gates.paired import Direction, Indexes
from regraft.gates.statistics import Scores
from regraft.settings import Settings
from regraft.wording import counted

MOST_NAMED = 1000
# The verdict uses the first of these that has a case.
_JUDGED = (HELD_OUT, None, DEVELOPMENT, NEGATIVE_CONTROL)


class IncompleteRows(Settings):
    """Rows of one file that lack something."""

    file: str  # "baseline" or "candidate"
    lacks: str
    rows: int
    every_row: bool
    cases: int
    ids: tuple[str, ...]  # the first MOST_NAMED of the cases


class TestResult(Settings):
    """The result of one statistical test."""

    verdict: Direction
    p_value: float


class FileComparison(Settings):
    """The comparison of two result files."""

    verdict: Direction
    cases: int
    effect: float
    interval: tuple[float, float]
    p_value: float
    method: str
    baseline: float
    candidate: float
    wins: int
    losses: int
    lane: Lane | None  # the lane that all the figures are about
    incomplete: int  # its cases that lack a result
    paired_only: TestResult  # on the mean, ignoring the missing results
    sign_test: TestResult  # on whether more of the paired cases rose or fell
    controls: Gate | None
    may_be_worse: bool  # it is worse if results were not missing, or its controls fell
    left_out: tuple[IncompleteRows, ...]  # rows with no score or no partner
    missing: tuple[IncompleteRows, ...]  # rows with no cost, latency or safety counts
    notices: tuple[str, ...]


class FailOnCheck(Settings):
    """Whether the comparison meets the conditions of `--fail-on`."""

    fail_on: tuple[str, ...]
    failed_on: tuple[str, ...]  # those of them that hold
    passed: bool


def check(compared: FileComparison, gates: Verdict | None, fail_on: Sequence[str]) -> FailOnCheck:
    holds = {
        "worse": compared.verdict == "worse" or compared.may_be_worse,
        "not-better": compared.verdict != "better",
        "left-out": bool(compared.left_out),
        "gates": gates is None or not gates.passed,
    }
    asked = tuple(dict.fromkeys(fail_on))
    failed = tuple(name for name in asked if holds[name])
    return FailOnCheck(fail_on=asked, failed_on=failed, passed=not failed)


def compare(match: Match) -> FileComparison:
    comparison = match.comparison
    lanes = Counter(pair.case.lane for pair in comparison.pairs)
    lane = next(lane for lane in _JUDGED if lane in lanes)
    pairs = comparison.lane(lane)
    if lane == DEVELOPMENT and match.validation:
        pairs = [pair for pair in pairs if pair.case.id in match.validation]
    scores = Scores(pairs)
    estimate, (least, most) = scores.estimate(), scores.bounds
    test, alone = paired.test(least, most), paired.test(scores.differences)
    signs = paired.test(np.sign(scores.differences))
    as_failures = paired.test(scores.lowest[1] - scores.lowest[0])
    kept = harm.controls(comparison)
    harmed = kept is not None and not kept.passed
    return FileComparison(
        verdict="inconclusive" if harmed and test.verdict == "better" else test.verdict,
        cases=estimate.cases,
        effect=estimate.effect,
        interval=estimate.interval,
        p_value=test.p_value,
        method=test.method,
        baseline=float(scores.means[0].sum()) / max(1, estimate.cases),
        candidate=float(scores.means[1].sum()) / max(1, estimate.cases),
        wins=int((scores.differences > 0).sum()),
        losses=int((scores.differences < 0).sum()),
        lane=lane,
        incomplete=int((least < most).sum()),
        paired_only=TestResult(verdict=alone.verdict, p_value=alone.p_value),
        sign_test=TestResult(verdict=signs.verdict, p_value=signs.p_value),
        controls=kept,
        may_be_worse=harmed or "worse" in (alone.verdict, as_failures.verdict),
        left_out=tuple(_left_out(match)),
        missing=tuple(_missing(match)),
        notices=tuple(_notices(match, lane, lanes)),
    )


def _left_out(match: Match) -> Iterator[IncompleteRows]:
    scored = [
        np.bincount(cases[~np.isnan(file.score)], minlength=len(match.comparison.pairs))
        for file, cases in zip(match.files, match.cases, strict=True)
    ]
    for side, file in enumerate(match.files):
        yield from _gap(match, side, "score", match.cases[side][np.isnan(file.score)])
        alone = scored[side] - np.minimum(*scored)
        yield from _gap(match, side, "partner", np.repeat(np.arange(alone.size), alone))


def _missing(match: Match) -> Iterator[IncompleteRows]:
    for side, file in enumerate(match.files):
        for lacks in ("cost", "latency", "safety"):
            yield from _gap(match, side, lacks, match.cases[side][np.isnan(getattr(file, lacks))])


def _gap(match: Match, side: int, lacks: str, rows: Indexes) -> Iterator[IncompleteRows]:
    """Yields a gap, unless `rows` is empty. `rows` has the index of each lacking row's pair."""
    if rows.size:
        cases = np.unique(rows)
        yield IncompleteRows(
            file=SIDES[side],
            lacks=lacks,
            rows=rows.size,
            every_row=rows.size == match.cases[side].size,
            cases=cases.size,
            ids=tuple(match.comparison.pairs[case].case.id for case in cases[:MOST_NAMED]),
        )


def _notices(match: Match, lane: Lane | None, lanes: Counter[Lane | None]) -> Iterator[str]:
    for file in match.files:
        yield from file.notices
    if not (gate := provenance(*(file.attested for file in match.files))).passed:
        yield f"these results may not be comparable: {gate.reason}"
    if lane == DEVELOPMENT and match.validation:
        yield "no case is held-out, so the verdict rests on the validation cases alone"
    elif lane == DEVELOPMENT:
        yield "no case is held-out, and development cases flatter a candidate tuned on them"
    elif count := sum(n for own, n in lanes.items() if own not in (lane, NEGATIVE_CONTROL)):
        judged = f"the {lane} cases" if lane else "the cases with no lane"
        yield f"the verdict rests on {judged}, and leaves out {counted(count, 'other')}"


class Cohort(Settings):
    """The candidate's failures of one kind in one slice."""

    regression: bool  # the baseline did better on these cases
    slice: str | None
    kind: str
    held_out: bool
    trials: int
    cases: int
    ids: tuple[str, ...]  # the first MOST_NAMED; none for held-out cases


def cohorts(match: Match) -> list[Cohort]:
    """Returns the groups of the candidate's failures: regressions first, then the largest."""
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
