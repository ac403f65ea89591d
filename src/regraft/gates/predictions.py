"""Checks whether a note's prediction has held in use, and advises what to do with the note."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from regraft.gates.rises import Observation, step
from regraft.gates.sentinel import USUAL_TURNS, Turn, chance_of_rate
from regraft.wording import counted

WATCHED_USES = 40
FEWEST_BAD, FEWEST_AMOUNTS = 4, 5
# Far below 5%, since the test is repeated after every turn.
LEVEL = 0.005
SAVED = 0.9  # a note that claims a saving is falsified if the ratio is shown to be above this

Amount = Literal["requests", "tokens"]
Advice = Literal["keep", "watch", "review", "unused"]


class NoteTurn(NamedTuple):
    """A turn, as observed for one note."""

    turn: Turn
    place: int  # in its conversation, from 1
    disliked: bool = False  # the owner called the note not useful in it


class PredictionOutcome(NamedTuple):
    """The state of a note's prediction, with the p-value if it was falsified."""

    state: Literal["open", "held", "falsified"]
    reason: str
    chance: float = 1.0


def check(
    saves: Amount | None, before: Sequence[NoteTurn], after: Sequence[NoteTurn]
) -> PredictionOutcome:
    """Tests a note's prediction on the turns `before` the note and the turns with it (`after`).

    Every note predicts that turns go badly no more often with it than before. With `saves`, it also
    predicts fewer requests or tokens.
    """
    before, after = before[-USUAL_TURNS:], after[:WATCHED_USES]
    bad, usual = sum(map(_went_badly, after)), sum(map(_went_badly, before))
    turns = counted(len(after), "turn")
    reason = f"{bad} of {turns} with it went badly, and {usual} of {len(before)} before"
    chance = chance_of_rate(bad, len(after), usual, len(before))
    if bad >= FEWEST_BAD and chance <= LEVEL:
        return PredictionOutcome("falsified", reason, chance)
    if saves:
        old, new = (_observations(saves, side) for side in (before, after))
        if min(len(old), len(new)) >= FEWEST_AMOUNTS:
            rise = step(old, new, SAVED)
            saving = (
                f"it was to save {saves}, and turns with it took {rise.ratio:.2f} times as many"
            )
            if rise.ratio >= 1 and rise.chance <= LEVEL * len(new) / WATCHED_USES:
                return PredictionOutcome("falsified", saving, rise.chance)
            reason = f"{reason}; {saving}"
    return PredictionOutcome("held" if len(after) == WATCHED_USES else "open", reason)


def advise(
    uses: int, useful: int, not_useful: int, *, held: bool, tested: bool
) -> tuple[Advice, str]:
    """Returns advice on a note, with the reason, from its uses and the owner's feedback."""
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


def _went_badly(seen: NoteTurn) -> bool:
    return seen.disliked or seen.turn.corrected or seen.turn.answered is False


def _observations(amount: Amount, side: Sequence[NoteTurn]) -> list[Observation]:
    return [
        Observation(turn.conversation, place, value)
        for turn, place, _ in side
        if turn.answered and not turn.changed and (value := getattr(turn, amount))
    ]
