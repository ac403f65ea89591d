"""`eval`: scores one version on the development cases, and says why each failure fails.

It runs no sealed case and spends no error budget. A later search reuses its trials.
"""

from dataclasses import dataclass, replace
from statistics import fmean
from typing import Any

from regraft.cases.case import DEVELOPMENT, HELD_OUT, NEGATIVE_CONTROL, Case
from regraft.cases.split import in_lane
from regraft.engine import explain, lanes, problem
from regraft.engine.policies import policy_for
from regraft.engine.project import Project
from regraft.engine.proposers.proposal import form_problem
from regraft.engine.release import baseline
from regraft.engine.run import Run, check_models
from regraft.engine.start import new_run, read_candidate
from regraft.engine.trials import graders
from regraft.engine.trials.runner import SEARCH, TrialRunner, open_runner
from regraft.errors import BudgetExhausted, DayExhausted, InputError
from regraft.progress import Progress
from regraft.sandbox.workers import Placement
from regraft.store import budgets, events, exposure
from regraft.store.ledger import DAY, Spend
from regraft.store.store import Store, open_store, scratch_copy
from regraft.store.versions import Version
from regraft.trial import Trial

TOO_FEW_TO_SPLIT = 5  # cases


@dataclass(frozen=True)
class EvalOptions:
    version: str | None = None  # a version's id, or a folder; else the present one
    repeats: int = 1
    unseal: bool = False  # whether to run every case, which is then never held out


@dataclass(frozen=True)
class CaseScore:
    """A case's mean score, with the output and feedback of its worst trial."""

    case: Case
    score: float
    output: str
    feedback: str


@dataclass(frozen=True)
class Evaluation:
    version: str
    is_source: bool  # whether its files are those on disk
    scores: list[CaseScore]
    sealed: int  # cases that were not run
    held_out: int  # how many of those a test would count
    controls: int  # how many of those are negative controls
    stopped: str | None  # why the budget ended it early
    terms: str | None
    advice: tuple[str, ...]
    trials: int
    spend: Spend
    # On one problem: each trial's score in the user's units, or None for one that failed.
    measurements: list[float | None] | None = None

    @property
    def score(self) -> float:
        return fmean(one.score for one in self.scores)

    def as_json(self) -> dict[str, Any]:
        cases = [
            {"id": one.case.id, "score": one.score, "input": one.case.input}
            | {"expected": one.case.expected, "output": one.output, "feedback": one.feedback}
            for one in self.scores
        ]
        names = ("sealed", "held_out", "stopped", "terms", "trials")
        fields = {name: getattr(self, name) for name in names}
        found = {"version": self.version, "score": self.score, "cases": cases, **fields}
        if self.measurements:
            found["measurements"] = self.measurements
        return found | {"warnings": list(self.advice), "spend": self.spend.shown()}


def evaluate(
    project: Project, options: EvalOptions, progress: Progress, placement: Placement
) -> Evaluation:
    """Scores the version with new trials, under a run's budget."""
    if not 1 <= options.repeats <= 100:
        raise InputError("--repeats must be from 1 to 100")
    graders.check_answers(project.plan.grader, project.cases)
    check_models(project.plan.without_proposers())
    with open_store(project.store, create=True) as store, store.lock("controller"):
        if project.day_limit is not None:
            budgets.limit(store, DAY, project.day_limit.caps())
        project = lanes.withhold(store, project, progress)
        with store.transaction():
            run, version, cases = _prepare(store, project, options, progress)
            body = events.EvalStarted()
            if run.plan.target.has_replays:
                body["blobs"] = {"cases": store.blobs.put_json({c.setup: c.id for c in cases})}
            started = store.record.append(events.EVAL_STARTED, version.id, **body)
            exposure.retire(store, [case.key for case in cases], "eval showed it")
        run = replace(run, id=f"eval-{started.seq}")
        with open_runner(store, run, progress, placement=placement) as runner:
            run.plan.target.check_cases(cases, runner.env)
            trials, stopped = _run(runner, version, cases, options.repeats)
            advice = (
                explain.examine_baseline(runner),
                *explain.letter_case_warning(runner, version.id),
            )
            scores = [_score(store, case, trials[case.key]) for case in cases if case.key in trials]
            measurements = None
            if run.plan.is_one_problem:
                own = trials[problem.PROBLEM.key]
                measurements = [problem.score_of(runner.raw, trial) for trial in own]
                scores = [replace(scores[0], score=problem.mean_of(runner.raw, own))]
        return Evaluation(
            version=version.id,
            is_source=version.files == project.files,
            scores=scores,
            sealed=len(run.cases) - len(cases),
            held_out=policy_for(store, run.plan, run.cases).held_out,
            controls=len(in_lane(run.cases, NEGATIVE_CONTROL)),
            stopped=stopped,
            terms=run.terms,
            advice=tuple(filter(None, advice)),
            trials=runner.used,
            spend=runner.account.spent(),
            measurements=measurements,
        )


def preview(
    project: Project, options: EvalOptions, progress: Progress
) -> tuple[Version, list[Case]]:
    """Returns the version and the cases that `evaluate` would run, each in its present lane."""
    with scratch_copy(project.store) as store:
        project = lanes.withhold(store, project, progress)
        _, version, cases = _prepare(store, project, options, progress)
        sealed = lanes.sealed_keys(store, project)
        return version, [case.moved_to(HELD_OUT) if case.key in sealed else case for case in cases]


def _prepare(
    store: Store, project: Project, options: EvalOptions, progress: Progress
) -> tuple[Run, Version, list[Case]]:
    target = baseline.pin(store, project.plan.target, project.target)
    version, _ = baseline.baseline_for(store, project, target, None)
    if options.version is not None:
        files = read_candidate(store, project, options.version, flag="--version")
        if problem := form_problem(project.plan, version.files, files):
            raise InputError(f"--version {options.version} cannot be run here, since {problem}")
        if files != version.files:
            version = store.versions.put(files, version.harness, version.id)
    target.check_setup(version.files)
    placed = lanes.assign(store, project, progress)
    # So few could prove nothing, and the default split may hold out every one of them.
    are_few = len(placed) <= TOO_FEW_TO_SPLIT and not any(case.lane for case in project.cases)
    if options.unseal or (are_few and not in_lane(placed, DEVELOPMENT)):
        placed = [case.moved_to(DEVELOPMENT) for case in placed]
    if not (cases := in_lane(placed, DEVELOPMENT)):
        raise InputError(
            "every case is sealed, so that it can test a later change; add some,"
            " or give --all to run these and never hold them out"
        )
    return new_run(store, project, project.plan.trying(target), placed, version), version, cases


def _run(
    runner: TrialRunner, version: Version, cases: list[Case], repeats: int
) -> tuple[dict[str, list[Trial]], str | None]:
    """Returns the new trials by case key, and why the budget stopped them if it did."""
    finished = runner.finished(version.id, SEARCH)
    earlier = {case.key: len(finished[case.digest]) for case in cases}
    requests = [(version, c, earlier[c.key] + n) for n in range(repeats) for c in cases]
    runner.progress.stage("Scoring", len(requests))
    stopped = None
    try:
        # One alone at first, so that a wrong key or grader fails once.
        runner.trial(*requests[0][:2], SEARCH, requests[0][2])
        list(runner.trials(requests[1:], SEARCH))
    except (BudgetExhausted, DayExhausted) as error:
        if len(finished[cases[0].digest]) == earlier[cases[0].key]:
            raise
        stopped = str(error)
    new = {case.key: finished[case.digest][earlier[case.key] :] for case in cases}
    return {key: trials for key, trials in new.items() if trials}, stopped


def _score(store: Store, case: Case, trials: list[Trial]) -> CaseScore:
    worst = min(trials, key=lambda trial: trial.score)
    return CaseScore(case, fmean(trial.score for trial in trials), *store.trials.texts(worst.id))
