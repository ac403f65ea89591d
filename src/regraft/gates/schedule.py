"""How the error budget of a set of held-out cases is spent, over their whole life.

A test takes 1/2 of what is left, or 1/3 after one miss, 1/4 after two, and so on. A miss leaves
the rest. A pass leaves only what that test took: the pass tells later candidates something about
the cases, and docs/proof.md shows why this pays for it.
"""

from collections.abc import Iterable
from dataclasses import dataclass

WHOLE = 0.05
# The part of its level that is staked on a finalist whose lead could well be luck. Searches that
# find nothing then leave most of the budget for the one that does.
LONG_SHOT = 0.25
# A recommendation tells later candidates something too, so what may follow it needs a budget of
# its own. That is this part of the test's level, set aside beside it.
FOR_LIKELY = 1 / 3


@dataclass(frozen=True, slots=True)
class ErrorBudget:
    whole: float
    left: float
    misses: int = 0  # since the last pass

    @property
    def level(self) -> float:
        """What the next test may take."""
        return self.left / (self.misses + 2)

    def after(self, taken: float, *, passed: bool) -> "ErrorBudget":
        if passed:
            return ErrorBudget(self.whole, taken)
        return ErrorBudget(self.whole, self.left - taken, self.misses + 1)


def remaining(whole: float, histories: Iterable[ErrorBudget]) -> ErrorBudget:
    """The budget of a lane, from what each separate set of cases in it has left.

    A candidate may now depend on all their histories at once, so their shares multiply. Asking
    for a smaller whole tightens the budget; asking for a larger one gives nothing back.
    """
    share, misses = 1.0, 0
    for budget in histories:
        whole = min(whole, budget.whole)
        share *= budget.left / budget.whole
        misses = max(misses, budget.misses)
    return ErrorBudget(whole, whole * share, misses)
