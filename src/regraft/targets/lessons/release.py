"""Tests a lesson and installs it, or takes it out, as a version of its file like any other."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from regraft.cases import task_rows
from regraft.cases.case import DEVELOPMENT, Case
from regraft.cases.rows import Row
from regraft.engine import evolve
from regraft.engine.outcome import Outcome
from regraft.engine.plan import ExactGrader, Plan, Search
from regraft.engine.project import Project, RunConsent, Source
from regraft.engine.release import install, promote, rollback
from regraft.engine.target import Target
from regraft.errors import InputError
from regraft.files import Tree
from regraft.gates import reproduction
from regraft.gates.reproduction import Reproduction
from regraft.models import meter
from regraft.models.messages import Usage
from regraft.progress import Progress
from regraft.sandbox.workers import Placement
from regraft.store import lineage
from regraft.store.record import now
from regraft.targets.agents.target import AgentTarget
from regraft.targets.config import tables
from regraft.targets.config.setup import Setup
from regraft.targets.lessons import placing
from regraft.targets.lessons.lesson import Lesson, Lessons
from regraft.targets.lessons.mining import BYTES_A_TOKEN, places_of

State = Literal["new", "installed", "failed", "removed", "declined", "nowhere"]
TRIALS = Reproduction().failures + Reproduction().passes
# Guesses at a replay: the agent's own prompt, and its calls until the check is decided.
OWN_TOKENS, CALLS, WRITTEN = 20_000, 3, 300


def state_of(setup: Setup, lesson: Lesson) -> State:
    """Returns where the lesson stands. Its file decides, since people edit that by hand too."""
    if not lesson.place:
        return "nowhere"
    if places_of(setup).holds(lesson):
        return "installed"
    if lesson.declined or lesson.failed:
        return "declined" if lesson.declined else "failed"
    return "removed" if lesson.installed_at or places_of(setup).has_lost(lesson) else "new"


def replay_usd(setup: Setup, lessons: Sequence[Lesson]) -> float | None:
    """Estimates what the replays of these lessons cost, or returns None if the price is unknown."""
    assert isinstance(setup.target, AgentTarget)
    total = 0.0
    for case in (lesson.case for lesson in lessons if lesson.case):
        path = setup.mined.parent / case["checkpoint"]
        read = OWN_TOKENS + (path.stat().st_size // BYTES_A_TOKEN if path.is_file() else 0)
        usage = Usage(CALLS * read, CALLS * WRITTEN, cache_read_tokens=(CALLS - 1) * read)
        if (each := meter.cost(setup.target.model, usage)) is None:
            return None
        total += TRIALS * each
    return total


class _Quiet(evolve.Watcher):
    """Passes on a run's stages and warnings, but not the notes that are about a search."""

    def __init__(self, progress: Progress, title: str) -> None:
        self._progress, self._title = progress, title

    def stage(self, title: str, total: int | None = None) -> None:
        self._progress.stage(f"{self._title}: {title}", total)

    def advance(self, steps: int = 1) -> None:
        self._progress.advance(steps)

    def warn(self, text: str) -> None:
        self._progress.warn(text)


@dataclass(frozen=True)
class Installer:
    setup: Setup
    book: Lessons
    progress: Progress

    def install(self, lesson: Lesson, *, replay: bool, unattended: bool = False) -> Lesson:
        """Installs the lesson with the evidence that it earns, and returns it as it then stands.

        It stays out if the agent makes the mistake despite it. With nobody watching, it also stays
        out unless it is `measured`.
        """
        assert lesson.place
        places = places_of(self.setup)
        files = places.read(lesson.place)
        edited, outcome = places.with_lesson(files, lesson), None
        skipped = "though a replay made the mistake with it" if lesson.failed else "not replayed"
        cases, why = self._cases(lesson) if replay else ([], skipped)
        if cases:
            outcome = self._judged(lesson, files, edited, cases)
            gates = {gate.name: gate for gate in outcome.gates}
            own = (gates.get(name) for name in (reproduction.REPRODUCED, reproduction.FIXED))
            why = "; ".join(gate.reason for gate in own if gate)
            if outcome.verdict and outcome.verdict.terms and outcome.evidence:
                why += f", {outcome.verdict.terms}"
            objection = outcome.verdict and outcome.verdict.objection
            if (offline := gates.get("dependencies")) and not offline.passed:
                outcome, why = None, offline.reason  # such trials say nothing about the lesson
            elif objection and objection.name == reproduction.REPRODUCED:
                outcome = None
            elif not outcome.evidence:
                failed = bool(objection and objection.name == reproduction.FIXED)
                result = why if failed else outcome.reason
                return self.book.save(lesson.changed(failed=failed, result=result))
        if unattended and (outcome is None or outcome.warnings):
            return self.book.save(lesson.changed(result=why))
        outcome = outcome or self._judged(lesson, files, edited, [])
        version = self._put_in_place(lesson, outcome)
        done = {"installed_at": now(), "version": version, "evidence": outcome.evidence}
        return self.book.save(
            lesson.changed(**done, result=why, failed=False, declined=False, later={})
        )

    def remove(self, lesson: Lesson) -> Lesson:
        """Takes the lesson out of its file if it is there, and offers it no more."""
        places, store = places_of(self.setup), self.book.store
        if lesson.place and places.holds(lesson):
            files, target = places.read(lesson.place), _target(lesson)
            active = lineage.active(store.record, target)
            if active and active == lesson.version and store.versions.get(active).files == files:
                rollback.rollback(store, active, f"the lesson {lesson.id} was removed", target)
            # A rollback leaves a file whose secret has changed, or that another copy installed.
            if places.holds(lesson):
                edited = placing.without_lesson(files, lesson)
                self._put_in_place(lesson, self._judged(lesson, files, edited, []))
        return self.book.save(lesson.changed(declined=True))

    def _cases(self, lesson: Lesson) -> tuple[list[Case], str]:
        """Returns the case that replays the lesson's mistake, or else why there is none."""
        setup = self.setup
        if not lesson.case:
            return [], lesson.no_replay
        assert setup.form.agent and setup.target and lesson.place
        hidden = [*setup.hidden_paths, setup.mined, setup.path.parent / lesson.place]
        around = tables.task_context(
            setup.form.agent, setup.path.parent, hidden, None, setup.target.called_model
        )
        row = Row(f"lesson {lesson.id}", lesson.case)
        if unmet := task_rows.outside_of(row, around)[1]:
            return [], f"its replay needs {', '.join(unmet[:3])}, which nothing here provides"
        case = Case(lesson.case["id"], lesson.case["input"], lane=DEVELOPMENT)
        try:
            read, _ = task_rows.with_tasks(setup.mined, [(row, case)], around)
        except InputError as error:
            return [], str(error)
        return [case for _, case in read], ""

    def _judged(self, lesson: Lesson, files: Tree, edited: Tree, cases: list[Case]) -> Outcome:
        setup = self.setup
        assert isinstance(setup.target, AgentTarget) and lesson.place
        target: Target = setup.target.model_copy(update={"place": "."})
        # With no replay the agent plays no part, so its upgrade is no step in the file's lineage.
        if not cases and (active := lineage.active(self.book.store.record, _target(lesson))):
            target = Target.load(self.book.store.versions.get(active).harness)
        plan = Plan(
            objective=lesson.rule,
            editable=(lesson.place,),
            target=target,
            grader=ExactGrader(),  # unused, since the case has a check of its own
            search=Search(proposers=()),
            policy=Reproduction(),
            budget=setup.form.budget.for_one_run(),
        )
        project = Project(
            plan=plan,
            files=files,
            cases=cases,
            store=setup.store,
            consent=RunConsent(),
            source=Source(setup.path.parent, (lesson.place,)),
            private=setup.private,
            day_limit=setup.form.budget.day,
            target=_target(lesson),
            installs_at_once=True,
        )
        with evolve.control(project, _Quiet(self.progress, lesson.id), Placement()) as controller:
            return controller.finish(controller.begin(edited), edited)

    def _put_in_place(self, lesson: Lesson, outcome: Outcome) -> str:
        if not (outcome.candidate and outcome.evidence):
            raise InputError(f"{lesson.place} cannot be changed for {lesson.id}: {outcome.reason}")
        store, version = self.book.store, outcome.candidate.id
        quiet = _Quiet(self.progress, lesson.id)
        promote.approve(store, version, quiet)
        path = places_of(self.setup).path(str(lesson.place))
        install.install(store, version, path, quiet, only=lesson.place)
        return version


def _target(lesson: Lesson) -> str:
    """Returns the name of the file's lineage. No config's target has a dot in its name."""
    return ".".join([lineage.LESSONS, *(part.lstrip(".") for part in str(lesson.place).split("/"))])
