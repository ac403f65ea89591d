"""What became of each case. A sealed lane gives only its totals, unless someone asks."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from regraft import canonical
from regraft.cases.case import DEVELOPMENT, LANES, Case, Lane
from regraft.gates.comparison import Pair, mean_score
from regraft.gates.statistics import ROUNDING
from regraft.report.pairs import Measured
from regraft.store.store import Store
from regraft.trial import Trial

# In the order shown: what needs reading comes first.
CHANGES = ("worse", "failing", "better", "passing")
MOST_CASES = 400  # of a lane
FIELD_CHARACTERS = 2000


@dataclass(frozen=True)
class Side:
    score: float
    trials: int
    output: str
    feedback: str


@dataclass(frozen=True)
class Opened:
    case: Case
    change: str
    input: str
    expected: str
    baseline: Side | None
    candidate: Side | None


@dataclass(frozen=True)
class Grid:
    lane: Lane
    counts: dict[str, int]  # by change
    untried: int
    squares: list[str]  # each a change
    opened: list[Opened]  # the case of each square; none if the lane is sealed
    # Keys. Showing the worst tells of the rest too, which would be no fair sample any more.
    exposed: list[str]


def grids(store: Store, measured: Measured, *, unseal: bool) -> list[Grid]:
    lanes = {lane: [pair for pair in measured.pairs if pair.case.lane == lane] for lane in LANES}
    return [
        _grid(store, lane, pairs, measured.has_candidate, is_open=unseal or lane == DEVELOPMENT)
        for lane, pairs in lanes.items()
        # The totals of a test that is under way would move by one case at a time.
        if pairs and (unseal or lane == DEVELOPMENT or measured.has_verdict)
    ]


def _grid(
    store: Store, lane: Lane, pairs: list[Pair], has_candidate: bool, *, is_open: bool
) -> Grid:
    tried = [(_change(p), p) for p in pairs if (p.candidate if has_candidate else p.baseline)]
    tried.sort(key=lambda one: CHANGES.index(one[0]))
    shown = tried[:MOST_CASES]
    return Grid(
        lane=lane,
        counts=Counter(change for change, _ in tried),
        untried=len(pairs) - len(tried),
        squares=[change for change, _ in shown],
        opened=[_opened(store, change, pair) for change, pair in shown] if is_open else [],
        exposed=[pair.case.key for _, pair in tried] if is_open and lane != DEVELOPMENT else [],
    )


def _change(pair: Pair) -> str:
    if pair.baseline and pair.candidate and abs(pair.difference) > ROUNDING:
        return "better" if pair.difference > 0 else "worse"
    return "passing" if mean_score(pair.candidate or pair.baseline) == 1 else "failing"


def _opened(store: Store, change: str, pair: Pair) -> Opened:
    def side(trials: Sequence[Trial]) -> Side | None:
        if not trials:
            return None
        worst = min(trials, key=lambda trial: trial.score)
        return Side(mean_score(trials), len(trials), *map(_clipped, store.trials.texts(worst.id)))

    case = pair.case
    expected = "" if case.expected is None else _clipped(case.expected)
    sides = (side(trials) for trials in (pair.baseline, pair.candidate))
    return Opened(case, change, _clipped(case.input), expected, *sides)


def _clipped(value: object) -> str:
    return canonical.clip(canonical.as_text(value), FIELD_CHARACTERS)
