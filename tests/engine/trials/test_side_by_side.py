"""Trials at once give what they give in series, and pass one gate."""

import random
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

import regraft
from regraft.errors import Fault, InputError
from regraft.sandbox.job import Limits
from regraft.sandbox.plan import CleanupFailed
from regraft.sandbox.workers import Admission, Capacity
from tests.support.command import FIXED, answer, doubling_toml, edited_copy, wait_until


def noisy_run(workers, seed):
    """A repeat's luck is fixed, and how long it takes is not."""
    met, threads, turns = Counter(), set(), iter(range(99))

    def evaluate(files, case):
        threads.add(threading.get_ident())
        met[files["p"], case.id] += 1
        time.sleep(random.random() / 5000)
        luck = random.Random(f"{seed} {files['p']} {case.id} {met[files['p'], case.id]}").random()
        return luck < 0.3 + 0.3 * ("rule 3" in files["p"])

    result = regraft.evolve(
        {"p": "start\n"},
        [regraft.Case(str(n), n) for n in range(120)],
        evaluate,
        lambda files, _: {"p": f"{files['p']}rule {next(turns)}\n"},
        max_candidates=6,
        max_trials=900,
        seed=seed,
        workers=workers,
    )
    return (result.outcome, result.files, result.best, met), len(threads)


@pytest.mark.parametrize("seed", range(3))
def test_the_trials_and_the_verdict_are_those_of_a_series(seed):
    (series, one), (parallel, many) = noisy_run(1, seed), noisy_run(7, seed)
    assert parallel == series
    assert one == 1 < many


@pytest.mark.slow
def test_sandboxed_trials_give_the_same_verdict_at_once(tmp_path):
    results = []
    for workers in (1, 4):
        (folder := tmp_path / str(workers)).mkdir()
        config = doubling_toml(folder, "[limits]\ncpus = 0.25")
        judge = ("evolve", config, "--candidate", edited_copy(folder, FIXED))
        results.append(answer(*judge, "--workers", workers))
    assert results[0]["outcome"] == "awaiting_approval"
    for name in ("outcome", "candidate", "trials", "gates", "estimate"):
        assert results[0][name] == results[1][name]


def test_a_corrected_grader_grades_again_without_a_trial(tmp_path):
    config = doubling_toml(tmp_path, '[grader]\nkind = "number"\ntolerance = 9000')
    judge = ("evolve", config, "--candidate", edited_copy(tmp_path, FIXED))
    first = answer(*judge)
    config.write_text(config.read_text().replace("9000", "0"))
    second = answer(*judge)
    assert (second["outcome"], second["trials"]) == ("awaiting_approval", 0)
    assert second["regraded"] == first["trials"]


@pytest.mark.parametrize(
    ("limits", "most"), [({"cpus": 0.1}, 4), ({"cpus": 1}, 2), ({"cpus": 0.1, "memory_mb": 300}, 3)]
)
def test_admission_holds_slots_cpus_and_memory(limits, most):
    gate, inside, together = (
        Admission(Capacity(4, 1000, 2)),
        [],
        threading.Barrier(most, timeout=30),
    )

    def job(_):
        with gate.admit(Limits(**{"memory_mb": 100} | limits)):
            inside.append(1)
            together.wait()
            seen = len(inside)
            together.wait()
            inside.pop()
        return seen

    with ThreadPoolExecutor(12) as pool:
        assert max(pool.map(job, range(12))) == most


def test_no_job_waits_for_what_cannot_come():
    gate, job = Admission(Capacity(1, 2048, 1), most_waiting=1), Limits()

    def run():
        with gate.admit(job):
            pass

    with pytest.raises(InputError, match="lower its limits"), gate.admit(Limits(cpus=2)):
        pass
    with ThreadPoolExecutor(2) as pool:
        with pytest.raises(CleanupFailed), gate.admit(job):
            with pytest.raises(Fault, match="nested"):
                run()
            two = [pool.submit(run), pool.submit(run)]
            wait_until(lambda: any(one.done() for one in two))
            raise CleanupFailed("box 7 is still there")
        said = sorted(str(one.exception()) for one in two)
    assert ["waiting already" in said[0], said[1]] == [True, "box 7 is still there"]
    with pytest.raises(Fault, match="box 7"):
        run()
