"""What each optimizer tells a user to take, on jobs of everyday size, beside gepa.

python benchmarks/everyday.py [--campaigns 100] [--first-seed 0] [JOB ...]
"""

import argparse
import os
import tempfile
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from statistics import mean, stdev

os.environ["OPENBLAS_NUM_THREADS"] = "1"  # one campaign a core

from arena import Arena, Scenario
from optimizers import with_gepa, with_regraft
from rewrites import CAMPAIGNS, Prompt, Replay, Rewrites, Rules, Size

SIZES = (Size(30, 150), Size(60, 500), Size(100, 2000))
REPLAY_TRIALS = 2000


def null(size, seed):
    return Arena(Scenario("null", size.proposals, size.trials, size.cases), seed)


MAIN = {
    "weak": partial(Rewrites, Prompt(ceiling=0.82)),
    "decent": partial(Rewrites, Prompt(ceiling=0.62)),
    "tuned": partial(Rewrites, Prompt(ceiling=0.3)),
    "null": null,
}
VARIATIONS = {
    "rules": Rules,
    "deterministic": partial(Rewrites, Prompt(ceiling=0.7, noise=0)),
    "graded": partial(Rewrites, Prompt(ceiling=0.7, graded=True)),
    "breaking": partial(Rewrites, Prompt(ceiling=0.7, breaking=0.2)),
    "near-perfect": partial(Rewrites, Prompt(ceiling=0.88, start=0.8)),
    "small-steps": partial(Rewrites, Prompt(ceiling=0.7, pull=0.05, step=0.025)),
    "quirks-only": partial(Rewrites, Prompt(ceiling=0.5, step=0, noise=0)),
}
JOBS = {
    name: {f"{size.cases}, {size.trials:,}": partial(world, size) for size in SIZES}
    for name, world in (MAIN | VARIATIONS).items()
}
JOBS["ten-cases"] = {name: partial(world, Size(10, 100)) for name, world in MAIN.items()}
JOBS["replays"] = {
    path.stem: partial(Replay, path.stem, REPLAY_TRIALS) for path in sorted(CAMPAIGNS.glob("*.csv"))
}
OPTIMIZERS = (with_regraft, lambda world, seed, _: with_gepa(world, seed, None, validating=0.5))


def campaign(job, cell, optimizer, seed):
    world = JOBS[job][cell](seed)
    with tempfile.TemporaryDirectory() as folder:
        end = OPTIMIZERS[optimizer](world, seed, folder)
    gain = world.true_gain(end.text)
    return end, gain, end.text != world.start and gain <= 0, world.trials


def summary(results):
    _, gains, wrong, trials = zip(*results, strict=True)
    error = stdev(gains) / len(gains) ** 0.5
    return f"{100 * mean(gains):.1f} ± {100 * error:.1f} | {mean(wrong):.0%} | {mean(trials):,.0f}"


def calibration(title, results):
    likely = [(end, gain) for end, gain, *_ in results if end.evidence == "likely"]
    print(
        f"\n| {title}: stated chance | Versions | Mean stated | True gains | Stated, true points |"
    )
    print("|---" * 5 + "|")
    for low, high in ((0, 0.85), (0.85, 0.95), (0.95, 1), (0, 1)):
        if part := [(end, gain) for end, gain in likely if low <= end.chance < high]:
            stated, true = mean(e.effect for e, _ in part), mean(gain for _, gain in part)
            print(
                f"| {low:.0%} to {high:.0%} | {len(part)} | {mean(e.chance for e, _ in part):.0%}"
                f" | {mean(gain > 0 for _, gain in part):.0%}"
                f" | {100 * stated:.1f}, {100 * true:.1f} |"
            )


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("jobs", nargs="*", default=list(JOBS))
    parser.add_argument("--campaigns", type=int, default=100)
    parser.add_argument("--first-seed", type=int, default=0)
    options = parser.parse_args()
    seeds = range(options.first_seed, options.first_seed + options.campaigns)
    figures = "points | No gain | Trials"
    print(f"| Job | Size | regraft: {figures} | Proven | gepa: {figures} |")
    print("|---" * 9 + "|")
    main_results, others = [], []
    with ProcessPoolExecutor() as pool:
        for job in options.jobs:
            for cell in JOBS[job]:
                ours, theirs = (
                    list(pool.map(partial(campaign, job, cell, optimizer), seeds, chunksize=5))
                    for optimizer in range(len(OPTIMIZERS))
                )
                (main_results if job in MAIN else others).extend(ours)
                proven = mean(end.evidence == "proven" for end, *_ in ours)
                row = (job, cell, summary(ours), f"{proven:.0%}", summary(theirs))
                print(f"| {' | '.join(row)} |", flush=True)
    calibration(", ".join(MAIN), main_results)
    calibration("the others", others)


if __name__ == "__main__":
    main()
