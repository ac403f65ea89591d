import json
import subprocess
import sys

from regraft.engine.results.pairing import judge_files
from regraft.gates.benchmark import Benchmark


def regraft(*words):
    command = [sys.executable, "-m", "regraft", *map(str, words)]
    return subprocess.run(command, capture_output=True, text=True, check=False)


def sheet(scores):
    return "id,score\n" + "".join(f"c{n},{score}\n" for n, score in enumerate(scores))


def test_failed_gates_leave_the_verdict_alone(write):
    files = write("a.csv", sheet(["fail"] * 10)), write("b.csv", sheet([1] * 8 + [0] * 2))
    done = regraft("compare", *files, "--benchmark", "--cohorts", "--json")
    found = json.loads(done.stdout)
    assert done.returncode == 0
    assert (found["verdict"], found["cases"], found["effect"]) == ("better", 10, 0.8)
    assert 0 < found["interval"][0] < 0.8 < found["interval"][1] < 1
    failed = [gate["name"] for gate in found["benchmark"]["gates"] if not gate["passed"]]
    assert failed == ["repeats", "safety", "cost", "latency"]
    assert found["cohorts"][0]["ids"] == ["c8", "c9"]


def test_people_are_told_what_was_left_out_in_plain_text(write):
    files = write("a.csv", sheet([0, 0, 1])), write("b.csv", sheet([1, 0, ""]) + "\x1b[2Jx,0\n")
    text = regraft("compare", *files, "--benchmark", "--cohorts").stdout
    assert text.startswith("Inconclusive")
    assert "candidate: 1 row has no score: c2" in text
    assert "baseline: no cost, no latency, no safety counts" in text
    assert "\x1b" not in text and "\\x1b[2Jx" in text


def test_a_bad_file_exits_with_its_line_and_no_traceback(write):
    done = regraft("compare", write("a.csv", sheet([1])), write("b.csv", sheet([1, 85])))
    assert done.returncode == 1
    assert "b.csv, line 3: score is '85'" in done.stderr and "Traceback" not in done.stderr


def test_imported_checkpoints_earn_a_promotion(checkpoint, tmp_path):
    versions, outputs = ("a" * 64, "b" * 64), (tmp_path / "a.json", tmp_path / "b.jsonl")
    for role, version, solved, output in zip(
        ("baseline", "candidate"), versions, (5, 15), outputs, strict=True
    ):
        runs = [{"task_id": f"secret{n}", "score": int(n < solved)} for n in range(20)] * 3
        ran, manifest = checkpoint(runs, role, role=role, version=version[:12])
        done = regraft("import", ran, "--manifest", manifest, "--output", output)
        assert f"60 {role} trials (0 inconclusive) on 20 cases" in done.stdout
        assert "secret" not in done.stdout
    assert judge_files(*outputs, Benchmark(), versions=versions).evidence == "measured"
    swapped = judge_files(*outputs[::-1], Benchmark(), versions=versions)
    assert {"identity", "provenance"} <= {gate.name for gate in swapped.gates if not gate.passed}


def test_one_file_has_cohorts_but_no_verdict(write):
    file = write("a.csv", sheet([1, 0, 0.5, 0]))
    found = json.loads(regraft("compare", file, "--cohorts", "--json").stdout)["cohorts"]
    assert [(one["kind"], one["ids"], one["regression"]) for one in found] == [
        ("failed", ["c1", "c3"], False),
        ("partial", ["c2"], False),
    ]
    assert regraft("compare", file, "--cohorts", "--fail-on", "worse").returncode == 1
