"""Whether a note's prediction has held in use, and what to advise about the note."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from regraft.gates.rises import Reading, step
from regraft.gates.sentinel import USUAL_TURNS, Turn, chance_of_rate
from regraft.wording import counted

WATCHED_USES = 40
FEWEST_BAD, FEWEST_AMOUNTS = 4, 5
# Far under 5%, since it is looked at after every turn.
LEVEL = 0.005
SAVED = 0.9  # the ratio that a note which claims a saving must not be shown to miss

Amount = Literal["requests", "tokens"]
Advice = Literal["keep", "watch", "review", "unused"]


class Seen(NamedTuple):
    turn: Turn
    place: int  # in its conversation, from 1
    disliked: bool = False  # the owner called the note not useful in it


class Outcome(NamedTuple):
    state: Literal["open", "held", "falsified"]
    reason: str
    chance: float = 1.0


def check(saves: Amount | None, before: Sequence[Seen], after: Sequence[Seen]) -> Outcome:
    """Every note predicts that turns go badly no more often with it than they did before it."""
    before, after = before[-USUAL_TURNS:], after[:WATCHED_USES]
    bad, usual = sum(map(_went_badly, after)), sum(map(_went_badly, before))
    turns = counted(len(after), "turn")
    reason = f"{bad} of {turns} with it went badly, and {usual} of {len(before)} before"
    chance = chance_of_rate(bad, len(after), usual, len(before))
    if bad >= FEWEST_BAD and chance <= LEVEL:
        return Outcome("falsified", reason, chance)
    if saves:
        old, new = (_readings(saves, side) for side in (before, after))
        if min(len(old), len(new)) >= FEWEST_AMOUNTS:
            rise = step(old, new, SAVED)
            said = f"it was to save {saves}, and turns with it took {rise.ratio:.2f} times as many"
            if rise.ratio >= 1 and rise.chance <= LEVEL * len(new) / WATCHED_USES:
                return Outcome("falsified", said, rise.chance)
            reason = f"{reason}; {said}"
    return Outcome("held" if len(after) == WATCHED_USES else "open", reason)


def advise(
    uses: int, useful: int, not_useful: int, *, held: bool, tested: bool
) -> tuple[Advice, str]:
    times = counted(useful + not_useful, "time")
    if not_useful > useful:
        return "review", f"you found it not useful {not_useful} of {times}"
    if not uses:
        return "unused", "no turn has had it"
    if not_useful == useful > 0:
        return "watch", "your feedback is split"
    if useful:
        return "keep", f"you found it useful {useful} of {times}"
    if held or tested:
        return "keep", "its prediction held" if held else "it passed its trials"
    return "watch", f"it has been in {uses} of the {WATCHED_USES} turns that test its prediction"


def _went_badly(seen: Seen) -> bool:
    return seen.disliked or seen.turn.corrected or seen.turn.answered is False


def _readings(amount: Amount, side: Sequence[Seen]) -> list[Reading]:
    return [
        Reading(turn.conversation, place, value)
        for turn, place, _ in side
        if turn.answered and not turn.changed and (value := getattr(turn, amount))
    ]
