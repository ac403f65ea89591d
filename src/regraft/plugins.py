"""What a plug-in is given and what it answers. Public: see docs/plugins.md.

Each entry point names a class, or any callable, that makes one of the protocols here.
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
    """A kind of target. It may also have two more methods, each given a version's files.

    `check(files)` returns why they are not worth a trial, or None. `describe(files)` tells a
    proposer how they are run.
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
    name: str
    passed: bool
    reason: str  # people read it, so it must not give one held-out case's result


class Policy(Protocol):
    def judge(self, pairs: Sequence[Pair], /) -> Iterable[Gate]:
        """Returns one gate or more. A candidate must pass them all."""


class Grader(Protocol):
    def grade(self, input: Any, expected: Any, output: Any, /) -> float | tuple[float, str]:
        """A score from 0 to 1, alone or with feedback. Several threads may ask at once."""


@dataclass(frozen=True)
class Proposal:
    edits: Mapping[str, str | None]  # each changed file's whole text, or None to delete it
    rationale: str = ""


class Proposer(Protocol):
    def propose(self, files: dict[str, str], feedback: "Feedback", seed: int, /) -> Proposal | None:
        """One edit of the files, or None for no idea this time."""


class CaseReader(Protocol):
    def read(self, path: Path, /) -> Iterable[Mapping[str, Any]]:
        """The rows, as a JSON case file would hold them."""


class LogReader(Protocol):
    def recognizes(self, path: Path, /) -> bool: ...

    def read(self, path: Path, /) -> Iterable[Mapping[str, Any]]:
        """Each conversation, as an ATIF v1 document."""


@dataclass(frozen=True, kw_only=True)
class Job:
    files: Mapping[str, bytes]  # by relative path; a fresh, writable copy is the working folder
    executables: frozenset[str]  # those of the paths that may be run
    command: tuple[str, ...]
    stdin: bytes
    secret: tuple[Path, ...]  # of the host, and never to be readable, wherever they lie
    timeout_seconds: float
    memory_mb: int
    processes: int
    disk_mb: int
    output_bytes: int  # of each stream
    cpus: float


@dataclass(frozen=True)
class Exit:
    stdout: bytes
    stderr: bytes = b""
    failure: str | None = None  # the job's own, such as "exited with code 1". It scores 0


class Sandbox(Protocol):
    def run(self, job: Job, /) -> Exit:
        """Raise if the job could not be run. Several threads may ask at once."""
