"""Pairs the rows of two result files by case, and judges them under the `benchmark` policy."""

import math
import re
from collections.abc import Iterator, Sequence, Set
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any, cast

import numpy as np

from regraft.cases.case import Case, Lane
from regraft.cases.rows import shown
from regraft.engine.results.reader import Labels, ResultFile, read_results
from regraft.errors import InputError
from regraft.gates import benchmark
from regraft.gates.benchmark import Benchmark, FileSummary
from regraft.gates.comparison import Comparison, Gate, Pair, Verdict
from regraft.gates.paired import Floats, Indexes
from regraft.trial import Trial

SIDES = ("baseline", "candidate")
_GRADER = "imported"


_VERSION = re.compile("[0-9a-f]{12,}")


@dataclass(frozen=True)
class Match:
    """Two result files, paired in order of id, so that the order of their rows never matters."""

    comparison: Comparison  # has a pair for every case of either file
    files: Sequence[ResultFile]  # the baseline's and the candidate's
    cases: Sequence[Indexes]  # for each file, the index of each row's pair
    validation: Set[str]  # the ids of the development cases that a file calls validation


class _ImportedCase(Case):
    """A case that is known only by its id, which stands in for the digests of its content."""

    __slots__ = ()

    def __post_init__(self) -> None:
        object.__setattr__(self, "key", self.id)
        object.__setattr__(self, "digest", self.id)


def match_files(baseline: Path, candidate: Path) -> Match:
    files = read_results(baseline), read_results(candidate)
    ids = sorted({*files[0].ids, *files[1].ids})
    cases = _numbered(ids, [file.ids for file in files])
    rows = _scored_rows(files, cases)
    scored = [
        np.bincount(case[own], minlength=len(ids)) for case, own in zip(cases, rows, strict=True)
    ]
    if not np.minimum(*scored).any():
        raise _nothing_in_common(*files)
    lanes = _by_case("lane", files, ids, cases, [file.lanes for file in files])
    slices = _by_case("slice", files, ids, cases, [file.slices for file in files])
    validation = _by_case("lane", files, ids, cases, [file.validation for file in files])
    named = (
        _ImportedCase(id, None, lane=cast("Lane | None", lane), slice=slice)
        for id, lane, slice in zip(ids, lanes, slices, strict=True)
    )
    before, after = map(_trials, SIDES, files, rows, scored)
    gaps = zip(*np.subtract(_due(files, cases, len(ids)), scored).tolist(), strict=True)
    missing = (gap if any(gap) else (0, 0) for gap in gaps)  # one tuple serves most pairs
    pairs = list(map(Pair, named, before, after, missing))
    return Match(
        comparison=Comparison(*SIDES, _GRADER, pairs, repeats=1),
        files=files,
        cases=cases,
        validation={id for id, label in zip(ids, validation, strict=True) if label},
    )


def _numbered(names: Labels, columns: Sequence[Labels]) -> list[Indexes]:
    number = {name: index for index, name in enumerate(names)}
    return [np.fromiter(map(number.__getitem__, column), np.intp) for column in columns]


def _scored_rows(files: Sequence[ResultFile], cases: Sequence[Indexes]) -> list[Indexes]:
    """Returns each file's scored rows, ordered by case and then in the order that they pair.

    Equal repeats pair first. The rest pair in order, since one runner counts from 0 and another
    from 1.
    """
    # By length first, so that repeat 10 follows repeat 9.
    repeats = sorted(
        {*files[0].repeats, *files[1].repeats}, key=lambda name: (len(name or ""), name or "")
    )
    runs = _numbered(repeats, [file.repeats for file in files])
    scored = [np.flatnonzero(~np.isnan(file.score)) for file in files]
    keys = [
        case[rows] * len(repeats) + run[rows]
        for case, run, rows in zip(cases, runs, scored, strict=True)
    ]
    return [
        rows[np.lexsort((own, ~np.isin(own, other), case[rows]))]
        for case, rows, own, other in zip(cases, scored, keys, keys[::-1], strict=True)
    ]


def _trials(
    version: str, file: ResultFile, rows: Indexes, counts: Indexes
) -> Iterator[Sequence[Trial]]:
    """Yields each case's trials. They are not stored, so they have no ids."""
    scores, costs = _shared(file.score[rows]), _shared(file.cost[rows], unknown=None)
    trials = tuple(
        Trial(0, version, _GRADER, score, False, seconds, cost, None)
        for score, seconds, cost in zip(scores, _shared(file.latency[rows]), costs, strict=True)
    )
    return (trials[start:end] for start, end in pairwise([0, *counts.cumsum().tolist()]))


def _shared(column: Floats, unknown: float | None = math.nan) -> Iterator[Any]:
    """Yields the column's values, with one object for each distinct value, to save memory."""
    distinct, places = np.unique(column, return_inverse=True)
    values = distinct.astype(object)
    values[np.isnan(distinct)] = unknown
    return iter(values[places])


def _due(files: Sequence[ResultFile], cases: Sequence[Indexes], total: int) -> list[Indexes]:
    """Returns how many trials each file should have of each case.

    That is as many as the other file has, up to the number of repeats that this one names. A case's
    fifth run also shows that four came before it.
    """
    counts = [np.bincount(case, minlength=total) for case in cases]
    found = []
    for file, case, own, other in zip(files, cases, counts, counts[::-1], strict=True):
        due = np.maximum(own, np.minimum(other, len(set(file.repeats))))
        np.maximum.at(due, case, _counted(file.repeats))
        found.append(due)
    return found


def _counted(repeats: Labels) -> Indexes:
    """Returns each row's repeat, from 1, if the file counts them from 0 or 1; or else all ones."""
    names = set(repeats)
    for first in (0, 1):
        places = {str(first + n): n + 1 for n in range(len(names))}
        if places.keys() == names and 2 * len(names) <= len(repeats):
            return np.array([places[str(name)] for name in repeats], np.intp)
    return np.ones(len(repeats), np.intp)


def _by_case(
    what: str,
    files: Sequence[ResultFile],
    ids: Sequence[str],
    cases: Sequence[Indexes],
    columns: Sequence[Labels],
) -> Labels:
    """Returns each case's label. Either file may give it, but they may not disagree."""
    found: list[str | None] = [None] * len(ids)
    for numbers, column in zip(cases, columns, strict=True):
        if not any(column):
            continue
        for case, text in zip(numbers.tolist(), column, strict=True):
            if text is None:
                continue
            if found[case] not in (None, text):
                raise InputError(
                    f"case {shown(ids[case])} has the {what} {shown(found[case])} in "
                    f"{files[0].path} and {shown(text)} in {files[1].path}; give it one"
                )
            found[case] = text
    return found


def _nothing_in_common(baseline: ResultFile, candidate: ResultFile) -> InputError:
    both = f"{baseline.path} and {candidate.path}"
    if set(baseline.ids).isdisjoint(candidate.ids):
        return InputError(
            f"{both} have no id in common (one starts with {shown(baseline.ids[0])}, the other "
            f"with {shown(candidate.ids[0])}); give results on the same cases, named alike"
        )
    return InputError(f"{both} have no case with a score in both; fill in the scores")


def judge_files(
    baseline: Path, candidate: Path, policy: Benchmark, *, versions: tuple[str, str]
) -> Verdict:
    """Returns the verdict on two files, which must hold the results of these two versions.

    `versions` are the full ids of the baseline and the candidate.
    """
    match = match_files(baseline, candidate)
    return judge(policy, match, first=[_identity(match, versions)])


def judge(policy: Benchmark, match: Match, first: Sequence[Gate] = ()) -> Verdict:
    lane = benchmark.judged_lane(match.comparison)
    judged = np.array([pair.case.lane == lane for pair in match.comparison.pairs])
    summaries = []
    for file, cases in zip(match.files, match.cases, strict=True):
        rows = judged[cases]
        inconclusive = int(np.isnan(file.score[rows]).sum())
        summaries.append(FileSummary(file.attested, inconclusive, file.safety[rows]))
    return benchmark.judge(policy, match.comparison, summaries, first)


def _identity(match: Match, versions: tuple[str, str]) -> Gate:
    problems = [
        f"the {name}'s file {problem}; every row must give the version {version[:12]}"
        for name, file, version in zip(SIDES, match.files, versions, strict=True)
        if (problem := _mismatch(file.attested["version"], version))
    ]
    fine = f"the files hold results of {versions[0][:12]} and {versions[1][:12]}"
    return Gate(name="identity", passed=not problems, reason="; ".join(problems) or fine)


def _mismatch(given: Set[str | None], version: str) -> str | None:
    if None in given:
        return "names no version" if len(given) == 1 else "has rows with no version"
    for text in sorted(filter(None, given)):
        if not _VERSION.fullmatch(text.lower()):
            return f"names {text[:64]!r}, which is not 12 or more hex digits"
        if not version.startswith(text.lower()):
            return f"holds results of {text[:64]}"
    return None
