"""What the person allowed when they started the server. No client can widen it."""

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
from regraft.engine.project import Project, RunConsent
from regraft.engine.start import draft
from regraft.errors import InputError, RegraftError
from regraft.files import Tree
from regraft.progress import Progress
from regraft.store import exposure, lineage
from regraft.store.store import DATABASE, Store, open_store, scratch_copy
from regraft.targets.config.load import load, parse
from regraft.targets.config.overrides import Overrides

RESTART = "ask the person to restart the server"


class ClientRefusal(InputError):
    """An error that quotes no case, which is the only kind that a client may read."""


@contextmanager
def errors_shown_to_client() -> Iterator[None]:
    """Lets the client read any InputError from the block, which must never look at a case."""
    try:
        yield
    except InputError as error:
        raise ClientRefusal(str(error)) from None


@dataclass(frozen=True)
class Grant:
    """The project as it was when the server started, with the person's consent."""

    project: Project  # read once; no run reads the config or the cases again
    development: Sequence[Case]
    sealed: frozenset[str]  # the keys of the cases that nobody had seen
    digests: dict[Path, list[tuple[Path, bytes]]]  # of the config, cases, grader, recordings

    @contextmanager
    def store(self) -> Iterator[Store]:
        """Opens the store for reading. Before the first run, it opens an empty scratch store."""
        path = self.project.store
        with open_store(path) if (path / DATABASE).is_file() else scratch_copy(path) as store:
            yield store

    def target(self, store: Store) -> str:
        """Returns the target's name, which changes if another config uses the store first."""
        assert self.project.config, "it was loaded from one"
        return configs.of_config(store, self.project.config)

    def in_store(self, store: Store) -> "Grant":
        """Returns a copy whose project has the target's current name in the store."""
        return replace(self, project=replace(self.project, target=self.target(store)))

    def baseline(self, store: Store) -> Tree:
        """Returns the active version's files, or the project's if there is none yet.

        It never returns a source that was edited since, which a run would make active without
        judging it.
        """
        active = lineage.active(store.record, self.target(store))
        if active is None:
            return self.project.files
        return self.shown(store.versions.get(active).files)

    def shown(self, files: Tree) -> Tree:
        """Returns a version's files as a client may see them.

        A version that was stored before files were masked or left out may hold what no client may
        read.
        """
        kept = {path: file for path, file in files.items() if path not in self.project.left_out}
        return masking.masked_tree(kept, self.project.as_is or ())

    def check_source_access(self) -> None:
        if not self.project.consent.source_access:
            raise ClientRefusal(
                "this would show the source or development cases to a model, and only the person"
                f" can allow that; {RESTART} with --allow-source-access"
            )

    def check_unchanged(self, store: Store) -> None:
        """Refuses if a private file has changed or a sealed case was opened since the start."""
        for path, digests in self.digests.items():
            if _digests(path) != digests:
                raise ClientRefusal(
                    f"{path} has changed since the server started; put it back, or {RESTART}"
                )
        # A grader's error opens a case too. Going on would let a client open them one by one.
        if not self.sealed.isdisjoint(opened_cases(store)):
            raise ClientRefusal(
                "a sealed case has been opened since the server started, as happens when a"
                f" candidate quotes one or the grader fails on one; {RESTART}"
            )


def grant(config: Path, overrides: Overrides, *, source_access: bool, host_proposer: bool) -> Grant:
    """Loads the project once, with the consent from the server's command line."""
    config, _ = parse(config)
    consent = RunConsent(
        source_access=source_access, auto_promote=False, host_proposer=host_proposer
    )
    try:
        # `surroundings` is only for reading more cases, and cannot be pickled for a worker.
        project = replace(load(config, overrides), consent=consent, surroundings=None)
        with scratch_copy(project.store) as store:
            project = withhold(store, project, Progress())
            cases = draft(store, project, None, Progress())[0].cases
            sealed = {case.key for case in cases if case.lane != DEVELOPMENT} - opened_cases(store)
    except RegraftError:
        # A client may show its agent what a server printed.
        raise InputError(
            f"{config} cannot be served, for a reason that may quote a case; to read it, run"
            " `regraft evolve --dry-run` on that config"
        ) from None
    digests = {path: _digests(path) for _, path in project.private if path != project.store}
    # Only the person may let a search use held-out cases as development cases.
    project = replace(project, plan=project.plan.with_fixed_held_out())
    return Grant(project, in_lane(cases, DEVELOPMENT), frozenset(sealed), digests)


def opened_cases(store: Store) -> set[str]:
    """Returns the keys of the cases that are no longer sealed."""
    return {key for key, lane in exposure.lanes(store).items() if lane == exposure.OPEN}


def _digests(path: Path) -> list[tuple[Path, bytes]]:
    """Returns the digest of the file at this path, or of each file below it."""
    digests = []
    for one in filter(Path.is_file, (path, *sorted(path.rglob("*")))):
        with one.open("rb") as file:
            digests.append((one, hashlib.file_digest(file, "sha256").digest()))
    return digests
