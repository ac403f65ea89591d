"""How often the repair service's watch goes back, by the true failure rates before and after."""

import random

from regraft.gates.matched import TaskRun, compare

WATCHES = 4000
RATES = [(0.05, 0.05), (0.2, 0.2), (0.5, 0.5), (0, 0.1), (0, 0.3), (0.1, 0.3), (0.1, 0.5)]


def goes_back(dice: random.Random, before: float, after: float, runs: int) -> bool:
    results = [
        TaskRun("task", repaired, "other" if dice.random() < rate else None)
        for repaired, rate in ((False, before), (True, after))
        for _ in range(runs)
    ]
    return compare(results, "target", runs).regressed


if __name__ == "__main__":
    dice = random.Random(0)
    for before, after in RATES:
        shares = [
            sum(goes_back(dice, before, after, runs) for _ in range(WATCHES)) / WATCHES
            for runs in (30, 50, 100)
        ]
        print(f"| {before:.0%} to {after:.0%} |", *(f"{share:.1%} |" for share in shares))
