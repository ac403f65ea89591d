"""What the root records. Times are seconds since the epoch; sequences are oldest first."""

from dataclasses import dataclass
from typing import Literal

MINUTE, HOUR, DAY = 60, 3600, 86400


@dataclass(frozen=True)
class Turn:
    at: float  # its end
    version: str  # that it began on
    conversation: str
    seconds: float
    usd: float | None
    tokens: int | None
    requests: int
    request_bytes: int  # summed over its requests
    provider_errors: int  # rejected requests; not 429 or 5xx
    answered: bool | None  # None if an outage, a budget or the owner's stop ended it
    corrected: bool  # the owner stopped it, or corrected it in the next message
    changed: bool  # the agent changed itself in it, so its cost says nothing of ordinary use
    uses: tuple[str, ...]  # capabilities
    model: str = ""
    context: int = 0  # tokens in its last request


@dataclass(frozen=True)
class Mishap:
    """`deaf`: a message unanswered for 15 minutes. `disk`: the floor, after 2 GiB of growth."""

    at: float
    kind: Literal[
        "body_crash",
        "kernel_crash",
        "memory_kill",
        "restart",
        "deaf",
        "reversal",
        "breach",
        "veto",
        "disk",
    ]
    version: str
    detail: str = ""


@dataclass(frozen=True)
class Group:
    """One turn's changes."""

    id: str
    at: float  # when it opened
    versions: tuple[str, ...]
