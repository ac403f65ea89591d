"""Tests whether runs on a repaired version fail more often than earlier runs of the same tasks."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

from regraft.gates.betting import Design, play

FALSE_ALARMS = 0.025  # over a whole watch, however often the test is repeated
SPREAD = 0.1
# The bets are sized for the whole watch, so they are slow to catch a repair that breaks every run.
# If this many of the first pairs that differ are all worse, that is a regression by itself.
IN_A_ROW = 8


class TaskRun(NamedTuple):
    """The result of one run of a task."""

    task: str
    repaired: bool  # whether it ran on a version that includes the repair
    failure: str | None  # the failure's signature, or None if the run passed


@dataclass(frozen=True)
class MatchedComparison:
    """The comparison of runs after a repair with their earlier partners."""

    pairs: int
    failed_before: int
    failed_after: int
    broken: int  # pairs that passed before and fail now
    regressed: bool


def compare(results: Iterable[TaskRun], target: str, wanted: int) -> MatchedComparison:
    """Compares up to `wanted` pairs of runs. `results` must be in the order of the record.

    `target` is the signature of the failure that was repaired. The runs that a repair fixes could
    hide as many that it breaks, so a second bet leaves out the pairs that show that failure.
    """
    pairs = list(islice(_pairs(results), wanted))
    harm = [bool(after) - bool(before) for before, after in pairs]
    elsewhere = [0 if target in pair else one for pair, one in zip(pairs, harm, strict=True)]
    all_worse = sum(islice(filter(None, harm), IN_A_ROW)) == IN_A_ROW
    design = Design(
        level=(FALSE_ALARMS - 0.5**IN_A_ROW) / 2, cases=wanted, repeats=1, spread=SPREAD
    )
    return MatchedComparison(
        pairs=len(pairs),
        failed_before=sum(bool(before) for before, _ in pairs),
        failed_after=sum(bool(after) for _, after in pairs),
        broken=harm.count(1),
        regressed=all_worse or play(design, harm).won or play(design, elsewhere).won,
    )


def _pairs(results: Iterable[TaskRun]) -> Iterable[tuple[str | None, str | None]]:
    """Pairs each repaired run with the latest unused earlier run of its task.

    New results only add pairs, so repeating the test continues the same bet.
    """
    earlier: defaultdict[str, list[str | None]] = defaultdict(list)
    for task, repaired, failure in results:
        if not repaired:
            earlier[task].append(failure)
        elif earlier[task]:
            yield earlier[task].pop(), failure
