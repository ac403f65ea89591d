"""`regraft compare` beside scipy on real pairs of agents, and its errors in simulation.

Run: python benchmarks/compare.py [--pairs N] [--samples N]
"""

import argparse
import csv
import tempfile
from collections.abc import Callable
from itertools import combinations
from pathlib import Path

import numpy as np
from scipy import stats

from regraft.engine.results.compare import compare
from regraft.engine.results.pairing import match_files
from regraft.gates import paired
from regraft.gates.paired import Floats

RESOLVED = Path(__file__).parent / "data" / "swe-bench-verified" / "resolved.csv"
SIZES = (10, 20, 50, 150, 1000)

Draw = Callable[[np.random.Generator, int], Floats]


def read_agents() -> tuple[list[str], Floats]:
    """The instances, and a row of their results for each agent."""
    with RESOLVED.open(newline="") as file:
        rows = list(csv.reader(file))[1:]
    return [row[0] for row in rows], np.array([row[1:] for row in rows], dtype=float).T


def agreement(ids: list[str], agents: Floats, count: int) -> None:
    """Through files, as the command reads them."""
    random = np.random.default_rng(0)
    pairs = random.permutation(list(combinations(range(len(agents)), 2)))[:count]
    same = consistent = significant = 0
    p_gaps, end_gaps = [], []
    with tempfile.TemporaryDirectory() as folder:
        paths = [Path(folder, f"{number}.csv") for number in range(len(agents))]
        for path, scores in zip(paths, agents, strict=True):
            rows = (f"{case},{score}\n" for case, score in zip(ids, scores, strict=True))
            path.write_text("id,score\n" + "".join(rows))
        for first, second in pairs:
            ours = compare(match_files(paths[first], paths[second]))
            differences = agents[second] - agents[first]
            wins, losses = int((differences > 0).sum()), int((differences < 0).sum())
            p_value = stats.binomtest(wins, wins + losses).pvalue
            verdict = "inconclusive" if p_value > 0.05 else "better" if wins > losses else "worse"
            same += ours.verdict == verdict
            significant += verdict != "inconclusive"
            low, high = ours.interval
            consistent += (low > 0 or high < 0) == (ours.verdict != "inconclusive")
            p_gaps.append(abs(ours.p_value - p_value) / p_value)
            theirs = stats.bootstrap((differences,), np.mean, method="percentile", rng=random)
            end_gaps.extend(np.abs(np.subtract(ours.interval, theirs.confidence_interval)))
    print(f"{len(pairs)} pairs of {len(agents)} agents on {len(ids)} SWE-bench Verified cases")
    print(f"  same verdict as scipy's binomtest: {same} ({significant} significant)")
    print(f"  largest relative difference in p: {max(p_gaps):.1e}")
    print(f"  interval excludes 0 just when the verdict is not inconclusive: {consistent}")
    print(
        "  ends against scipy's percentile bootstrap, in points: "
        f"median {100 * np.median(end_gaps):.2f}, largest {100 * max(end_gaps):.2f}"
    )


def pass_fail(win: float, loss: float) -> tuple[Draw, float]:
    chances = [win, loss, 1 - win - loss]
    return lambda random, size: random.choice([1.0, -1.0, 0.0], size, p=chances), win - loss


def repeats(gain: float) -> tuple[Draw, float]:
    def draw(random: np.random.Generator, size: int) -> Floats:
        before = random.beta(0.5, 0.5, size)
        after = before + 2 * gain * (1 - before)
        return (random.binomial(3, after) - random.binomial(3, before)) / 3

    return draw, gain


def graded(shape: float) -> tuple[Draw, float]:
    def draw(random: np.random.Generator, size: int) -> Floats:
        return random.beta(shape, 2, size) - random.beta(2, 2, size)

    return draw, shape / (shape + 2) - 0.5


def collapses(share: float) -> tuple[Draw, float]:
    """The hard kind: small steady gains, which a large loss that a sample seldom holds cancels."""
    step = 0.9 * share / (1 - share)

    def draw(random: np.random.Generator, size: int) -> Floats:
        return np.where(random.random(size) < share, -0.9, random.uniform(0, 2 * step, size))

    return draw, 0.0


def simulate(agents: Floats, samples: int) -> None:
    real = agents[-1] - agents[-2]
    scenarios: dict[str, tuple[Draw, float]] = {
        "pass/fail, no gain": pass_fail(0.15, 0.15),
        "three repeats, no gain": repeats(0),
        "graded, no gain": graded(2),
        "1% collapse, no gain": collapses(0.01),
        "3% collapse, no gain": collapses(0.03),
        "10% collapse, no gain": collapses(0.1),
        "pass/fail, +10": pass_fail(0.2, 0.1),
        "three repeats, +10": repeats(0.1),
        "graded, +10": graded(3),
        "two real agents": (lambda random, size: random.choice(real, size), real.mean()),
    }
    print(f"\nOf {samples} samples, % called better (by a t-test) / % that the interval covers")
    print(f"{'cases':<24}" + "".join(f"{size:>22}" for size in SIZES))
    for number, (name, (draw, truth)) in enumerate(scenarios.items()):
        cells = []
        for size in SIZES:
            random = np.random.default_rng([number, size])
            drawn = np.array([draw(random, size) for _ in range(samples)])
            better = np.mean([paired.test(one).verdict == "better" for one in drawn])
            covered = np.mean([low <= truth <= high for low, high in map(paired.interval, drawn)])
            margins = stats.t.ppf(0.975, size - 1) * stats.sem(drawn, axis=1)
            by_t = np.mean(drawn.mean(axis=1) > margins)
            cells.append(f"{100 * better:.1f} ({100 * by_t:.1f}) / {100 * covered:.1f}")
        print(f"{name:<24}" + "".join(f"{cell:>22}" for cell in cells), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pairs", type=int, default=500)
    parser.add_argument("--samples", type=int, default=400)
    options = parser.parse_args()
    ids, agents = read_agents()
    agreement(ids, agents, options.pairs)
    simulate(agents, options.samples)


if __name__ == "__main__":
    main()
