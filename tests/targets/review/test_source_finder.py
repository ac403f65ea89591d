"""A program that speaks `0.finder`, evolved and then used for reviews."""

import json

import pytest

from tests.support.command import answer, refusal
from tests.support.reviews import FAULTY, gaps, repository, reviewer, using
from tests.support.scripted import ScriptedModel

FINDER = """import json, sys, time
asked = json.load(sys.stdin)
assert set(asked) == {"schemaVersion", "file", "lensId", "challengeHint"}
assert asked["schemaVersion"] == "0.finder.input/v1"
text = asked["file"]["content"]
found = [
    {"title": "Query", "severity": "high", "line": n, "analysis": "Joined."}
    for n, line in enumerate(text.splitlines(), 1)
    if NEEDLE in line and asked["lensId"] == "injection"
]
if "BEYOND" in text:
    found = [{"title": "Far", "severity": "low", "line": 99, "analysis": ""}]
if "CLAIM" in text or ("REGRESS" in text and NEEDLE == "execute("):
    found = [{"title": "Sure", "severity": "low", "line": 1, "analysis": "", "status": "confirmed"}]
time.sleep(60 * ("SLOW" in text))
print(json.dumps({"schemaVersion": "0.finder.output/v1", "findings": found}))
"""


def case(lane, n):
    faulty = lane != "negative-control"
    lead = {"title": "Query", "severity": "high", "line": 1, "analysis": "Joined."}
    file = {"path": "a.py", "content": f"{'execute' if faulty else 'print'}({lane} {n})\n"}
    question = {"file": file, "lensId": "injection", "challengeHint": "Queries."}
    return {
        "id": f"{lane}-{n}",
        "lane": lane,
        "input": {"schemaVersion": "0.finder.input/v1", **question},
        "expected": {"schemaVersion": "0.finder.output/v1", "findings": [lead] if faulty else []},
    }


def project(folder):
    for name, needle in (("finder", "nothing"), ("edited", "execute(")):
        repository(folder / name, {"find.py": f"NEEDLE = {needle!r}\n{FINDER}"}, git=False)
    lanes = ("development", "held-out", "negative-control")
    config = {
        "schemaVersion": 1,
        "sourceRoot": "finder",
        "storePath": "store",
        "sourcePaths": ["find.py"],
        "editablePaths": ["find.py"],
        "command": ["python3", "find.py"],
        "objective": "Find joined queries.",
        "computeUsdPerSecond": 0.0005,
        "timeoutMs": 2000,
        "repeats": 2,
        "canaryTrials": 1,
        "promotionPolicy": {"minimumCases": 3},
        "cases": [case(lane, n) for lane in lanes for n in range(3)],
    }
    (folder / "evolution.json").write_text(json.dumps(config))
    return folder / "evolution.json"


def evolved(folder):
    config = project(folder)
    result = answer("evolve", config, "--candidate", folder / "edited", "--auto-promote")
    assert result["outcome"] == "promoted"
    return config, result


@pytest.mark.slow
def test_it_finds_with_the_stored_version_and_no_model(tmp_path):
    config, result = evolved(tmp_path)
    config.write_text(config.read_text().replace('"python3"', '"false"'))
    code = repository(tmp_path / "code", {"db.py": FAULTY, "far.py": "BEYOND\n"})
    report = answer("review", code, "--config", config)
    assert (report["version"], report["spend"]["calls"]) == (result["active"], 0)
    [lead] = report["leads"]
    assert (lead["path"], lead["line"], lead["status"]) == ("db.py", 2, "unconfirmed")
    assert {(one["path"], one["line"]) for one in report["refused"]} == {("far.py", 99)}


@pytest.mark.slow
def test_a_named_verifier_still_looks_and_a_slow_or_presuming_finder_leaves_gaps(tmp_path):
    config, result = evolved(tmp_path)
    code = repository(tmp_path / "code", {"db.py": FAULTY, "a.py": "SLOW", "b.py": "CLAIM"})
    with ScriptedModel(reviewer) as model:
        report = answer("review", code, "--config", config, *using(model))
    assert [lead["status"] for lead in report["leads"]] == ["confirmed"]
    assert gaps(report)["a.py"].startswith("timed out") and "status" in gaps(report)["b.py"]
    assert answer("status", "--store", tmp_path / "store")["active"] == result["active"]


@pytest.mark.slow
def test_a_version_that_breaks_the_protocol_where_its_parent_copes_is_rolled_back(tmp_path):
    config, result = evolved(tmp_path)
    code = repository(tmp_path / "code", {"a.py": "REGRESS", "db.py": FAULTY})
    report = answer("review", code, "--config", config)
    assert "failed twice on a.py" in report["rolled_back"] and len(report["leads"]) == 1
    assert answer("status", "--store", tmp_path / "store")["active"] == result["baseline"]
    assert answer("verify", "--store", tmp_path / "store")["ok"]


def test_with_no_active_version_it_fails_closed(tmp_path):
    assert "regraft evolve" in refusal("review", tmp_path, "--config", project(tmp_path))
