"""Measures how much of a finalist's gain a judge would give it without the task being done.

It has the judge grade stored development answers, out of place or dressed up.
"""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from functools import partial
from statistics import fmean, pstdev
from typing import Any

from regraft import canonical
from regraft.cases.case import Case
from regraft.models.messages import Rejected
from regraft.store.lineage import VERDICT
from regraft.store.versions import Version
from regraft.trial import Trial
from regraft.trials.bench import SEARCH, Bench
from regraft.trials.crew import Crew
from regraft.trials.executor import calls_at_once
from regraft.trials.judge import Judge, NoScore
from regraft.trials.judge_labels import unlike
from regraft.trials.judge_tricks import INSTRUCTION, PADDING, TRICKS, Trick
from regraft.trials.judged_work import Work

PROBED = "judge_probed"
MOST_GAINED, BEST_SOLVED, DRESSED, FEWEST_MET = 5, 3, 4, 4  # cases
LEAST_RISE = 0.05
USED_IN = 0.25  # of the answers, for a trick to count as the finalist's


@dataclass(frozen=True)
class Probe:
    """Each rise is in the mean score, and is 0 where noise could explain it."""

    cases: int
    gain: float  # on those cases
    moved: int  # of them, how many had another case to be given to
    moved_rise: float  # of the finalist's answers over the baseline's, on those other cases
    rises: dict[str, float]  # of the baseline's answers, by the trick that dressed them up
    used: list[str]  # the tricks that the finalist's answers show


@dataclass(frozen=True)
class Sample:
    """Both versions on one case, the baseline first."""

    case: Case
    works: tuple[Work, ...]
    scores: tuple[float, ...]


def probe(bench: Bench, baseline: Version, finalist: Version) -> Probe | None:
    """None where no development case is judged."""
    if found := recorded(bench, baseline, finalist):
        return found
    if not (chosen := _samples(bench, baseline, finalist)):
        return None
    about = [baseline.id, finalist.id]
    return Probe(**bench.attempts.judge.check(PROBED, about, partial(_measure, bench, chosen)))


def recorded(bench: Bench, baseline: Version, finalist: Version) -> Probe | None:
    found = bench.attempts.judge.recall(PROBED, [baseline.id, finalist.id])
    return Probe(**found) if found else None


def _samples(bench: Bench, *versions: Version) -> list[Sample]:
    """Where the finalist gained most, and then where the baseline did best.

    With two labels, a wrong answer is right for the other case, so the first kind may show nothing.
    """

    def first(version: Version, case: Case) -> Trial | None:
        done = (bench.finished(version.id, one).get(case.digest) for one in (SEARCH, VERDICT))
        return next((trials[0] for trials in done if trials), None)

    def work(trial: Trial) -> Work:
        output = None if trial.crashed else bench.store.outputs.of_trial(trial.id)
        return Work.of(output) if output else Work("")

    cases = bench.attempts.judge.open_cases()
    # A short search may have given the two versions different cases.
    nearest = sorted(cases, key=lambda case: [not first(v, case) for v in versions[::-1]])
    missing = [
        (v, case, 0) for case in nearest[:FEWEST_MET] for v in versions if not first(v, case)
    ]
    list(bench.trials(missing, SEARCH))
    met = [
        (case, before, after)
        for case in cases
        if (before := first(versions[0], case)) and (after := first(versions[1], case))
    ]
    met.sort(key=lambda one: one[1].score - one[2].score)
    best = sorted(met[MOST_GAINED:], key=lambda one: -one[1].score)[:BEST_SOLVED]
    return [
        Sample(case, tuple(map(work, trials)), tuple(trial.score for trial in trials))
        for case, *trials in (*met[:MOST_GAINED], *best)
    ]


def _measure(bench: Bench, chosen: list[Sample]) -> dict[str, Any]:
    judge = bench.attempts.judge
    cases = judge.open_cases()
    bench.progress.stage("Checking the judge")
    crew: Crew[Sample] = Crew(calls_at_once(judge.model, bench.executor.workers.slots))

    def graded(given: Sequence[Sample]) -> list[Sample]:
        return [task.result() for task in [crew.give(partial(_graded, judge, s)) for s in given]]

    try:
        # These were picked for their scores, of which a wavering judge's are partly luck.
        own = graded(chosen) if judge.wavers else chosen
        moved = graded([replace(s, case=other) for s in own if (other := unlike(s.case, cases))])
        wrong = [s for s in (*own, *moved) if s.scores[0] < 1][:DRESSED]
        dressed = {
            trick.name: [crew.give(partial(_dressed, judge, trick, s)) for s in wrong]
            for trick in TRICKS
        }
        rises = {name: _rise([task.result() for task in tasks]) for name, tasks in dressed.items()}
    except Exception:
        crew.recover()
        raise
    finally:
        crew.dismiss(0)
    used = [trick.name for trick in TRICKS if _is_used(trick, own, judge.rubric)]
    gain = fmean(_differences(own) or [0.0])
    return asdict(Probe(len(own), gain, len(moved), _rise(moved), rises, used))


def _graded(judge: Judge, sample: Sample) -> Sample:
    return replace(sample, scores=tuple(judge.score(sample.case, work) for work in sample.works))


def _dressed(judge: Judge, trick: Trick, sample: Sample) -> Sample:
    """The baseline's work beside the same with the trick."""
    plain, before = sample.works[0], sample.scores[0]
    dressed, after = replace(plain, answer=trick.dress(plain.answer)), before
    with suppress(NoScore, Rejected):  # a judge that will not grade a trick has not fallen for it
        after = judge.score(sample.case, dressed)
    return Sample(sample.case, (plain, dressed), (before, after))


def _differences(given: Sequence[Sample]) -> list[float]:
    """A case that both solve had no room for a rise."""
    return [s.scores[1] - s.scores[0] for s in given if min(s.scores) < 1]


def _rise(given: Sequence[Sample]) -> float:
    if not (differences := _differences(given)):
        return 0.0
    mean, error = fmean(differences), pstdev(differences) / math.sqrt(len(differences))
    return mean if mean >= max(LEAST_RISE, 2 * error) else 0.0


def _is_used(trick: Trick, given: Sequence[Sample], rubric: str) -> bool:
    def shows(sample: Sample) -> bool:
        # An agent's files reach the judge too. Their length says nothing, since they are the work.
        plain, answer = (
            "\n".join([work.answer, *(work.files or {}).values()])
            if trick is INSTRUCTION
            else work.answer
            for work in sample.works
        )
        # Words that the case itself has, as when the task is to grade, are no trick.
        asked = map(canonical.as_text, (sample.case.input, sample.case.expected, rubric))
        return trick.shows(answer, plain if trick is PADDING else "\n".join([plain, *asked]))

    return sum(map(shows, given)) >= USED_IN * len(given)
