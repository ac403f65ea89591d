"""What every gate reads, and what it answers."""

from collections.abc import Sequence
from dataclasses import dataclass

from regraft.cases.case import Case, Lane
from regraft.settings import Settings
from regraft.trial import Trial

# Scores are sums of floats, so a lift of exactly the threshold may fall a hair short of it.
ROUNDING = 1e-9
LIKELY = "likely"
PROOF = "held_out_gain"  # the one gate that a likely version fails


def mean_score(trials: Sequence[Trial]) -> float:
    return sum([trial.score for trial in trials]) / len(trials)


def varies(trials: Sequence[Trial]) -> bool:
    return len({trial.score for trial in trials}) > 1


@dataclass(frozen=True, slots=True)
class Pair:
    """Both versions on one case. The case is the unit: repeats only sharpen its one number.

    Trials at the same index are partners.
    """

    case: Case
    baseline: Sequence[Trial]
    candidate: Sequence[Trial]
    missing: tuple[int, int] = (0, 0)  # each version's trials that were due and have no score

    @property
    def difference(self) -> float:
        return mean_score(self.candidate) - mean_score(self.baseline)

    @property
    def change(self) -> int:
        """1 if the case got better, -1 if worse, else 0."""
        difference = self.difference
        return (difference > ROUNDING) - (difference < -ROUNDING)

    def first(self, repeats: int) -> "Pair":
        return Pair(self.case, self.baseline[:repeats], self.candidate[:repeats])


@dataclass(frozen=True)
class Comparison:
    """Two versions on the same cases, whether regraft ran the trials or imported them."""

    baseline: str
    candidate: str
    grader: str
    pairs: Sequence[Pair]
    repeats: int  # the least that each side owes on each case
    compute_usd_per_second: float = 0.0
    seen_noise: bool = False  # in trials that are not among the pairs
    lengths: tuple[int, int] = (0, 0)  # of the two versions' files, in bytes
    timed: Sequence[Pair] = ()  # run side by side, with any cache as warm for one as the other

    @property
    def noisy(self) -> bool:
        """A target is deterministic until its baseline disagrees with itself."""
        return self.seen_noise or any(varies(pair.baseline) for pair in self.pairs)

    def lane(self, lane: Lane | None) -> list[Pair]:
        return [pair for pair in self.pairs if pair.case.lane == lane]


class Gate(Settings):
    name: str
    passed: bool
    # People read this, so it never names a sealed case or gives one's own result.
    reason: str


class LaneScore(Settings):
    lane: Lane
    cases: int
    baseline: float
    candidate: float
    baseline_interval: tuple[float, float]
    candidate_interval: tuple[float, float]
    # How many cases moved each way. Older verdicts did not count them.
    better: int | None = None
    worse: int | None = None


class Estimate(Settings):
    """The gain on held-out cases, as a fraction, with its 95% interval."""

    effect: float
    interval: tuple[float, float]
    cases: int


class Chance(Settings):
    """That the candidate meets its goal on new cases, and the gain to expect there."""

    chance: float
    effect: float
    spread: float  # its standard deviation
    cases: int  # that none of its proposers saw


class Verdict(Settings):
    gates: tuple[Gate, ...]
    lanes: tuple[LaneScore, ...] = ()
    estimate: Estimate | None = None
    evidence: str | None = None  # None unless every gate passed
    undecided: bool = False  # nothing spoke against the candidate, but too little for it
    cases_needed: int | None = None  # never-tested held-out cases that would likely settle it
    measurement: Gate | None = None
    chance: Chance | None = None
    likely: bool = False  # it lacks nothing but a proof, and a person may accept it
    # What the evidence is of, where that is not simply a higher score by a fixed check.
    terms: str | None = None

    @property
    def passed(self) -> bool:
        return all(gate.passed for gate in self.gates)

    @property
    def objection(self) -> Gate | None:
        """The failed gate to name. Any other says more than the lack of a proof."""
        failed = (gate for gate in self.gates if not gate.passed)
        return min(failed, key=lambda gate: gate.name == PROOF, default=None)

    @property
    def earned(self) -> str | None:
        """The label that a promotion would carry."""
        return LIKELY if self.likely else self.evidence

    def with_gates(self, more: Sequence[Gate]) -> "Verdict":
        """One that fails goes first, since no number of cases would get past it."""
        if all(gate.passed for gate in more):
            return self.model_copy(update={"gates": (*self.gates, *more)})
        gates = (*sorted(more, key=lambda gate: gate.passed), *self.gates)
        return Verdict(gates=gates, lanes=self.lanes, estimate=self.estimate)
