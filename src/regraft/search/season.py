"""One race from one root: proposals, each built on the leader so far, and the trials they get.

Edits that can merge come in generations, and are measured together. A rewrite is a rival of every
other, so it meets the leader at once, and the next is built on the winner.
"""

import math
from collections.abc import Sequence

from regraft.gates import expense
from regraft.gates.likely import MOST_CHANCE
from regraft.gates.statistics import points
from regraft.search import briefing
from regraft.search.pace import Pace
from regraft.search.proposing import Proposing
from regraft.search.race import BATCH, Race, Standing
from regraft.search.track import FEWEST_UNSEEN, FIRST_CASES, Entry
from regraft.store.versions import Version, short
from regraft.trials.proof import Prospect
from regraft.wording import counted

MOST_CASES = 400
GENERATIONS = 4
CLEAR0, CLEAR1, MOST = 0.3, 50, 2.0
FIRST_POPULATION = 4
ALTERNATIVE_EVERY = 4
FINAL_ROUNDS = 8
# Trials worth spending on one edit, where the budget sets no lower limit.
EFFORT = 100
# Of an edit's share of trials, what is spent in its own generation.
EARLY_SHARE = 0.3
FEWEST_TRIALS = 2
# With fewer trials an edit, or more rivals among the edits, merges teach too little.
FEWEST_TO_MERGE, MOST_RIVALS = 16, 1 / 3
REWRITE = 0.5  # the share of a text
FEWEST_TO_CLIMB = 6
FINAL_SHARE, CONFIRMING_SHARE = 0.15, 0.08
LEAST_HOPE = 0.3
# By this part of a climb it shows whether a proof is within reach.
FIRST_PART, FIRST_PROPOSALS = 0.2, 3
# Where nobody has set their number, proposals end after so many that gave nothing.
PATIENCE, MOST_REFUSED = 15, 4


def worthwhile(cases: int, edits: int, *, noisy: bool) -> int:
    """More trials than this would teach little."""
    return 6 * cases + edits * min(EFFORT, cases * (4 if noisy else 2))


class Season:
    def __init__(
        self, race: Race, pace: Pace, proposing: Proposing, size: int, share: float, earlier: float
    ) -> None:
        """`share` is its part of the trials that are left; `earlier` is the gain of its root."""
        self.race, self.track = race, race.track
        self._plan, self._progress = race.track.bench.run.plan, race.track.bench.progress
        self._pace, self._proposing = pace, proposing
        self._size, self._share, self._earlier = size, share, earlier
        self._budget = self._made = self._led_at = 0
        self._edits = size
        self._waiting: list[Entry] = []  # the generation so far
        self.leader: Standing | None = None
        self.perfect = False

    @property
    def ahead(self) -> Standing | None:
        leader = self.leader
        return leader if leader and leader.meets_goal and not leader.lost else None

    @property
    def stalled(self) -> bool:
        idle = self._made - self._led_at >= PATIENCE
        refused = self._proposing.refused_in_a_row >= MOST_REFUSED
        return self._plan.search.max_candidates is None and (idle or refused)

    def prospect(self, discount: float = 0.6) -> Prospect:
        """The best of many looks better than it is, so only a part of its lead is counted on."""
        if not self.track.spent:
            return Prospect()
        noise, quirks = self.race.spreads(self.leader.entry if self.leader else self.track.root)
        gain = self._earlier + (self.leader.gain - self.leader.error if self.leader else 0)
        effect = max(0.03, discount * gain + self._plan.allowed_loss)
        return Prospect(min(0.9, effect), noise, quirks)

    def probe(self, known: int) -> None:
        """The root goes twice over some cases, which shows whether the target is noisy."""
        track, root = self.track, self.track.root
        self._edits += known
        if len(track.cases) < FEWEST_UNSEEN and not self._pace.sealed:
            self._open("Too few cases are left to search with")
        self._progress.stage("Trying the baseline")
        track.run(root, 0)
        self._replan()
        if not self._pace.sealed and not self._pace.may_prove():
            self._open("No gain could be proven with these cases and trials")
        first = max(1, min(FIRST_CASES, len(track.cases), max(self._budget // 12, 8)))
        first = min(first, max(1, self._budget // 3))
        strict = self._plan.keeps_solved or track.guards
        again = max(1, min(first, self._budget // (8 if strict else 40)))
        track.run_all([(root, case) for case in (*range(1, first), *range(again))])
        self._replan()
        if strict and not track.noisy:
            track.run_some(root, self._budget // 6)
        guards = sorted(track.guards - root.trials.keys())[
            : max(0, self._left() - self._budget // 2)
        ]
        track.run_all([(root, case) for case in guards])
        self._tell(root)

    def run(self, known: Sequence[Version]) -> None:
        """`known` versions are raced as edits of the root, beside those that are proposed."""
        track = self.track
        for version in known:
            if not track.has(version.id):
                self._try(track.add(track.root, version))
        self._end_generation()
        population = min(FIRST_POPULATION, math.ceil(self._size / GENERATIONS))
        crashed = None
        while self._made < self._size and self._goes_on():
            parent = crashed.parent if crashed and crashed.parent else self._parent()
            self._recheck(parent)
            entry = self._proposing.next(track, parent, crashed)
            if entry:
                self._try(entry)
            self._made += 1
            sent_back, crashed = crashed, entry if entry and entry.crash else None
            crashed = None if sent_back or parent.crash else crashed
            if len(self._waiting) >= population:
                population = math.ceil(self._size / GENERATIONS)
                self._end_generation()
            self._replan()
            early = max(FIRST_PROPOSALS, FIRST_PART * self._size)
            if self.race.climbing and self._made >= early:
                self._reconsider()
        self._end_generation()
        if track.weave.edits:
            self._reconsider()
            self._final()

    def _goes_on(self) -> bool:
        kept_back = CONFIRMING_SHARE * self._budget if self.race.climbing else 0
        if self._left() - kept_back < FEWEST_TRIALS or self.stalled:
            return False
        if self._plan.goal != "score" or self._waiting or self._has_failure():
            return True
        if self.perfect:
            self._reconsider()
        return not self.perfect and self._has_failure()

    def _try(self, entry: Entry) -> None:
        """Its first trials, as it was proposed, so that one which breaks everything is found."""
        race, edits = self.race, self.track.weave.edits
        rivals = sum(edit.rewritten >= REWRITE or bool(edit.clashes) for edit in edits)
        race.climbing = bool(self._size) and (
            rivals > MOST_RIVALS * len(edits)
            or self._budget < FEWEST_TO_MERGE * self._edits
            or self._plan.goal != "score"
        )
        if race.climbing:
            self._end_generation()
            self._challenge(entry)
        else:
            each = max(FEWEST_TRIALS, min(BATCH, self._budget // (6 * self._edits)))
            self._progress.stage("Racing", min(each, len(self.track.cases)))
            race.try_whole(entry, min(each, self._left()))
            self._waiting.append(entry)
        self._tell(entry)

    def _challenge(self, entry: Entry) -> None:
        track, each = self.track, self._each()
        other = self._leading() if self._plan.goal == "score" else track.root
        self._progress.stage("Racing")
        batch, clear = max(3, min(BATCH, each // 3)), min(2.5, CLEAR0 + each / CLEAR1)
        self.race.duel(entry, other, batch, min(int(MOST * each), self._left()), clear)
        # Its losses must be known before the next is built on it.
        strict = self._plan.keeps_solved and not track.noisy
        whole = self._whole() if strict else len(track.guards)
        self._lead(whole if strict else 0, min(2 * whole, self._left()))

    def _end_generation(self) -> None:
        if not (entries := self._waiting):
            return
        self._waiting = []
        share = EARLY_SHARE if self._made < self._size else 0
        trials = int(share * len(entries) * self._budget / self._edits)
        self._progress.stage("Racing")
        trials -= sum(entry.count for entry in entries)
        self.race.explore(min(trials, self._left() - self._whole()))
        whole = min(self._whole(), BATCH)
        self._lead(whole, min(2 * whole, self._left()))
        self._replan()

    def _final(self) -> None:
        self._progress.stage("Choosing a finalist", self._left())
        if self.race.climbing:
            self._final_duels()
        elif not self.perfect:
            self._final_merges()
        self._confirm()

    def _final_merges(self) -> None:
        for rounds in range(FINAL_ROUNDS, 0, -1):
            if not self.race.explore((self._spare() - 2 * self._whole()) // rounds):
                break
            if rounds == FINAL_ROUNDS // 2:
                # A clear leader needs a smaller test, and a flawed one is best found in time.
                self._lead(self._whole(), min(2 * self._whole(), self._left() // 3))
                self._replan()
        self._lead(self._whole(), self._spare())

    def _final_duels(self) -> None:
        """The leader meets its closest rival, for as long as that could change which leads."""
        track, race = self.track, self.race
        batch = max(4, min(2 * BATCH, self._left() // FINAL_ROUNDS))
        if not (merge := race.best_merge()).count and merge.edits:
            race.duel(merge, self._leading(), batch, min(2 * batch, self._spare() // 3), 1)
        finished: set[tuple[Entry, Entry]] = set()
        self._lead(0, 0)
        while self.leader and self._plan.goal == "score" and self._spare() > 1:
            leader = self.leader.entry
            if not (rival := race.rival(leader, {b for a, b in finished if a is leader})):
                break
            if not track.run_pair(leader, rival, min(batch, self._spare())):
                finished.add((leader, rival))
            self._lead(0, 0)
        if self._plan.keeps_solved or track.guards:
            self._lead(self._whole() * self._plan.keeps_solved, self._left())

    def _confirm(self) -> None:
        """The leader meets the root. With nothing held out, until a gain is no longer in doubt."""
        track = self.track
        for _ in range(FINAL_ROUNDS):
            if not (ahead := self.ahead):
                return
            wanted = min(FIRST_CASES, len(ahead.entry.trials)) - len(track.pairs(ahead.entry))
            if not track.bench.run.has_held_out:
                chance = self.race.belief(ahead.entry).above(-self._plan.allowed_loss)
                if not track.noisy or LEAST_HOPE < chance < MOST_CHANCE:
                    wanted = max(wanted, self._left() // 3, min(self._left(), BATCH // 2))
            if not track.run_pair(ahead.entry, track.root, min(wanted, self._left())):
                return
            if not self._plan.keeps_solved and not track.guards:
                self._lead(0, 0)

    def _spare(self) -> int:
        """What is left, less what the root needs to meet the leader."""
        unmet = min(FIRST_CASES, len(self.track.cases))
        if not self.track.bench.run.has_held_out:
            unmet = len(self.track.cases) * (1 + self.track.noisy)
        return max(0, self._left() - min(unmet, int(CONFIRMING_SHARE * self._budget)))

    def _lead(self, whole: int, trials: int) -> None:
        before = self._leading()
        self.leader = self.race.lead(whole, trials)
        if self._leading().edits - before.edits:
            self._led_at = self._made

    def _leading(self) -> Entry:
        return self.ahead.entry if self.ahead else self.track.root

    def _parent(self) -> Entry:
        leader, turn = self._leading(), self._proposing.count
        if self.leader and self.leader.meets_goal and self.leader.lost:
            # It gains but breaks something, and its feedback says what: ask for the repair.
            return self.leader.entry if turn % 2 else leader
        if self.leader and not self.race.climbing and (turn + 1) % ALTERNATIVE_EVERY == 0:
            other = self.race.alternative(leader)
            return other if other and other.missed else leader
        return leader

    def _recheck(self, parent: Entry) -> None:
        """Once no new case can be spared, failures to show are looked for among the old."""
        track = self.track
        wanted = self._each() // 5 if briefing.room(track) < briefing.MOST_NEW_LATER else 0
        if wanted and len(parent.missed & track.exposed) < briefing.MOST_NEW_LATER:
            unmet = track.exposed - parent.trials.keys() - parent.shown
            last = {
                case: case in e.missed for e in track.entries for case in unmet & e.trials.keys()
            }
            likeliest = sorted(unmet, key=lambda case: (not last.get(case), case))
            track.run_all([(parent, case) for case in likeliest[: min(wanted, self._left())]])

    def _has_failure(self) -> bool:
        """Runs the leader on until it fails a case, since a proposer needs something to fix."""
        track, entry = self.track, self._leading()
        while not entry.missed:
            if track.covered(entry) and entry.count >= (1 + track.noisy) * len(entry.trials):
                self.perfect = True
                return False
            batch = min(BATCH, max(FEWEST_TRIALS, self._each() // 2), self._left())
            unmet = [at for at in range(len(track.cases)) if at not in entry.trials]
            wanted = [(entry, at) for at in unmet if at not in entry.shown][:batch]
            if not (track.run_all(wanted) or track.run_some(entry, batch)):
                return False
        return True

    def _within_reach(self) -> bool:
        return bool(self.ahead) and self._pace.may_prove(self.prospect(discount=1))

    def _reconsider(self) -> None:
        """Takes in the held-out cases that no proof is going to need."""
        track = self.track
        if self._pace.sealed:
            return
        if self._within_reach():
            goes_on = self.race.climbing and FIRST_PROPOSALS <= self._made < 0.8 * self._size
            if goes_on and (surplus := self._pace.surplus(self.prospect(discount=1))):
                self._open("A proof of this gain needs fewer cases", surplus)
            return
        moved = any(any(entry.beside(track.root)) for entry in track.proposed)
        # More cases are of no use while no candidate changes anything.
        if moved or self.perfect or self.ahead:
            self._open("No proof is within reach")

    def _open(self, why: str, most: int | None = None) -> None:
        self.track.extend(self._pace.open(why, most)[: MOST_CASES - len(self.track.cases)])
        self.perfect = False
        self._replan()

    def _tell(self, entry: Entry) -> None:
        if not entry.count:
            return
        track = self.track
        name = "The baseline" if entry.version.id == track.bench.run.baseline else None
        said = f"{name or short(entry.version.id)} scores {entry.score:.0%}"
        said += f" on {counted(len(entry.trials), 'case')}"
        if entry.crash and not name:
            said = f"{short(entry.version.id)} crashes"
        elif entry is not track.root and self.race.climbing:
            gain, _ = self.race.difference(entry, track.root)
            said += f", about {points(self._earlier + gain)} over the baseline"
            if self._plan.goal != "score":
                said += f", and goes from {expense.told(self._plan.goal, *expense.means(track.amounts(entry)))}"
            said += "; it leads" * (self._leading() is entry)
        self._progress.note(f"{said}.")

    def _each(self) -> int:
        """The trials that each proposal still to come may have, on average."""
        left = self._left() - FINAL_SHARE * self._budget
        return int(max(FEWEST_TO_CLIMB, left / max(1, self._size - self._made)))

    def _whole(self) -> int:
        """How many trials make a combination tried as a whole."""
        cases = len(self.track.cases)
        wanted = min(2 * cases, FIRST_CASES) if self.track.noisy else cases
        return max(FEWEST_TRIALS, min(wanted, self._budget // 8))

    def _left(self) -> int:
        return max(0, self._budget - self.track.spent)

    def _replan(self) -> None:
        track = self.track
        dearest = [track.root.version.id, *([self.leader.entry.version.id] if self.leader else [])]
        allowed = self._pace.allowance(self.prospect(), dearest)
        most = worthwhile(len(track.cases), self._edits, noisy=track.noisy)
        self._budget = int(min(most, self._share * (allowed + track.spent)))
