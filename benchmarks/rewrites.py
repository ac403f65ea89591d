"""Worlds in which every proposal is a whole new text, and the truth about each text is known."""

import csv
import random
from dataclasses import dataclass
from pathlib import Path
from statistics import NormalDist

import numpy as np

NORMAL = NormalDist()
CAMPAIGNS = Path(__file__).parent / "data" / "campaigns"
START = "Text 0\n"


@dataclass(frozen=True)
class Size:
    cases: int
    trials: int

    @property
    def proposals(self) -> int:
        return min(60, self.trials // 10)


@dataclass(frozen=True)
class Prompt:
    """Rates are shares of new cases; spreads are in units of the cases' spread of difficulty."""

    ceiling: float  # the rate that rewrites tend to
    start: float = 0.5
    pull: float = 0.2  # the part of the way to the ceiling that one rewrite goes
    step: float = 0.05  # give or take this, at a rate of one half
    quirk: float = 0.6
    inherited: float = 0.85
    noise: float = 0.4
    patching: float = 0.5  # the share of shown failures that a rewrite patches
    breaking: float = 0.0  # the share of rewrites that fail everything
    graded: bool = False


class Rewrites:
    """A text has a quality, and a quirk on each case that its rewrites mostly inherit.

    A trial passes if these and some noise exceed the case's difficulty. A patch passes one case.
    """

    start = START

    def __init__(self, prompt: Prompt, size: Size, seed: int) -> None:
        self.prompt, self.scenario = prompt, size
        self._rng = rng = np.random.default_rng([seed, size.cases])
        self._luck = random.Random(seed)
        self._difficulty = rng.standard_normal(size.cases)
        self._unit = (1 + prompt.quirk**2 + prompt.noise**2) ** 0.5
        quality = NORMAL.inv_cdf(prompt.start)
        self._texts = {START: (quality, rng.standard_normal(size.cases), frozenset(), False)}
        self.trials = self.proposals = 0

    def propose(self, text: str, failures: list[int]) -> str:
        prompt, rng = self.prompt, self._rng
        quality, quirks, patched, _ = self._texts[text]
        quality += prompt.pull * (NORMAL.inv_cdf(prompt.ceiling) - quality)
        quality += rng.normal(0, prompt.step / NORMAL.pdf(0))
        fresh = (1 - prompt.inherited**2) ** 0.5 * rng.standard_normal(len(quirks))
        patched |= {case for case in failures if rng.random() < prompt.patching}
        self.proposals += 1
        text, broken = f"Text {self.proposals}\n", rng.random() < prompt.breaking
        self._texts[text] = (quality, prompt.inherited * quirks + fresh, patched, broken)
        return text

    def score(self, text: str, case: int) -> float:
        self.trials += 1
        quality, quirks, patched, broken = self._texts[text]
        if broken or case in patched:
            return float(not broken)
        margin = self._unit * quality + self.prompt.quirk * quirks[case] - self._difficulty[case]
        margin += self._luck.gauss(0, self.prompt.noise)
        return NORMAL.cdf(margin / self._unit) if self.prompt.graded else float(margin > 0)

    def true_gain(self, text: str) -> float:
        return round(self._rate(text) - self._rate(START), 9)

    def _rate(self, text: str) -> float:
        quality, *_, broken = self._texts[text]
        return 0.0 if broken else NORMAL.cdf(quality / (2**0.5 if self.prompt.graded else 1))


class Rules:
    """Each case needs one of a dozen rules, some common and some rare. Nothing is noisy.

    A rewrite may learn the rule of a failure that it is shown, and may forget any that it knew. So
    a search that shows its proposer too little pays for it here.
    """

    start = START
    RULES, LEARNING, FORGETTING = 12, 0.3, 0.08

    def __init__(self, size: Size, seed: int) -> None:
        self.scenario = size
        self._rng = rng = random.Random(f"rules {seed}")
        weights = [1 / (rule + 2) for rule in range(self.RULES)]
        self._shares = [weight / sum(weights) for weight in weights]
        self._needs = rng.choices(range(self.RULES), weights, k=size.cases)
        self._texts = {START: {rule for rule in range(self.RULES) if rng.random() < 0.5}}
        self.trials = self.proposals = 0

    def propose(self, text: str, failures: list[int]) -> str:
        rng = self._rng
        known = {rule for rule in sorted(self._texts[text]) if rng.random() > self.FORGETTING}
        known |= {self._needs[case] for case in failures if rng.random() < self.LEARNING}
        self.proposals += 1
        self._texts[text := f"Text {self.proposals}\n"] = known
        return text

    def score(self, text: str, case: int) -> float:
        self.trials += 1
        return float(self._needs[case] in self._texts[text])

    def true_gain(self, text: str) -> float:
        now, before = (sum(self._shares[rule] for rule in self._texts[t]) for t in (text, START))
        return round(now - before, 9)


@dataclass(frozen=True)
class Recording:
    cases: int
    trials: int
    proposals: int


class Replay:
    """A real optimizer's versions, handed over in the order it made them, with their real scores.

    The truth is a version's mean over all the cases, since no others were recorded.
    """

    start = START

    def __init__(self, name: str, trials: int, seed: int) -> None:
        with (CAMPAIGNS / f"{name}.csv").open(newline="") as handle:
            rows = [row for row in list(csv.reader(handle))[1:] if row[2] != "rerun"]
        self._luck = random.Random(f"{name} {seed}")
        order = self._luck.sample(range(3, len(rows[0])), len(rows[0]) - 3)
        self._scores = {
            f"Text {n}\n": [float(row[at]) for at in order] for n, row in enumerate(rows)
        }
        self._are_rates = name.startswith("tau2")
        self.scenario = Recording(len(order), trials, len(rows) - 1)
        self.trials = self.proposals = 0

    def propose(self, text: str, failures: list[int]) -> str:
        self.proposals += 1
        return f"Text {self.proposals}\n"

    def score(self, text: str, case: int) -> float:
        self.trials += 1
        score = self._scores[text][case]
        return float(self._luck.random() < score) if self._are_rates else score

    def true_gain(self, text: str) -> float:
        return round(float(np.mean(self._scores[text]) - np.mean(self._scores[START])), 9)
