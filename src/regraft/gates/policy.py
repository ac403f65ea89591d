"""The base class of every policy's settings."""

from typing import Self

from regraft.gates.expense import Goal
from regraft.settings import Settings


class PolicySettings(Settings):
    name: str

    def aim(self) -> tuple[Goal, float]:
        """Returns the run's goal, and how far the score may fall to reach it."""
        return "score", 0.0

    @property
    def keeps_solved(self) -> bool:
        """Whether a candidate must keep the cases that the baseline solves."""
        return False

    def for_target(self, *, keeps_solved: bool) -> Self:
        """Returns settings that take the target's default if the user has not set `keep_solved`."""
        return self


class TrialPolicySettings(PolicySettings):
    """The settings of a policy that runs its own trials, and so can see which cases are lost."""

    keep_solved: bool | None = None  # the plan settles it by the kind of target

    @property
    def keeps_solved(self) -> bool:
        return bool(self.keep_solved)

    def for_target(self, *, keeps_solved: bool) -> Self:
        if self.keep_solved is not None:
            return self
        return self.model_copy(update={"keep_solved": keeps_solved})
