"""The `benchmark` policy: gates on results that another runner produced."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from regraft.cases.case import HELD_OUT, NEGATIVE_CONTROL, Lane
from regraft.gates import paired
from regraft.gates.comparison import Estimate, Gate, Verdict
from regraft.gates.expense import NEGLIGIBLE_SECONDS, percentile_95, ratio
from regraft.gates.harm import SMALLEST_SLICE
from regraft.gates.paired import Floats
from regraft.gates.statistics import ROUNDING, points
from regraft.settings import Settings
from regraft.wording import counted

Indexes = NDArray[np.intp]
Mask = NDArray[np.bool_]


class Benchmark(Settings):
    name: Literal["benchmark"] = "benchmark"
    repeats: int = Field(default=3, ge=1, le=100)
    minimum_gain: float = Field(default=0.05, ge=0, le=1)
    maximum_slice_loss: float = Field(default=0.02, ge=0, le=1)
    smallest_slice: int = Field(default=SMALLEST_SLICE, ge=2)
    maximum_cost_multiplier: float = Field(default=1.1, gt=0)
    maximum_latency_multiplier: float = Field(default=1.15, gt=0)


@dataclass(frozen=True)
class Side:
    """One version's trials, as columns. NaN is unknown, which is not zero."""

    case: Indexes
    score: Floats
    cost: Floats
    latency: Floats
    safety: Floats
    paired: Mask  # it has a score, and so has its partner on the other side
    # Every value that the rows give for version, role, corpus and envelope; None for a blank.
    attested: Mapping[str, Set[str | None]]
    runs: int  # how many different repeats its file names
    nth: Indexes  # a case's fifth run shows that four came before it

    def only(self, rows: Mask) -> "Side":
        columns = (self.score, self.cost, self.latency, self.safety)
        score, cost, latency, safety = (column[rows] for column in columns)
        kept = (self.case[rows], score, cost, latency, safety, self.paired[rows])
        return Side(*kept, self.attested, self.runs, self.nth[rows])

    def tally(self, cases: int) -> tuple[Floats, Floats, Floats]:
        """By case number: its rows, those of them with a score, and the sum of those scores."""
        weights = (np.ones(self.case.size), ~np.isnan(self.score), np.nan_to_num(self.score))
        rows, scored, total = (np.bincount(self.case, one, cases).astype(float) for one in weights)
        return rows, scored, total

    def means(self, column: Floats) -> Floats:
        """For each case that has paired trials, their mean: every case weighs the same."""
        cases = self.case[self.paired]
        repeats = np.bincount(cases)
        return np.bincount(cases, column[self.paired])[repeats > 0] / repeats[repeats > 0]


@dataclass(frozen=True)
class Paired:
    baseline: Side
    candidate: Side
    # By the numbers in `Side.case`.
    lanes: Sequence[str | None]
    slices: Sequence[str | None]

    @cached_property
    def cases(self) -> Indexes:
        """Those with paired trials, in the order of `differences`."""
        return np.unique(self.baseline.case[self.baseline.paired])

    @cached_property
    def scores(self) -> tuple[Floats, Floats]:
        """The baseline's and the candidate's mean on each of `cases`, over all that was scored."""
        tallies = (side.tally(len(self.lanes)) for side in (self.baseline, self.candidate))
        before, after = (total[self.cases] / scored[self.cases] for _, scored, total in tallies)
        return before, after

    @cached_property
    def differences(self) -> Floats:
        return paired.rounded(self.scores[1] - self.scores[0])

    @cached_property
    def ranges(self) -> list[tuple[Floats, Floats]]:
        """For each side, the least and the most that it may have scored on each case of either.

        It owes a case as many trials as the other side ran, up to the repeats in its own file.
        """
        sides = (self.baseline, self.candidate)
        tallies = [side.tally(len(self.lanes)) for side in sides]
        met = tallies[0][0] + tallies[1][0] > 0
        found = []
        for side, own, other in zip(sides, tallies, tallies[::-1], strict=True):
            rows, scored, total = (column[met] for column in own)
            last = np.zeros(len(self.lanes))
            np.maximum.at(last, side.case, side.nth)
            owed = np.maximum(np.maximum(rows, last[met]), np.minimum(other[0][met], side.runs))
            found.append((total / owed, (total + (owed - scored)) / owed))
        return found

    @cached_property
    def bounds(self) -> tuple[Floats, Floats]:
        """The least and the most that each case's difference may be."""
        before, after = self.ranges
        return after[0] - before[1], after[1] - before[0]

    def estimate(self) -> Estimate:
        """The effect is that of the paired cases. The interval allows for the missing results."""
        effect = math.fsum(self.differences) / max(1, self.cases.size)
        low, high = paired.interval(*self.bounds)
        # With many cases missing, the paired ones can lie outside what is possible for all.
        spanned = (min(low, effect), max(high, effect))
        return Estimate(effect=effect, interval=spanned, cases=self.cases.size)

    def held_out(self) -> "Paired":
        """Where no case has a lane, all are taken as held out."""
        return self.in_lane(HELD_OUT) if any(self.lanes) else self

    def in_lane(self, lane: Lane | None) -> "Paired":
        kept = np.array([own == lane for own in self.lanes])
        before, after = (side.only(kept[side.case]) for side in (self.baseline, self.candidate))
        return Paired(before, after, self.lanes, self.slices)


def judge(policy: Benchmark, results: Paired, first: Sequence[Gate] = ()) -> Verdict:
    """`first` are the caller's own gates, which count like the others."""
    held_out = results.held_out()
    gates = [*first, provenance(results), _lanes(results), _pairing(held_out)]
    if not held_out.cases.size:
        return Verdict(gates=tuple(gates))
    estimate = held_out.estimate()
    gates += [
        _repeats(held_out, policy.repeats),
        Gate(
            name="gain",
            passed=estimate.effect >= policy.minimum_gain - ROUNDING,
            reason=f"{points(estimate.effect)}; needs {points(policy.minimum_gain)}",
        ),
        Gate(
            name="lower_bound",
            passed=estimate.interval[0] > 0,
            reason=f"the 95% interval starts at {points(estimate.interval[0])}; must be above 0",
        ),
        _slices(held_out, policy),
        *filter(None, [controls(results)]),
        _safety(held_out.candidate),
        _cost(held_out, policy.maximum_cost_multiplier),
        _latency(held_out, policy.maximum_latency_multiplier),
    ]
    failed = [gate.name for gate in gates if not gate.passed]
    return Verdict(
        gates=tuple(gates),
        estimate=estimate,
        evidence=None if failed else "measured",
        undecided=failed == ["lower_bound"],
    )


def provenance(results: Paired) -> Gate:
    before, after = results.baseline.attested, results.candidate.attested
    problems, same = [], []
    if "candidate" in before["role"]:
        problems.append("the baseline's file says that it holds a candidate's results")
    if "baseline" in after["role"]:
        problems.append("the candidate's file says that it holds a baseline's results")
    for name in ("corpus", "envelope"):
        values = {*before[name], *after[name]}
        if values == {None}:
            continue
        if None in values:
            problems.append(f"the {name} is attested for only some of the results")
        elif before[name] != after[name]:
            problems.append(f"the files differ in {name}")
        elif name == "envelope" and len(values) > 1:
            problems.append("the envelope changes from row to row")
        same.append(name)
    fine = f"the same {' and '.join(same)}" if same else "not checked: no corpus or envelope given"
    return Gate(name="provenance", passed=not problems, reason="; ".join(problems) or fine)


def controls(results: Paired) -> Gate | None:
    """Fails on a fall beyond chance, or of over half. A missing result counts as 0."""
    if NEGATIVE_CONTROL not in results.lanes:
        return None
    (before, _), (after, _) = results.in_lane(NEGATIVE_CONTROL).ranges
    fell = paired.chance_of_no_gain(paired.rounded(before - after)) <= paired.LEVEL
    cases = counted(before.size, "negative control")
    return Gate(
        name="controls",
        passed=not (fell or after.sum() < before.sum() / 2),
        reason=f"{before.mean():.1%} to {after.mean():.1%} on {cases}",
    )


def _lanes(results: Paired) -> Gate:
    lanes = results.lanes
    if not any(lanes):
        return Gate(name="lanes", passed=True, reason="no lanes given: all cases count as held-out")
    blank, held_out = lanes.count(None), lanes.count(HELD_OUT)
    reason = f"{held_out} of {len(lanes)} cases are held-out"
    return Gate(
        name="lanes",
        passed=held_out > 0 and not blank,
        reason=f"{reason}; {blank} have no lane" if blank else reason,
    )


def _pairing(results: Paired) -> Gate:
    problems = []
    for name, side in _sides(results):
        blank = np.isnan(side.score)
        if count := blank.sum():
            problems.append(f"{count} {name} trials are inconclusive")
        if count := (~side.paired & ~blank).sum():
            problems.append(f"{count} {name} trials have no partner")
    pairs = int(results.baseline.paired.sum())
    return Gate(
        name="pairing",
        passed=pairs > 0 and not problems,
        reason="; ".join([f"{pairs} pairs of trials on {results.cases.size} cases", *problems]),
    )


def _repeats(results: Paired, least: int) -> Gate:
    repeats = np.bincount(results.baseline.case[results.baseline.paired])[results.cases]
    short = int((repeats < least).sum())
    reason = f"{short} of {repeats.size} cases have under {least} paired repeats"
    return Gate(name="repeats", passed=not short, reason=reason)


def _slices(results: Paired, policy: Benchmark) -> Gate:
    groups: defaultdict[str | None, list[float]] = defaultdict(list)
    for case, difference in zip(results.cases.tolist(), results.differences.tolist(), strict=True):
        groups[results.slices[case]].append(difference)
    if not any(groups):
        return Gate(name="slices", passed=True, reason="not checked: no slices given")
    # Cases with no slice are judged together, so a blank label hides no loss.
    gains = {
        name or "(none)": math.fsum(group) / len(group)
        for name, group in groups.items()
        if len(group) >= policy.smallest_slice
    }
    limit = -policy.maximum_slice_loss
    down = sorted((gain, name) for name, gain in gains.items() if gain < limit - ROUNDING)
    if not down:
        small = f"{len(groups) - len(gains)} had under {policy.smallest_slice} cases"
        return Gate(name="slices", passed=True, reason=f"{len(gains)} slices held; {small}")
    worst = ", ".join(f"{points(gain)} on {name[:60]}" for gain, name in down[:5])
    reason = f"{len(down)} of {len(gains)} slices fell: {worst}; {points(limit)} is the limit"
    return Gate(name="slices", passed=False, reason=reason)


def _safety(candidate: Side) -> Gate:
    """Counts unpaired trials too: a run that broke off may have done harm first."""
    failures, unknown = np.nansum(candidate.safety), int(np.isnan(candidate.safety).sum())
    trials = candidate.safety.size
    parts = [f"unknown for {unknown} of {trials} candidate trials"] if unknown else []
    if failures or not unknown:
        parts.append(f"{failures:.0f} failures in {trials - unknown} trials; none is allowed")
    return Gate(name="safety", passed=not failures and not unknown, reason="; ".join(parts))


def _cost(results: Paired, multiplier: float) -> Gate:
    if unknown := _unknown("cost", results):
        return unknown
    sides = (results.baseline, results.candidate)
    costs = [float(side.means(side.cost).sum()) for side in sides]
    successes = [float(side.means(side.score).sum()) for side in sides]
    if not successes[1]:
        return Gate(name="cost", passed=False, reason="the candidate has no success to price")
    now = costs[1] / successes[1]
    if not successes[0]:
        reason = f"{now:.3g} per success; the baseline has no success to compare"
        return Gate(name="cost", passed=True, reason=reason)
    return ratio("cost", costs[0] / successes[0], now, multiplier, "per success")


def _latency(results: Paired, multiplier: float) -> Gate:
    if unknown := _unknown("latency", results):
        return unknown
    before, after = (percentile_95(s.latency[s.paired].tolist()) for _, s in _sides(results))
    what = "seconds at the 95th percentile"
    return ratio("latency", before, after, multiplier, what, slack=NEGLIGIBLE_SECONDS)


def _unknown(column: str, results: Paired) -> Gate | None:
    gaps = [
        f"{count} of {side.paired.sum()} {name} trials"
        for name, side in _sides(results)
        if (count := np.isnan(getattr(side, column)[side.paired]).sum())
    ]
    reason = f"unknown for {' and '.join(gaps)}"
    return Gate(name=column, passed=False, reason=reason) if gaps else None


def _sides(results: Paired) -> tuple[tuple[str, Side], ...]:
    return ("baseline", results.baseline), ("candidate", results.candidate)
