"""One version on one case: what the store keeps and the gates read."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True, slots=True)
class Replay:
    """What the controller saw of an agent's trial."""

    read: bool | None  # whether the version's instructions reached the model; None if it has none
    unrecorded: tuple[str, ...]  # requests to the outside that no recording answered
    verified: bool | None  # None where no command checked the work


@dataclass(frozen=True, slots=True)
class CutOff:
    """A reply ended at the limit on its length."""

    limit: int
    remedy: str | None  # None where a higher limit was tried, or is not to be had


@dataclass(frozen=True, slots=True)
class Output:
    """What a version gave for an input, before any grader has seen it."""

    value: Any  # text, unless `is_json`
    is_json: bool = False
    failure: str | None = None  # the version's own
    seconds: float = 0.0
    model_usd: float | None = 0.0
    tokens: int | None = 0
    replay: Replay | None = None
    detail: dict[str, Any] | None = None  # bulky: an agent's trajectory, and what its check said
    cut_off: CutOff | None = None  # the store does not keep it


@dataclass(slots=True)
class Result:
    """What the controller saw of one attempt."""

    score: float | None  # None when inconclusive: the machinery failed, not the version
    feedback: str = ""
    crashed: bool = False  # the version's own crash, time-out or unreadable output
    seconds: float = 0.0
    model_usd: float | None = 0.0  # None is unknown, which is not zero
    tokens: int | None = 0
    output: int | None = None  # its id in the store
    regraded: bool = False  # an earlier trial ran the version for it


@dataclass(slots=True)
class Trial:
    """A recorded, conclusive result. Its text stays in the store, where it costs no memory."""

    id: int
    version: str
    grader: str
    score: float
    crashed: bool
    seconds: float
    model_usd: float | None
    tokens: int | None

    @property
    def solved(self) -> bool:
        return self.score == 1
