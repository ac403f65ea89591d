"""Whether runs on a repaired version fail more often than earlier runs of the same tasks."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

from regraft.gates.betting import Design, play

FALSE_ALARMS = 0.025  # over a whole watch, however often it is looked at
SPREAD = 0.1
# The bets are sized for the whole watch, which makes them slow on a repair that breaks every run.
IN_A_ROW = 8


class Result(NamedTuple):
    task: str
    repaired: bool  # its version holds the repair
    failure: str | None  # the signature


@dataclass(frozen=True)
class Matched:
    pairs: int
    failed_before: int
    failed_after: int
    broken: int  # pairs that passed before and fail now
    regressed: bool


def compare(results: Iterable[Result], target: str, wanted: int) -> Matched:
    """`target` is the failure that was repaired. Results come in the order of the record.

    The runs that a repair mends could hide as many that it breaks, so a second bet leaves out
    the pairs in which the target failure shows.
    """
    pairs = list(islice(_pairs(results), wanted))
    harm = [bool(after) - bool(before) for before, after in pairs]
    elsewhere = [0 if target in pair else one for pair, one in zip(pairs, harm, strict=True)]
    is_plain = sum(islice(filter(None, harm), IN_A_ROW)) == IN_A_ROW
    design = Design(
        level=(FALSE_ALARMS - 0.5**IN_A_ROW) / 2, cases=wanted, repeats=1, spread=SPREAD
    )
    return Matched(
        pairs=len(pairs),
        failed_before=sum(bool(before) for before, _ in pairs),
        failed_after=sum(bool(after) for _, after in pairs),
        broken=harm.count(1),
        regressed=is_plain or play(design, harm).won or play(design, elsewhere).won,
    )


def _pairs(results: Iterable[Result]) -> Iterable[tuple[str | None, str | None]]:
    """Each earlier run serves once. New results only add pairs, so every look is the same bet."""
    earlier: defaultdict[str, list[str | None]] = defaultdict(list)
    for task, repaired, failure in results:
        if not repaired:
            earlier[task].append(failure)
        elif earlier[task]:
            yield earlier[task].pop(), failure
