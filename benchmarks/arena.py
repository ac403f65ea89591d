"""An arena with real noise and made-up effects, where the truth about every edit is known.

Cases are drawn from one real agent's pass rates on Terminal-Bench 2. The proposer appends a line
to the text it is given, and each line has a hidden effect. Effects add: a net gain raises each
case's rate in proportion to what it lacks, a net loss lowers it in proportion to what it has.
"""

import csv
import random
from collections import defaultdict
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np

COUNTS = Path(__file__).parent / "data" / "terminal-bench-2" / "counts.csv"
START = "Do the task.\n"
GOOD, BAD, NEEDLE = 0.08, -0.05, 0.15


@dataclass(frozen=True)
class Scenario:
    edits: str  # null, churn, needle or mixed
    proposals: int = 20
    trials: int = 2000
    cases: int = 300
    # Variations on how effects combine.
    cancelling: bool = False  # good edits come in twos, and both together are worth nothing
    overlapping: bool = False  # gains compound rather than add, and losses act apart from them
    breaking: float = 0.0  # the share of edits that make every case fail
    one_line: bool = False  # edits rewrite a single line, so that no two can be merged
    graded: bool = False  # a score is the rate plus noise, not a pass or a fail


@cache
def agents() -> list[list[float]]:
    """The pass rates of each agent that scores from 25 to 60%."""
    rates = defaultdict(list)
    with COUNTS.open(newline="") as handle:
        for row in csv.DictReader(handle):
            rates[row["system"]].append(int(row["successes"]) / int(row["trials"]))
    return [own for own in rates.values() if 0.25 <= sum(own) / len(own) <= 0.6]


class Arena:
    start = START

    def __init__(self, scenario: Scenario, seed: int) -> None:
        self.scenario = scenario
        self._rng = random.Random(f"{scenario.edits} {seed}")
        self._pool = np.array(self._rng.choice(agents()))
        self._drawn = np.array(self._rng.choices(range(len(self._pool)), k=scenario.cases))
        self._needle = self._rng.randrange(scenario.proposals)
        self._effects: list[float] = []
        self._redrawn: list[dict[int, float]] = []
        self._rates: dict[str, list[float]] = {}
        self.trials = 0

    @property
    def proposals(self) -> int:
        return len(self._effects)

    def propose(self, text: str, failures: object = ()) -> str:
        rng, scenario, number = self._rng, self.scenario, self.proposals
        effect = 0.0
        if scenario.edits == "needle" and number == self._needle:
            effect = NEEDLE
        elif scenario.edits == "mixed":
            effect = rng.choices([GOOD, BAD, 0.0], [15, 40, 45])[0]
        if effect <= 0 and rng.random() < scenario.breaking:
            effect = -10.0
        self._effects.append(effect)
        churned = scenario.cases // 10 if scenario.edits == "churn" else 0
        self._redrawn.append(
            {case: rng.choice(self._pool) for case in rng.sample(range(scenario.cases), churned)}
        )
        return f"{text.rstrip()} #{number}\n" if scenario.one_line else f"{text}Rule #{number}\n"

    def score(self, text: str, case: int) -> float:
        self.trials += 1
        if text not in self._rates:
            rates = self._pool[self._drawn]
            for edit in self._edits(text):
                for at, rate in self._redrawn[edit].items():
                    rates[at] = rate
            self._rates[text] = self._moved(rates, text).tolist()
        rate = self._rates[text][case]
        if self.scenario.graded:
            return min(1.0, max(0.0, rate + self._rng.gauss(0, 0.25)))
        return float(self._rng.random() < rate)

    def true_gain(self, text: str) -> float:
        """On new cases, which no churn has touched."""
        return round(float(self._moved(self._pool, text).mean() - self._pool.mean()), 9)

    def best_gain(self) -> float:
        good = [edit for edit, effect in enumerate(self._effects) if effect > 0]
        taken = good[::2] if self.scenario.cancelling else good
        return self.true_gain("".join(f"#{edit}\n" for edit in taken))

    def _edits(self, text: str) -> list[int]:
        return [int(word[1:]) for word in text.split() if word.startswith("#")]

    def _moved(self, rates: np.ndarray, text: str) -> np.ndarray:
        held = set(self._edits(text))
        if self.scenario.cancelling:
            good = [edit for edit, effect in enumerate(self._effects) if effect > 0]
            for pair in zip(good[::2], good[1::2], strict=False):
                if held.issuperset(pair):
                    held -= set(pair)
        effects = [self._effects[edit] for edit in held]
        has = self._pool.mean()
        if self.scenario.overlapping:
            lacking = np.prod([1 - e / (1 - has) for e in effects if e > 0])
            return (1 - (1 - rates) * lacking) * np.prod(
                [max(0, 1 + e / has) for e in effects if e < 0]
            )
        net = sum(effects)
        if net >= 0:
            return rates + (1 - rates) * min(1.0, net / (1 - has))
        return rates * max(0.0, 1 + net / has)
