"""The tools that a client may call. Its model reads their docstrings."""

import threading
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Literal

import anyio
from pydantic import BaseModel, Field

from regraft import files
from regraft.engine import evolve, start
from regraft.engine.forecast import Forecast
from regraft.engine.plan import Limit
from regraft.engine.proposers import proposal
from regraft.engine.proposers.proposal import BadProposal
from regraft.engine.release.status import status
from regraft.engine.run import check_models
from regraft.files import File, Tree
from regraft.progress import Progress
from regraft.sandbox.workers import Placement
from regraft.store import exposure
from regraft.store.store import open_store
from regraft.ui.mcp_server import views
from regraft.ui.mcp_server.grant import RESTART, ClientRefusal, Grant, errors_shown_to_client
from regraft.ui.mcp_server.running import RunState, WorkerProcess
from regraft.ui.mcp_server.worker import RunRequest

MAX_WAIT_SECONDS = 50  # Codex gives a call 60 seconds
MAX_FILES = 500

RunId = Annotated[
    str | None, Field(pattern=r"^run-\d{1,9}$", description="Such as run-2; else the newest.")
]
Offset = Annotated[int, Field(ge=0, description="How many to skip.")]


def build_candidate(grant: Grant, baseline: Tree, edits: Mapping[str, str | None] | None) -> Tree:
    """Returns the baseline with a client's edits applied or, with none, the source on disk.

    Refuses a candidate that changes more than the editable paths.
    """
    project = grant.project
    if edits is None:
        assert project.source, "every config names one"
        with errors_shown_to_client():
            tree = project.source.read(project.private)
    else:
        _check_new_paths(project.source.root if project.source else Path(), baseline, edits)
        tree = {path: file for path, file in baseline.items() if path not in edits} | {
            path: File(text.encode(), path in baseline and baseline[path].executable)
            for path, text in edits.items()
            if text is not None
        }
    try:
        # Case ids are not checked here: a refusal that costs nothing would confirm a guessed id.
        proposal.check(project.plan, baseline, tree)
    except BadProposal as problem:
        raise ClientRefusal(f"this candidate cannot be tried: {problem}") from None
    return tree


def _check_new_paths(root: Path, baseline: Tree, edits: Iterable[str]) -> None:
    """Refuses an existing file's path given from the project's top, not from the source root.

    It would count as a new file, and waste a verdict.
    """
    for path in edits:
        for meant in baseline if path not in baseline else ():
            if f"/{(root / meant).as_posix()}".endswith(f"/{path}"):
                raise ClientRefusal(f"paths start at the source root, so write {meant} for {path}")


class TargetView(BaseModel):
    objective: str
    editable: list[str]
    protected: list[str]
    files: list[str] = Field(description=f"The baseline's files, up to {MAX_FILES}.")
    policy: str
    source_access: bool = Field(description="Whether you may read source and cases.")
    runs_left: int


class Tools:
    """The tools of one server, which runs at most one worker at a time."""

    def __init__(self, grant: Grant, placement: Placement, max_runs: int) -> None:
        self._grant, self._placement, self._runs_left = grant, placement, max_runs
        self._judging = replace(
            grant, project=replace(grant.project, plan=grant.project.plan.without_proposers())
        )
        self._worker: WorkerProcess | None = None
        self._starting = threading.Lock()

    def target(self) -> TargetView:
        """What is being improved, which paths may change, and what the person has allowed."""
        project = self._grant.project
        with self._grant.store() as store:
            paths = sorted(self._grant.baseline(store))
        return TargetView(
            objective=project.plan.objective,
            editable=list(project.plan.editable),
            protected=list(project.plan.protected),
            files=paths[:MAX_FILES],
            policy=project.plan.policy.name,
            source_access=project.consent.source_access,
            runs_left=self._runs_left,
        )

    def source(self, name: str, offset: Offset = 0) -> views.TextPage:
        """One of the baseline's files, as `target` names it. It may differ from the one on disk."""
        self._grant.check_source_access()
        with self._grant.store() as store:
            baseline = self._grant.baseline(store)
        if name not in baseline:
            raise ClientRefusal("the baseline has no such file; `target` lists them")
        with errors_shown_to_client():
            return views.text(files.text(baseline, name), offset)

    def cases(self, offset: Offset = 0) -> views.CasePage:
        """Ten development cases. They are recorded as seen, so they can never be held out."""
        grant = self._grant
        grant.check_source_access()
        shown = grant.development[offset : offset + views.ROWS]
        with open_store(grant.project.store, create=True) as store:
            grant.check_unchanged(store)
            exposure.retire(store, [case.key for case in shown], "an MCP client read it")
        return views.examples(shown, len(grant.development))

    def forecast(self, of: Literal["judge", "search"] = "judge") -> Forecast:
        """What a run may cost, and the smallest gain that it could prove, as a fraction."""
        grant = self._judging if of == "judge" else self._grant
        with grant.store() as store:
            grant.check_unchanged(store)
            project = replace(grant.in_store(store).project, files=grant.baseline(store))
        return evolve.preview(project, Progress())

    def judge(
        self,
        files: Annotated[
            dict[str, str | None] | None,
            Field(
                description="The whole new text of each file that differs from the baseline, by"
                " its name in `target`; null deletes one. Leave this out to send the source as it"
                " now is on disk."
            ),
        ] = None,
    ) -> RunState:
        """Start a run that judges your own edit against the baseline; then `follow` it.

        Each verdict uses up some of the held-out cases' error budget, and makes the next harder
        to pass. Send your best edit, and quote no case in it.
        """
        with self._grant.store() as store:
            tree = build_candidate(self._grant, self._grant.baseline(store), files)
        return self._start(RunRequest(self._judging, tree, self._placement))

    def search(self) -> RunState:
        """Start a run in which the config's own proposers look for an edit; then `follow` it."""
        project = self._grant.project
        if project.plan.search.reads_source:
            self._grant.check_source_access()
        with errors_shown_to_client():
            start.check_search(project)
        return self._start(RunRequest(self._grant, None, self._placement))

    async def follow(
        self, wait_seconds: Annotated[float, Field(ge=0, le=MAX_WAIT_SECONDS)] = 30
    ) -> RunState:
        """Wait a while for the run that you started to end. Once it is finished, read `outcome`."""
        worker = self._own_run()
        with anyio.move_on_after(wait_seconds):
            while worker.alive:
                await anyio.sleep(0.05)
        return worker.state()

    def cancel(self) -> RunState:
        """Stop the run that you started. Repeating the call that started it resumes it."""
        worker = self._own_run()
        worker.cancel()
        return worker.state()

    def status(self) -> views.StatusView:
        """The active version, those that await the person's approval, and what has been spent."""
        with self._grant.store() as store:
            return views.StatusView.model_validate(
                status(store, self._grant.target(store)).as_json()
            )

    def outcome(self, run: RunId = None) -> views.OutcomeView:
        """How a run ended: its gates, each lane's totals, and the gain on held-out cases.

        `awaiting_approval` means that it passed. Only the person can make it active, with
        `regraft promote CANDIDATE`.
        """
        with self._grant.store() as store:
            return views.outcome(self._grant, store, run)

    def diff(self, run: RunId = None, offset: Offset = 0) -> views.TextPage:
        """The patch from a finished run's baseline to its candidate."""
        self._grant.check_source_access()
        with self._grant.store() as store:
            ended = views.outcome(self._grant, store, run)
            if ended.candidate is None:
                raise ClientRefusal(f"{ended.run} had no candidate")
            sides = (store.versions.get(one).files for one in (ended.baseline, ended.candidate))
            return views.text(files.diff(*map(self._grant.shown, sides)), offset)

    def failures(
        self,
        run: RunId = None,
        of: Literal["candidate", "baseline"] = "candidate",
        offset: Offset = 0,
    ) -> views.FailurePage:
        """Ten development cases that a finished run's candidate fails, or its baseline does."""
        self._grant.check_source_access()
        with self._grant.store() as store:
            ended = views.outcome(self._grant, store, run)
            version = (of == "candidate" and ended.candidate) or ended.baseline
            return views.failures(self._grant, store, ended.run, version, offset)

    def log(self, last: Annotated[int, Field(ge=1, le=200)] = 30) -> views.LogView:
        """The newest runs, verdicts, promotions and rollbacks, oldest first."""
        with self._grant.store() as store:
            return views.log(store, self._grant.target(store), last)

    def _start(self, request: RunRequest) -> RunState:
        project = request.grant.project
        with errors_shown_to_client():
            check_models(project.plan, project.campaign_limit, project.day_limit or Limit())
        with self._starting, self._grant.store() as store:
            self._grant.check_unchanged(store)
            if (self._worker and self._worker.alive) or store.is_locked("controller"):
                raise ClientRefusal("a run is going on in this store; wait for it to end")
            if not self._runs_left:
                raise ClientRefusal(
                    f"all the runs that --max-runs allows have been started; {RESTART}"
                )
            self._worker = WorkerProcess(replace(request, grant=request.grant.in_store(store)))
            self._runs_left -= 1
            return self._worker.state()

    def _own_run(self) -> WorkerProcess:
        if self._worker is None:
            raise ClientRefusal("this server has started no run; `status` shows the store's last")
        return self._worker
