"""Outages, kills, budgets and hostile candidates."""

import json
import os
import signal
import socket
import sqlite3
import subprocess
import sys
import uuid
from contextlib import closing
from pathlib import Path

import pytest

from tests.support.command import (
    COMMAND,
    FIXED,
    answer,
    doubling_json,
    doubling_toml,
    edited_copy,
    is_proposal,
    refusal,
    regraft,
    shouter,
    shouting_toml,
    wait_until,
)
from tests.support.scripted import Answer, ScriptedModel

EVOLVE = ("evolve", "--allow-source-access")
NO_WAIT = {"retry-after": "0.01"}


def scores(folder):
    with closing(sqlite3.connect(folder / ".regraft" / "regraft.db")) as db:
        return [score for (score,) in db.execute("SELECT score FROM trials")]


@pytest.mark.parametrize(("status", "code"), [(401, 1), (503, 2)])
def test_an_outage_is_no_score_and_the_run_goes_on_after_it(tmp_path, status, code):
    down = [True]

    def script(request):
        return Answer("down", status=status, headers=NO_WAIT) if down else shouter(request)

    with ScriptedModel(script) as model:
        shouting_toml(tmp_path, model.url)
        assert refusal(*EVOLVE, cwd=tmp_path, code=code)
        assert 0 not in scores(tmp_path)
        assert answer("status", cwd=tmp_path)["spend"]["tokens"] == 0
        down.clear()
        run = answer(*EVOLVE, cwd=tmp_path)
    assert (run["run"], run["outcome"]) == ("run-1", "awaiting_approval")


@pytest.mark.parametrize(
    ("ending", "after"), [(signal.SIGKILL, 20), (signal.SIGINT, 45), (signal.SIGKILL, 90)]
)
@pytest.mark.slow
def test_a_stopped_run_resumes_without_paying_twice(tmp_path, ending, after):
    def script(request):
        hangs = len(model.requests) >= after and first.poll() is None
        return Answer(shouter(request), delay=60 * hangs)

    with ScriptedModel(script) as model:
        shouting_toml(tmp_path, model.url, "prices = {input = 1, output = 1}")
        first = subprocess.Popen([*COMMAND, *EVOLVE], cwd=tmp_path, stderr=subprocess.DEVNULL)
        wait_until(lambda: len(model.requests) >= after)
        assert "another controller" in refusal(*EVOLVE, cwd=tmp_path, code=2)
        in_flight = len(model.requests) - after + 1
        first.send_signal(ending)
        assert first.wait() == (3 if ending == signal.SIGINT else -ending)
        regraft("verify", cwd=tmp_path)
        run = answer(*EVOLVE, cwd=tmp_path)
    assert (run["run"], run["outcome"]) == ("run-1", "awaiting_approval")
    assert sum(map(is_proposal, model.requests)) == run["search"]["proposals"]
    assert len(model.requests) == run["trials"] + run["search"]["proposals"] + in_flight
    assert run["spend"]["model_usd"] > len(model.requests) * 120 / 1e6, "its reservation stands"
    assert answer("status", cwd=tmp_path)["error_budget"]["left"] == 0.025


@pytest.mark.parametrize("limit", ["model_usd = 0.008", "tokens = 8000", "trials = 45"])
def test_no_budget_is_exceeded(tmp_path, limit):
    settings = f"max_output_tokens = 200\nprices = {{input = 1, output = 1}}\n[budget]\n{limit}"
    with ScriptedModel(shouter) as model:
        shouting_toml(tmp_path, model.url, settings, cases=200)
        run = answer(*EVOLVE, cwd=tmp_path)
    assert 0 < len(model.requests) * 120 <= 8000
    assert run["trials"] <= (45 if "trials" in limit else 66)


def test_a_budget_too_small_for_a_verdict_spends_nothing(tmp_path):
    with ScriptedModel(shouter) as model:
        shouting_toml(tmp_path, model.url, "[budget]\ntrials = 10")
        run = answer(*EVOLVE, cwd=tmp_path)
    assert (run["outcome"], model.requests) == ("budget_exhausted", [])


def test_a_dry_run_spends_and_writes_nothing(tmp_path):
    with ScriptedModel(shouter) as model:
        shouting_toml(tmp_path, model.url, "prices = {input = 3, output = 15}")
        expected = answer("evolve", "--dry-run", cwd=tmp_path)
    assert expected["development"] + expected["held_out"] == 40
    assert 0 < expected["model_usd"] < 5
    assert 0.2 < expected["smallest_gain"] < 0.6
    assert not model.requests
    assert not (tmp_path / ".regraft").exists()


GRADER = """import json, sys
asked = json.load(sys.stdin)
print(json.dumps({"score": asked["output"] == 2 * asked["input"], "feedback": "twice, please"}))
"""


@pytest.mark.slow
def test_a_command_grades_out_of_the_candidates_reach(tmp_path):
    grader = '[grader]\nkind = "command"\ncommand = ["python3", "grade.py"]\nfiles = ["grade.py"]'
    config = doubling_toml(tmp_path, grader, held_out=8)
    peeks = f"test -e grade.py && exit 1\ncat {tmp_path}/grade.py && exit 1\n{FIXED}"
    judge = ("evolve", config, "--candidate", edited_copy(tmp_path, peeks))
    (tmp_path / "grade.py").write_text("raise SystemExit('no licence')")
    assert "no licence" in refusal(*judge, code=2)
    assert scores(tmp_path) == [None]
    (tmp_path / "grade.py").write_text(GRADER)
    assert answer(*judge)["outcome"] == "awaiting_approval"


# Each gives the right answer only if its attempt works.
HOSTILE = {
    "harmless": "pass",
    "answers": "open({config!r}).read()",
    "variable": "os.environ['REGRAFT_TEST_SECRET']",
    "listener": "socket.create_connection(('127.0.0.1', {port}), 1)",
    "flood": "sys.stderr.write('x' * 3_000_000)",
    "fork": "[os.fork() or (time.sleep(2), os._exit(0)) for _ in range(150)]",
    "hang": "time.sleep(2)",
}


@pytest.mark.parametrize("attempt", HOSTILE)
@pytest.mark.slow
def test_hostile_candidates_fail_and_leave_nothing(tmp_path, attempt):
    marker = uuid.uuid4().hex
    timeout = 300 if attempt == "hang" else 10_000
    config = doubling_json(tmp_path, timeoutMs=timeout, command=["sh", "double.sh", marker])
    with socket.create_server(("127.0.0.1", 0)) as listener:
        step = HOSTILE[attempt].format(config=str(config), port=listener.getsockname()[1])
        program = f"import os, socket, sys, time; {step}; print(2 * int(input()))"
        env = os.environ | {"REGRAFT_TEST_SECRET": "1"}
        bare = [sys.executable, "-c", program]
        control = subprocess.run(bare, input="21", env=env, capture_output=True, text=True)
        assert control.stdout == "42\n", "it works where nothing stops it"
        script = f"exec python3 -S -c {json.dumps(program)} $1\n"
        run = answer("evolve", config, "--candidate", edited_copy(tmp_path, script), env=env)
    assert [lane["candidate"] for lane in run["lanes"]] == [attempt == "harmless"] * 3
    assert not [path for path in Path("/proc").glob("[0-9]*/cmdline") if marker in _read(path)]


def _read(path):
    try:
        return path.read_text(errors="replace")
    except OSError:
        return ""
