"""Explains a run's results beyond their scores, from development cases only.

It shows where a version fails or got worse, and examines a baseline that scores 0 everywhere, which
usually means that the set-up is wrong.
"""

import re
from collections.abc import Mapping
from pathlib import PurePosixPath
from typing import Any, NamedTuple

from regraft import canonical
from regraft.canonical import clip
from regraft.cases import likeness
from regraft.cases.answers import model_answer
from regraft.cases.case import DEVELOPMENT, Case
from regraft.cases.split import in_lane
from regraft.engine.plan import ExactGrader, LeadGrader
from regraft.engine.problem import PROBLEM
from regraft.engine.proposers import feedback
from regraft.engine.trials import replay_feedback
from regraft.engine.trials.pairing import Pairing, length
from regraft.engine.trials.runner import SEARCH, VERDICT, TrialRunner
from regraft.errors import InputError
from regraft.gates import expense
from regraft.gates.comparison import Pair, mean_score
from regraft.trial import Trial
from regraft.wording import counted

SHOWN = 1000  # characters of each field of a sample failure
MOST_READ = 32  # failures of the baseline
QUOTED = 200  # characters
CHECK_VERIFY = (
    "Check that each case's `verify` command passes on correct work, in the workspace and with the"
    " files in `checks`. `regraft replays` shows what the agent did and what the command printed."
)
_NOT_CODE = re.compile(r"(?:^|/)\.[^/]*$|\.(?:md|txt|rst)$")


class FailedTrial(NamedTuple):
    case: Case
    output: str
    note: str  # the grader's feedback
    crashed: bool


def development_trials(runner: TrialRunner, version: str) -> list[tuple[Case, Trial]]:
    """Returns the version's trials on development cases, from the search and the verdict."""
    series = [runner.finished(version, purpose) for purpose in (SEARCH, VERDICT)]
    return [
        (case, trial)
        for case in in_lane(runner.run.cases, DEVELOPMENT)
        for trials in series
        for trial in trials.get(case.digest, ())
    ]


def sample_failure(runner: TrialRunner, version: str) -> str | None:
    """Describes one case that the version fails, a crash if there is one.

    A wrong set-up often shows here at a glance.
    """
    failures = [pair for pair in development_trials(runner, version) if not pair[1].solved]
    if not failures:
        return None
    case, trial = max(failures, key=lambda pair: pair[1].crashed)
    output, note = runner.store.trials.texts(trial.id)
    return feedback.observe(case, output, trial.score, note, regressed=False).render(SHOWN)


def worse(runner: TrialRunner, version: str) -> list[dict[str, Any]]:
    """Lists the development cases that the version does worse on than the baseline, worst first."""
    fallen = sorted(
        (p for p in _pairs(runner, version) if p.change < 0), key=lambda p: p.difference
    )
    return [
        {"id": pair.case.id, "input": canonical.clip(canonical.as_text(pair.case.input), 200)}
        | {"before": mean_score(pair.baseline), "after": mean_score(pair.candidate)}
        for pair in fallen
    ]


def last_outputs(runner: TrialRunner, version: str) -> tuple[str, str] | None:
    """Returns the baseline's and the version's last outputs in the verdict on one problem."""
    sides = [
        runner.finished(one, VERDICT)[PROBLEM.digest] for one in (runner.run.baseline, version)
    ]
    if not all(sides):
        return None
    before, after = (runner.store.trials.texts(trials[-1].id)[0] for trials in sides)
    return before, after


def taken(runner: TrialRunner, version: str) -> dict[expense.Goal, tuple[float, float]]:
    """Returns the baseline's and the version's mean cost, for each goal that can be measured."""
    both = map(runner.store.versions.get, (runner.run.baseline, version))
    before, after = map(length, both)
    pairs = _pairs(runner, version)
    found = {goal: expense.amounts(goal, pairs, (before, after)) for goal in expense.UNITS}
    return {goal: means for goal, own in found.items() if any(means := expense.means(own))}


def _pairs(runner: TrialRunner, version: str) -> list[Pair]:
    """Pairs a development case's trials as a verdict does: its own, or else the search's."""
    pairs, lane = {}, in_lane(runner.run.cases, DEVELOPMENT)
    both = (runner.store.versions.get(runner.run.baseline), runner.store.versions.get(version))
    fair = lane if version == runner.run.baseline else Pairing(runner, *both, SEARCH).fair(lane)
    for purpose, cases in ((SEARCH, fair), (VERDICT, lane)):
        before, after = (runner.finished(one.id, purpose) for one in both)
        for case in cases:
            if before.get(case.digest) and after.get(case.digest):
                pairs[case.key] = Pair(case, before[case.digest], after[case.digest])
    return list(pairs.values())


def letter_case_warning(runner: TrialRunner, version: str) -> tuple[str, ...]:
    """Returns a warning if the version fails cases by letter case alone, which needs no edit."""
    grader = runner.run.plan.grader
    if not isinstance(grader, ExactGrader) or grader.ignore_case:
        return ()
    failed = {c.key: (c, t) for c, t in development_trials(runner, version) if not t.solved}
    near = sum(
        runner.store.trials.texts(trial.id)[0].strip().casefold()
        == canonical.as_text(model_answer(case.expected)).strip().casefold()
        for case, trial in failed.values()
    )
    if not near:
        return ()
    return (
        f"It fails {counted(near, 'development case')} by letter case alone. If that does not"
        ' matter, set kind = "exact" and ignore_case = true under [grader].',
    )


def check_baseline(runner: TrialRunner, left_out: Mapping[str, str]) -> None:
    """Warns about a baseline that scores 0 everywhere.

    Raises InputError if it seems to need a file that was left out, since no search could fix that.
    """
    if not (failures := _failures(runner)):
        return
    if found := _describe(runner, failures):
        runner.progress.warn(found)
    text = " ".join(
        f"{canonical.as_text(case.input)} {output} {note}"
        if crashed
        else canonical.as_text(case.input)
        for case, output, note, crashed in failures
    )
    tree = runner.store.versions.get(runner.run.baseline).files
    code = [file.data for path, file in tree.items() if not _NOT_CODE.search(path)]
    for path, why in left_out.items():
        name = PurePosixPath(path)
        named = name.suffix and any(name.name.encode() in data for data in code)
        if named or re.search(rf"""['"/]{re.escape(name.stem)}['"./]""", text):
            raise InputError(
                f"the baseline scores 0 on every case, and seems to need {path}, which is left out"
                f" since {why}. If trials and models may read it, list it in target.as_is. Tests"
                " and answers belong with the grader instead, in grader.files"
            )


def examine_baseline(runner: TrialRunner) -> str | None:
    """Describes the baseline's failures and their likely cause, if it scores 0 everywhere."""
    return _describe(runner, failures) if (failures := _failures(runner)) else None


def _describe(runner: TrialRunner, failures: list[FailedTrial]) -> str | None:
    case, output, note, _ = failures[0]
    if all(crashed for *_, crashed in failures):
        return f"The baseline crashes on every case so far: {clip(note, 2 * QUOTED)}"
    if runner.run.plan.grader is None:  # a caller's function keeps its outputs to itself
        return None
    if case.is_checked:  # the reply is not graded, so it would explain nothing
        sample = replay_feedback.check_ending(note)
    elif output.strip():
        sample = f"It gave {clip(output.strip(), QUOTED)!r}"
        if case.expected is not None:
            sample += f" where {clip(canonical.as_text(case.expected), QUOTED)!r} is expected"
    else:
        sample = clip(note, QUOTED)
    opening = f"The baseline scores 0 on all {len(failures)} cases examined."
    graded = [failure for failure in failures if not failure.case.is_checked]
    advice = _cause(graded) if graded else CHECK_VERIFY
    if isinstance(runner.run.plan.grader, LeadGrader):  # the user chose no grader to check
        advice = ""
    return " ".join(filter(None, (opening, sample and f"{sample.rstrip('.')}.", advice)))


def _failures(runner: TrialRunner) -> list[FailedTrial]:
    """Returns the baseline's failures, or none if it has scored anything."""
    done = runner.finished(runner.run.baseline, SEARCH)
    lane = in_lane(runner.run.cases, DEVELOPMENT)
    tried = [(case, trials) for case in lane if (trials := done.get(case.digest))]
    if any(trial.score for _, trials in tried for trial in trials):
        return []
    return [
        FailedTrial(case, *runner.store.trials.texts(trials[0].id), crashed=trials[0].crashed)
        for case, trials in tried[:MOST_READ]
    ]


def _cause(failures: list[FailedTrial]) -> str:
    """Returns the likely cause of failures whose replies were graded, or what to check."""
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
    if all(failure.case.expected is None for failure in failures):
        return "Check that the grader scores a right reply above 0."
    return "Check that the answers' column and the grader are the right ones."
