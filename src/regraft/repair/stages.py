"""Where each repair stands. All of it is read from the record."""

from dataclasses import dataclass, replace
from typing import Any, Literal

from regraft.repair.attempt import Ending
from regraft.store.store import Store

STEP = "repair"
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
UNDER_WAY = ("opened", "repaired", "proposed", "merged", "releasing", "released")


@dataclass(frozen=True)
class Repair:
    """The sum of its events, each of which sets some of these fields."""

    id: str
    seq: int = 0  # of the event that began its stage
    stage: Stage = "opened"
    reason: str = ""  # why it ended, or what it waits for
    signature: str = ""
    runs: int = 0
    examples: tuple[str, ...] = ()
    base: str = ""
    head: str = ""  # the tested commit
    branch: str = ""
    evidence: str = ""
    pushed: tuple[str, ...] = ()  # each head, recorded just before it is pushed
    day: str = ""  # of its pull request, recorded just before that is opened
    pull_request: str = ""
    queued: str = ""  # the head that waits in a merge queue
    merged: str = ""
    version: str = ""  # once adopted
    revert: str = ""  # the branch that undoes it
    settled: Literal["", "retry", "drop"] = ""  # by the owner


def repairs(store: Store) -> list[Repair]:
    """Oldest first."""
    found: dict[str, Repair] = {}
    for event in store.record.events(STEP):
        before = found.get(event.subject) or Repair(event.subject)
        found[event.subject] = updated(before, event.seq, event.body)
    return list(found.values())


def updated(repair: Repair, seq: int, changes: dict[str, Any]) -> Repair:
    fields: dict[str, Any] = {"seq": seq, "reason": ""} if "stage" in changes else {}
    fields |= {name: tuple(v) if isinstance(v, list) else v for name, v in changes.items()}
    return replace(repair, **fields)
