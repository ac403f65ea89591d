"""One race from one root: proposals, each built on the leader so far, and the trials they get.

Edits that can merge come in generations, and are measured together. A rewrite is a rival of every
other, so it meets the leader at once, and the next is built on the winner.

The last trials of a season, once no more is proposed.

The trials of one season, and how they are shared among its proposals.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

from regraft.engine.proof import Prospect
from regraft.engine.search import briefing
from regraft.engine.search.pace import Pace
from regraft.engine.search.proposing import Proposing
from regraft.engine.search.race import BATCH, Race, Standing
from regraft.engine.search.track import FIRST_CASES, Entry, Track, won_and_lost
from regraft.errors import BudgetExhausted
from regraft.gates import expense
from regraft.gates.likely import MOST_CHANCE
from regraft.store.versions import Version, short
from regraft.wording import counted

# Trials worth spending on one edit, where the budget sets no lower limit.
EFFORT = 100
FEWEST_TRIALS, FEWEST_TO_CLIMB = 2, 6
# The most that is kept for the closest rivals at the end, and for the root to meet the winner.
RIVALS_SHARE, CONFIRMING_SHARE = 0.08, 0.18

ROUNDS = 8
LEAST_HOPE = 0.3

FEWEST_CASES, FEWEST_FAILURES, MOST_CASES = 3, 5, 400
FEWEST_TO_SEARCH = 8  # trials
GENERATIONS = 4
FIRST_POPULATION = 4
ALTERNATIVE_EVERY = 4
# Of an edit's share of trials, what is spent in its own generation.
EARLY_SHARE = 0.3
# With fewer trials an edit, or more rivals among the edits, merges teach too little.
FEWEST_TO_MERGE, MOST_RIVALS = 16, 1 / 3
REWRITE = 0.5  # the share of a text
# By this part of a climb it shows whether a proof is within reach.
FIRST_PROPOSALS, FIRST_PART, MIDDLE, LAST_PART = 3, 0.2, 0.6, 0.8
# Where nobody has set the number of proposals. They also end after so many that gave nothing.
TRIALS_A_PROPOSAL, FEWEST_PROPOSALS = 10, 2
PATIENCE, MOST_REFUSED = 15, 4


def worthwhile(cases: int, edits: int, *, noisy: bool) -> int:
    """More trials than this would teach little."""
    return 6 * cases + edits * min(EFFORT, cases * (4 if noisy else 2))


class Allowance:
    def __init__(self, track: Track, edits: int, share: float) -> None:
        """`share` is the season's part of the trials that the run has left."""
        self._track, self.edits, self._share = track, edits, share
        self.total = 0

    def replan(self, allowed: float) -> None:
        track = self._track
        most = worthwhile(len(track.cases), self.edits, noisy=track.noisy)
        self.total = int(min(most, self._share * (allowed + track.spent)))

    @property
    def left(self) -> int:
        return max(0, self.total - self._track.spent)

    @property
    def spare(self) -> int:
        """What is left, less what the root needs to meet the leader."""
        track = self._track
        unmet = min(FIRST_CASES, len(track.cases))
        if not track.runner.run.has_held_out:
            unmet = len(track.cases) * (1 + track.noisy)
        return max(0, self.left - min(unmet, int(CONFIRMING_SHARE * self.total)))

    @property
    def whole(self) -> int:
        """How many trials make a combination tried as a whole."""
        cases = len(self._track.cases)
        wanted = min(2 * cases, FIRST_CASES) if self._track.noisy else cases
        return max(FEWEST_TRIALS, min(wanted, self.total // 8))

    def each(self, proposals: int) -> int:
        """On average, for each of so many that are still to come."""
        left = self.spare - RIVALS_SHARE * self.total
        return int(max(FEWEST_TO_CLIMB, left / max(1, proposals)))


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
    track, plan = race.track, race.track.runner.run.plan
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
    track, run = race.track, race.track.runner.run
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


class SearchRound:
    def __init__(
        self, race: Race, pace: Pace, proposing: Proposing, size: int, share: float, earlier: float
    ) -> None:
        """`share` is its part of the trials that are left; `earlier` is the gain of its root."""
        self.race, self.track = race, race.track
        self._plan, self._progress = race.track.runner.run.plan, race.track.runner.progress
        self._pace, self._proposing = pace, proposing
        self._size, self._earlier = size, earlier
        self._allowance = Allowance(race.track, size, share)
        self._made = 0
        self._waiting: list[Entry] = []  # the generation so far
        self.perfect = False

    def prospect(self, discount: float = 0.6) -> Prospect:
        """The best of many looks better than it is, so only a part of its lead is counted on."""
        if not self.track.spent:
            return Prospect()
        leader = self.race.leader
        noise, quirks = self.race.spreads(leader.entry if leader else self.track.root)
        gain = self._earlier + (leader.gain - leader.error if leader else 0)
        return Prospect(
            min(0.98, max(0.03, discount * gain + self._plan.allowed_loss)), noise, quirks
        )

    def probe(self, known: int) -> None:
        """The root goes twice over some cases, which shows whether the target is noisy."""
        track, root, allowance = self.track, self.track.root, self._allowance
        allowance.edits += known
        if len(track.cases) < FEWEST_CASES and not self._pace.sealed:
            self._open("Too few cases are left to search with", FEWEST_CASES - len(track.cases))
        self._progress.stage("Trying the baseline")
        track.run(root, 0)
        self._replan()
        if not self._pace.sealed and not self._pace.may_prove():
            self._open("No gain could be proven with these cases and trials")
        if self._size and allowance.total < FEWEST_TO_SEARCH:
            raise BudgetExhausted("too little of the budget is left for a search")
        # Losses can only be seen on cases that the root has met.
        strict = self._plan.keeps_solved or track.guards
        first = min(max(allowance.total // 12, 8), allowance.total // 3)
        first = max(1, min(FIRST_CASES, len(track.cases), first))
        again = max(1, min(first, allowance.total // (8 if strict else 40)))
        track.run_all([(root, case) for case in (*range(1, first), *range(again))])
        self._replan()
        if strict and not track.noisy:
            track.run_some(root, allowance.total // 6)
        guards = sorted(track.guards - root.trials.keys())
        room = max(0, allowance.left - allowance.total // 2)
        track.run_all([(root, case) for case in guards[:room]])
        self._tell(root)
        if self._size and self._plan.search.max_candidates is None:
            # Only now is it known how many trials a limit in money or time comes to.
            self._size = max(
                FEWEST_PROPOSALS, min(self._size, allowance.total // TRIALS_A_PROPOSAL)
            )
            allowance.edits = self._size + known

    def run(self, known: Sequence[Version]) -> None:
        """`known` versions are raced as edits of the root, beside those that are proposed."""
        for version in known:
            if not self.track.has(version.id):
                self._try(self.track.add(self.track.root, version))
        self._end_generation()
        self._propose()
        self._end_generation()
        if not self.track.edit_set.edits:
            return
        self._reconsider(over=True)
        self._progress.stage("Choosing a finalist")
        if self.race.climbing:
            duel(self.race, self._allowance)
        elif not self.perfect:
            merge(self.race, self._allowance, self._replan)
        confirm(self.race, self._allowance)

    def _propose(self) -> None:
        population = min(FIRST_POPULATION, math.ceil(self._size / GENERATIONS))
        crashed = None
        while self._made < self._size and self._goes_on():
            parent = crashed.parent if crashed and crashed.parent else self._parent()
            self._recheck(parent)
            if entry := self._proposing.next(self.track, parent, crashed):
                self._try(entry)
            self._made += 1
            # It is sent back once, unless what it was made from crashes as well.
            crashed = entry if entry and entry.crash and not (crashed or parent.crash) else None
            # More from this parent are not worth asking for, if they repeat or one may be perfect.
            enough = not entry or not (entry.missed or self.track.noisy)
            if self._waiting and (enough or len(self._waiting) >= population):
                population = math.ceil(self._size / GENERATIONS)
                self._end_generation()
            self._replan()
            if self.race.climbing and self._made >= max(FIRST_PROPOSALS, FIRST_PART * self._size):
                self._reconsider()

    def _goes_on(self) -> bool:
        if self._allowance.spare < FEWEST_TRIALS:
            return False
        if self._plan.search.max_candidates is None:
            idle = len(self.track.proposed) - max(self.race.leading.edits, default=-1) > PATIENCE
            if idle or self._proposing.refused_in_a_row >= MOST_REFUSED:
                return False
        if self._plan.goal != "score" or self._has_failure():
            return True
        if self.perfect:
            self._reconsider()
        return not self.perfect and self._has_failure()

    def _try(self, entry: Entry) -> None:
        """Its first trials, as it was proposed, so that one which breaks everything is found."""
        race, edits, allowance = self.race, self.track.edit_set.edits, self._allowance
        rivals = sum(edit.rewritten >= REWRITE or bool(edit.clashes) for edit in edits)
        race.climbing = bool(self._size) and (
            rivals > MOST_RIVALS * len(edits)
            or allowance.total < FEWEST_TO_MERGE * allowance.edits
            or self._plan.goal != "score"
        )
        self._progress.stage("Racing")
        if race.climbing:
            self._end_generation()
            self._challenge(entry)
        else:
            each = max(FEWEST_TRIALS, min(BATCH, allowance.total // (6 * allowance.edits)))
            race.try_whole(entry, min(each, allowance.left))
            self._waiting.append(entry)
        self._tell(entry)

    def _challenge(self, entry: Entry) -> None:
        """The more trials there are for each, the clearer a lead must be before it is believed."""
        track, race, allowance, each = self.track, self.race, self._allowance, self._each()
        other = race.leading if self._plan.goal == "score" else track.root
        batch, clear = max(3, min(BATCH, each // 3)), min(2.5, 0.3 + each / 50)
        aimed_at = [at for at in entry.aimed_at if at not in entry.shown]
        track.run_all([(entry, at) for at in aimed_at[: min(max(2, each // 8), allowance.left)]])
        race.duel(entry, other, batch, min(2 * each, allowance.left), clear)
        # Its losses must be known before the next is built on it.
        whole = allowance.whole if self._plan.keeps_solved and not track.noisy else 0
        race.lead(whole, min(2 * (whole or len(track.guards)), allowance.left))

    def _end_generation(self) -> None:
        if not (entries := self._waiting):
            return
        self._waiting, allowance = [], self._allowance
        share = EARLY_SHARE if self._made < self._size else 0
        trials = int(share * len(entries) * allowance.total / allowance.edits)
        trials -= sum(entry.count for entry in entries)
        self.race.explore(min(trials, allowance.left - allowance.whole))
        whole = min(allowance.whole, BATCH)
        self.race.lead(whole, min(2 * whole, allowance.left))
        self._replan()

    def _parent(self) -> Entry:
        race, turn = self.race, self._proposing.count
        if race.leader and race.leader.lost and self._mends(race.leader):
            # It mends something but breaks more, and its feedback says what: ask for the repair.
            return race.leader.entry if turn % 2 else race.leading
        if race.leader and not race.climbing and (turn + 1) % ALTERNATIVE_EVERY == 0:
            other = race.alternative(race.leading)
            return other if other and other.missed else race.leading
        return race.leading

    def _mends(self, standing: Standing) -> bool:
        return standing.meets_goal or any(m > 0 for m in standing.entry.beside(self.track.root))

    def _recheck(self, parent: Entry) -> None:
        """Once no new case can be spared, failures to show are looked for among the old."""
        track, few = self.track, briefing.MOST_NEW_LATER
        if briefing.room(track) >= few or len(parent.missed & track.exposed) >= few:
            return
        unmet = track.exposed - parent.trials.keys() - parent.shown
        fails = {at: at in e.missed for e in track.entries for at in unmet & e.trials.keys()}
        likeliest = sorted(unmet, key=lambda at: (not fails.get(at), at))
        wanted = min(self._each() // 5, self._allowance.left)
        track.run_all([(parent, at) for at in likeliest[:wanted]])

    def _has_failure(self) -> bool:
        """Runs the leader on until it fails a case, since a proposer needs something to fix."""
        track, entry = self.track, self.race.leading
        while not entry.missed:
            if track.covered(entry) and entry.count >= (1 + track.noisy) * len(entry.trials):
                self.perfect = True
                return False
            batch = min(BATCH, self._each() // 2, self._allowance.spare)
            unmet = [at for at in range(len(track.cases)) if at not in entry.trials]
            wanted = [(entry, at) for at in unmet if at not in entry.shown][:batch]
            if not (track.run_all(wanted) or track.run_some(entry, batch)):
                return False
        return True

    def _reconsider(self, *, over: bool = False) -> None:
        """Takes in the held-out cases that no proof is going to need."""
        race, pace = self.race, self._pace
        if pace.sealed:
            return
        part = 1 if over or self.perfect else self._made / (self._size or 1)
        goes_on = self._made >= FIRST_PROPOSALS and part < LAST_PART
        self._measure_the_lead()
        # Once the proposals are over, more cases would add little, so an even chance will do.
        if race.ahead and pace.may_prove(self.prospect(discount=1), evens=not goes_on):
            if goes_on or (not over and self._has_more_to_find()):
                self._open(
                    "A proof would need fewer cases", pace.surplus(self.prospect(discount=1))
                )
        elif pace.is_ample and goes_on and part < MIDDLE:  # a large gain may yet come
            self._open("Only a large gain could be proven", pace.surplus(None))
        elif self.perfect or race.ahead or (not pace.is_ample and self._needs_cases(part)):
            self._open("No proof seems within reach")

    def _measure_the_lead(self) -> None:
        """Before cases are taken in for good, in case a few more trials show that it is enough."""
        if (ahead := self.race.ahead) and not self._pace.may_prove(
            now := self.prospect(discount=1)
        ):
            hoped = replace(now, effect=min(1.0, now.effect + 2 * ahead.error))
            unmet = (
                len(ahead.entry.beside(self.track.root))
                < min(FIRST_CASES, len(self.track.cases)) / 2
            )
            if unmet and self._pace.may_prove(hoped):
                self.track.run_pair(
                    ahead.entry, self.track.root, min(FIRST_CASES, self._allowance.spare // 8)
                )
                self.race.lead()

    def _has_more_to_find(self) -> bool:
        """A leader that took several edits to solve every case may only have used those up."""
        several = len(self.race.leading.edits) >= FIRST_PROPOSALS
        return self.perfect and several and self._made < LAST_PART * self._size

    def _needs_cases(self, part: float) -> bool:
        """More are of no use if candidates change nothing, unless there was little to change."""
        root = self.track.root
        moved = any(any(entry.beside(root)) for entry in self.track.proposed)
        return moved or (part >= MIDDLE and len(root.missed) < FEWEST_FAILURES)

    def _open(self, why: str, most: int | None = None) -> None:
        if most == 0:
            return
        self.track.extend(self._pace.open(why, most)[: MOST_CASES - len(self.track.cases)])
        self.perfect = False
        self._replan()

    def _tell(self, entry: Entry) -> None:
        track, goal, name = self.track, self._plan.goal, short(entry.version.id)
        if entry.version.id == track.runner.run.baseline:
            name = "The baseline"
        said = f"{name} scores {entry.score:.0%} on its first {counted(len(entry.trials), 'case')}"
        if entry.crash:
            said += ", crashing on each"
        elif entry.parent and (moves := entry.beside(entry.parent)):
            won, lost = won_and_lost(moves)
            said += f"; beside its parent it won {won} and lost {lost}"
            if goal != "score":
                said += f", and goes from {expense.describe_change(goal, *expense.means(track.amounts(entry)))}"
            said += ". It leads for now" * (self.race.leading is entry)
        if entry.count:
            self._progress.scored(f"{said}.")

    def _each(self) -> int:
        return self._allowance.each(self._size - self._made)

    def _replan(self) -> None:
        leader = self.race.leader
        dearest = [self.track.root.version.id, *([leader.entry.version.id] if leader else [])]
        self._allowance.replan(self._pace.allowance(self.prospect(), dearest))
