"""The `benchmark` policy: gates on results that another runner produced."""

from collections import Counter
from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
from pydantic import Field

from regraft.cases.case import HELD_OUT, Lane
from regraft.gates import expense, harm
from regraft.gates.comparison import ROUNDING, Comparison, Gate, Verdict
from regraft.gates.paired import Floats
from regraft.gates.policy import PolicySettings
from regraft.gates.statistics import Scores, points

Attested = Mapping[str, Set[str | None]]
"""The values in a result file's version, role, corpus and envelope columns. None is a blank."""


class Benchmark(PolicySettings):
    """The settings of the `benchmark` policy."""

    name: Literal["benchmark"] = "benchmark"
    repeats: int = Field(default=3, ge=1, le=100)
    minimum_gain: float = Field(default=0.05, ge=0, le=1)
    maximum_slice_loss: float = Field(default=0.02, ge=0, le=1)
    smallest_slice: int = Field(default=harm.SMALLEST_SLICE, ge=2)
    maximum_cost_multiplier: float = Field(default=1.1, gt=0)
    maximum_latency_multiplier: float = Field(default=1.15, gt=0)


@dataclass(frozen=True)
class FileSummary:
    """What a result file holds besides its scored trials."""

    attested: Attested
    # These two cover only the rows in the judged lane.
    inconclusive: int
    safety_failures: Floats  # one count for each row; NaN is unknown


def judged_lane(comparison: Comparison) -> Lane | None:
    """Returns the lane to judge. If no case has a lane that is None, so all count as held-out."""
    return HELD_OUT if any(pair.case.lane for pair in comparison.pairs) else None


def judge(
    policy: Benchmark,
    comparison: Comparison,
    files: Sequence[FileSummary],
    first: Sequence[Gate] = (),
) -> Verdict:
    """Returns the policy's verdict on the comparison.

    `files` are the baseline's and the candidate's. `first` are the caller's own gates, which lead
    the list.
    """
    held_out = comparison.lane(judged_lane(comparison))
    scores = Scores(held_out)
    gates = [
        *first,
        provenance(files[0].attested, files[1].attested),
        _lanes(comparison),
        _pairing(scores, files),
    ]
    scored = [pair for pair in held_out if pair.baseline and pair.candidate]
    if not scored:
        return Verdict(gates=tuple(gates))
    estimate = scores.estimate()
    slices = harm.slices(
        replace(comparison, pairs=scored),
        policy.maximum_slice_loss,
        strict=True,
        smallest=policy.smallest_slice,
        unlabelled=True,  # so that a blank label hides no loss
    )
    gates += [
        _repeats(scores, policy.repeats),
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
        *(slices or [Gate(name="slices", passed=True, reason="not checked: no slices given")]),
        *filter(None, [harm.controls(comparison)]),
        _safety(files[1].safety_failures),
        expense.cost(scored, policy.maximum_cost_multiplier, imported=True),
        expense.latency(scored, policy.maximum_latency_multiplier),
    ]
    failed = [gate.name for gate in gates if not gate.passed]
    return Verdict(
        gates=tuple(gates),
        estimate=estimate,
        evidence=None if failed else "measured",
        undecided=failed == ["lower_bound"],
    )


def provenance(before: Attested, after: Attested) -> Gate:
    """Fails if the two result files are swapped, or come from different corpora or envelopes."""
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


def _lanes(comparison: Comparison) -> Gate:
    lanes = Counter(pair.case.lane for pair in comparison.pairs)
    if not any(lanes):
        return Gate(name="lanes", passed=True, reason="no lanes given: all cases count as held-out")
    blank, held_out = lanes[None], lanes[HELD_OUT]
    reason = f"{held_out} of {lanes.total()} cases are held-out"
    return Gate(
        name="lanes",
        passed=held_out > 0 and not blank,
        reason=f"{reason}; {blank} have no lane" if blank else reason,
    )


def _pairing(scores: Scores, files: Sequence[FileSummary]) -> Gate:
    """Fails if any trial is inconclusive, or has no partner in the other file."""
    pairs = int(scores.counts.min(axis=0).sum())
    problems = []
    for name, file, counts in zip(("baseline", "candidate"), files, scores.counts, strict=True):
        if file.inconclusive:
            problems.append(f"{file.inconclusive} {name} trials are inconclusive")
        if alone := counts.sum() - pairs:
            problems.append(f"{alone} {name} trials have no partner")
    found = f"{pairs} pairs of trials on {scores.differences.size} cases"
    return Gate(
        name="pairing", passed=pairs > 0 and not problems, reason="; ".join([found, *problems])
    )


def _repeats(scores: Scores, least: int) -> Gate:
    repeats = scores.counts.min(axis=0)
    repeats = repeats[repeats > 0]
    short = int((repeats < least).sum())
    reason = f"{short} of {repeats.size} cases have under {least} paired repeats"
    return Gate(name="repeats", passed=not short, reason=reason)


def _safety(counts: Floats) -> Gate:
    """Fails on any safety failure.

    Trials with no score count too: they may have done harm first.
    """
    failures, unknown = np.nansum(counts), int(np.isnan(counts).sum())
    parts = [f"unknown for {unknown} of {counts.size} candidate trials"] if unknown else []
    if failures or not unknown:
        parts.append(f"{failures:.0f} failures in {counts.size - unknown} trials; none is allowed")
    return Gate(name="safety", passed=not failures and not unknown, reason="; ".join(parts))
