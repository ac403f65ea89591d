import itertools
import tarfile
from pathlib import Path

import pytest

import regraft
from regraft.progress import Progress
from regraft.store.retention import Retention, set_automatic, trim, trim_by_itself
from regraft.store.store import open_store
from regraft.store.verify import verify
from tests.support.command import FIXED, answer, doubling_toml, edited_copy, refusal

CASES = [regraft.Case(str(n), n) for n in range(90)]


def run(folder, start, goal, evaluate=None, turns=None):
    """Only the third proposal is a gain."""
    turns = turns or itertools.count()

    def propose(files, feedback):
        turn = next(turns)
        return {"p": goal if turn == 2 else f"{goal} {turn} {'x' * 20_000}"}

    def score(files, case):
        if evaluate:
            evaluate()
        return files["p"] == goal, "feedback " * 100

    return regraft.evolve({"p": start}, CASES, score, propose, max_candidates=3, store=folder)


def test_gc_frees_space_and_keeps_history_and_every_way_back(tmp_path):
    assert all(run(tmp_path, *pair).promoted for pair in ("ab", "bc", "cd"))
    store, file = ("--store", tmp_path), tmp_path / "regraft.db"
    before, size = answer("status", *store), file.stat().st_size
    planned = answer("gc", "--keep", 1, "--dry-run", *store)
    assert answer("gc", "--keep", 1, *store) == planned
    assert (planned["runs"], len(planned["versions"])) == (["run-1", "run-2"], 4)
    assert size - file.stat().st_size > 0.9 * planned["bytes"] > 80_000
    assert answer("gc", "--keep", 1, *store) == {"runs": [], "versions": [], "bytes": 0}
    assert answer("verify", *store)["ok"]
    assert answer("status", *store) == before
    assert "store was trimmed" in refusal("diff", planned["versions"][0], *store)
    for text in "cba":
        active = answer("rollback", *store)["active"]
        assert f"+{text}" in answer("diff", active, *store)["diff"]
    run(tmp_path, "a", "b")  # makes the removed versions again
    assert answer("diff", *store)["diff"]
    assert answer("verify", *store)["ok"]


@pytest.mark.parametrize("live", [True, False])
def test_gc_takes_nothing_that_an_unfinished_run_needs(tmp_path, live):
    calls, turns = itertools.count(1), itertools.count()

    def collect():
        with open_store(tmp_path) as store:
            assert "run-3" not in trim(store, Retention(0)).runs
            assert verify(store) == []

    def evaluate():
        if next(calls) % 70 == 0:
            if not live:
                raise KeyboardInterrupt
            collect()

    run(tmp_path, "z", "a")
    run(tmp_path, "a", "b")
    for _ in range(20):
        try:
            result = run(tmp_path, "b", "c", evaluate, turns)
            break
        except KeyboardInterrupt:
            collect()
    assert result.promoted
    with open_store(tmp_path) as store:
        assert store.record.last("trimmed")
        assert store.record.last("run_started").subject == "run-3"


def trimmed_runs(folder):
    with open_store(folder) as store:
        assert verify(store) == []
        return [run for event in store.record.events("trimmed") for run in event.body["runs"]]


def test_a_store_trims_itself_when_a_run_starts_and_ends(tmp_path):
    run(tmp_path, "a", "b")
    run(tmp_path, "b", "c")
    assert trimmed_runs(tmp_path) == []
    answer("gc", "--auto", 1, "--store", tmp_path)
    assert trimmed_runs(tmp_path) == []

    def evaluate():
        assert trimmed_runs(tmp_path) == ["run-1"]
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        run(tmp_path, "c", "d", evaluate)
    run(tmp_path, "c", "d")
    assert trimmed_runs(tmp_path)[:2] == ["run-1", "run-2"]
    with open_store(tmp_path) as store:
        assert len(store.versions.removed()) == 4
        query = "SELECT DISTINCT run FROM outputs WHERE purpose = 'search' AND text IS NOT NULL"
        assert {"run-1", "run-2"}.isdisjoint(run for (run,) in store.db.execute(query))

    before = trimmed_runs(tmp_path)
    answer("gc", "--auto", "off", "--store", tmp_path)
    run(tmp_path, "d", "e")
    assert trimmed_runs(tmp_path) == before
    assert "1 or more" in refusal("gc", "--auto", 0, "--store", tmp_path)


@pytest.mark.slow
def test_a_version_that_eval_stored_is_not_trimmed_unasked(tmp_path):
    config, store = doubling_toml(tmp_path), tmp_path / ".regraft"
    run(store, "a", "b")
    answer("gc", "--auto", 1, "--store", store)
    tried = answer("eval", config, "--version", edited_copy(tmp_path, FIXED))["version"]
    run(store, "b", "c")
    run(store, "c", "d")
    with open_store(store) as opened:
        assert opened.versions.removed() and opened.versions.has(tried)


def test_what_an_earlier_release_stored_is_not_trimmed_unasked(tmp_path):
    with tarfile.open(Path(__file__).parent / "kept" / "project-1.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    (file,) = tmp_path.rglob("regraft.db")
    with open_store(file.parent) as store:
        assert trim(store, Retention(0), dry_run=True).runs
        set_automatic(store, 0)
        last = store.record.last()
        trim_by_itself(store, Progress())
        assert store.record.last() == last


def test_a_likely_version_keeps_the_trials_that_its_canary_needs(tmp_path):
    result = regraft.evolve(
        {"p": "a"},
        CASES[:6],
        lambda files, case: files["p"] == "b",
        lambda files, feedback: {"p": "b"},
        store=tmp_path,
    )
    assert result.evidence == "likely"
    assert answer("gc", "--keep", 0, "--store", tmp_path)["runs"] == []


@pytest.mark.slow
def test_a_trimmed_run_that_a_rollback_makes_promotable_again_has_a_whole_canary(tmp_path):
    config, store = doubling_toml(tmp_path, held_out=4), ("--store", tmp_path / ".regraft")
    script = edited_copy(tmp_path, FIXED) / "double.sh"
    first = answer("evolve", config, "--candidate", script.parent)["candidate"]
    script.write_text(f"{FIXED}# another\n")
    second = answer("evolve", config, "--candidate", script.parent)["candidate"]
    answer("promote", second, "--accept", "likely", *store)
    assert "run-1" in answer("gc", "--keep", 1, *store)["runs"]
    answer("rollback", *store)
    assert "0 of 4 development cases" in str(answer("promote", first, "--accept", "likely", *store))
