"""What a person needs to know of a finalist beyond its scores. Development cases only."""

from regraft import canonical
from regraft.cases.answers import model_answer
from regraft.cases.case import DEVELOPMENT, Case
from regraft.cases.split import in_lane
from regraft.config.plan import ExactGrader
from regraft.search import feedback
from regraft.trial import Trial
from regraft.trials.bench import SEARCH, Bench
from regraft.trials.judging import VERDICT
from regraft.wording import counted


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
    return str(feedback.observe(case, output, trial.score, note, regressed=False))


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
