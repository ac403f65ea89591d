"""Stores that a release wrote, which every later one must open. Add to them; never rewrite one.

Each archive is a user's `project` and `home` folders as they were left, by scripted models. The
JSON beside it is what commands answered then, less what depends on the date.
"""

import json
import tarfile
from pathlib import Path

import pytest

from tests.support import pages, reviews
from tests.support.command import FAULTY, FIXED, answer, edited_copy
from tests.support.errands import Agent, call, obedient
from tests.support.notes import prompt
from tests.support.scripted import ScriptedModel

KEPT = Path(__file__).parent / "kept"
# The agent keeps notes and generations by folder, and every Linux has this one.
AGENTS_FOLDER = Path("/media")
# The upgrade steps of CHANGELOG.md.
UPGRADED = {"lens status": "status --target lens"}

pytestmark = pytest.mark.slow


@pytest.fixture
def unpack(tmp_path, monkeypatch):
    def unpacked(name):
        with tarfile.open(KEPT / f"{name}.tar.xz") as archive:
            archive.extractall(tmp_path, filter="data")
        monkeypatch.setenv("REGRAFT_HOME", str(tmp_path / "home"))
        return AGENTS_FOLDER if name.startswith("agent") else tmp_path / "project"

    return unpacked


def missing(then, now, where=""):
    """What a later answer has lost or changed. It may have more fields, and more items."""
    if isinstance(then, dict) and isinstance(now, dict):
        keys = then.keys() - {"watched"}  # which ends with time
        return [x for key in keys for x in missing(then[key], now.get(key, ...), f"{where}.{key}")]
    if isinstance(then, list) and isinstance(now, list):
        return [f"{where}: {one}" for one in then if all(missing(one, item) for item in now)]
    return [] if then == now else [f"{where}: {then} is now {now}"]


@pytest.mark.parametrize("name", sorted(path.stem for path in KEPT.glob("*.json")))
def test_it_is_whole_and_answers_as_it_did(name, unpack, tmp_path):
    folder = unpack(name)
    for command, then in json.loads((KEPT / f"{name}.json").read_text()).items():
        typed = UPGRADED.get(command, command)
        words = [word.replace("HOME", str(tmp_path / "home")) for word in typed.split()]
        assert missing(then, answer(*words, cwd=folder)) == [], command
    (database,) = tmp_path.rglob("regraft.db")
    assert answer("verify", "--store", database.parent)["ok"]
    assert "Is it better?" in pages.text_of(pages.report(database.parent))


def test_a_project_goes_on_with_its_retired_cases_and_its_spent_budget(unpack):
    folder = unpack("project-1")
    with (folder / "cases.csv").open("a") as cases:
        cases.writelines(f"n{n},{n},{2 * n},held-out\n" for n in range(8000, 8012))
    edited = edited_copy(folder, f"{FIXED}# again\n")
    result = answer("evolve", "--candidate", edited, "--auto-promote", cwd=folder)
    assert (result["outcome"], result["run"]) == ("promoted", "run-2")
    assert result["estimate"]["cases"] == 12


def test_an_install_and_a_report_of_the_first_release_go_on_in_a_moved_project(unpack):
    folder = unpack("installed-1")
    assert answer("report", cwd=folder)["run"] == "run-1"
    (folder / "regraft.toml").rename(folder / "renamed.toml")
    assert (
        answer("exec", "renamed.toml", "--run-id", "x", "--input", 50, cwd=folder)["output"] == 100
    )
    assert len(answer("rollback", cwd=folder)["restored"]) == 2
    assert (folder / "worker/double.sh").read_text() == FAULTY
    assert (folder / "prod/double.sh").read_text() == "unrelated\n"


def test_an_agent_keeps_its_body_its_tool_and_its_note(unpack):
    with ScriptedModel(obedient) as model:
        agent = Agent(model, unpack("agent-1"))
        assert agent.do(call("greet"), call("twice", n=21)).split("\n") == ["it works", "42"]
        assert "Keep answers short." in prompt(agent)


def test_a_learnt_lens_still_finds_its_fault_and_can_be_rolled_back(unpack):
    folder = unpack("review-1")
    with ScriptedModel(reviews.reviewer) as model:
        found = answer("review", "app", *reviews.using(model), cwd=folder)
    assert reviews.places(found) == [("views.py", 2, "CWE-601")]
    assert answer("rollback", "--target", "lens:cwe-601-1", cwd=folder)["active"] is None


def test_an_adopted_repair_can_be_rolled_back(unpack):
    folder = unpack("repair-1")
    (repair,) = answer("repair", "status", cwd=folder)["repairs"]
    assert answer("rollback", "--target", "repair", cwd=folder)["active"] == repair["base"]


def test_two_targets_still_roll_back_apart(unpack):
    folder = unpack("targets-1")
    answer("rollback", "--target", "b.toml", cwd=folder)
    scripts = [(folder / name / "double.sh").read_text() for name in ("worker", "other")]
    assert scripts == [FIXED, FAULTY]
