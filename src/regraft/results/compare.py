"""Whether one result file is better than another, and what the answer leaves out."""

from collections.abc import Iterator, Sequence
from typing import Literal

import numpy as np

from regraft.cases.case import DEVELOPMENT
from regraft.gates import paired
from regraft.gates.benchmark import Mask, Side, provenance
from regraft.gates.comparison import Verdict
from regraft.results.pairing import Match
from regraft.settings import Settings

MOST_NAMED = 1000


class Gap(Settings):
    """Rows of one file that lack something."""

    file: str  # "baseline" or "candidate"
    lacks: str
    rows: int
    every_row: bool
    cases: int
    ids: tuple[str, ...]  # the first MOST_NAMED of the cases


class Compared(Settings):
    verdict: Literal["better", "worse", "inconclusive"]
    cases: int
    effect: float
    interval: tuple[float, float]
    p_value: float
    method: str
    baseline: float
    candidate: float
    wins: int
    losses: int
    left_out: tuple[Gap, ...]  # rows that the verdict does not count
    missing: tuple[Gap, ...]  # rows with no cost, latency or safety counts
    notices: tuple[str, ...]


class Check(Settings):
    fail_on: tuple[str, ...]
    failed_on: tuple[str, ...]  # those of them that hold
    passed: bool


def check(compared: Compared, gates: Verdict | None, fail_on: Sequence[str]) -> Check:
    holds = {
        "worse": compared.verdict == "worse",
        "not-better": compared.verdict != "better",
        "left-out": bool(compared.left_out),
        "gates": gates is None or not gates.passed,
    }
    asked = tuple(dict.fromkeys(fail_on))
    failed = tuple(name for name in asked if holds[name])
    return Check(fail_on=asked, failed_on=failed, passed=not failed)


def compare(match: Match) -> Compared:
    results = match.results
    estimate, test = results.estimate(), paired.sign_flip(results.differences)
    direction: Literal["better", "worse"] = "better" if estimate.effect > 0 else "worse"
    before, after = results.baseline, results.candidate
    return Compared(
        verdict=direction if test.p_value <= paired.LEVEL else "inconclusive",
        cases=estimate.cases,
        effect=estimate.effect,
        interval=estimate.interval,
        p_value=test.p_value,
        method=test.method,
        baseline=float(before.means(before.score).mean()),
        candidate=float(after.means(after.score).mean()),
        wins=int((results.differences > 0).sum()),
        losses=int((results.differences < 0).sum()),
        left_out=(
            *_gaps(match, "baseline", before, _left_out(before)),
            *_gaps(match, "candidate", after, _left_out(after)),
        ),
        missing=(
            *_gaps(match, "baseline", before, _missing(before)),
            *_gaps(match, "candidate", after, _missing(after)),
        ),
        notices=(*match.notices, *_cautions(match)),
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


def _cautions(match: Match) -> Iterator[str]:
    results = match.results
    if not (gate := provenance(results)).passed:
        yield f"these results may not be comparable: {gate.reason}"
    if count := sum(results.lanes[case] == DEVELOPMENT for case in results.cases):
        yield (
            f"{count} of the cases are development cases, which flatter a candidate that was "
            "tuned on them; --benchmark judges the held-out ones alone"
        )
