"""The `benchmark` policy's verdict on two result files."""

import re
from collections.abc import Sequence, Set
from pathlib import Path

import numpy as np

from regraft.gates import benchmark
from regraft.gates.benchmark import Benchmark, FileSummary
from regraft.gates.comparison import Gate, Verdict
from regraft.results.pairing import SIDES, Match, match_files

_VERSION = re.compile("[0-9a-f]{12,}")


def judge_files(
    baseline: Path, candidate: Path, policy: Benchmark, *, versions: tuple[str, str]
) -> Verdict:
    """`versions` are the full ids of the baseline and the candidate. Raises InputError."""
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
