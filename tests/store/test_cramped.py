"""Stores on a full disk, and stores that cannot be written."""

import json
import shlex
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

import regraft
from tests.store.test_retention import run
from tests.support.command import COMMAND
from tests.support.parts import need
from tests.support.releases import installed

pytestmark = pytest.mark.slow
OWN_MOUNTS = ("unshare", "--map-root-user", "--mount")
REGRAFT = shlex.join(["unshare", "--map-user=1000", "--map-group=1000", *COMMAND])  # not as root
FILL = "cat /dev/zero >> filler 2> /dev/null || true"


def shell(folder, *lines):
    """Gives the JSON value that each line printed."""
    need(subprocess.run([*OWN_MOUNTS, "true"]).returncode == 0, "a user namespace")
    script = [f'regraft() {{ {REGRAFT} "$@" --json; echo ,; }}', "set -e", *lines]
    words = [*OWN_MOUNTS, "sh", "-c", "\n".join(script)]
    done = subprocess.run(words, cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return json.loads(f"[{done.stdout} null]")[:-1]


def on_a_full_disk(tmp_path, *lines):
    (tmp_path / "disk").mkdir()
    mount = "mount -t tmpfs -o size=24m none disk; cp -a project disk; cd disk/project"
    return shell(tmp_path, mount, FILL, *lines)


def test_status_and_rollback_work_on_a_full_disk(tmp_path):
    version = installed(tmp_path / "project")
    before, _, rolled, after, checked = on_a_full_disk(
        tmp_path,
        "regraft status",
        "regraft evolve --candidate edited-3 --dry-run",
        f"! {REGRAFT} exec regraft.toml --run-id x --input 1",
        *(FILL, "regraft rollback", "grep -q -e -ge worker/double.sh"),
        *(FILL, "regraft status", "regraft verify"),
    )
    assert before["active"] == rolled["retired"] == version
    assert after["active"] == rolled["active"] and checked["ok"]


def test_gc_frees_a_full_disk_of_more_than_its_reserve(tmp_path):
    run(tmp_path / "project/.regraft", "y", "z")
    cases = [regraft.Case(str(n), n) for n in range(300)]
    for goal in "abc":
        regraft.evolve(
            {"p": "z"},
            cases,
            lambda files, case, goal=goal: (files["p"] == goal, f"{case.id} {goal}" * 3000),
            lambda *_, goal=goal: {"p": goal},
            store=tmp_path / "project/.regraft",
        )
    free = "stat -f -c '%a * %S' . | xargs expr; echo ,"
    trimmed, room, checked = on_a_full_disk(
        tmp_path, "regraft gc --keep 0", f"set -f; {free}", "regraft verify"
    )
    assert trimmed["versions"] and checked["ok"]
    assert room > 0.7 * trimmed["bytes"] > 2**20


FILLS_THE_DISK = """
import regraft
cases = [regraft.Case(str(n), n) for n in range(900)]
score = lambda files, case: (files["p"] == "new", f"{case.id:8}" * 1000)
regraft.evolve({"p": "d"}, cases, score, lambda *_: {"p": "new"}, store=".regraft")
"""


def test_rollbacks_and_gc_work_after_a_run_has_filled_the_disk(tmp_path):
    """Its log must stay short enough for the reserve to take it in."""
    for pair in ("ab", "bc", "cd"):
        run(tmp_path / "project/.regraft", *pair)
    status, _, first, second, checked = on_a_full_disk(
        tmp_path,
        "truncate -s -3M filler",
        f"! {shlex.join([sys.executable, '-c', FILLS_THE_DISK])}",
        *(FILL, "regraft status", "regraft gc --keep 0"),
        *(FILL, "regraft rollback", FILL, "regraft rollback", FILL, "regraft verify"),
    )
    assert (status["run"], status["outcome"]) == ("run-4", None)
    assert (status["active"], first["active"]) == (first["retired"], second["retired"])
    assert checked["ok"]


@pytest.mark.parametrize("left", ["", "-wal", "-wal -shm"])
@pytest.mark.parametrize(
    "protect", ["mount --bind -o ro .regraft .regraft", "chmod -R a-w .regraft"]
)
def test_a_read_only_store_can_be_inspected(tmp_path, protect, left):
    """`left` are the files of a killed process, whose last commit is only in them."""
    version = installed(project := tmp_path / "project")
    file = project / ".regraft/regraft.db"
    if left:
        with closing(sqlite3.connect(file, isolation_level=None)) as db:
            db.execute("INSERT INTO accounts VALUES ('day', '', 0, 0, 77, 0, 0, 0, 0)")
            held = {
                end: file.with_name(file.name + end).read_bytes() for end in ("", *left.split())
            }
        for end, data in held.items():
            file.with_name(file.name + end).write_bytes(data)
    before = {path: path.read_bytes() for path in file.parent.iterdir()}
    status, log, diff, checked, report, forecast, _, refused = shell(
        project,
        protect,
        *(f"regraft {command}" for command in ("status", "log", "diff", "verify", "report")),
        "regraft evolve --candidate edited-3 --dry-run",
        "regraft gc --dry-run",
        "regraft rollback || true",
    )
    assert status["active"] == diff["version"] == version
    assert status["spend"]["tokens"] == 77 * bool(left)
    assert log["events"] and checked["ok"] and report["run"] == "run-1" and forecast
    assert "read-only" in refused["error"]
    assert {path: path.read_bytes() for path in file.parent.iterdir()} == before
