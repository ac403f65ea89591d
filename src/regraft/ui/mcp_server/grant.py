"""What the person gave the server when it started. Nothing that a client does can widen it."""

import hashlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from regraft import masking
from regraft.cases.case import DEVELOPMENT, Case
from regraft.cases.split import in_lane
from regraft.engine import configs
from regraft.engine.lanes import withhold
from regraft.engine.project import Consent, Project
from regraft.engine.start import draft
from regraft.errors import InputError, RegraftError
from regraft.files import Tree
from regraft.progress import Progress
from regraft.store import exposure, lineage
from regraft.store.store import DATABASE, Store, open_store, scratch_copy
from regraft.targets.config.load import load, parse
from regraft.targets.config.overrides import Overrides

RESTART = "ask the person to restart the server"


class Refusal(InputError):
    """An error that quotes no case, and so the only kind that a client may read."""


@contextmanager
def caseless() -> Iterator[None]:
    """For checks that never look at a case."""
    try:
        yield
    except InputError as error:
        raise Refusal(str(error)) from None


@dataclass(frozen=True)
class Grant:
    project: Project  # read once; no run reads the config or the cases again
    development: Sequence[Case]
    sealed: frozenset[str]  # the keys of the cases that nobody had seen
    marks: dict[Path, list[tuple[Path, bytes]]]  # of the config, cases, grader and recordings

    @contextmanager
    def store(self) -> Iterator[Store]:
        """To read from. Before the first run, an empty one stands in."""
        path = self.project.store
        with open_store(path) if (path / DATABASE).is_file() else scratch_copy(path) as store:
            yield store

    def target(self, store: Store) -> str:
        """Asked each time, since another config may have begun in the store meanwhile."""
        assert self.project.config, "it was loaded from one"
        return configs.of_config(store, self.project.config)

    def in_store(self, store: Store) -> "Grant":
        return replace(self, project=replace(self.project, target=self.target(store)))

    def baseline(self, store: Store) -> Tree:
        """Never an edited source, which a run would adopt, and so make active unjudged."""
        active = lineage.active(store.record, self.target(store))
        if active is None:
            return self.project.files
        return self.shown(store.versions.get(active).files)

    def shown(self, files: Tree) -> Tree:
        """A version from before files were masked or left out may hold what no client may read."""
        kept = {path: file for path, file in files.items() if path not in self.project.left_out}
        return masking.masked_tree(kept, self.project.as_is or ())

    def check_source_access(self) -> None:
        if not self.project.consent.source_access:
            raise Refusal(
                "this would show the source or development cases to a model, and only the person"
                f" can allow that; {RESTART} with --allow-source-access"
            )

    def check_unchanged(self, store: Store) -> None:
        for path, mark in self.marks.items():
            if _mark(path) != mark:
                raise Refusal(
                    f"{path} has changed since the server started; put it back, or {RESTART}"
                )
        # A grader's error opens a case too. Going on would let a client open them one by one.
        if not self.sealed.isdisjoint(opened(store)):
            raise Refusal(
                "a sealed case has been opened since the server started, as happens when a"
                f" candidate quotes one or the grader fails on one; {RESTART}"
            )


def grant(config: Path, overrides: Overrides, *, source_access: bool, host_proposer: bool) -> Grant:
    config, _ = parse(config)
    consent = Consent(source_access=source_access, auto_promote=False, host_proposer=host_proposer)
    try:
        # Surroundings serve to read more cases, and cannot be sent to a worker.
        project = replace(load(config, overrides), consent=consent, surroundings=None)
        with scratch_copy(project.store) as store:
            project = withhold(store, project, Progress())
            cases = draft(store, project, None, Progress())[0].cases
            sealed = {case.key for case in cases if case.lane != DEVELOPMENT} - opened(store)
    except RegraftError:
        # A client may show its agent what a server printed.
        raise InputError(
            f"{config} cannot be served, for a reason that may quote a case; to read it, run"
            " `regraft evolve --dry-run` on that config"
        ) from None
    marks = {path: _mark(path) for _, path in project.private if path != project.store}
    # Only the person may let a search take in held-out cases.
    project = replace(project, plan=project.plan.keeping_the_seal())
    return Grant(project, in_lane(cases, DEVELOPMENT), frozenset(sealed), marks)


def opened(store: Store) -> set[str]:
    return {key for key, lane in exposure.lanes(store).items() if lane == exposure.OPEN}


def _mark(path: Path) -> list[tuple[Path, bytes]]:
    marks = []
    for one in filter(Path.is_file, (path, *sorted(path.rglob("*")))):
        with one.open("rb") as file:
            marks.append((one, hashlib.file_digest(file, "sha256").digest()))
    return marks
