"""The public protocols and data types for plug-ins. See docs/plugins.md.

Each entry point names a class, or any callable, that returns an object with one of these protocols.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

if TYPE_CHECKING:
    from regraft.engine.proposers.feedback import Feedback

__all__ = [
    "CaseReader",
    "Environment",
    "Exit",
    "Failure",
    "Gate",
    "Grader",
    "Job",
    "LogReader",
    "Pair",
    "Policy",
    "Proposal",
    "Proposer",
    "Sandbox",
    "Target",
]


class Failure(Exception):
    """The version under trial has failed. It scores 0, and a proposer may read the message."""


class Environment(Protocol):
    """What a target's trial may use. Both methods count against the run's budget."""

    def execute(
        self, command: Sequence[str], stdin: str = "", files: Mapping[str, str] | None = None
    ) -> str:
        """Runs a command in a fresh offline sandbox, and returns its stdout.

        The working folder has the version's files and `files`. Raises Failure if the command fails.
        """

    def ask(self, prompt: str, system: str = "") -> str:
        """Returns the reply of the model under `[target.model]`."""


class Target(Protocol):
    """A kind of target.

    It may have two more methods, which each take a version's files. `check(files)` returns why the
    files are not worth a trial, or None. `describe(files)` returns text that explains to a proposer
    how they are run.
    """

    def run(self, files: dict[str, str], input: Any, env: Environment, /) -> Any:
        """Returns a version's output for one input: text, or any JSON value."""


@dataclass(frozen=True)
class Pair:
    """Both versions' scores on one case, one for each repeat."""

    lane: str  # development, held-out or negative-control
    slice: str | None
    baseline: tuple[float, ...]
    candidate: tuple[float, ...]


@dataclass(frozen=True)
class Gate:
    """The result of one check that a candidate must pass."""

    name: str
    passed: bool
    reason: str  # shown to people, so it must not reveal a single held-out case's result


class Policy(Protocol):
    """Decides whether a candidate may replace the baseline."""

    def judge(self, pairs: Sequence[Pair], /) -> Iterable[Gate]:
        """Returns one gate or more. A candidate must pass them all."""


class Grader(Protocol):
    """Scores a version's output."""

    def grade(self, input: Any, expected: Any, output: Any, /) -> float | tuple[float, str]:
        """Returns a score from 0 to 1, alone or with feedback. Must be thread-safe."""


@dataclass(frozen=True)
class Proposal:
    edits: Mapping[str, str | None]  # each changed file's whole text, or None to delete it
    rationale: str = ""


class Proposer(Protocol):
    """Proposes candidates."""

    def propose(self, files: dict[str, str], feedback: "Feedback", seed: int, /) -> Proposal | None:
        """Returns one edit of the files, or None if it has no idea this time."""


class CaseReader(Protocol):
    """Reads case files that have a suffix of the plug-in's own."""

    def read(self, path: Path, /) -> Iterable[Mapping[str, Any]]:
        """Returns the rows, as a JSON case file would hold them."""


class LogReader(Protocol):
    """Reads an agent's logs, in a format that regraft does not know."""

    def recognizes(self, path: Path, /) -> bool: ...

    def read(self, path: Path, /) -> Iterable[Mapping[str, Any]]:
        """Returns each conversation, as an ATIF v1 document."""


@dataclass(frozen=True, kw_only=True)
class Job:
    """A command for a sandbox to run, with its files and limits."""

    files: Mapping[str, bytes]  # by relative path; a fresh, writable copy is the working folder
    executables: frozenset[str]  # the paths in `files` that are executable
    command: tuple[str, ...]
    stdin: bytes
    secret: tuple[Path, ...]  # host paths that the job must never be able to read
    timeout_seconds: float
    memory_mb: int
    processes: int
    disk_mb: int
    output_bytes: int  # of each stream
    cpus: float


@dataclass(frozen=True)
class Exit:
    """The result of a job."""

    stdout: bytes
    stderr: bytes = b""
    failure: str | None = None  # why the job failed, such as "exited with code 1". It scores 0


class Sandbox(Protocol):
    """Runs untrusted commands in isolation."""

    def run(self, job: Job, /) -> Exit:
        """Runs the job. Raises if the job could not be run at all. Must be thread-safe."""
