"""The trials of one season, and how they are shared among its proposals."""

from regraft.search.track import FIRST_CASES, Track

# Trials worth spending on one edit, where the budget sets no lower limit.
EFFORT = 100
FEWEST_TRIALS, FEWEST_TO_CLIMB = 2, 6
# The most that is kept for the closest rivals at the end, and for the root to meet the winner.
RIVALS_SHARE, CONFIRMING_SHARE = 0.08, 0.18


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
        if not track.bench.run.has_held_out:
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
