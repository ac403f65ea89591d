"""The held-out evidence as it grew, played again from the recorded trials."""

import math
from dataclasses import dataclass

from regraft.cases.case import HELD_OUT
from regraft.gates import betting, statistics
from regraft.gates.betting import Design
from regraft.gates.comparison import Estimate
from regraft.gates.proven import Proven
from regraft.report.pairs import Measured
from regraft.store.store import Store
from regraft.trials import proof
from regraft.trials.run import Run

MOST_POINTS = 16


@dataclass(frozen=True)
class Growth:
    estimates: list[Estimate]
    odds: list[float]  # against chance, beside each estimate; none without a sequential test
    level: float | None
    whole: float  # the error budget of these cases


def growth(store: Store, measured: Measured, estimate: Estimate) -> Growth | None:
    test = measured.test
    if test is None:
        return None
    keys = set(store.blobs.get_json(test.body["blobs"]["cases"]))
    lane = {p.case.key: p for p in measured.pairs if p.case.lane == HELD_OUT and p.case.key in keys}
    plan = Run.load(store, test.subject).plan  # a run that repeats a verdict may have another seed
    order = proof.in_order([pair.case for pair in lane.values()], plan.seed, test.subject)
    pairs = [p for case in order if (p := lane[case.key]).baseline and p.candidate]
    stops, whole = _stops(estimate.cases), test.body["budget"]["whole"]
    if not test.body["design"]:
        return Growth([statistics.estimate(pairs[:stop]) for stop in stops], [], None, whole)
    design = Design(**test.body["design"])
    differences = [pair.first(design.repeats).difference for pair in pairs]
    seen = [differences[:stop] for stop in stops]
    estimates = [
        Estimate(
            effect=sum(part) / len(part), interval=betting.interval(design, part), cases=len(part)
        )
        for part in seen
    ]
    # Every digit of the odds would spell out the results behind them.
    assert isinstance(plan.policy, Proven)
    bets = (betting.play(design, list(map(plan.policy.advantage, part))) for part in seen)
    odds = [float(f"{bet.wealth:.2g}") for bet in bets if design.level]
    return Growth(estimates, odds, design.level or None, whole)


def _stops(cases: int) -> list[int]:
    """Far enough apart that the step between two tells no case's own result."""
    step = proof.BATCH * math.ceil(cases / proof.BATCH / MOST_POINTS)
    return [*range(step, cases - proof.BATCH // 2 + 1, step), cases]
