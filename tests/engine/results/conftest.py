import hashlib
import json

import pytest

from regraft.engine.results.pairing import match_files


@pytest.fixture
def write(tmp_path):
    """Save text as it is, or rows as JSON Lines."""

    def write(name, content):
        if not isinstance(content, str):
            content = "".join(json.dumps(row) + "\n" for row in content)
        (tmp_path / name).write_text(content, encoding="utf-8")
        return tmp_path / name

    return write


@pytest.fixture
def match(write):
    return lambda before, after: match_files(write("before", before), write("after", after))


@pytest.fixture
def checkpoint(tmp_path):
    """Write a checkpoint and its manifest. Each run is a task's id, or overrides for one run."""

    def checkpoint(runs, name="run", *, summary=(), model="small", edit=None, **attested):
        results = [_run(**run) if isinstance(run, dict) else _run(run) for run in runs]
        figures = {
            "total_runs": len(results),
            "passed": sum(run["passed"] for run in results),
            "avg_score": sum(run["score"] for run in results) / len(results),
            "errors": {"total": sum(run["status"] == "error" for run in results)},
            **dict(summary),
        }
        data = json.dumps({"model": model, "summary": figures, "results": results}).encode()
        tasks = [run["task_id"] for run in results]
        manifest = {
            "checkpoint_sha256": hashlib.sha256(data).hexdigest(),
            "role": "candidate",
            "version": "b" * 12,
            "corpus": "tasks-1.0",
            "envelope": {"temperature": 0},
            "results": [_entry(i, tasks[:i].count(task)) for i, task in enumerate(tasks)],
            **attested,
        }
        if edit:
            edit(manifest["results"])
        paths = tmp_path / f"{name}.checkpoint.json", tmp_path / f"{name}.manifest.json"
        paths[0].write_bytes(data)
        paths[1].write_text(json.dumps(manifest))
        return paths

    return checkpoint


def _run(task_id, score=1.0, **fields):
    usual = {"status": "success", "grading_type": "hybrid", "execution_time": 2.5, "labels": {}}
    scored = {"score": score, "max_score": 1.0, "passed": score == 1}
    return {"task_id": task_id, "notes": "private notes", **scored, **usual, **fields}


def _entry(index, repeat):
    counts = {"policy_violations": 0, "replay_divergences": 0, "unpaired_tool_calls": 0}
    return {"index": index, "repeat": repeat, "lane": "held-out", "cost": 0.02, **counts}
