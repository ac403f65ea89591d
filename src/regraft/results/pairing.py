"""Two result files, matched trial by trial."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from regraft.cases.rows import shown
from regraft.errors import InputError
from regraft.gates.benchmark import Indexes, Mask, Paired, Side
from regraft.results.reader import Labels, ResultFile, read_results


@dataclass(frozen=True)
class Match:
    """Rows are in order of id and repeat, so nothing that follows depends on the files' order."""

    ids: Sequence[str]  # by case number
    results: Paired
    failures: Labels  # the kind that each of the candidate's trials gives
    validation: Labels  # by case number
    notices: Sequence[str]


def match_files(baseline: Path, candidate: Path) -> Match:
    files = read_results(baseline), read_results(candidate)
    ids = sorted({*files[0].ids, *files[1].ids})
    # By length first, so that repeat 10 follows repeat 9.
    repeats = sorted(
        {*files[0].repeats, *files[1].repeats}, key=lambda name: (len(name or ""), name or "")
    )
    cases = _numbered(ids, [file.ids for file in files])
    runs = _numbered(repeats, [file.repeats for file in files])
    orders = [np.lexsort(keys) for keys in zip(runs, cases, strict=True)]
    partnered = _partnered(
        [case[order] for case, order in zip(cases, orders, strict=True)],
        [run[order] for run, order in zip(runs, orders, strict=True)],
        [~np.isnan(file.score[order]) for file, order in zip(files, orders, strict=True)],
    )
    if not partnered[0].any():
        raise _nothing_in_common(*files)
    before, after = map(_side, files, cases, orders, partnered)
    lanes = _by_case("lane", files, ids, cases, [file.lanes for file in files])
    slices = _by_case("slice", files, ids, cases, [file.slices for file in files])
    return Match(
        ids=ids,
        results=Paired(before, after, lanes, slices),
        failures=[files[1].failures[row] for row in orders[1]],
        validation=_by_case("lane", files, ids, cases, [file.validation for file in files]),
        notices=[*files[0].notices, *files[1].notices],
    )


def _numbered(names: Labels, columns: Sequence[Labels]) -> list[Indexes]:
    number = {name: index for index, name in enumerate(names)}
    return [np.fromiter(map(number.__getitem__, column), np.intp) for column in columns]


def _partnered(cases: list[Indexes], runs: list[Indexes], scored: list[Mask]) -> list[Mask]:
    """As many scored trials of a case from one file as from the other.

    Equal repeats pair first; the rest pair in order, since one runner counts from 0 and another
    from 1.
    """
    width = sum(case.size for case in cases)
    keys = [case * width + run for case, run in zip(cases, runs, strict=True)]
    common = np.intersect1d(keys[0][scored[0]], keys[1][scored[1]], assume_unique=True)
    partnered = [np.isin(key, common) for key in keys]

    rests = [np.flatnonzero(has & ~done) for has, done in zip(scored, partnered, strict=True)]
    left = [case[rest] for case, rest in zip(cases, rests, strict=True)]
    keys = [case * width + np.arange(case.size) - np.searchsorted(case, case) for case in left]
    for done, rest, own, other in zip(partnered, rests, keys, keys[::-1], strict=True):
        done[rest] = np.isin(own, other)
    return partnered


def _side(file: ResultFile, case: Indexes, order: Indexes, partnered: Mask) -> Side:
    return Side(
        case=case[order],
        score=file.score[order],
        cost=file.cost[order],
        latency=file.latency[order],
        safety=file.safety[order],
        paired=partnered,
        attested=file.attested,
        runs=len(set(file.repeats)),
        nth=_counted(file.repeats)[order],
    )


def _counted(repeats: Labels) -> Indexes:
    """Which run each row is, where a file counts them from 0 or 1. Else each is a first."""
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
    """Either file may label a case, but they may not disagree."""
    found: list[str | None] = [None] * len(ids)
    for numbers, column in zip(cases, columns, strict=True):
        for case, text in zip(numbers, column, strict=True):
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
