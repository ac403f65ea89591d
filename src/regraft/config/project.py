"""A plan with the files and cases it is about: all that a run needs from the user's folder."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from regraft.cases.case import Case
from regraft.cases.reader import CaseFormat
from regraft.cases.task_rows import Surroundings
from regraft.config.plan import Limit, Plan
from regraft.errors import InputError
from regraft.files import Tree, within
from regraft.store import snapshot
from regraft.store.lineage import MAIN
from regraft.targets import parts


class NoCases(InputError):
    """There are none yet, or none that may count."""


@dataclass(frozen=True)
class Source:
    """Where a target's files are on disk."""

    root: Path
    paths: tuple[str, ...] = (".",)
    max_bytes: int = snapshot.MAX_BYTES

    def read(self, private: Sequence[tuple[str, Path]] = (), *, draft: bool = False) -> Tree:
        """A `draft` need not exist yet."""
        if draft and not (self.root.exists() and any(self.root.rglob("*"))):
            return {}
        snapshot.refuse_inside(self.root, self.paths, private)
        tree = snapshot.read_tree(self.root, self.paths, self.max_bytes)
        if not tree:
            raise InputError(f"the source paths select no file in {self.root}; name at least one")
        return tree

    def check_editable(self, editable: Sequence[str]) -> None:
        for path in map(parts.path_of, editable):
            if not within(path, self.paths):
                raise InputError(
                    f"the editable path {path} is outside the source paths"
                    f" ({', '.join(self.paths)}); add it to them"
                )


@dataclass(frozen=True)
class Consent:
    source_access: bool = False
    auto_promote: bool = False
    host_proposer: bool = False  # never read from a file in the project


@dataclass(frozen=True)
class Project:
    plan: Plan
    files: Tree
    cases: Sequence[Case]
    store: Path
    consent: Consent
    source: Source | None = None
    grader_files: Tree = field(default_factory=dict)
    # What no candidate may read, each with what it is.
    private: Sequence[tuple[str, Path]] = ()
    notices: Sequence[str] = ()
    case_format: CaseFormat = field(default_factory=CaseFormat)
    surroundings: Surroundings | None = None  # for an agent's tasks
    # Not part of the plan, so that raising one goes on with the same run.
    campaign_limit: Limit = field(default_factory=Limit)
    day_limit: Limit | None = None  # None leaves the store's as it is
    target: str = MAIN  # whose lineage the run belongs to, in a store that has several
    # Paths of the source that no version holds, each with the reason.
    left_out: Mapping[str, str] = field(default_factory=dict)
    quoted: frozenset[str] = frozenset()  # the keys of the cases that `files` give away
    config: Path | None = None  # the file that it was read from
