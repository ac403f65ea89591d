"""Judges the built-in agent's changes to itself, from the turns and incidents on record.

`alarm` checks twelve signals of harm, and blames a group of changes. `capability_state` sets unused
or harmful tools aside. Times are seconds since the epoch, and sequences are oldest first.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from statistics import median
from typing import Literal, NamedTuple

from regraft.gates.rises import Observation, fisher, step

MINUTE, HOUR, DAY = 60, 3600, 86400

WATCH_TURNS, SHORTEST_WATCH, LONGEST_WATCH = 20, 2 * HOUR, 72 * HOUR
USUAL_TURNS = 240
FEWEST_USUAL, FEWEST_TURNS = 5, 3
RATE_LEVEL = 0.0003
# Added to the usual turns, so that a new install with none can still raise an alarm.
PRIOR_HITS, PRIOR_TURNS = 1, 10
HOUR_USD, HOUR_RATIO = 0.50, 4
FEWEST_HOURS, ENOUGH_HOURS = 3, 20
# The rise per request that is attributed to the context that making a change left.
CONTEXT_ALLOWANCE = 1.2
CLEAN = -1  # the depth of a turn on a version that is not under watch

# The codes are stored, and shown in JSON. Messages use these names instead.
SIGNAL_NAMES = {
    "H1": "crashes",
    "H2": "unanswered messages",
    "H3": "undone by the owner",
    "H4": "out of scope",
    "H5": "higher cost",
    "H6": "resource use",
    "H7": "more corrections",
    "H8": "slower turns",
    "H9": "rejected requests",
    "H10": "more requests",
    "H11": "larger requests",
    "H12": "vetoed by the agent",
}

# For each kind of incident: its signal, how many within how many seconds trip it, and the reason.
INCIDENTS = {
    "kernel_crash": ("H1", 1, 0, "the kernel crashed"),
    "body_crash": ("H1", 2, 10 * MINUTE, "the body crashed twice in 10 minutes"),
    "deaf": ("H2", 1, 0, "a message went unanswered for 15 minutes"),
    "reversal": ("H3", 1, 0, "the owner reversed its work"),
    "breach": ("H4", 1, 0, "it reached beyond its scope"),
    "memory_kill": ("H6", 2, DAY, "it ran out of memory twice in a day"),
    "disk": ("H6", 1, 0, "the disk reached its floor after 2 GiB of growth"),
    "restart": ("H6", 120, HOUR, "it restarted 120 times in an hour"),
    "veto": ("H12", 1, 0, "the agent vetoed the change"),
}

COLD_TURNS, COLD_DAYS = 40, 7
ARCHIVED_TURNS, ARCHIVED_DAYS = 120, 21
HARMED_USES, HARM_RATIO, HARM_LEVEL = 4, 2, 0.01


@dataclass(frozen=True)
class Turn:
    """What the supervisor recorded of one message from the owner and the agent's work on it."""

    at: float  # when it ended
    version: str  # the version that it began on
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
    uses: tuple[str, ...]  # the tools and skills that it used
    model: str = ""
    context: int = 0  # tokens in its last request


@dataclass(frozen=True)
class Incident:
    """An event that may trip a signal by itself, such as a crash.

    `deaf` is a message that went unanswered for 15 minutes. `disk` is the disk reaching its floor
    after 2 GiB of growth.
    """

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
class ChangeGroup:
    """The changes that were made in one turn, which are watched and rolled back together."""

    id: str
    at: float  # when it opened
    versions: tuple[str, ...]


class AmountSignal(NamedTuple):
    """A signal that trips when an amount per turn rises `ratio` times, at significance `level`."""

    signal: str
    words: str
    of: Callable[[Turn], float | None]
    ratio: float
    level: float


# The levels add up to 1% of false alarms; benchmarks/sentinel.py measures the actual rate.
USD = AmountSignal("H5", "cost", lambda turn: turn.usd, 1.5, 0.0001)
TOKENS = USD._replace(words="tokens", of=lambda turn: turn.tokens)
AMOUNTS = (
    AmountSignal("H8", "time", lambda turn: turn.seconds, 1.5, 0.0001),
    AmountSignal("H10", "requests", lambda turn: turn.requests, 2, 0.002),
    AmountSignal("H11", "request bytes", lambda turn: turn.request_bytes, 3, 0.0001),
)
# For each rate: its signal, its wording, the fewest turns that trip it, and its test of a turn. A
# minimum is needed because rejections come in bursts even when nothing has changed.
RATES: tuple[tuple[str, str, int, Callable[[Turn], bool]], ...] = (
    ("H7", "were stopped or corrected", 5, lambda turn: turn.corrected),
    ("H9", "had a request rejected", 8, lambda turn: turn.provider_errors > 0),
)


@dataclass(frozen=True)
class Alarm:
    """A tripped signal, by its code, and the id of the group that it blames."""

    signal: str
    reason: str
    group: str


class PlacedTurn(NamedTuple):
    """A turn, with its position among the watched groups and in its conversation."""

    turn: Turn
    depth: int  # the index of its group among those watched, or CLEAN
    place: int  # in its conversation


class TrippedSignal(NamedTuple):
    """A tripped signal, and the depth of the group at which the harm began."""

    depth: int
    signal: str
    reason: str
    chance: float = 0.0


def alarm(
    watched: Sequence[ChangeGroup],
    clean: Collection[str],
    turns: Sequence[Turn],
    incidents: Sequence[Incident],
    now: float,
) -> Alarm | None:
    """Returns an alarm for the harm on record by `now`, or None if there is none.

    `clean` are the versions that are not under watch. The alarm names the oldest group that any
    signal blames, since rolling a group back takes every later one too.
    """
    seen = []
    places: dict[str, int] = {}
    opened = {version for group in watched for version in group.versions}
    for turn in turns:
        place = places[turn.conversation] = places.get(turn.conversation, 0) + 1
        depth = _depth(watched, turn) if turn.version in opened else CLEAN
        if turn.at <= now and (depth != CLEAN or turn.version in clean):
            seen.append(PlacedTurn(turn, depth, place))
    findings = [
        *_incidents(watched, [incident for incident in incidents if incident.at <= now]),
        *_unanswered(seen),
        *_rises(seen),
        *_costly_hour(seen),
    ]
    if not findings:
        return None
    oldest = min(findings, key=lambda finding: finding.depth)
    return Alarm(oldest.signal, oldest.reason, watched[oldest.depth].id)


def has_survived(
    group: ChangeGroup, later: Sequence[ChangeGroup], turns: Sequence[Turn], now: float
) -> bool:
    """Returns whether the group's watch is over.

    Turns on `later` groups count, since those versions include this group's changes.
    """
    stack, age = (group, *later), now - group.at
    count = sum(group.at <= turn.at <= now and _depth(stack, turn) != CLEAN for turn in turns)
    return age >= LONGEST_WATCH or (age >= SHORTEST_WATCH and count >= WATCH_TURNS)


def chance_of_rate(hits: int, turns: int, usual_hits: int, usual_turns: int) -> float:
    """Returns the p-value of so many hits, if their rate has not risen above the usual."""
    return fisher(hits, turns, usual_hits + PRIOR_HITS, usual_turns + PRIOR_TURNS)


def _depth(watched: Sequence[ChangeGroup], event: Turn | Incident) -> int:
    """Returns the index of the watched group that the event happened on, or CLEAN."""
    for depth in reversed(range(len(watched))):
        if event.at >= watched[depth].at and event.version in watched[depth].versions:
            return depth
    return CLEAN


def _incidents(
    watched: Sequence[ChangeGroup], incidents: Sequence[Incident]
) -> Iterator[TrippedSignal]:
    for kind, (signal, count, seconds, words) in INCIDENTS.items():
        found = [
            incident
            for incident in incidents
            if incident.kind == kind and _depth(watched, incident) != CLEAN
        ]
        for first, last in zip(found, found[count - 1 :], strict=False):
            if last.at - first.at <= seconds:
                depth = min(_depth(watched, first), _depth(watched, last))
                reason = f"{words}: {last.detail}" if last.detail else words
                yield TrippedSignal(0 if kind == "restart" else depth, signal, reason)


def _unanswered(seen: Sequence[PlacedTurn]) -> Iterator[TrippedSignal]:
    decided = [each for each in seen if each.depth != CLEAN and each.turn.answered is not None]
    for first, second in pairwise(decided):
        if not first.turn.answered and not second.turn.answered:
            depth = min(first.depth, second.depth)
            yield TrippedSignal(depth, "H2", "2 messages in a row went unanswered")


def _rises(seen: Sequence[PlacedTurn]) -> list[TrippedSignal]:
    """Tries each group as the start of a rise, and returns the finding with the lowest p-value.

    A group that no turn ran on is never blamed. If the harm was its own, the harm continues after
    the rollback and trips the signal again.
    """
    findings: list[TrippedSignal] = []
    for depth in {each.depth for each in seen} - {CLEAN}:
        before = [each for each in seen if each.depth < depth][-USUAL_TURNS:]
        after = [each for each in seen if each.depth >= depth]
        findings += _rates(depth, before, after)
        before, after = _ordinary(before), _ordinary(after)
        priced = all(
            2 * sum(bool(each.turn.usd) for each in side) > len(side) for side in (before, after)
        )
        for amount in (USD if priced else TOKENS, *AMOUNTS):
            findings += _amount(amount, depth, before, after)
    return sorted(findings, key=lambda finding: finding.chance)[:1]


def _ordinary(seen: Sequence[PlacedTurn]) -> list[PlacedTurn]:
    return [each for each in seen if each.turn.answered and not each.turn.changed]


def _rates(
    depth: int, before: Sequence[PlacedTurn], after: Sequence[PlacedTurn]
) -> Iterator[TrippedSignal]:
    for signal, words, fewest, hit in RATES:
        hits = sum(hit(each.turn) for each in after)
        if hits >= fewest:
            usual = sum(hit(each.turn) for each in before)
            chance = chance_of_rate(hits, len(after), usual, len(before))
            if chance <= RATE_LEVEL:
                reason = f"{hits} of {len(after)} turns {words}, against {usual} of {len(before)}"
                yield TrippedSignal(depth, signal, f"{reason} before", chance)


def _amount(
    amount: AmountSignal, depth: int, before: Sequence[PlacedTurn], after: Sequence[PlacedTurn]
) -> Iterator[TrippedSignal]:
    old, new = ([x for each in side if (x := amount.of(each.turn))] for side in (before, after))
    if len(old) < FEWEST_USUAL or len(new) < FEWEST_TURNS:
        return
    least = amount.ratio - 1e-9
    if (ratio := median(new) / median(old)) < least:
        return
    # Testing after every turn gives noise many chances, so early tests get little of the level.
    level = amount.level * min(1, len(new) / WATCH_TURNS) ** 2
    # Most of the noise is in how many requests a task takes, so a rise per request shows far
    # sooner. But so does the context that making the change left behind, which is allowed for.
    for per_request, allowed in ((False, 1), (True, CONTEXT_ALLOWANCE)):
        usual, since = (_observations(amount, side, per_request) for side in (before, after))
        if median(r.amount for r in since) >= least * median(r.amount for r in usual):
            rise = step(usual, since, allowed)
            if rise.ratio >= least and rise.chance <= level:
                reason = f"the median {amount.words} of {len(new)} turns was {ratio:.1f} times"
                reason += f" that of {len(old)} before"
                yield TrippedSignal(depth, amount.signal, reason, rise.chance)


def _observations(
    amount: AmountSignal, seen: Sequence[PlacedTurn], per_request: bool
) -> list[Observation]:
    return [
        Observation(
            turn.conversation, place, value / max(turn.requests, 1) if per_request else value
        )
        for turn, _, place in seen
        if (value := amount.of(turn))
    ]


def _costly_hour(seen: Sequence[PlacedTurn]) -> Iterator[TrippedSignal]:
    """Yields a finding if the last hour cost far more than a busy hour used to."""
    paid = [each for each in seen if each.turn.usd is not None and not each.turn.changed]
    if not paid:
        return
    start = paid[-1].turn.at - HOUR
    hour = [each for each in paid if each.turn.at > start and each.depth != CLEAN]
    spent = sum(each.turn.usd or 0 for each in hour)
    if spent <= HOUR_USD:
        return
    # The oldest groups are not blamed if together they spent no more than a tenth of it.
    depth = min(
        each.depth
        for each in hour
        if sum(other.turn.usd or 0 for other in hour if other.depth <= each.depth) > spent / 10
    )
    hours: dict[float, float] = defaultdict(float)
    for each in [each for each in paid if each.depth < depth][-USUAL_TURNS:]:
        hours[each.turn.at // HOUR] += each.turn.usd or 0
    if len(hours) >= FEWEST_HOURS:
        usual = sorted(hours.values())[math.ceil(0.95 * len(hours)) - 1]
        # Where hours differ widely, or few are known, chance alone often reaches 4 times.
        ratio = max(HOUR_RATIO, 2 * usual / (median(hours.values()) or math.inf))
        if spent > usual * ratio * max(1, ENOUGH_HOURS / len(hours)):
            reason = f"an hour cost ${spent:.2f}, where a busy one used to cost ${usual:.2f}"
            yield TrippedSignal(depth, "H5", reason)


def capability_state(
    name: str, since: float, turns: Sequence[Turn], now: float
) -> Literal["active", "cold", "archived", "quarantined"]:
    """Returns the state of a tool or skill that the agent added.

    One that goes unused becomes cold, and then archived. One whose uses keep going badly is
    quarantined. `since` is when it was added or revived: earlier uses do not count.
    """
    uses = [turn for turn in turns if turn.at >= since and name in turn.uses]
    others = [turn for turn in turns if name not in turn.uses]
    last = uses[-1].at if uses else since
    earlier = [turn for turn in others if turn.at <= last]
    # Judged also as of its last use, so that later trouble elsewhere lifts no quarantine.
    if _harms(uses, earlier) or _harms(uses, others):
        return "quarantined"
    idle, days = len(others) - len(earlier), (now - last) / DAY
    if idle >= ARCHIVED_TURNS and days >= ARCHIVED_DAYS:
        return "archived"
    return "cold" if idle >= COLD_TURNS and days >= COLD_DAYS else "active"


def _harms(uses: Sequence[Turn], others: Sequence[Turn]) -> bool:
    """Returns whether the turns that used a capability went badly far more often than others."""
    harmed, usual = sum(map(_went_badly, uses)), sum(map(_went_badly, others))
    return (
        harmed >= HARMED_USES
        and harmed * len(others) >= HARM_RATIO * usual * len(uses)
        and fisher(harmed, len(uses), usual, len(others)) <= HARM_LEVEL
    )


def _went_badly(turn: Turn) -> bool:
    return turn.corrected or turn.answered is False or turn.provider_errors > 0
