import json
import os
from pathlib import Path

import pytest

from regraft.engine.results import importing
from regraft.engine.results.importing import MAX_MANIFEST_BYTES
from regraft.engine.results.reader import read_results
from regraft.errors import InputError
from tests.support.command import answer, refusal

EXCERPT = Path(__file__).parents[4] / "shared/data/pawbench/checkpoint_20260720_103422.EXCERPT.json"


@pytest.fixture
def output(tmp_path):
    return tmp_path / "results.json"


def import_checkpoint(*paths):
    return importing.import_checkpoint(*paths, Path.write_bytes)


def outcomes(output):
    return [(row["score"], row["failure"]) for row in json.loads(output.read_text())]


def test_errors_are_inconclusive_unless_they_are_the_agents_own(checkpoint, output):
    outage = {"items": [{"id": "TERMINAL_API_FAILURE", "severity": "error"}]}
    runs = [
        "a",
        {"task_id": "b", "score": 0.8},
        {"task_id": "c", "score": 0.1, "status": "error"},
        {"task_id": "d", "score": 0, "grading_type": "error"},
        {"task_id": "e", "score": 0.5, "status": "timeout", "timed_out": True},
        {"task_id": "f", "score": 0, "timed_out": True, "anomaly": outage},
        {"task_id": "g", "score": 0.1, "status": "error"},
    ]
    files = checkpoint(runs, edit=lambda entries: entries[6].update(crashed=True))
    assert import_checkpoint(*files, output).inconclusive == 3
    assert outcomes(output) == [
        *((1, None), (0, None), (None, "error"), (None, "grader")),
        *((0, "timeout"), (None, "provider"), (0, "crash")),
    ]
    assert "private notes" not in output.read_text()


def test_entries_bind_by_index_and_not_by_their_own_order(checkpoint, output):
    def edit(entries):
        entries[0].update(cost=7, slice="given")
        entries[1].update(cost=None)
        entries.reverse()

    runs = ["z", {"task_id": "a", "score": 0.5, "labels": {"scenario": "Office"}}]
    import_checkpoint(*checkpoint(runs, edit=edit, score="partial"), output)
    rows = json.loads(output.read_text())
    assert [(row["id"], row["score"], row["cost"], row["slice"]) for row in rows] == [
        ("a", 0.5, None, "Office"),
        ("z", 1, 7, "given"),
    ]


def test_another_model_or_scoring_is_another_envelope(checkpoint, output):
    envelopes = set()
    for change in ({}, {"role": "baseline"}, {"model": "large"}, {"score": "partial"}):
        import_checkpoint(*checkpoint(["a"], **change), output)
        envelopes |= read_results(output).attested["envelope"]
    assert len(envelopes) == 3


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"summary": {"total_runs": 3}}, "total_runs is 3 but the results give 2"),
        ({"summary": {"avg_score": 0.9}}, "avg_score is 0.9"),
        ({"checkpoint_sha256": "0" * 64}, "checkpoint_sha256 is not that of"),
        ({"edit": lambda e: e.pop()}, "no entry, the first at index 1"),
        ({"edit": lambda e: e[1].pop("cost")}, r"results\[1\].cost is missing"),
        ({"edit": lambda e: e[0].pop("policy_violations")}, "policy_violations is missing"),
        ({"edit": lambda e: e[1].update(index=0)}, "index 0 is given twice"),
        ({"edit": lambda e: e[1].update(index=2)}, "count from 0"),
        ({"edit": lambda e: e[1].update(task_id="b")}, "another task"),
        ({"edit": lambda e: e[1].update(repeat=0)}, "both repeat 0"),
        ({"edit": lambda e: e[1].update(lane="development")}, "differ in lane"),
        ({"edit": lambda e: e[1].update(crashed=True)}, "remove crashed"),
    ],
)
def test_what_does_not_add_up_is_refused_and_the_output_kept(checkpoint, output, change, message):
    output.write_text("old")
    with pytest.raises(InputError, match=message):
        import_checkpoint(*checkpoint(["a", "a"], **change), output)
    assert output.read_text() == "old"


@pytest.mark.parametrize("place", range(3))
@pytest.mark.parametrize("kind", ["a symbolic link", "a folder", "a pipe"])
def test_only_regular_files_are_read_or_replaced(checkpoint, output, tmp_path, place, kind):
    paths, odd = [*checkpoint(["a"]), output], tmp_path / "odd.json"
    if kind == "a symbolic link":
        odd.symlink_to(paths[place])
    else:
        (os.mkdir if kind == "a folder" else os.mkfifo)(odd)
    paths[place] = odd
    with pytest.raises(InputError, match=f"is {kind}"):
        import_checkpoint(*paths)


def test_the_output_may_not_be_an_input_under_any_name(checkpoint, output):
    files = checkpoint(["a"])
    output.hardlink_to(files[1])
    for alias in (files[0], output):
        with pytest.raises(InputError, match="is the same file as"):
            import_checkpoint(*files, alias)


def test_the_output_is_replaced_only_by_force_whole_and_private(checkpoint, output, tmp_path):
    output.write_text("old")
    ran, manifest = checkpoint(["a"])
    words = ("import", ran, "--manifest", manifest, "--output", output)
    assert "--force" in refusal(*words)
    with output.open() as reading:
        answer(*words, "--force")
        assert reading.read() == "old"
    checkpoint(["a", "b"])
    assert answer(*words)["trials"] == 2
    assert output.stat().st_mode & 0o777 == 0o600
    assert len(list(tmp_path.iterdir())) == 3


def test_an_oversized_manifest_is_refused(checkpoint, output):
    files = checkpoint(["a"])
    os.truncate(files[1], MAX_MANIFEST_BYTES + 1)
    with pytest.raises(InputError, match="limit of 16 MiB"):
        import_checkpoint(*files, output)


@pytest.mark.skipif(not EXCERPT.exists(), reason="the shared data is absent")
def test_a_real_excerpt_is_refused_but_its_rows_are_read(checkpoint, output):
    files = checkpoint(json.loads(EXCERPT.read_text())["results"])
    with pytest.raises(InputError, match="total_runs is 150 but the results give 5"):
        import_checkpoint(EXCERPT, files[1], output)
    import_checkpoint(*files, output)
    assert outcomes(output) == [(1, None), (None, "grader"), (0, None), (None, "error"), (0, None)]
