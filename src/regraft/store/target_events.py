"""The kinds of event that mining, repair and review write. `events.py` has the rules for them."""

from collections.abc import Sequence
from typing import Any, Literal, NotRequired, TypedDict

from regraft.store.events import Body, EventKind, StoredGate, WithBlobs, WithReason, WithTarget

# Mining


class Drained(WithTarget):
    run: str


class DrainEnded(TypedDict):
    logs: int
    lessons: int
    installed: int
    problem: str | None  # why it achieved nothing


class Mined(WithBlobs):
    agent: str


class Ingested(WithBlobs):
    """The blob `files` has each file's digest, and `cases` the rows that they gave."""

    manifest: dict[str, Any]
    objective: str


class Qualified(TypedDict):
    model: str
    expires: str
    passed: bool
    claims: int
    false: list[str]
    labels: int
    found: int


INGESTING = EventKind("ingesting", Body)
"""A model is about to draw cases or lessons. Subject: what it reads."""
INGESTED = EventKind("ingested", Ingested)
"""Files gave cases. Subject: their folder."""
QUALIFIED = EventKind("qualified", Qualified)
"""A model was tested as a reader of documents. Subject: a digest of the model and the test."""
DRAINED = EventKind("drained", Drained)
"""A run that `drain` started has ended. Subject: a digest of what the project asks for."""
DRAIN_ENDED = EventKind("drain_ended", DrainEnded)
"""A `drain` has ended, well or not. Subject: the name of its config."""
SESSIONS_READ = EventKind("sessions_read", WithBlobs)
"""Logs were read for lessons; the blob `marks` says how far in each. Subject: the agent."""
LESSON = EventKind("lesson", Mined)
"""A lesson was found or changed, and is whole in the blob `lesson`. Subject: the lesson."""


# Repair

Ending = Literal["repaired", "rejected", "not_reproduced", "budget_exhausted", "conflict"]
Stage = Literal[
    Ending,
    "opened",
    "proposed",
    "merged",
    "releasing",
    "released",
    "adopted",
    "survived",
    "rolled_back",
    "closed",
]


class RepairUse(WithBlobs):
    """A failure has its redacted error in the blob `example`."""

    run: str  # a digest, as the task is
    task: str
    version: str | None
    failure: str | None  # its signature


class RepairUpdate(TypedDict, total=False):
    """The fields of a `Repair` that changed."""

    stage: Stage
    reason: str
    signature: str
    runs: int
    examples: Sequence[str]
    base: str
    head: str
    branch: str
    evidence: str
    pushed: Sequence[str]
    day: str
    pull_request: str
    queued: str
    merged: str
    version: str
    revert: str
    settled: Literal["retry", "drop"]


class MendBegan(TypedDict):
    mark: str
    signature: str
    runs: int
    examples: Sequence[str]


class MendStep(WithBlobs):
    """The step's result is in the blob `value`."""

    base: str
    key: str


class MendEnded(WithReason):
    outcome: Ending
    base: str
    head: str | None
    branch: str | None
    gates: list[StoredGate]
    evidence: str


# Two kinds, since most uses succeed, and only the watch after a repair reads those.
REPAIR_USE = EventKind("repair_use", RepairUse)
"""A real use of the program went well. Subject: a digest that identifies the use."""
REPAIR_FAILURE = EventKind("repair_failure", RepairUse)
"""A real use of the program failed. Subject: a digest that identifies the use."""
REPAIR_LINES = EventKind("repair_lines", Body)
"""A full batch of lines from a file of uses was read. Subject: the batch's digest."""
REPAIR = EventKind("repair", RepairUpdate)
"""A repair was opened, reached a stage, or has to wait. Subject: the repair."""
MEND_BEGAN = EventKind("mend.began", MendBegan)
"""The first attempt at a repair began. Subject: the repair."""
MEND_TRIED = EventKind("mend.tried", MendStep)
"""An attempt ran a test or the whole suite. Subject: the repair."""
MEND_ASKED = EventKind("mend.asked", MendStep)
"""A model wrote tests, or a fix. Subject: the repair."""
MEND_FROZEN = EventKind("mend.frozen", MendStep)
"""A check that the change must pass was stored. Subject: the repair."""
MEND_ALLOWED = EventKind("mend.allowed", MendStep)
"""The budget of an attempt's run was fixed. Subject: the repair."""
MEND_KEPT = EventKind("mend.kept", MendStep)
"""A change passed, and was stored with its tests. Subject: the repair."""
MEND_COMMITTED = EventKind("mend.committed", MendStep)
"""The change was committed. Subject: the repair."""
MEND_ENDED = EventKind("mend.ended", MendEnded)
"""The attempt on one base commit ended. Subject: the repair."""


# Review


class ReviewStarted(TypedDict):
    place: str
    version: str
    lenses: dict[str, str]  # digests, by name
    chosen: str  # a digest of the paths that were named and excluded


class ReviewFinished(WithBlobs):
    leads: int


class MissCaptured(WithBlobs):
    miss: dict[str, Any]  # a `Miss`


class MissApproved(WithBlobs):
    lens: str


class MissClaimed(TypedDict):
    token: str


class MissProcessed(WithReason):
    outcome: str
    run: NotRequired[str]
    candidate: NotRequired[str | None]
    catches_miss: NotRequired[bool]


REVIEW_STARTED = EventKind("review_started", ReviewStarted)
"""A review began. Subject: the review."""
REVIEW_FINISHED = EventKind("review_finished", ReviewFinished)
"""A review ended, with what it found in the blob `leads`. Subject: the review."""
MISS_CAPTURED = EventKind("miss_captured", MissCaptured)
"""A fault that reviews missed was reported, with its file in the blob `code`. Subject: the miss."""
MISS_APPROVED = EventKind("miss_approved", MissApproved)
"""A miss was queued, with its fixtures in the blobs `cases` and `shown`. Subject: the miss."""
MISS_CLAIMED = EventKind("miss_claimed", MissClaimed)
"""`lens learn` began to work on a miss. Subject: the miss."""
MISS_RELEASED = EventKind("miss_released", Body)
"""A claimed miss went back in the queue. Subject: the miss."""
MISS_PROCESSED = EventKind("miss_processed", MissProcessed)
"""`lens learn` finished with a miss. Subject: the miss."""
MISS_DISMISSED = EventKind("miss_dismissed", Body)
"""The owner dismissed a miss. Subject: the miss."""
