"""Spends the error budget of a set of held-out cases over all the tests that ever use them.

A test's level is 1/2 of what is left, or 1/3 after one miss, 1/4 after two, and so on. A miss
leaves the rest of the budget. A pass leaves only that test's level, because a pass reveals
something about the cases to later candidates. docs/proof.md shows why this is enough.
"""

from collections.abc import Iterable
from dataclasses import dataclass

DEFAULT_ERROR_BUDGET = 0.05
# The share of the level that is spent on a finalist whose lead could well be luck. Searches that
# find nothing then leave most of the budget for one that finds a gain.
LONG_SHOT_SHARE = 0.25
# A recommendation also reveals something to later candidates, so the tests that may follow it need
# a budget of their own. This share of the test's level is set aside for them, in addition.
LIKELY_SHARE = 1 / 3


@dataclass(frozen=True, slots=True)
class ErrorBudget:
    """The chance of a false proof that a set of held-out cases may still spend."""

    whole: float
    left: float
    misses: int = 0  # since the last pass

    @property
    def level(self) -> float:
        """The significance level that the next test may use."""
        return self.left / (self.misses + 2)

    def after(self, taken: float, *, passed: bool) -> "ErrorBudget":
        """Returns the budget that is left after a test at the level `taken`."""
        if passed:
            return ErrorBudget(self.whole, taken)
        return ErrorBudget(self.whole, self.left - taken, self.misses + 1)


def remaining(whole: float, histories: Iterable[ErrorBudget]) -> ErrorBudget:
    """Returns the budget of a lane, given what each separate set of cases in it has left.

    A candidate may now depend on all their histories at once, so their remaining shares multiply. A
    smaller `whole` tightens the budget, but a larger one restores nothing.
    """
    share, misses = 1.0, 0
    for budget in histories:
        whole = min(whole, budget.whole)
        share *= budget.left / budget.whole
        misses = max(misses, budget.misses)
    return ErrorBudget(whole, whole * share, misses)
