"""Whether one result file is better than another, and what the answer leaves out."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from regraft.cases.case import DEVELOPMENT, HELD_OUT, NEGATIVE_CONTROL, Lane
from regraft.gates import paired
from regraft.gates.benchmark import Mask, Paired, Side, controls, provenance
from regraft.gates.comparison import Gate, Verdict
from regraft.gates.paired import Direction
from regraft.results.pairing import Match
from regraft.settings import Settings
from regraft.wording import counted

MOST_NAMED = 1000
_JUDGED = (HELD_OUT, None, DEVELOPMENT, NEGATIVE_CONTROL)  # the first that any case is in


class Gap(Settings):
    """Rows of one file that lack something."""

    file: str  # "baseline" or "candidate"
    lacks: str
    rows: int
    every_row: bool
    cases: int
    ids: tuple[str, ...]  # the first MOST_NAMED of the cases


class Finding(Settings):
    verdict: Direction
    p_value: float


class Compared(Settings):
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
    lane: Lane | None  # that all the figures are of
    incomplete: int  # its cases that lack a result
    paired_only: Finding  # on the mean, as if the missing results had never been due
    sign_test: Finding  # on whether more of the paired cases rose or fell
    controls: Gate | None
    may_be_worse: bool  # it is, but for missing results; or its negative controls fell
    left_out: tuple[Gap, ...]  # rows with no score or no partner
    missing: tuple[Gap, ...]  # rows with no cost, latency or safety counts
    notices: tuple[str, ...]


class Check(Settings):
    fail_on: tuple[str, ...]
    failed_on: tuple[str, ...]  # those of them that hold
    passed: bool


def check(compared: Compared, gates: Verdict | None, fail_on: Sequence[str]) -> Check:
    holds = {
        "worse": compared.verdict == "worse" or compared.may_be_worse,
        "not-better": compared.verdict != "better",
        "left-out": bool(compared.left_out),
        "gates": gates is None or not gates.passed,
    }
    asked = tuple(dict.fromkeys(fail_on))
    failed = tuple(name for name in asked if holds[name])
    return Check(fail_on=asked, failed_on=failed, passed=not failed)


def compare(match: Match) -> Compared:
    everything = match.results
    lane = next(lane for lane in _JUDGED if lane in everything.lanes)
    results = everything.in_lane(lane)
    if validated := lane == DEVELOPMENT and any(match.validation):
        aside = [HELD_OUT if own else None for own in match.validation]
        results = replace(everything, lanes=aside).in_lane(HELD_OUT)
    estimate, (least, most) = results.estimate(), results.bounds
    test, alone = paired.test(least, most), paired.test(results.differences)
    signs = paired.test(np.sign(results.differences))
    kept = controls(everything)
    harmed = kept is not None and not kept.passed
    (before_least, _), (after_least, _) = results.ranges
    as_failures = paired.test(after_least - before_least)
    before, after = everything.baseline, everything.candidate
    return Compared(
        verdict="inconclusive" if harmed and test.verdict == "better" else test.verdict,
        cases=estimate.cases,
        effect=estimate.effect,
        interval=estimate.interval,
        p_value=test.p_value,
        method=test.method,
        baseline=float(results.scores[0].sum()) / max(1, estimate.cases),
        candidate=float(results.scores[1].sum()) / max(1, estimate.cases),
        wins=int((results.differences > 0).sum()),
        losses=int((results.differences < 0).sum()),
        lane=lane,
        incomplete=int((least < most).sum()),
        paired_only=Finding(verdict=alone.verdict, p_value=alone.p_value),
        sign_test=Finding(verdict=signs.verdict, p_value=signs.p_value),
        controls=kept,
        may_be_worse=harmed or "worse" in (alone.verdict, as_failures.verdict),
        left_out=(
            *_gaps(match, "baseline", before, _left_out(before)),
            *_gaps(match, "candidate", after, _left_out(after)),
        ),
        missing=(
            *_gaps(match, "baseline", before, _missing(before)),
            *_gaps(match, "candidate", after, _missing(after)),
        ),
        notices=(*match.notices, *_cautions(everything, lane, validated)),
    )


def _left_out(side: Side) -> dict[str, Mask]:
    blank = np.isnan(side.score)
    return {"score": blank, "partner": ~side.paired & ~blank}


def _missing(side: Side) -> dict[str, Mask]:
    return {name: np.isnan(getattr(side, name)) for name in ("cost", "latency", "safety")}


def _gaps(match: Match, file: str, side: Side, lacking: dict[str, Mask]) -> Iterator[Gap]:
    for lacks, rows in lacking.items():
        if rows.any():
            cases = np.unique(side.case[rows])
            ids = tuple(match.ids[case] for case in cases[:MOST_NAMED])
            yield Gap(
                file=file,
                lacks=lacks,
                rows=int(rows.sum()),
                every_row=bool(rows.all()),
                cases=cases.size,
                ids=ids,
            )


def _cautions(results: Paired, lane: Lane | None, validated: bool) -> Iterator[str]:
    if not (gate := provenance(results)).passed:
        yield f"these results may not be comparable: {gate.reason}"
    if validated:
        yield "no case is held-out, so the verdict rests on the validation cases alone"
    elif lane == DEVELOPMENT:
        yield "no case is held-out, and development cases flatter a candidate tuned on them"
    elif count := sum(own not in (lane, NEGATIVE_CONTROL) for own in results.lanes):
        judged = f"the {lane} cases" if lane else "the cases with no lane"
        yield f"the verdict rests on {judged}, and leaves out {counted(count, 'other')}"
