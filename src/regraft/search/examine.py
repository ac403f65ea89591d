"""Looks into a baseline that scores 0 everywhere, which more often means a wrong set-up."""

import re
from collections.abc import Mapping
from pathlib import PurePosixPath

from regraft import canonical
from regraft.canonical import clip
from regraft.cases import likeness
from regraft.cases.answers import model_answer
from regraft.cases.case import DEVELOPMENT, Case
from regraft.cases.split import in_lane
from regraft.errors import InputError
from regraft.trials.bench import SEARCH, Bench

MOST_READ = 32
SHOWN = 200
_NOT_CODE = re.compile(r"(?:^|/)\.[^/]*$|\.(?:md|txt|rst)$")

Failure = tuple[Case, str, str, bool]
"""A case, the output, the grader's note, and whether it crashed."""


def check(bench: Bench, left_out: Mapping[str, str]) -> None:
    """Stops a run that could only spend, and says what it sees of any other."""
    if not (failures := _failures(bench)):
        return
    if found := _finding(bench, failures):
        bench.progress.warn(found)
    said = " ".join(
        f"{canonical.as_text(case.input)} {output} {note}"
        if crashed
        else canonical.as_text(case.input)
        for case, output, note, crashed in failures
    )
    tree = bench.store.versions.get(bench.run.baseline).files
    code = [file.data for path, file in tree.items() if not _NOT_CODE.search(path)]
    for path, why in left_out.items():
        name = PurePosixPath(path)
        named = name.suffix and any(name.name.encode() in data for data in code)
        if named or re.search(rf"""['"/]{re.escape(name.stem)}['"./]""", said):
            raise InputError(
                f"the baseline scores 0 on every case, and seems to need {path}, which is left out"
                f" since {why}. If trials and models may read it, list it in target.as_is. Tests"
                " and answers belong with the grader instead, in grader.files"
            )


def finding(bench: Bench) -> str | None:
    return _finding(bench, failures) if (failures := _failures(bench)) else None


def _finding(bench: Bench, failures: list[Failure]) -> str | None:
    case, output, note, _ = failures[0]
    if all(crashed for *_, crashed in failures):
        return f"The baseline crashes on every case so far: {clip(note, 2 * SHOWN)}"
    if bench.run.plan.grader is None:  # a caller's function keeps its outputs to itself
        return None
    sample = f"It gave {clip(output.strip(), SHOWN)!r}" if output.strip() else clip(note, SHOWN)
    if case.expected is not None and output.strip():
        sample += f" where {clip(canonical.as_text(case.expected), SHOWN)!r} is expected"
    opening = f"The baseline scores 0 on all {len(failures)} cases examined."
    return " ".join(filter(None, (opening, sample and f"{sample.rstrip('.')}.", _cause(failures))))


def _failures(bench: Bench) -> list[Failure]:
    """Empty if it has scored anything."""
    done = bench.finished(bench.run.baseline, SEARCH)
    lane = in_lane(bench.run.cases, DEVELOPMENT)
    tried = [(case, trials) for case in lane if (trials := done.get(case.digest))]
    if any(trial.score for _, trials in tried for trial in trials):
        return []
    return [
        (case, *bench.store.trials.texts(trials[0].id), trials[0].crashed)
        for case, trials in tried[:MOST_READ]
    ]


def _cause(failures: list[Failure]) -> str:
    pairs = [
        tuple(
            f" {' '.join(likeness.words(text))} "
            for text in (output, canonical.as_text(model_answer(case.expected)))
        )
        for case, output, _, _ in failures
        if model_answer(case.expected) is not None
    ]
    pairs = [(got, wanted) for got, wanted in pairs if got.strip() and wanted.strip()]

    def often(count: int) -> bool:
        return 3 * count >= len(failures)

    only_form = "a gain may be nothing but that form"
    if not any(output.strip() for _, output, _, _ in failures):
        return "Every reply is empty, so check the model or the command."
    if often(sum(got == wanted for got, wanted in pairs)):
        return f"Many replies differ from the answer only in letter case or marks, so {only_form}."
    if often(sum(got in wanted for got, wanted in pairs)):
        return (
            f"Many answers are the reply with something added, so {only_form}. If the addition is"
            " a note or an instruction to a grader, take it out of the case file."
        )
    if often(sum(wanted in got for got, wanted in pairs)):
        return f"Many replies hold the answer among other words, so {only_form}."
    return "Check that the answers' column and the grader are the right ones."
