"""One race from one root: generations of proposals, each built on the leader so far."""

import math
from collections.abc import Sequence

from regraft.search.pace import Pace
from regraft.search.proposing import Proposing
from regraft.search.race import BATCH, Race, Standing
from regraft.search.track import FIRST_CASES, Entry
from regraft.store.versions import Version
from regraft.trials.proof import Prospect

GENERATIONS = 4
FIRST_POPULATION = 4
ALTERNATIVE_EVERY = 4
FINAL_ROUNDS = 8
# Trials worth spending on one edit, where the budget sets no lower limit.
EFFORT = 100
# Of an edit's share of trials, what is spent in its own generation. Edits that merge are best
# measured all together at the end; rivals must be told apart now, since the next build on them.
EARLY_SHARE, EARLY_SHARE_OF_RIVALS = 0.3, 0.7
FEWEST_TRIALS = 2


def worthwhile(cases: int, edits: int, *, noisy: bool) -> int:
    """More trials than this would teach little."""
    return 6 * cases + edits * min(EFFORT, cases * (4 if noisy else 2))


class Season:
    def __init__(
        self, race: Race, pace: Pace, proposing: Proposing, size: int, share: float, earlier: float
    ) -> None:
        """`share` is its part of the trials that are left; `earlier` is the gain of its root."""
        self.race, self.track = race, race.track
        self._pace, self._proposing = pace, proposing
        self._size, self._share, self._earlier = size, share, earlier
        self._budget = 0
        self._edits = size
        self.leader: Standing | None = None
        self.perfect = False

    @property
    def ahead(self) -> Standing | None:
        leader = self.leader
        return leader if leader and leader.gain > 0 and not leader.lost else None

    def prospect(self) -> Prospect:
        if not self.track.spent:
            return Prospect()
        noise = min(0.5, 2 * self.race.effects.variance) if self.track.noisy else 0.0
        gain = self._earlier + (self.leader.gain - self.leader.error if self.leader else 0)
        # The best of many looks better than it is.
        return Prospect(effect=min(0.9, max(0.03, 0.6 * gain)), noise=noise)

    def run(self, known: Sequence[Version]) -> None:
        """`known` versions are raced as edits of the root, beside those that are proposed."""
        track = self.track
        self._generation([track.add(track.root, v) for v in known if not track.has(v.id)], 0)
        population = min(FIRST_POPULATION, math.ceil(self._size / GENERATIONS))
        left = self._size
        while left and self._left() >= FEWEST_TRIALS and self._has_failure():
            count = min(population, left)
            left -= count
            first_edit = len(track.weave.edits)
            entries = [
                e for _ in range(count) if (e := self._proposing.next(track, self._parent()))
            ]
            rivals = any(edit.clashes for edit in track.weave.edits[first_edit:])
            population = min(2, population) if rivals else math.ceil(self._size / GENERATIONS)
            share = (EARLY_SHARE_OF_RIVALS if rivals else EARLY_SHARE) if left else 0
            self._generation(entries, int(share * count * self._budget / self._edits))
        if track.weave.edits and not self.perfect:
            self._final()

    def probe(self, known: int) -> None:
        """The root goes twice over the first cases, which shows whether the target is noisy."""
        track = self.track
        self._edits += known
        first = min(FIRST_CASES, len(track.cases))
        track.bench.progress.stage("Trying the baseline", 2 * first)
        track.run(track.root, 0)
        self._replan()
        first = max(1, min(first, self._budget // 8))
        track.run_all(track.root, [*range(1, first), *range(first)])
        self._replan()
        if not track.noisy:
            track.run_some(track.root, self._budget // 6)
        guards = sorted(track.guards - track.root.trials.keys())
        track.run_all(track.root, guards[: max(0, self._left() - self._budget // 2)])

    def _generation(self, entries: list[Entry], trials: int) -> None:
        if not entries:
            return
        track = self.track
        start = track.spent
        # Each is tried as it was proposed, so that one which breaks everything is found alone.
        each = max(FEWEST_TRIALS, min(BATCH, self._budget // (6 * self._edits)))
        track.bench.progress.stage(
            "Racing", max(trials, len(entries) * min(each, len(track.cases)))
        )
        for entry in entries:
            self.race.try_whole(entry, min(each, self._left()))
        self.race.explore(min(trials - (track.spent - start), self._left() - self._whole()))
        whole = min(self._whole(), BATCH)
        self.leader = self.race.lead(whole, min(2 * whole, self._left()))
        for edit in range(len(track.weave.edits) - len(entries), len(track.weave.edits)):
            self._proposing.learn(track, edit, float(self.race.effects.mean[edit]))
        self._replan()

    def _final(self) -> None:
        self.track.bench.progress.stage("Choosing a finalist", self._left())
        for rounds in range(FINAL_ROUNDS, 0, -1):
            if not self.race.explore((self._left() - 2 * self._whole()) // rounds):
                break
            if rounds == FINAL_ROUNDS // 2:
                # A clear leader needs a smaller test, and a flawed one is best found in time.
                self.leader = self.race.lead(
                    self._whole(), min(2 * self._whole(), self._left() // 3)
                )
                self._replan()
        self.leader = self.race.lead(self._whole(), self._left())

    def _parent(self) -> Entry:
        leader = self.ahead.entry if self.ahead else self.track.root
        if self.leader and self.leader.gain > 0 and self.leader.lost:
            # It gains but breaks something, and its feedback says what: ask for the repair.
            return self.leader.entry if self._proposing.count % 2 else leader
        if self.leader and self._proposing.count % ALTERNATIVE_EVERY == ALTERNATIVE_EVERY - 1:
            return self.race.alternative(leader) or leader
        return leader

    def _has_failure(self) -> bool:
        """Runs the leader on until it fails a case, since a proposer needs something to fix."""
        track = self.track
        entry = self.ahead.entry if self.ahead else track.root
        while not entry.missed:
            if track.covered(entry) and entry.count >= (1 + track.noisy) * len(entry.trials):
                self.perfect = True
                return False
            if not track.run_some(entry, min(BATCH, self._left())):
                return False
        return True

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
