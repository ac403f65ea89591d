"""A plan with the files and cases it is about: all that a run needs from the user's folder."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath

from regraft import git, masking
from regraft.cases.case import Case
from regraft.cases.reader import CaseFormat
from regraft.cases.task_rows import TaskContext
from regraft.engine.edits import parts
from regraft.engine.plan import Limit, Plan
from regraft.errors import InputError
from regraft.files import Tree, within
from regraft.store import snapshot
from regraft.store.lineage import MAIN
from regraft.wording import some_of

CASE_FILE = "the case file"
INGESTED_FILE = "the ingested file"


class NoCases(InputError):
    """The project has no cases yet, or none that may be used."""


@dataclass(frozen=True)
class SourceFiles:
    """The files of a source, as a version may hold them, and what was left out or masked."""

    files: Tree
    unmasked: Tree
    ignored: Sequence[str]

    @property
    def left_out(self) -> dict[str, str]:
        return dict.fromkeys(self.ignored, "git ignores it")

    @property
    def notices(self) -> list[str]:
        masked = [path for path, file in self.files.items() if file != self.unmasked[path]]
        templates = {
            "Left out, since git ignores them: {}.": self.ignored,
            "Secrets are masked in {}. No trial or model gets them.": masked,
        }
        return [text.format(some_of(paths)) for text, paths in templates.items() if paths]


@dataclass(frozen=True)
class Source:
    """Where a target's files are on disk."""

    root: Path
    paths: tuple[str, ...] = (".",)
    max_bytes: int = snapshot.MAX_BYTES
    as_is: tuple[str, ...] = ()  # paths that their owner says hold no secret and no answer
    withheld: tuple[str, ...] = ()  # files that are left out for quoting held-out cases

    def read(self, private: Sequence[tuple[str, Path]] = ()) -> Tree:
        return self.survey(private).files

    def survey(
        self, private: Sequence[tuple[str, Path]] = (), *, draft: bool = False
    ) -> SourceFiles:
        """Reads the source, and masks its secrets. A `draft` need not exist yet."""
        if draft and not (self.root.exists() and any(self.root.rglob("*"))):
            return SourceFiles({}, {}, [])
        # An app may keep its ratings among its files. A run leaves those out of every version.
        apart = [one for one in private if one[0] != INGESTED_FILE]
        snapshot.refuse_inside(self.root, self.paths, apart)
        allowed, left_out = self._unignored(), []

        def skips(path: str) -> bool:
            place = self.root / path
            # Git lists no empty folder and no special file. The latter is refused further on.
            listable = (
                place.is_symlink() or place.is_file() or (place.is_dir() and any(place.iterdir()))
            )
            if is_ignored := path not in allowed and not within(path, self.as_is) and listable:
                left_out.append(path)
            return is_ignored or path in self.withheld

        read = snapshot.read_tree(self.root, self.paths, self.max_bytes, skips)
        kept = {path: file for path, file in read.items() if path not in self.withheld}
        tree = masking.masked_tree(kept, self.as_is)
        if not tree:
            raise InputError(f"the source paths select no file in {self.root}; name at least one")
        return SourceFiles(tree, read, sorted(left_out))

    def _unignored(self) -> set[str]:
        """Returns the paths that git does not ignore, with their folders.

        A path that the config names is never ignored.
        """
        found = [*map(PurePosixPath, (*self.paths, *self.as_is))]
        for folder in (path for path in self.paths if (self.root / path).is_dir()):
            found += [PurePosixPath(folder, name) for name in git.unignored(self.root / folder)]
        return {str(place) for path in found for place in (path, *path.parents)}

    def check_editable(self, editable: Sequence[str]) -> None:
        for path in map(parts.path_of, editable):
            if not within(path, self.paths):
                raise InputError(
                    f"the editable path {path} is outside the source paths"
                    f" ({', '.join(self.paths)}); add it to them"
                )


@dataclass(frozen=True)
class RunConsent:
    """What the user has allowed a run to do."""

    source_access: bool = False
    auto_promote: bool = False
    host_proposer: bool = False  # never read from a file in the project
    log_access: bool = False  # likewise


@dataclass(frozen=True)
class Project:
    """A plan, with the files and cases that it applies to."""

    plan: Plan
    files: Tree
    cases: Sequence[Case]
    store: Path
    consent: RunConsent
    source: Source | None = None
    grader_files: Tree = field(default_factory=dict)
    # The paths that no candidate may read, each after a description such as "the case file".
    private: Sequence[tuple[str, Path]] = ()
    notices: Sequence[str] = ()
    case_format: CaseFormat = field(default_factory=CaseFormat)
    surroundings: TaskContext | None = None  # for an agent's tasks
    # These limits are not part of the plan, so that raising one resumes the same run.
    campaign_limit: Limit = field(default_factory=Limit)
    day_limit: Limit | None = None  # None leaves the store's as it is
    target: str = MAIN  # whose lineage the run belongs to, in a store that has several
    # Paths of the source that no version holds, each with the reason.
    left_out: Mapping[str, str] = field(default_factory=dict)
    # The paths that are not searched for answers. None where regraft itself chose the files.
    as_is: tuple[str, ...] | None = None
    quoted: frozenset[str] = frozenset()  # the keys of the cases that `files` give away
    config: Path | None = None  # the file that it was read from
    # Whether each version is installed as it is promoted, so the source is always the baseline.
    installs_at_once: bool = False

    @property
    def proposes_on_host(self) -> bool:
        """Whether a proposer runs outside the sandbox, where it could read the case file."""
        return self.consent.host_proposer and "command" in self.plan.search.proposers
