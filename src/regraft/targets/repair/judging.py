"""Turns a repair into a `Project`, so that the engine searches and judges as for any target."""

from dataclasses import dataclass
from typing import Any

from regraft.canonical import clip
from regraft.cases.case import DEVELOPMENT, HELD_OUT, NEGATIVE_CONTROL, Case, Lane
from regraft.engine import plan, start
from regraft.engine.evolve import CallerFunctions, Controller, Watcher
from regraft.engine.project import Project, RunConsent
from regraft.errors import BudgetExhausted, DayExhausted
from regraft.files import Tree
from regraft.gates.thresholds import Thresholds
from regraft.models.gateway import is_priced
from regraft.progress import Progress
from regraft.sandbox.workers import Placement
from regraft.store import events, lineage, target_events
from regraft.targets.repair.attempt import RepairAttempt, models_of
from regraft.targets.repair.reproducing import FAILURE_CHARACTERS, failure_text, fenced
from regraft.targets.repair.target import PASSED, RepairCheck

POLICY = Thresholds(minimum_cases=1, strict=True, repeats=2, canaries=0)
TASK = (
    "Fix the cause of that failure, with the smallest change, so that the test passes and all that"
    " worked still does. The test cannot be changed."
)
# Code under test shares a process with its runner, and could silence it or forge its output. A
# test that must be reported as failing detects that.
CANNOT_PASS = """

class TestThatCannotPass(__import__("unittest").TestCase):
    def test_that_cannot_pass(self):
        self.assertEqual(1, 2)
"""


@dataclass(frozen=True)
class RepairTests:
    """The source of a repair's three tests."""

    frozen: str  # reproduces the failure, is shown to the proposer, and is committed
    failing: str  # hidden; fails on the base
    passing: str  # hidden; passes on the base


class _QuietWatcher(Watcher):
    """Hides the search's stages, scores and forecast, since the owner never sees its cases."""

    def __init__(self, progress: Progress) -> None:
        self._progress = progress

    def advance(self, steps: int = 1) -> None:
        self._progress.advance(steps)

    def note(self, text: str) -> None:
        self._progress.note(text)

    def scored(self, text: str) -> None:
        pass


def is_brief(attempt: RepairAttempt) -> bool:
    """Returns whether either model is so small that it must get brief requests."""
    return any(model.is_small for model in models_of(attempt.service))


def suite_check(attempt: RepairAttempt) -> RepairCheck:
    """Returns the check that whatever passes on the base still passes. Old failures are allowed."""
    report = attempt.run(None)
    return RepairCheck(must_pass=report.passed, may_fail=report.failed)


def judge(
    attempt: RepairAttempt, tests: RepairTests, files: Tree, given: Tree | None = None
) -> dict[str, Any]:
    """Searches for a fix of `files`, or judges the fix `given`. Returns the outcome as JSON.

    If a run has already finished on this base, its outcome is returned.
    """
    store, project = attempt.store, _project(attempt, tests, files, searches=given is None)
    for started in store.record.events(events.RUN_STARTED):
        finished = store.record.last(events.RUN_FINISHED, subject=started.subject)
        if finished and lineage.target_of(started) == project.target:
            return dict(store.blobs.get_json(finished.body["blobs"]["outcome"]))
    start.check_project(project)
    stage = "Verifying the change again" if given else "Looking for a change that passes the tests"
    attempt.watcher.stage(stage)
    controller = Controller(
        store, project, _QuietWatcher(attempt.watcher), CallerFunctions(), Placement()
    )
    outcome = controller.finish(controller.begin(given), given)
    if outcome.paused:
        raise DayExhausted(outcome.reason)
    return outcome.as_json()


def _project(attempt: RepairAttempt, tests: RepairTests, files: Tree, *, searches: bool) -> Project:
    form = attempt.service.form
    sections = [
        fenced("This failure recurs in real use:", clip(failure_text(attempt), FAILURE_CHARACTERS)),
        fenced(f"The test {attempt.test_path} shows it:", tests.frozen),
    ]
    search = plan.Search(max_candidates=form.max_candidates, brief=is_brief(attempt))
    run_plan = plan.Plan(
        objective="\n\n".join([*sections, TASK]),
        editable=tuple(files),
        protected=(attempt.test_path,),
        target=attempt.target.model_copy(update={"paths": tuple(files)}),
        grader=plan.ExactGrader(),
        model=attempt.service.model,
        search=search,
        policy=POLICY,
        budget=plan.Budget(
            **attempt.once(
                target_events.MEND_ALLOWED, "", lambda: _remaining_budget(attempt, searches)
            )
        ),
    )
    return Project(
        plan=run_plan if searches else run_plan.without_proposers(),
        files=files,
        cases=_cases(attempt, tests),
        store=attempt.store.path,
        consent=RunConsent(source_access=True),  # the service has checked --allow-source-access
        private=[("the store", attempt.store.path)],
        target=f"{lineage.REPAIR}{attempt.id}:{attempt.base[:12]}",
    )


def _remaining_budget(attempt: RepairAttempt, searches: bool) -> dict[str, float]:
    """Returns the budget for the run.

    A search gets what writing the tests has left. A later verdict calls no model, and gets the
    whole budget.
    """
    left = attempt.account.left() if searches else attempt.service.form.budget.caps()
    if not is_priced(models_of(attempt.service)[0]):
        left.pop("model_usd", None)  # a default, which the engine would treat as the owner's limit
    if spent := [name for name in ("tokens", "seconds") if left.get(name) == 0]:
        raise BudgetExhausted(f"writing the tests used up the repair's {spent[0]}")
    return left


def _cases(attempt: RepairAttempt, tests: RepairTests) -> list[Case]:
    """Returns the repair's tests as cases: the visible ones in development, the hidden sealed."""

    def case(name: str, lane: Lane, check: RepairCheck, *, guard: bool = False) -> Case:
        digest = attempt.store.blobs.put_json(check.model_dump())
        attempt.once(target_events.MEND_FROZEN, f"{name}: {digest}", check.model_dump)
        return Case(name, {"run": name, "check": digest}, PASSED, lane, guard)

    def all_pass(text: str) -> RepairCheck:
        return RepairCheck(file=attempt.test_path, text=text, must_pass=attempt.run(text).ran)

    cases = [
        case("the frozen test", DEVELOPMENT, all_pass(tests.frozen)),
        # A development case, so that the proposer learns what its change breaks.
        case("the whole suite", DEVELOPMENT, suite_check(attempt), guard=True),
        case("the hidden test that fails", HELD_OUT, all_pass(tests.failing)),
        case("the hidden test that passes", NEGATIVE_CONTROL, all_pass(tests.passing), guard=True),
    ]
    if attempt.test_path.endswith(".py"):
        failed = attempt.run(text := tests.passing + CANNOT_PASS).failed
        check = RepairCheck(
            file=attempt.test_path, text=text, must_pass={}, may_fail=failed, must_fail=failed
        )
        cases.append(case("the test that cannot pass", NEGATIVE_CONTROL, check, guard=True))
    return cases
