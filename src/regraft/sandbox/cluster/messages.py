"""What the controller and its driver say to each other."""

from dataclasses import dataclass

from regraft.errors import RegraftError
from regraft.sandbox.job import Exit, Isolation, Job


@dataclass(frozen=True)
class Snapshot:
    """Files to keep, for the requests that name their digest."""

    digest: str
    packed: bytes


@dataclass(frozen=True)
class Forget:
    digest: str


@dataclass(frozen=True)
class Request:
    number: int
    isolation: Isolation
    job: Job  # without its files
    digest: str


@dataclass(frozen=True)
class Answer:
    number: int
    ending: Exit | RegraftError


@dataclass(frozen=True)
class Node:
    id: str
    name: str
    memory_mb: int
    cpus: float


@dataclass(frozen=True)
class Heartbeat:
    """The head has just answered, and these nodes are alive."""

    nodes: tuple[Node, ...]


@dataclass(frozen=True)
class Unreachable:
    reason: str
