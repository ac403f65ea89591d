"""Which version of a target is active, and what it would roll back to."""

from dataclasses import dataclass
from typing import Any

from regraft.store.record import CHANGES as CHANGES
from regraft.store.record import Event, Record

MAIN = "main"
# The built-in agent. Its body and kernel are one target, so a rollback restores a pair that worked.
SELF = "self"
# What it adds to itself. Each target's name begins with one of these.
TOOL, GENERATION, NOTE = "tool:", "generation:", "note:"
LENS = "lens:"  # likewise, each of a reviewer's own lenses
REPAIR = "repair:"  # the files of one repair, which go out by git and are never promoted
TRIAL = "trial:"  # a stand-in on which a note is tried
# What a candidate must pass on its way in. Each event's subject is its run.
VERDICT, CANARY = "verdict", "canary"


@dataclass(frozen=True, slots=True)
class Standing:
    version: str
    evidence: str | None  # None for a version that was taken from the source as it stood
    run: str
    rooted: bool  # taken from the source, and so unrelated to the versions before it
    terms: str | None = None  # such as the judge that the evidence rests on

    @property
    def told(self) -> str:
        return ", ".join(filter(None, [self.evidence or "none", self.terms]))


def arrivals(record: Record, target: str) -> list[Event]:
    """How each version came in that has not been retired since."""
    stack: list[Event] = []
    for event in record.events(*CHANGES, subject=target):
        if event.kind == "rolled_back":
            stack.pop()
        else:
            stack.append(event)
    return stack


def lineage(record: Record, target: str = MAIN) -> list[Standing]:
    """The active version last, each version's parent before it."""
    return [
        Standing(
            body["active"],
            body.get("evidence"),
            body["run"],
            body.get("rooted", False),
            body.get("terms"),
        )
        for body in (event.body for event in arrivals(record, target))
    ]


def retire(record: Record, target: str, reason: str, **more: Any) -> None:
    """Make the active version's parent active again."""
    parent, retired = (standing.version for standing in lineage(record, target)[-2:])
    record.append("rolled_back", target, active=parent, retired=retired, reason=reason, **more)


def graft(line: list[Standing]) -> list[Standing]:
    """The active version and those it grew from, newest first, back to the last source."""
    root = max((at for at, standing in enumerate(line) if standing.rooted), default=0)
    return line[root:][::-1]


def active(record: Record, target: str = MAIN) -> str | None:
    event = record.last(*CHANGES, subject=target)
    return event.body["active"] if event else None


def is_project(target: str) -> bool:
    """Whether it is a config's or a Python caller's, and so is installed and rolled back."""
    return target != SELF and ":" not in target


def project_targets(record: Record) -> list[str]:
    return sorted(filter(is_project, record.subjects("adopted", "")))


def target_of(started: Event) -> str:
    """Of the run, campaign, version or install that this event began."""
    return str(started.body.get("target", MAIN))


def target_of_run(record: Record, run: str) -> str:
    started = record.last("run_started", subject=run)
    return target_of(started) if started else MAIN


def last_run(record: Record, target: str) -> Event | None:
    """The event that started the target's newest run."""
    starts = reversed(list(record.events("run_started")))
    return next((event for event in starts if target_of(event) == target), None)


def retired_under(record: Record, run: str) -> bool:
    """Whether a rollback has taken away the run's baseline since it started."""
    started, undone = record.last("run_started", subject=run), record.last("rolled_back")
    if not started or not undone or undone.seq < started.seq:
        return False
    line = lineage(record, target_of(started))
    return started.body["baseline"] not in {standing.version for standing in line}
