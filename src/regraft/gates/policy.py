"""What the settings of every policy can say."""

from typing import Self

from regraft.gates.expense import Goal
from regraft.settings import Settings


class PolicySettings(Settings):
    name: str

    def aim(self) -> tuple[Goal, float]:
        """What a run is for, and how far the score may fall to get it."""
        return "score", 0.0

    @property
    def keeps_solved(self) -> bool:
        """Whether a candidate must keep the cases that the baseline solves."""
        return False

    def for_target(self, *, keeps_solved: bool) -> Self:
        """A copy that takes the target's default where the user has not set `keep_solved`."""
        return self
