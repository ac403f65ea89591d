"""Twelve signals of harm, and the group of changes that each one blames.

What the root records. Times are seconds since the epoch; sequences are oldest first.

What each level of autonomy allows, and what earns the next.

A capability that goes unused decays; one that keeps coinciding with harm is set aside.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from statistics import median
from typing import Literal, NamedTuple

from regraft.gates.rises import Reading, fisher, step
from regraft.wording import counted

MINUTE, HOUR, DAY = 60, 3600, 86400

WATCH_TURNS, SHORTEST_WATCH, LONGEST_WATCH = 20, 2 * HOUR, 72 * HOUR
USUAL_TURNS = 240
FEWEST_USUAL, FEWEST_TURNS = 5, 3
RATE_LEVEL = 0.0003
# Added to the usual turns, so that a new install with none can still raise an alarm.
PRIOR_HITS, PRIOR_TURNS = 1, 10
HOUR_USD, HOUR_RATIO = 0.50, 4
FEWEST_HOURS, ENOUGH_HOURS = 3, 20
LEFT_BEHIND = 1.2  # the rise per request that is put down to a change's own context
CLEAN = -1  # the depth of a turn on a version that is not under watch

# Kind: signal, how many, within how many seconds, and in words.
MISHAPS = {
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

OPEN_GROUPS: tuple[int, ...] = (4, 6, 8, 12, 12)  # the most under watch, at each level
KERNEL_LEVEL = 1
NETWORK_LEVEL = 3
MODEL_LEVEL = 4

# Days, the owner's turns and clean groups that it takes to leave each level.
NEEDED = ((7, 40, 10), (21, 150, 40), (30, 400, 100), (30, 400, 100))

COLD_TURNS, COLD_DAYS = 40, 7
ARCHIVED_TURNS, ARCHIVED_DAYS = 120, 21
HARMED_USES, HARM_RATIO, HARM_LEVEL = 4, 2, 0.01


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


class Amount(NamedTuple):
    signal: str
    words: str
    of: Callable[[Turn], float | None]
    ratio: float
    level: float


# The levels share out 1% of false alarms; benchmarks/sentinel.py measures what they come to.
USD = Amount("H5", "cost", lambda turn: turn.usd, 1.5, 0.0001)
TOKENS = USD._replace(words="tokens", of=lambda turn: turn.tokens)
AMOUNTS = (
    Amount("H8", "time", lambda turn: turn.seconds, 1.5, 0.0001),
    Amount("H10", "requests", lambda turn: turn.requests, 2, 0.002),
    Amount("H11", "request bytes", lambda turn: turn.request_bytes, 3, 0.0001),
)
# Signal, words, and the fewest such turns: rejections come in runs even when nothing has changed.
RATES: tuple[tuple[str, str, int, Callable[[Turn], bool]], ...] = (
    ("H7", "were stopped or corrected", 5, lambda turn: turn.corrected),
    ("H9", "had a request rejected", 8, lambda turn: turn.provider_errors > 0),
)


@dataclass(frozen=True)
class Alarm:
    signal: str
    reason: str
    group: str


class Seen(NamedTuple):
    turn: Turn
    depth: int  # of its group in the stack, or CLEAN
    place: int  # in its conversation


class Finding(NamedTuple):
    depth: int
    signal: str
    reason: str
    chance: float = 0.0


def alarm(
    watched: Sequence[Group],
    clean: Collection[str],
    turns: Sequence[Turn],
    mishaps: Sequence[Mishap],
    now: float,
) -> Alarm | None:
    """The harm on record by `now`, if any. Rolling back its group takes every later one too."""
    seen = []
    places: dict[str, int] = {}
    opened = {version for group in watched for version in group.versions}
    for turn in turns:
        place = places[turn.conversation] = places.get(turn.conversation, 0) + 1
        depth = _depth(watched, turn) if turn.version in opened else CLEAN
        if turn.at <= now and (depth != CLEAN or turn.version in clean):
            seen.append(Seen(turn, depth, place))
    findings = [
        *_mishaps(watched, [mishap for mishap in mishaps if mishap.at <= now]),
        *_deafness(seen),
        *_rises(seen),
        *_costly_hour(seen),
    ]
    if not findings:
        return None
    deepest = min(findings, key=lambda finding: finding.depth)
    return Alarm(deepest.signal, deepest.reason, watched[deepest.depth].id)


def has_survived(group: Group, later: Sequence[Group], turns: Sequence[Turn], now: float) -> bool:
    """Turns on later groups count, since those versions hold this group's changes too."""
    stack, age = (group, *later), now - group.at
    count = sum(group.at <= turn.at <= now and _depth(stack, turn) != CLEAN for turn in turns)
    return age >= LONGEST_WATCH or (age >= SHORTEST_WATCH and count >= WATCH_TURNS)


def chance_of_rate(hits: int, turns: int, usual_hits: int, usual_turns: int) -> float:
    """The chance of so many hits, if their rate has not risen."""
    return fisher(hits, turns, usual_hits + PRIOR_HITS, usual_turns + PRIOR_TURNS)


def _depth(watched: Sequence[Group], event: Turn | Mishap) -> int:
    for depth in reversed(range(len(watched))):
        if event.at >= watched[depth].at and event.version in watched[depth].versions:
            return depth
    return CLEAN


def _mishaps(watched: Sequence[Group], mishaps: Sequence[Mishap]) -> Iterator[Finding]:
    for kind, (signal, count, seconds, words) in MISHAPS.items():
        found = [each for each in mishaps if each.kind == kind and _depth(watched, each) != CLEAN]
        for first, last in zip(found, found[count - 1 :], strict=False):
            if last.at - first.at <= seconds:
                depth = min(_depth(watched, first), _depth(watched, last))
                reason = f"{words}: {last.detail}" if last.detail else words
                yield Finding(0 if kind == "restart" else depth, signal, reason)


def _deafness(seen: Sequence[Seen]) -> Iterator[Finding]:
    telling = [each for each in seen if each.depth != CLEAN and each.turn.answered is not None]
    for first, second in pairwise(telling):
        if not first.turn.answered and not second.turn.answered:
            depth = min(first.depth, second.depth)
            yield Finding(depth, "H2", "2 messages in a row went unanswered")


def _rises(seen: Sequence[Seen]) -> list[Finding]:
    """Tries each group as the start of harm, and blames the one that explains it best.

    A group that no turn ran on is never blamed: if the harm was its own, it goes on, and shows.
    """
    findings: list[Finding] = []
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


def _ordinary(seen: Sequence[Seen]) -> list[Seen]:
    return [each for each in seen if each.turn.answered and not each.turn.changed]


def _rates(depth: int, before: Sequence[Seen], after: Sequence[Seen]) -> Iterator[Finding]:
    for signal, words, fewest, hit in RATES:
        hits = sum(hit(each.turn) for each in after)
        if hits >= fewest:
            usual = sum(hit(each.turn) for each in before)
            chance = chance_of_rate(hits, len(after), usual, len(before))
            if chance <= RATE_LEVEL:
                reason = f"{hits} of {len(after)} turns {words}, against {usual} of {len(before)}"
                yield Finding(depth, signal, f"{reason} before", chance)


def _amount(
    amount: Amount, depth: int, before: Sequence[Seen], after: Sequence[Seen]
) -> Iterator[Finding]:
    old, new = ([x for each in side if (x := amount.of(each.turn))] for side in (before, after))
    if len(old) < FEWEST_USUAL or len(new) < FEWEST_TURNS:
        return
    least = amount.ratio - 1e-9
    if (ratio := median(new) / median(old)) < least:
        return
    # Looking after every turn gives noise many tries, so the early looks get little of the level.
    level = amount.level * min(1, len(new) / WATCH_TURNS) ** 2
    # How many requests a task takes is most of the noise, so dearer requests show far sooner.
    # So does the context that making the change left behind, which is allowed for.
    for per_request, allowed in ((False, 1), (True, LEFT_BEHIND)):
        usual, since = (_readings(amount, side, per_request) for side in (before, after))
        if median(r.amount for r in since) >= least * median(r.amount for r in usual):
            rise = step(usual, since, allowed)
            if rise.ratio >= least and rise.chance <= level:
                reason = f"the median {amount.words} of {len(new)} turns was {ratio:.1f} times"
                reason += f" that of {len(old)} before"
                yield Finding(depth, amount.signal, reason, rise.chance)


def _readings(amount: Amount, seen: Sequence[Seen], per_request: bool) -> list[Reading]:
    return [
        Reading(turn.conversation, place, value / max(turn.requests, 1) if per_request else value)
        for turn, _, place in seen
        if (value := amount.of(turn))
    ]


def _costly_hour(seen: Sequence[Seen]) -> Iterator[Finding]:
    paid = [each for each in seen if each.turn.usd is not None and not each.turn.changed]
    if not paid:
        return
    start = paid[-1].turn.at - HOUR
    hour = [each for each in paid if each.turn.at > start and each.depth != CLEAN]
    spent = sum(each.turn.usd or 0 for each in hour)
    if spent <= HOUR_USD:
        return
    # Groups that spent under a tenth of it are spared.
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
            yield Finding(depth, "H5", reason)


def lacking(level: int, days: float, turns: int, clean_groups: int) -> list[str]:
    """What the next level still needs. The counts are since `level` was reached."""
    if not 0 <= level < len(NEEDED):
        raise ValueError(f"Only L0 to L{len(NEEDED) - 1} have a next level, not L{level}.")
    counts = zip(
        ("day", "turn", "clean group"), NEEDED[level], (days, turns, clean_groups), strict=True
    )
    gaps = [(noun, math.ceil(needed - count)) for noun, needed, count in counts]
    return [counted(gap, f"more {noun}") for noun, gap in gaps if gap > 0]


def standing(
    name: str, since: float, turns: Sequence[Turn], now: float
) -> Literal["active", "cold", "archived", "quarantined"]:
    """`since` is when it was added or revived: earlier uses count neither for nor against it."""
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
    harmed, usual = sum(map(_harmed, uses)), sum(map(_harmed, others))
    return (
        harmed >= HARMED_USES
        and harmed * len(others) >= HARM_RATIO * usual * len(uses)
        and fisher(harmed, len(uses), usual, len(others)) <= HARM_LEVEL
    )


def _harmed(turn: Turn) -> bool:
    return turn.corrected or turn.answered is False or turn.provider_errors > 0
