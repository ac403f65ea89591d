"""The last trials of a season, once no more is proposed."""

from collections.abc import Callable

from regraft.gates.likely import MOST_CHANCE
from regraft.search.allowance import Allowance
from regraft.search.race import BATCH, Race
from regraft.search.track import FIRST_CASES, Entry

ROUNDS = 8
LEAST_HOPE = 0.3


def merge(race: Race, allowance: Allowance, replan: Callable[[], None]) -> None:
    for rounds in range(ROUNDS, 0, -1):
        if not race.explore((allowance.spare - 2 * allowance.whole) // rounds):
            break
        if rounds == ROUNDS // 2:
            # A clear leader needs a smaller test, and a flawed one is best found in time.
            race.lead(allowance.whole, min(2 * allowance.whole, allowance.left // 3))
            replan()
    race.lead(allowance.whole, allowance.spare)


def duel(race: Race, allowance: Allowance) -> None:
    """The leader meets its closest rival, for as long as that could change which leads."""
    track, plan = race.track, race.track.bench.run.plan
    batch = max(4, min(2 * BATCH, allowance.left // ROUNDS))
    if not (merged := race.best_merge()).count and merged.edits:
        race.duel(merged, race.leading, batch, min(2 * batch, allowance.spare // 3), 1)
    finished: set[tuple[Entry, Entry]] = set()
    race.lead()
    while race.leader and plan.goal == "score" and allowance.spare > 1:
        leader = race.leader.entry
        if not (rival := race.rival(leader, {b for a, b in finished if a is leader})):
            break
        if not track.run_pair(leader, rival, min(batch, allowance.spare)):
            finished.add((leader, rival))
        race.lead()
    if plan.keeps_solved or track.guards:
        race.lead(allowance.whole * plan.keeps_solved, allowance.left)


def confirm(race: Race, allowance: Allowance) -> None:
    """The leader meets the root. With nothing held out, until a gain is no longer in doubt."""
    track, run = race.track, race.track.bench.run
    for _ in range(ROUNDS):
        if not race.ahead:
            return
        leader, left = race.leading, allowance.left
        wanted = min(FIRST_CASES, len(leader.trials)) - len(leader.beside(track.root))
        if left and not run.has_held_out:
            chance = race.belief(leader).above(-run.plan.allowed_loss)
            # The size of the gain is best told from every case.
            unmet = len(leader.beside(track.root)) < len(track.cases) - len(leader.shown)
            if chance > LEAST_HOPE and (unmet or chance < MOST_CHANCE):
                wanted = max(wanted, left // 3, BATCH // 2)
        if not track.run_pair(leader, track.root, min(wanted, left)):
            return
        race.lead()
