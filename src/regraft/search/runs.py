"""Takes a project through one run, from its checks to its outcome."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from regraft.config.project import Consent, Project
from regraft.errors import BudgetExhausted, DayExhausted, InputError
from regraft.files import Tree
from regraft.progress import Progress
from regraft.sandbox.workers import Placement
from regraft.search import outside, preflight
from regraft.search.conduct import Caller, Conduct
from regraft.search.forecast import Forecast, forecast
from regraft.search.outcome import Outcome
from regraft.search.start import draft, start
from regraft.search.withholding import withhold
from regraft.store import budgets
from regraft.store.ledger import DAY
from regraft.store.store import Store, open_store, scratch_copy
from regraft.trials.bench import open_bench
from regraft.trials.policies import policy_class
from regraft.trials.run import Run


class Watcher(Progress):
    def planned(self, forecast: Forecast) -> None:
        """A run is about to spend."""

    def began(self, stop: Callable[[], None]) -> None:
        """From any thread, `stop` ends this run's trials and model calls, and nothing else."""

    def ended(self, outcome: Outcome) -> None:
        """One of a campaign's runs has ended."""


class Controller:
    """The one process that runs a project's searches in its store."""

    def __init__(
        self, store: Store, project: Project, watcher: Watcher, caller: Caller, placement: Placement
    ) -> None:
        self.store, self.project, self.watcher = store, project, watcher
        self._caller, self._placement = caller, placement

    def begin(self, given: Tree | None = None) -> Run:
        return start(self.store, self.project, given, self._caller.identity, self.watcher)

    def finish(
        self, run: Run, given: Tree | None = None, results: tuple[Path, Path] | None = None
    ) -> Outcome:
        store, watcher, paused = self.store, self.watcher, False
        expected = forecast(
            store, run, self.project.files, given_proposer=bool(self._caller.proposers)
        )
        if store.record.last("tested", subject=run.id) is None:
            watcher.planned(expected)
        with open_bench(store, run, watcher, self._caller.evaluate, None, self._placement) as bench:
            watcher.began(bench.executor.stop)
            conduct = Conduct(bench, self.project, self._caller, results)
            try:
                name, reason = conduct.run(expected, given)
            except BudgetExhausted as error:
                name, reason = "budget_exhausted", f"{error}; raise the budget"
            except DayExhausted as error:
                name, reason, paused = "budget_exhausted", str(error), True
        outcome = replace(conduct.outcome(name, reason), paused=paused)
        if not paused:
            with store.transaction():
                store.record.append(
                    "run_finished",
                    run.id,
                    outcome=name,
                    reason=reason,
                    spend=outcome.spend.shown(),
                    blobs={"outcome": store.blobs.put_json(outcome.as_json())},
                )
        return outcome


@contextmanager
def control(
    project: Project, watcher: Watcher, placement: Placement, caller: Caller | None = None
) -> Iterator[Controller]:
    preflight.check_project(project)
    with (
        open_store(project.store, create=True) as store,
        store.lock("controller"),
        store.control(project.target),
    ):
        if project.day_limit is not None:
            budgets.limit(store, DAY, project.day_limit.caps())
        project = withhold(store, project, watcher)
        yield Controller(store, project, watcher, caller or Caller(), placement)


def evolve(
    project: Project,
    watcher: Watcher,
    *,
    candidate: str | None = None,
    results: tuple[Path, Path] | None = None,
    caller: Caller | None = None,
    placement: Placement | None = None,
) -> Outcome:
    """`candidate` names a folder or a version to judge, in place of a search.

    `results` are another runner's result files for the baseline and that candidate.
    """
    if results and (candidate is None or not policy_class(project.plan).needs_results):
        raise InputError("--results needs --candidate and --policy benchmark; add them")
    if candidate is not None:
        project = replace(project, plan=project.plan.without_proposers())
    elif not (caller and caller.proposers):
        preflight.check_search(project)
    with control(project, watcher, placement or Placement(), caller) as controller:
        given = (
            None
            if candidate is None
            else outside.read(controller.store, controller.project, candidate)
        )
        return controller.finish(controller.begin(given), given, results)


def preview(project: Project, progress: Progress, candidate: str | None = None) -> Forecast:
    """The forecast of the run that would start now. It leaves no trace."""
    if candidate is not None:
        project = replace(project, plan=project.plan.without_proposers())
    try:
        preflight.check_project(replace(project, consent=Consent(source_access=True)))
    except InputError as error:
        progress.warn(f"This run could not start yet: {error}")
    with scratch_copy(project.store) as store:
        project = withhold(store, project, progress)
        run, _ = draft(store, project, None, progress)
        run = run if candidate is None else replace(run, spare=frozenset())
        return forecast(store, run, project.files)
