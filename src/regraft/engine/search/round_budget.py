"""How many trials a search round may use, and how it shares them among its phases."""

from regraft.engine.search.scoreboard import FIRST_CASES, Scoreboard

# Trials worth spending on one edit, where the budget sets no lower limit.
TRIALS_AN_EDIT = 100
FEWEST_TRIALS, FEWEST_TO_CLIMB = 2, 6
# The largest shares of a round's trials that are kept for `duel` and for `confirm`.
RIVALS_SHARE, CONFIRMING_SHARE = 0.08, 0.18


def worthwhile(cases: int, edits: int, *, noisy: bool) -> int:
    """Returns the number of trials beyond which a round would learn little."""
    return 6 * cases + edits * min(TRIALS_AN_EDIT, cases * (4 if noisy else 2))


class RoundBudget:
    """The trials that one search round may use."""

    def __init__(self, board: Scoreboard, edits: int, share: float) -> None:
        """`share` is the round's share of the trials that the search has left."""
        self._board, self.edits, self._share = board, edits, share
        self.total = 0
        self.extra = 0  # trials that are worth running beyond the usual

    def replan(self, allowed: float) -> None:
        """Sets the total, given that the whole search may use `allowed` more trials."""
        board = self._board
        most = worthwhile(len(board.cases), self.edits, noisy=board.noisy) + self.extra
        self.total = int(min(most, self._share * (allowed + board.spent)))

    @property
    def left(self) -> int:
        return max(0, self.total - self._board.spent)

    @property
    def spare(self) -> int:
        """The trials left, less those kept for running the base on the leader's cases."""
        board = self._board
        kept = min(FIRST_CASES, len(board.cases))
        if not board.runner.run.has_held_out:
            kept = len(board.cases) * (2 if board.noisy else 1)
        return max(0, self.left - min(kept, int(CONFIRMING_SHARE * self.total)))

    @property
    def confirming(self) -> int:
        """The number of trials that confirm an arm by itself, rather than through its edits."""
        cases = len(self._board.cases)
        wanted = min(2 * cases, FIRST_CASES) if self._board.noisy else cases
        return max(FEWEST_TRIALS, min(wanted, self.total // 8))

    def each(self, proposals: int) -> int:
        """Returns the trials available for each of this many remaining proposals."""
        left = self.spare - RIVALS_SHARE * self.total
        return int(max(FEWEST_TO_CLIMB, left / max(1, proposals)))
