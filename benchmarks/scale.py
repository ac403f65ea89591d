"""Memory, cost of a trial, `status` and `report` on a large job, beside one a tenth of its size.

    python -m benchmarks.scale

First a Python program fills a store. Then the command judges a sandboxed program on every case.
"""

import json
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import regraft
from benchmarks.trials import project
from regraft.store.store import open_store

RUNS = 2


def fill(folder, cases):
    """Runs in a row, until the store has ten trials for each case. No edit is a gain."""
    dice, rows = random.Random(0), [regraft.Case(str(n), f"question {n}") for n in range(cases)]
    evolve, trials, seed = regraft.evolve, 0, 0
    started = time.process_time()
    while trials < 10 * cases:
        seed += 1
        trials += evolve(
            {"prompt.md": "Answer.\n"},
            rows,
            lambda files, case: (dice.random() < 0.5, "the answer was not the expected one"),
            lambda files, _: {"prompt.md": f"{files['prompt.md']}Rule {dice.random()}.\n"},
            max_candidates=cases // 10 // RUNS,
            max_trials=10 * cases // RUNS,
            seed=seed,
            store=folder,
        ).trials
    print(json.dumps({"trials": trials, "cpu": time.process_time() - started}))


def measured(command):
    """Its JSON, its seconds, and the most megabytes that any one of its processes held."""
    started = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        output = process.stdout.read()
        usage = os.wait4(process.pid, 0)[2]
    return json.loads(output), time.perf_counter() - started, usage.ru_maxrss / 1024


def figures(cases):
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        store = folder / ".regraft"
        filled, _, filling = measured([sys.executable, "-m", __spec__.name, store, str(cases)])
        with open_store(store) as opened:
            versions = len(opened.record.subjects("snapshot", ""))
        status = [sys.executable, "-m", "regraft", "status", "--store", store, "--json"]
        answering = statistics.median(measured(status)[1] for _ in range(7))
        page = folder / "report.html"
        report = ["report" if word == "status" else word for word in status]
        _, reporting, drawing = measured([*report, "--output", page])
        kilobytes = page.stat().st_size / 1000
        judged, seconds, judging = measured(project(folder, sys.executable, cases))
    return {
        "Cases": cases,
        "Trials in the store": filled["trials"],
        "Versions in the store": versions,
        "Filling it: CPU for each trial, ms": 1000 * filled["cpu"] / filled["trials"],
        "Filling it: peak memory, MB": filling,
        "`status`, s": answering,
        "`report`, s": reporting,
        "`report`: peak memory, MB": drawing,
        "`report`: its file, kB": kilobytes,
        "Then judging a program: trials": judged["trials"],
        "Judging: wall time for each trial, ms": 1000 * seconds / judged["trials"],
        "Judging: peak memory, MB": judging,
    }


def show_ratios(small, large):
    print("| | A tenth | Whole | Ratio |\n|---|---|---|---|")
    for name in small:
        shown = [f"{v:,.0f}" if v >= 100 else f"{v:.2g}" for v in (small[name], large[name])]
        print(f"| {name} | {' | '.join(shown)} | {large[name] / small[name]:.2f} |")


if __name__ == "__main__":
    if len(sys.argv) > 1:
        fill(sys.argv[1], int(sys.argv[2]))
    else:
        show_ratios(figures(1000), figures(10_000))
