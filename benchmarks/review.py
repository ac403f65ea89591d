"""Time and memory of a review of 5,000 files, beside one a tenth of its size.

    python -m benchmarks.review

The model is a script that answers at once, so this is regraft's own cost. The bare loop sends the
same requests to the same server, with one thread and no record.
"""

import json
import sys
import tempfile
import time
import urllib.request
from pathlib import Path

from benchmarks.scale import measured, show_ratios
from tests.support.reviews import CLEAN, FAULTY, repository, reviewer, using
from tests.support.scripted import ScriptedModel

FAULTY_ONE_IN = 50


def figures(count):
    filler = "".join(f"value_{n} = compute({n})\n" for n in range(150))
    files = {
        f"part{n // 100}/file{n}.py": filler + (CLEAN if n % FAULTY_ONE_IN else FAULTY)
        for n in range(count)
    }
    with tempfile.TemporaryDirectory() as name, ScriptedModel(reviewer) as model:
        code, store = repository(Path(name, "code"), files), Path(name, "store")
        words = ("review", code, *using(model), "--store", store, "--json")
        report, seconds, megabytes = measured([sys.executable, "-m", "regraft", *words])
        assert (report["covered"], len(report["leads"])) == (count, count // FAULTY_ONE_IN)
        calls, started = list(model.requests), time.perf_counter()
        for request in calls:
            body = json.dumps(request).encode()
            urllib.request.urlopen(f"{model.url}/chat/completions", body).read()
        bare = time.perf_counter() - started
        stored = sum(file.stat().st_size for file in store.iterdir() if file.is_file())
    return {
        "Files": count,
        "Calls": len(calls),
        "For each call, ms": 1000 * seconds / len(calls),
        "The same in a bare loop, ms": 1000 * bare / len(calls),
        "Peak memory, MB": megabytes,
        "The store, MB": stored / 2**20,
    }


if __name__ == "__main__":
    show_ratios(figures(500), figures(5000))
