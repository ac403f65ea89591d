"""What a person needs to know of a finalist beyond its scores. Development cases only."""

from collections import defaultdict
from typing import Any

from regraft import canonical
from regraft.cases.answers import model_answer
from regraft.cases.case import DEVELOPMENT, Case
from regraft.cases.split import in_lane
from regraft.config.plan import ExactGrader
from regraft.gates import expense
from regraft.gates.comparison import Pair, mean_score
from regraft.search import feedback
from regraft.trial import Trial
from regraft.trials.bench import SEARCH, Bench
from regraft.trials.judging import VERDICT
from regraft.trials.pairing import length
from regraft.wording import counted

SHOWN = 1000


def development_trials(bench: Bench, version: str) -> list[tuple[Case, Trial]]:
    series = [bench.finished(version, purpose) for purpose in (SEARCH, VERDICT)]
    return [
        (case, trial)
        for case in in_lane(bench.run.cases, DEVELOPMENT)
        for trials in series
        for trial in trials.get(case.digest, ())
    ]


def a_failure(bench: Bench, version: str) -> str | None:
    """One case that it fails, a crash if there is one. A wrong set-up shows here at a glance."""
    failures = [pair for pair in development_trials(bench, version) if not pair[1].solved]
    if not failures:
        return None
    case, trial = max(failures, key=lambda pair: pair[1].crashed)
    output, note = bench.store.trials.texts(trial.id)
    return feedback.observe(case, output, trial.score, note, regressed=False).told(SHOWN)


def worse(bench: Bench, version: str) -> list[dict[str, Any]]:
    """The development cases on which it scored less than the baseline, the furthest first."""
    fallen = sorted((p for p in _pairs(bench, version) if p.change < 0), key=lambda p: p.difference)
    return [
        {"id": pair.case.id, "input": canonical.clip(canonical.as_text(pair.case.input), 200)}
        | {"before": mean_score(pair.baseline), "after": mean_score(pair.candidate)}
        for pair in fallen
    ]


def taken(bench: Bench, version: str) -> dict[expense.Goal, tuple[float, float]]:
    """What the baseline and it take, by each goal that can be measured."""
    both = map(bench.store.versions.get, (bench.run.baseline, version))
    before, after = map(length, both)
    pairs = _pairs(bench, version)
    found = {goal: expense.amounts(goal, pairs, (before, after)) for goal in expense.UNITS}
    return {goal: means for goal, own in found.items() if any(means := expense.means(own))}


def _pairs(bench: Bench, version: str) -> list[Pair]:
    sides: list[defaultdict[str, list[Trial]]] = [defaultdict(list), defaultdict(list)]
    for side, one in zip(sides, (bench.run.baseline, version), strict=True):
        for case, trial in development_trials(bench, one):
            side[case.key].append(trial)
    cases = (case for case in bench.run.cases if all(case.key in side for side in sides))
    return [Pair(case, sides[0][case.key], sides[1][case.key]) for case in cases]


def letter_case(bench: Bench, version: str) -> tuple[str, ...]:
    """No edit is needed where the grader is stricter than its owner meant."""
    grader = bench.run.plan.grader
    if not isinstance(grader, ExactGrader) or grader.ignore_case:
        return ()
    failed = {c.key: (c, t) for c, t in development_trials(bench, version) if not t.solved}
    near = sum(
        bench.store.trials.texts(trial.id)[0].strip().casefold()
        == canonical.as_text(model_answer(case.expected)).strip().casefold()
        for case, trial in failed.values()
    )
    if not near:
        return ()
    return (
        f"It fails {counted(near, 'development case')} by letter case alone. If that does not"
        ' matter, set kind = "exact" and ignore_case = true under [grader].',
    )
