"""An attempt at one repair on one base commit: its sandbox, its budget and its result."""

import re
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

from regraft import canonical
from regraft.engine.evolve import Watcher
from regraft.engine.run import caps_for
from regraft.errors import InputError
from regraft.files import File, Tree
from regraft.gates.comparison import Gate
from regraft.models.gateway import Gateway
from regraft.models.profile import ModelProfile
from regraft.sandbox import backends
from regraft.sandbox.workers import Placement, Workers
from regraft.store import budgets, target_events
from regraft.store.events import EventKind
from regraft.store.ledger import DAY, Account
from regraft.store.steps import Steps
from regraft.store.store import Store
from regraft.store.target_events import Ending
from regraft.targets.repair.config import RepairConfig
from regraft.targets.repair.repository import RunnerSettings
from regraft.targets.repair.runner_reports import RunnerReport
from regraft.targets.repair.target import RepairTarget
from regraft.targets.repair.test_runs import checkout, redactor_for, run_tests

# The whole output of a shell or of Python when the test runner is not installed.
_RUNNER_MISSING = re.compile(r"\S*sh: .*(not found|denied|No such file.*)|\S+: No module named \S+")


@dataclass(frozen=True)
class FailureGroup:
    """Redacted failures that share a signature."""

    signature: str
    runs: int
    examples: tuple[str, ...]


@dataclass(frozen=True)
class AttemptResult:
    """How an attempt ended. Its fields are stored in the record."""

    outcome: Ending
    reason: str
    base: str
    head: str | None = None
    branch: str | None = None
    gates: tuple[Gate, ...] = ()
    evidence: str = ""  # Markdown, for the commit and the pull request


class AttemptEnded(Exception):
    """Raised when an attempt can go no further."""

    def __init__(self, outcome: Ending, reason: str) -> None:
        super().__init__(reason)
        self.outcome = outcome


@dataclass(frozen=True)
class RepairAttempt:
    """Everything that the steps of one repair need, on one base commit."""

    store: Store
    service: RepairConfig
    id: str  # of the repair
    failure: FailureGroup
    mark: str  # random; keeps its test and branch names apart from another store's repairs
    target: RepairTarget
    watcher: Watcher
    account: Account
    gateway: Gateway
    workers: Workers

    @property
    def base(self) -> str:
        return self.target.commit

    @property
    def files(self) -> Tree:
        """The files of the base commit."""
        return checkout(self.target.root, self.base).files

    @property
    def public_files(self) -> Tree:
        """The files of the base commit, without secrets."""
        return checkout(self.target.root, self.base).public

    @property
    def test_path(self) -> str:
        """The frozen test's path. Hidden tests use it too, so code cannot detect them by path."""
        return self.service.form.new_test.replace("{name}", f"repair_{self.mark}")

    def once(
        self, kind: EventKind[..., target_events.MendStep], key: str, step: Callable[[], Any]
    ) -> Any:
        """Runs a step once for this base commit, and returns its stored result from then on."""
        blobs = self.store.blobs
        stored = Steps(self.store, self.id).once(
            kind,
            {"base": self.base, "key": key},
            lambda: {"base": self.base, "key": key, "blobs": {"value": blobs.put_json(step())}},
        )
        return blobs.get_json(stored["blobs"]["value"])

    def run(self, test: str | None, commit: str | None = None) -> RunnerReport:
        """Runs the given test source, or else the whole suite, on the base or on `commit`."""
        target = self.target.model_copy(update={"commit": commit or self.base})
        only = self.test_path if test else None
        run_locally = partial(self.workers.run, local=True)
        files = {self.test_path: File(test.encode())} if test else {}

        def run_and_check() -> dict[str, Any]:
            report = run_tests(
                target, files, only, (self.store.path,), run_locally, credentials=not test
            )
            # Raising records no result, so the owner can install what is missing and resume.
            if not (test or commit or report.passed):
                raise InputError(
                    f"{self.service.path}: in the sandbox, `test` shows no test passing at"
                    f" {self.base[:12]}; check the command, its dependencies, `limits` and"
                    f" `patterns`. It ended with:\n{report.said or '(nothing)'}"
                )
            if test and _RUNNER_MISSING.fullmatch(report.said):
                raise InputError(
                    f"{self.service.path}: in the sandbox, `test_file` does not start"
                    f" ({report.said}); check the command"
                )
            return report.model_dump()

        key = canonical.digest([target.model_dump(), only, test])
        return RunnerReport(**self.once(target_events.MEND_TRIED, key, run_and_check))


def models_of(service: RepairConfig) -> tuple[ModelProfile, ModelProfile]:
    """Returns the model that repairs, and the model that writes the hidden tests."""
    if service.model is None:
        raise InputError(f"{service.path}: no model is named; set name under [model]")
    return service.model, service.form.hidden_model or service.model


@contextmanager
def open_attempt(
    store: Store, service: RepairConfig, repair: str, base: str, watcher: Watcher
) -> Iterator[RepairAttempt]:
    """Opens the budget, gateway and sandboxes for an attempt, and closes them afterwards."""
    began, form = store.record.last(target_events.MEND_BEGAN, subject=repair), service.form
    assert began, "`make_repair` comes first"
    recorded = began.body
    pinned = backends.pin(form.isolation)
    exact = {"sandbox": pinned.backend, "image": pinned.image}
    runner = form.model_dump(include=set(RunnerSettings.model_fields)) | exact
    target = RepairTarget(**runner, root=str(service.root), commit=base)
    redact = redactor_for(target).text
    examples = tuple(map(redact, recorded["examples"]))
    failure = FailureGroup(redact(recorded["signature"]), recorded["runs"], examples)
    budgets.limit(store, DAY, form.budget.day.caps())
    account = budgets.account(store, repair, caps_for(models_of(service), form.budget))
    gateway, workers = Gateway(account, watcher), Workers(Placement())
    with ExitStack() as stack:
        for cleanup in (store.seal, account.close, gateway.close, workers.close):
            stack.callback(cleanup)
        yield RepairAttempt(
            store=store,
            service=service,
            id=repair,
            failure=failure,
            mark=recorded["mark"],
            target=target,
            watcher=watcher,
            account=account,
            gateway=gateway,
            workers=workers,
        )
