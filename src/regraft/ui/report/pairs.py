"""Computes the report's figures from the recorded trials of a run's two versions.

These are the result of each case, the held-out evidence as it grew, and the spending. A sealed lane
shows only its totals, unless the user asks to unseal it.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Final

from regraft import canonical
from regraft.cases.case import DEVELOPMENT, HELD_OUT, LANES, NEGATIVE_CONTROL, Case, Lane
from regraft.engine import proof
from regraft.engine.edits.examples import demonstrated
from regraft.engine.run import Run
from regraft.engine.trials.pairing import length
from regraft.engine.trials.raw_scores import RawScores, shown
from regraft.engine.trials.runner import VERDICT
from regraft.gates import betting, expense, statistics
from regraft.gates.betting import Design
from regraft.gates.comparison import ROUNDING, Estimate, Pair, Remeasurement, mean_score, varies
from regraft.gates.proven import Proven
from regraft.store import events, ledger
from regraft.store.events import Event
from regraft.store.store import Store
from regraft.store.unmetered import PartlyMetered
from regraft.trial import Trial
from regraft.ui.report.runs import RunSummary
from regraft.ui.report.searched import search_trials
from regraft.wording import counted, figure, precise

# In the order shown: what needs reading comes first.
CHANGES = ("worse", "failing", "better", "passing")
MAX_CASES = 400  # of a lane
FIELD_CHARACTERS = 2000

MAX_EVIDENCE_POINTS = 16

SPEND_POINTS = 200
UNITS: dict[expense.Goal, str] = expense.UNITS | {"length": "bytes of its files"}


@dataclass(frozen=True)
class PairedTrials:
    """The baseline's and the candidate's trials, paired by case."""

    pairs: list[Pair]  # one for every case; a side that was not run on it has no trials
    has_candidate: bool
    has_verdict: bool
    test: Event[events.Tested] | None  # the event that began the held-out test
    raw: RawScores | None

    @property
    def is_noisy(self) -> bool:
        """Whether a version's repeats disagree on any development case."""
        own = (pair for pair in self.pairs if pair.case.lane == DEVELOPMENT)
        return any(varies(pair.baseline) or varies(pair.candidate) for pair in own)


def paired_trials(store: Store, run: Run, summary: RunSummary) -> PairedTrials:
    """Pairs the verdict's trials. A development case that lacks them gets the search's."""
    test = _held_out_test(store, summary)
    search, judged_in = search_trials(store, run), [test.subject if test else run.id]
    sides, none = (summary.baseline, summary.candidate), defaultdict[str, list[Trial]](list)
    judged = [
        store.trials.scored(judged_in, VERDICT, one, run.grader_id) if one else none
        for one in sides
    ]
    searched = [search.of(one) if one else none for one in sides]
    # A case that the candidate holds as an example says nothing of it, unless it is a guard.
    files = store.versions.get(summary.candidate).files if summary.candidate else {}
    examples = demonstrated(files, [case for case in run.cases if not case.guard])
    pairs = []
    for case in run.cases:
        use_search = case.lane == DEVELOPMENT and not all(side[case.digest] for side in judged)
        before, after = (side[case.digest] for side in (searched if use_search else judged))
        pairs.append(Pair(case, before, [] if use_search and case.key in examples else after))
    has_candidate, has_verdict = summary.candidate is not None, summary.verdict is not None
    return PairedTrials(pairs, has_candidate, has_verdict, test, summary.raw)


def in_own_units(paired: PairedTrials, found: Remeasurement | None) -> str:
    """Returns a sentence with both mean scores, if they are not shares of the cases."""
    if found:
        before, after = found.baseline, found.candidate
        scores = f"{precise(before, after)} to {precise(after, before)}"
        return f"The score goes from {scores}, in {counted(found.repeats, 'fresh trial')} of each."
    if not (paired.raw and paired.has_verdict):
        return ""
    for lane in (HELD_OUT, DEVELOPMENT):
        both = [p for p in paired.pairs if p.case.lane == lane and p.baseline and p.candidate]
        if means := paired.raw.means(both):
            cases = counted(len(both), f"{lane} case")
            return f"The mean score goes from {shown(means[0])} to {shown(means[1])}, on {cases}."
    return ""


def _held_out_test(store: Store, summary: RunSummary) -> Event[events.Tested] | None:
    """Returns the event that began the held-out test behind the run's verdict, or None.

    It may be an earlier run's: a run whose finalist had already passed repeats that verdict.
    """
    own = store.record.last(events.VERDICT, subject=summary.id)
    if own is None:
        return None
    same: Final = ("baseline", "candidate", "verdict")
    for event in reversed(list(store.record.events(events.VERDICT))):
        is_same = event.seq <= own.seq and all(event.body[key] == own.body[key] for key in same)
        if is_same and (test := store.record.last(events.TESTED, subject=event.subject)):
            return test
    return None


@dataclass(frozen=True)
class Side:
    """One version's result on one case: its mean score, and its worst trial's text."""

    score: str
    trials: int
    output: str
    feedback: str


@dataclass(frozen=True)
class ShownCase:
    """A case that the report shows in full."""

    case: Case
    change: str
    input: str
    expected: str
    baseline: Side | None
    candidate: Side | None


@dataclass(frozen=True)
class Grid:
    """One lane's results, as a grid with a square for each case."""

    lane: Lane
    counts: Counter[str]  # by change
    compared: int  # the cases that both versions were run on
    untried: int
    squares: list[str]  # each is one of CHANGES
    opened: list[ShownCase]  # the case of each square; none if the lane is sealed
    # The keys of the sealed cases to retire. All count, since those left after the worst are shown
    # would be a biased sample.
    exposed: list[str]


def grids(store: Store, paired: PairedTrials, *, unseal: bool) -> list[Grid]:
    """Returns a grid for each lane that may be shown."""
    lanes = {lane: [pair for pair in paired.pairs if pair.case.lane == lane] for lane in LANES}
    return [
        _grid(store, lane, pairs, paired, is_open=unseal or lane == DEVELOPMENT)
        for lane, pairs in lanes.items()
        # During a test the totals would move one case at a time, and so reveal each result.
        if pairs and (unseal or lane == DEVELOPMENT or paired.has_verdict)
    ]


def _grid(
    store: Store, lane: Lane, pairs: list[Pair], paired: PairedTrials, *, is_open: bool
) -> Grid:
    has_candidate, raw = paired.has_candidate, paired.raw
    tried = [(_change(p), p) for p in pairs if (p.candidate if has_candidate else p.baseline)]
    tried.sort(key=lambda one: CHANGES.index(one[0]))
    worst = tried[:MAX_CASES]
    return Grid(
        lane=lane,
        counts=Counter(change for change, _ in tried),
        compared=sum(bool(p.baseline and p.candidate) for p in pairs) if has_candidate else 0,
        untried=len(pairs) - len(tried),
        squares=[change for change, _ in worst],
        opened=[_shown_case(store, *one, raw) for one in worst] if is_open else [],
        exposed=[pair.case.key for _, pair in tried] if is_open and lane != DEVELOPMENT else [],
    )


def won_and_lost(lanes: Sequence[Grid]) -> str:
    """Says how many cases of each lane got better and worse. It is "" if none was compared."""
    return " ".join(
        f"Of {counted(grid.compared, f'{grid.lane} case')}, {grid.counts['better']:,} got better"
        f" and {grid.counts['worse']:,} worse."
        for grid in sorted(lanes, key=lambda grid: grid.lane != HELD_OUT)
        if grid.compared and (grid.lane != NEGATIVE_CONTROL or grid.counts["worse"])
    )


def _change(pair: Pair) -> str:
    if pair.baseline and pair.candidate and abs(pair.difference) > ROUNDING:
        return "better" if pair.difference > 0 else "worse"
    return "passing" if mean_score(pair.candidate or pair.baseline) == 1 else "failing"


def _shown_case(store: Store, change: str, pair: Pair, raw: RawScores | None) -> ShownCase:
    def side_of(trials: Sequence[Trial]) -> Side | None:
        if not trials:
            return None
        worst = min(trials, key=lambda trial: trial.score)
        output, feedback = store.trials.texts(worst.id)
        score = shown(raw.mean([trials])) if raw else figure(mean_score(trials))
        return Side(score, len(trials), _clipped(output), _clipped(feedback))

    case = pair.case
    expected = "" if case.expected is None else _clipped(case.expected)
    return ShownCase(
        case,
        change,
        input=_clipped(case.input),
        expected=expected,
        baseline=side_of(pair.baseline),
        candidate=side_of(pair.candidate),
    )


def _clipped(value: object) -> str:
    return canonical.clip(canonical.as_text(value), FIELD_CHARACTERS)


@dataclass(frozen=True)
class EvidenceGrowth:
    """The held-out evidence at a few points during the test."""

    estimates: list[Estimate]
    odds: list[float]  # against chance, beside each estimate; none without a sequential test
    level: float | None
    whole: float  # the error budget of these cases


def growth(store: Store, paired: PairedTrials, estimate: Estimate) -> EvidenceGrowth | None:
    """Replays the held-out test from its recorded trials. Returns None if there was no test."""
    test = paired.test
    if test is None:
        return None
    keys = set(store.blobs.get_json(test.body["blobs"]["cases"]))
    lane = {p.case.key: p for p in paired.pairs if p.case.lane == HELD_OUT and p.case.key in keys}
    plan = Run.load(store, test.subject).plan  # a run that repeats a verdict may have another seed
    order = proof.in_order([pair.case for pair in lane.values()], plan.seed, test.subject)
    pairs = [p for case in order if (p := lane[case.key]).baseline and p.candidate]
    stops, whole = _stops(estimate.cases), test.body["budget"]["whole"]
    if not test.body["design"]:
        return EvidenceGrowth(
            [statistics.estimate(pairs[:stop]) for stop in stops], [], None, whole
        )
    design = Design(**test.body["design"])
    differences = [pair.first(design.repeats).difference for pair in pairs]
    seen = [differences[:stop] for stop in stops]
    estimates = [
        Estimate(
            effect=sum(part) / len(part), interval=betting.interval(design, part), cases=len(part)
        )
        for part in seen
    ]
    assert isinstance(plan.policy, Proven)
    bets = (betting.play(design, list(map(plan.policy.advantage, part))) for part in seen)
    # Rounded, since the exact odds would reveal the results behind them.
    odds = [float(f"{bet.wealth:.2g}") for bet in bets if design.level]
    return EvidenceGrowth(estimates, odds, design.level or None, whole)


def _stops(cases: int) -> list[int]:
    """Returns the case counts to plot, far enough apart that no step reveals one case's result."""
    step = proof.BATCH * math.ceil(cases / proof.BATCH / MAX_EVIDENCE_POINTS)
    return [*range(step, cases - proof.BATCH // 2 + 1, step), cases]


@dataclass(frozen=True)
class SpendCurve:
    """What a run had spent, over time."""

    unit: str
    seconds: list[float]
    spent: list[float]


def over_time(store: Store, run: RunSummary) -> SpendCurve | None:
    """Returns the run's spending: in money if that is known and not zero, else tokens or trials."""
    total = run.spend
    if isinstance(total, PartlyMetered):
        field = unit = "trials"
    elif total.model_usd > 1e-9 and not total.unpriced_calls:
        field, unit = "model_usd", "USD for models"
    else:
        field = unit = "tokens" if total.tokens else "trials"
    if not getattr(total, field):
        return None
    steps = ledger.steps(store.db, run.id, SPEND_POINTS)
    held = list(accumulate((getattr(step, field) for step in steps), initial=0))
    # A reservation counts until it is settled, but only what was never given back was spent.
    spent = list(accumulate(reversed(held), min))[::-1]
    return SpendCurve(unit, list(accumulate((step.seconds for step in steps), initial=0)), spent)


def per_use(
    store: Store, run: RunSummary, paired: PairedTrials
) -> dict[expense.Goal, tuple[float, float]]:
    """Returns what one use of the baseline and of the candidate takes, on development cases.

    It leaves out a quantity that is unknown or zero.
    """
    if run.candidate is None:
        return {}
    before, after = (length(store.versions.get(one)) for one in (run.baseline, run.candidate))
    both = [p for p in paired.pairs if p.case.lane == DEVELOPMENT and p.baseline and p.candidate]
    found = {goal: expense.amounts(goal, both, (before, after)) for goal in expense.UNITS}
    return {goal: means for goal, own in found.items() if any(means := expense.means(own))}
