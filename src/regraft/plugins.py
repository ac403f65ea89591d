"""What a plug-in is given and what it answers. Public: see docs/plugins.md.

Each entry point names a class, or any callable, that makes one of the five protocols here.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

if TYPE_CHECKING:
    from regraft.search.feedback import Feedback

__all__ = ["CaseReader", "Exit", "Grader", "Job", "LogReader", "Proposal", "Proposer", "Sandbox"]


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
