"""False wins and true gains where edits add up, beside gepa. A win of regraft's is a proof.

python benchmarks/gains.py [--campaigns 300] [--no-peers] [SCENARIO ...]
"""

import argparse
import os
import statistics
import tempfile
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import partial

os.environ["OPENBLAS_NUM_THREADS"] = "1"  # one campaign a core

from arena import START, Arena, Scenario
from optimizers import with_gepa, with_regraft

MAIN = {
    "null": Scenario("null"),
    "churn": Scenario("churn"),
    "needle": Scenario("needle"),
    "mixed": Scenario("mixed", proposals=40, trials=4000),
}
SCENARIOS = {
    **MAIN,
    **{f"{name}-60": replace(scenario, cases=60) for name, scenario in MAIN.items()},
    "cancelling": replace(MAIN["mixed"], cancelling=True),
    "overlapping": replace(MAIN["mixed"], overlapping=True),
    "breaking": replace(MAIN["mixed"], breaking=0.3),
    "one-line": replace(MAIN["mixed"], one_line=True),
    "graded": replace(MAIN["mixed"], graded=True),
}
OPTIMIZERS = {
    "regraft": with_regraft,
    "gepa": lambda arena, seed, folder: with_gepa(arena, seed, None),
    "gepa, minibatch 20": lambda arena, seed, folder: with_gepa(arena, seed, None, 20),
}


def campaign(optimizer, scenario, seed):
    arena = Arena(SCENARIOS[scenario], seed)
    with tempfile.TemporaryDirectory() as folder:
        end = OPTIMIZERS[optimizer](arena, seed, folder)
    advised = arena.true_gain(end.text)
    text = START if end.evidence == "likely" else end.text
    wrong = end.text != START and advised <= 0
    return text != START, arena.true_gain(text), arena.best_gain(), arena.trials, wrong, advised


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("scenarios", nargs="*", default=list(SCENARIOS))
    parser.add_argument("--campaigns", type=int, default=300)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--no-peers", action="store_true")
    options = parser.parse_args()
    seeds = range(options.first_seed, options.first_seed + options.campaigns)
    titles = ["Scenario", "Optimizer", "False wins", "True wins", "True points", "Of possible"]
    titles += ["Trials", "False, with likely", "Points, with likely"]
    print(f"| {' | '.join(titles)} |\n{'|---' * len(titles)}|")
    with ProcessPoolExecutor() as pool:
        for scenario in options.scenarios:
            for optimizer in ["regraft"] if options.no_peers else OPTIMIZERS:
                ends = list(pool.map(partial(campaign, optimizer, scenario), seeds, chunksize=5))
                _, gains, best, trials, wrong, advised = zip(*ends, strict=True)
                false = statistics.mean(won and gain <= 0 for won, gain, *_ in ends)
                true = statistics.mean(gain > 0 for gain in gains)
                error = statistics.stdev(gains) / len(gains) ** 0.5
                print(
                    f"| {scenario} | {optimizer} | {false:.1%} | {true:.1%}"
                    f" | {100 * statistics.mean(gains):.1f} ± {100 * error:.1f}"
                    f" | {100 * statistics.mean(best):.1f} | {statistics.mean(trials):,.0f}"
                    f" | {statistics.mean(wrong):.1%} | {100 * statistics.mean(advised):.1f} |",
                    flush=True,
                )


if __name__ == "__main__":
    main()
