"""From a tested branch to adoption and back, against a real remote and a stand-in for gh."""

import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

import pytest
from markdown_it import MarkdownIt

from regraft.home import home
from regraft.targets.repair import config, service, watching
from regraft.targets.repair.context import open_context
from tests.support import repairs
from tests.support.command import COMMAND, answer, regraft, wait_until
from tests.support.releases import printed
from tests.support.repairs import FAULTY, FIXED, TRACEBACK, git
from tests.support.scripted import ScriptedModel
from tests.support.service import ADOPT, ALL, HARMFUL, MERGE, PUSH, RELEASE, SOURCE, World

slow = pytest.mark.slow


@pytest.fixture(scope="module")
def model():
    with ScriptedModel([]) as model:
        yield model


@pytest.fixture
def fresh(tmp_path, model, monkeypatch):
    model.script = repairs.repairer(HARMFUL)
    world = World(tmp_path, model.url)
    for name, value in world.env.items():
        monkeypatch.setenv(name, value)
    return world


@pytest.fixture(scope="module")
def saved(tmp_path_factory, model):
    model.script = repairs.repairer()
    world = World(tmp_path_factory.mktemp("world"), model.url)
    world.used(error=TRACEBACK)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("REGRAFT_HOME", str(tmp_path_factory.mktemp("home")))
        assert world.run(SOURCE)["stage"] == "repaired"
    return world, shutil.copytree(world.folder, tmp_path_factory.mktemp("saved") / "world")


@pytest.fixture
def world(saved, model, monkeypatch):
    """The repository, with repair-1 already on a local branch."""
    world, copy = saved
    shutil.rmtree(world.folder)
    shutil.copytree(copy, world.folder)
    model.script = repairs.repairer()
    for name, value in world.env.items():
        monkeypatch.setenv(name, value)
    return world


def proposed(world):
    made = world.run(PUSH)
    world.hub.set(unfinished={"ci": "pass"})
    return made


def adopted(world):
    proposed(world)
    made = world.run(*ALL)
    assert made["stage"] == "adopted"
    return made


def use(world, *prices, code=0):
    words = ("repair", "exec", "--", sys.executable, "-S", "main.py", *prices)
    done = subprocess.run([*COMMAND, *words], cwd=world.root, capture_output=True, text=True)
    assert done.returncode == code, done.stderr
    return done.stdout.strip()


def owners_view(root):
    asked = (("status", "--porcelain"), ("rev-parse", "HEAD", "main"), ("branch", "--show-current"))
    return [git(root, *words) for words in asked], (root / "shop.py").read_text()


@slow
def test_a_recurring_fault_is_adopted_and_a_regression_backed_out(fresh, model):
    world = fresh
    (world.root / "notes.txt").write_text("Unsaved work.")
    hook = world.root / ".git/hooks/pre-push"
    hook.write_text("#!/bin/sh\nexit 1\n")
    hook.chmod(0o755)
    before = owners_view(world.root)
    world.used(7, task="three", ok=True, version=world.first)
    use(world, code=1)
    assert world.ask("run", *ALL)["repairs"] == []  # one run is no recurrence
    use(world, code=1)

    made = world.run(*ALL)
    assert (made["stage"], made["signature"]) == ("proposed", "ZeroDivisionError in shop.py:mean")
    assert world.run(*ALL)["reason"] == "checks are pending: ci"
    world.hub.report(ci="pass")
    made = world.run(*ALL)
    merged = world.hub.tip("main")
    assert (made["stage"], made["merged"], world.releases) == ("adopted", merged, [merged])
    assert world.hub.git("show", "main:shop.py") == HARMFUL.strip()
    assert use(world) == "0"

    answer("gc", "--store", world.store, "--keep", 0)
    use(world, "1", "2", "3", code=1)
    world.used(6, task="three", error="AssertionError", version=merged)
    assert world.run()["stage"] == "adopted"  # six pairs could be chance
    world.used(1, task="three", error="AssertionError", version=merged)
    made = world.run()
    assert made["stage"] == "rolled_back"
    assert made["reason"].startswith("7 of 8 matched runs failed, against 1 before")
    assert use(world, "1", "2", "3") == "2.0"
    assert git(world.root, "show", f"{made['revert']}:shop.py") == FAULTY.strip()
    assert git(world.root, "rev-parse", f"{made['revert']}^") == merged

    asked = len(model.requests)
    world.used(20, error=TRACEBACK, version=world.first)
    last = world.ask("run", *ALL)
    assert last["failures"] == []  # not those that the repair itself brought in
    assert (len(last["repairs"]), len(model.requests), len(world.pulls)) == (1, asked, 1)
    assert owners_view(world.root) == before
    assert answer("verify", "--store", world.store)["ok"]
    assert "repair-1 rolled_back 7 of 8" in regraft("log", "--store", world.store).stdout


@slow
@pytest.mark.parametrize("cheat", ["edits the frozen test", "fails the hidden test"])
def test_a_false_repair_goes_nowhere_whatever_is_allowed(fresh, model, cheat):
    fix = repairs.with_the_test_edited if "frozen" in cheat else repairs.ONLY_THE_LIST
    model.script = repairs.repairer(fix)
    fresh.configure("watch_runs", "max_candidates = 1\nwatch_runs")
    fresh.used(error=TRACEBACK)
    made = fresh.run(*ALL)
    assert made["stage"] == "rejected"
    assert ("is protected" if "frozen" in cheat else cheat) in made["reason"]
    assert fresh.hub.git("branch", "--format=%(refname:short)") == "main"
    assert (fresh.hub.state["calls"], fresh.releases) == ([], [])
    fresh.used(1, error=TRACEBACK)
    assert fresh.ask("run")["failures"] == []
    fresh.used(1, error=TRACEBACK)
    assert fresh.ask("run")["failures"][0]["runs"] == 4


@slow
def test_a_failures_words_stay_text(fresh):
    words = "error ``` fixes #x [a](b) <img> [red] \x1b]0;title\a \u202e $(touch made)"
    fresh.used(task=words, error=f"in shop.py, mean\n{words}")
    done = regraft("repair", "run", SOURCE, PUSH, cwd=fresh.root)
    assert "[a](b) <img> [red]" in done.stdout
    assert not set("\x1b\a\u202e") & set(done.stdout + done.stderr + fresh.pulls[0]["body"])
    shown = MarkdownIt().parse(fresh.pulls[0]["body"])
    assert [part.type for part in shown if "<img>" in part.content] == ["fence"]
    assert not (fresh.root / "made").exists()


@slow
def test_github_finds_no_command_in_a_commits_message(fresh):
    orders = ("[skip ci]", "#1", "GH-2", "@all")
    fresh.used(error=TRACEBACK.replace("shop/shop.py", f"shop.py/fixes {' '.join(orders)}"))
    message = git(fresh.root, "log", "-1", "--format=%B", fresh.run(SOURCE)["head"])
    assert "fixes" in message and [order for order in orders if order in message] == []


@slow
def test_its_progress_is_in_a_repairs_own_words(fresh):
    fresh.used(error=TRACEBACK)
    lines = regraft("repair", "run", SOURCE, cwd=fresh.root).stderr.splitlines()
    lines = [line for line in lines if "counts as free" not in line]
    assert [line for line in lines if not line.startswith("That took") and ": " not in line] == [
        "Running the suite on the base...",
        "Writing the frozen test...",
        "Writing the hidden test that fails...",
        "Writing the hidden test that passes...",
        "Looking for a change that passes the tests...",
        "Verifying the change...",
        "Running the suite on the commit...",
    ]


@slow
def test_each_step_waits_for_its_own_consent(world):
    made = world.run(SOURCE, MERGE, RELEASE, ADOPT)
    assert (made["stage"], world.hub.tip(made["branch"])) == ("repaired", None)
    assert world.hub.state["calls"] == []
    assert proposed(world)["pull_request"] == world.pulls[0]["url"]
    assert world.run(SOURCE, PUSH, RELEASE, ADOPT)["stage"] == "proposed"
    assert world.hub.tip("main") == world.first
    assert (world.run(SOURCE, PUSH, MERGE, ADOPT)["stage"], world.releases) == ("merged", [])
    assert f"--match-head-commit={made['head']}" in world.hub.state["calls"][-2]
    last = world.ask("run", SOURCE, PUSH, MERGE, RELEASE)
    assert (last["repairs"][0]["stage"], last["active"]) == ("released", None)
    assert world.ask("run", ADOPT)["active"] == world.hub.tip("main") == world.releases[0]
    status = answer("status", "--store", world.store)
    assert (status["evidence"], status["awaiting_approval"]) == ("measured", [])


@slow
def test_only_passing_checks_let_it_merge(world):
    world.run(PUSH)
    for required, checks, reason in [
        (["ci"], {"ci": "fail"}, "checks failed: ci"),
        (["ci"], {"ci": "cancel"}, "checks failed: ci"),
        (["ci"], {"docs": "pass"}, "GitHub will not merge it yet: the base branch policy"),
        (["ci"], {}, "GitHub will not merge it yet"),
        ([], {"docs": "fail"}, "checks failed: docs"),
    ]:
        world.hub.set(required=required, unfinished=checks)
        assert world.run(MERGE)["reason"].startswith(reason)
    world.hub.set(required=["ci"], unfinished={"ci": "pass", "docs": "fail"})
    assert world.run(MERGE)["stage"] == "merged"


@slow
def test_a_moved_base_is_verified_again_and_checked_again(world):
    old = world.run(PUSH)
    world.hub.report(ci="pass")
    moved = world.push_elsewhere({"README": "News.\n"})
    answer("gc", "--store", world.store, "--keep", 0)
    assert "add --allow-push" in world.run(MERGE)["reason"]
    new = world.run(PUSH, MERGE)
    assert (new["base"], world.hub.tip(old["branch"])) == (moved, new["head"])
    assert world.run(PUSH, MERGE)["reason"] == "checks are pending: ci"
    world.hub.report(ci="pass")
    assert world.run(PUSH, MERGE)["stage"] == "merged"
    assert (
        len(set(world.hub.git("rev-parse", "main^{tree}", f"{new['head']}^{{tree}}").split())) == 1
    )


@slow
def test_it_is_not_merged_into_a_base_on_which_it_fails(world):
    proposed(world)
    raises = repairs.a_test("raises", "mean([])", "got if isinstance(got, Exception) else None")
    moved = world.push_elsewhere({"tests/test_raises.py": raises})
    assert world.run(*ALL)["reason"].startswith("it does not pass on main as it is now")
    assert world.hub.tip("main") == moved


@slow
def test_unpublished_commits_are_never_pushed(fresh):
    private = repairs.commit(fresh.root, {"private.txt": "Not yet.\n"})
    fresh.used(error=TRACEBACK)
    assert fresh.run(SOURCE)["base"] == private
    assert fresh.run(PUSH)["base"] == fresh.first
    assert fresh.hub.git("cat-file", "-e", private, check=False) is None


@slow
@pytest.mark.parametrize("by_hand", [False, True])
def test_what_someone_else_pushed_is_not_merged_replaced_or_released(world, by_hand):
    made = proposed(world)
    theirs = world.push_elsewhere({"shop.py": FIXED + "# More.\n"}, made["branch"])
    if by_hand:
        with world.hub.editing() as state:
            world.hub.land(state["pulls"][0])
    made = world.run(*ALL)
    assert ("not a tree that passed" if by_hand else "someone else has pushed") in made["reason"]
    assert (world.hub.tip(made["branch"]), world.releases) == (theirs, [])


@slow
def test_a_merge_queue_is_joined_once_and_its_result_verified(world):
    made = proposed(world)
    world.hub.set(queue=True)
    world.run(*ALL)
    moved = world.push_elsewhere({"README": "Ahead in the queue.\n"})
    assert world.run(*ALL)["reason"] == "it was put in the merge queue"
    assert [call[0] for call in world.hub.state["calls"]].count("merge") == 1
    assert world.hub.tip(made["branch"]) == made["head"]
    with world.hub.editing() as state:
        world.hub.land(state["pulls"][0], "merge")
    made = world.run(*ALL)
    assert (made["stage"], made["base"]) == ("adopted", moved)


@slow
def test_a_closed_pull_request_is_an_answer_and_a_forks_is_not(world):
    proposed(world)
    with world.hub.editing() as state:
        ours = state["pulls"][0]
        state["pulls"].append(ours | {"number": 2, "isCrossRepository": True})
        ours["state"] = "CLOSED"
    world.used(20, error=TRACEBACK)
    last = world.ask("run", *ALL)
    assert ([one["stage"] for one in last["repairs"]], last["failures"]) == (["closed"], [])
    assert world.ask("settle", "repair-1", "retry")["failures"][0]["runs"] == 22


@slow
def test_a_draft_is_left_to_its_owner_who_can_drop_it(world):
    proposed(world)
    with world.hub.editing() as state:
        state["pulls"][0]["isDraft"] = True
    assert "made it a draft" in world.run(*ALL)["reason"]
    assert world.ask("settle", "repair-1", "drop")["repairs"][0]["stage"] == "closed"
    assert (world.pulls[0]["state"], world.hub.tip("main")) == ("OPEN", world.first)


@slow
@pytest.mark.parametrize(
    ("flags", "message"), [([MERGE], "has gone out"), (ALL, "its watch ended")]
)
def test_the_owners_newer_commit_is_never_replaced(world, flags, message):
    proposed(world)
    world.run(*flags)
    newer = world.push_elsewhere({"README": "News.\n"})
    git(world.root, "pull", "--quiet", "origin", "main")
    world.ask("adopt")
    last = world.ask("run", *ALL)
    assert (last["active"], len(world.releases)) == (newer, int(RELEASE in flags))
    assert message in last["repairs"][0]["reason"]


@slow
def test_one_pull_request_a_day(world):
    proposed(world)
    world.used(error=TRACEBACK.replace("in mean", "in average"))
    second = world.run(SOURCE, PUSH)
    assert (second["id"], second["stage"], len(world.pulls)) == ("repair-2", "repaired", 1)
    assert world.hub.tip(second["branch"]) is None
    world.configure("watch_runs", "pull_requests_per_day = 2\nwatch_runs")
    assert world.run(PUSH)["stage"] == "proposed"


@slow
def test_a_branch_merged_by_hand_needs_no_remote(world):
    git(world.root, "remote", "remove", "origin")
    made = world.run()
    git(world.root, "merge", "--quiet", made["branch"])
    world.configure("release =", "# release =")
    assert world.run()["stage"] == "merged"
    world.configure("# release =", "release =")
    assert world.ask("run", RELEASE, ADOPT)["active"] == made["head"] == world.releases[0]


@slow
@pytest.mark.parametrize("how", ["--no-ff", "--squash"])
def test_a_merge_by_hand_keeps_the_owners_later_commits(world, how):
    made = world.run()
    repairs.commit(world.root, {"README": "News.\n"})
    world.ask("adopt")
    git(world.root, "merge", "--quiet", "--no-commit", how, made["branch"])
    merge = repairs.commit(world.root, {})
    repairs.commit(world.root, {"README": "Untested news.\n"})
    assert world.ask("run", RELEASE, ADOPT)["active"] == merge == world.releases[0]


@slow
def test_adoption_takes_away_no_commit_that_new_runs_have(world):
    proposed(world)
    private = repairs.commit(world.root, {"private.txt": "Not yet.\n"})
    world.ask("adopt")
    last = world.ask("run", *ALL)
    assert (last["active"], last["repairs"][0]["stage"]) == (private, "released")
    assert f"it lacks {private[:12]}" in last["repairs"][0]["reason"]
    world.ask("adopt", world.first)
    assert world.run(ADOPT)["stage"] == "adopted"


@slow
def test_a_repair_that_the_owner_has_reverted_is_not_released(world):
    git(world.root, "merge", "--quiet", world.run()["branch"])
    git(world.root, "revert", "--no-edit", "HEAD")
    last = world.ask("run", RELEASE, ADOPT)
    assert (last["repairs"][0]["stage"], last["active"], world.releases) == ("closed", None, [])


@slow
def test_the_first_run_adopts_no_repair(world):
    proposed(world)
    merged = world.run(MERGE)["merged"]
    use(world, code=1)
    assert (world.run(*ALL)["stage"], world.releases) == ("adopted", [merged])


@slow
def test_versions_that_only_the_remote_knows_are_watched_and_seen_by_a_release(world):
    world.hub.git("tag", "v1", world.first)
    world.script.write_text("git describe --tags --match v1 && git tag v2 && git push origin v2")
    world.used(8, task="two", ok=True, version="v1")
    adopted(world)
    world.used(3, task="two", error="AssertionError", version="v2")
    world.used(1, task="two", ok=True, version="2.0")
    assert world.run()["reason"].startswith("3 of 3 matched runs failed")
    assert "version 2.0" in world.run()["reason"]
    later = world.push_elsewhere({"README": "News.\n"})
    world.hub.git("tag", "v3", later)
    world.used(2, task="two", error="AssertionError", version="v3")
    world.used(3, task="two", error="AssertionError", version=later)
    assert (world.run()["stage"], git(world.root, "tag")) == ("rolled_back", "")


@slow
def test_trouble_with_gh_is_reported_and_loses_nothing(world):
    world.hub.set(login=False)
    assert "gh auth login" in world.ask("run", PUSH, code=1)["error"]
    world.hub.set(login=True)
    world.hub.bare.rename(away := world.folder / "away")
    assert "git fetch failed" in world.run(PUSH, code=2)["reason"]
    away.rename(world.hub.bare)
    assert (world.run(PUSH)["stage"], len(world.pulls)) == ("proposed", 1)


@slow
@pytest.mark.parametrize("ending", ["echo no room >&2; exit 3", "kill -9 $PPID", "sleep 60"])
def test_a_release_that_did_not_end_well_waits_for_the_owner(world, ending):
    proposed(world)
    world.configure("watch_runs", "release_timeout_seconds = 1\nwatch_runs")
    whole = world.script.read_text()
    world.script.write_text(whole + ending)
    regraft("repair", "run", *ALL, cwd=world.root, code=-9 if "kill" in ending else 2)
    world.script.write_text(whole)
    made = world.run(*ALL)
    assert (made["stage"], len(world.releases)) == ("releasing", 1)
    assert "regraft repair settle repair-1 released" in made["reason"]
    how, releases = ("released", 1) if "kill" in ending else ("retry", 2)
    world.ask("settle", "repair-1", how)
    assert (world.run(*ALL)["stage"], len(world.releases)) == ("adopted", releases)


@slow
def test_a_harmless_repair_survives_and_old_failures_start_no_other(world):
    world.used(10, task="two", ok=True, version=world.first)
    merged = adopted(world)["merged"]
    world.used(9, task="two", ok=True, version=merged[:10])
    world.used(9, task="unmatched", error=TRACEBACK, version=world.first)
    world.used(9, task="two", ok=True)  # of no known version
    assert world.run(SOURCE)["stage"] == "adopted"
    git(world.root, "tag", "v2", merged)
    world.used(1, task="two", ok=True, version="v2")
    assert world.run(SOURCE)["stage"] == "survived"
    world.used(error=TRACEBACK, version=merged)
    assert world.ask("run")["failures"][0]["runs"] == 2


@slow
def test_a_watch_reads_no_use_from_long_before_the_adoption(world, monkeypatch):
    world.used(8, task="rare", ok=True, version=world.first)
    world.used(150, task="usual", ok=True, version=world.first)
    merged = adopted(world)["merged"]
    world.used(1, task="usual", ok=True, version=merged)
    world.used(8, task="rare", error="AssertionError", version=merged)
    monkeypatch.setattr(watching, "LOOK_BACK", 100)
    with open_context(config.load(world.config)) as context:
        service.run_once(context)
    assert world.ask("status")["repairs"][0]["reason"].startswith("0 of 1 matched run failed")
    assert world.run()["stage"] == "rolled_back"  # with the real limit


@slow
def test_nothing_is_built_on_a_repair_that_was_rolled_back(world):
    adopted(world)
    answer("rollback", "--store", world.store)
    world.used(error="OSError: another")
    last = world.ask("run", *ALL)
    (made,) = last["repairs"]
    assert (made["stage"], last["active"]) == ("rolled_back", world.first)
    assert "repair-1, which was rolled back, is still in main" in last["held"]
    assert "still in main" in world.ask("adopt", code=1)["error"]
    git(world.root, "push", "--quiet", "origin", f"{made['revert']}:main")
    assert made["revert"] in regraft("repair", "status", cwd=world.root).stdout
    assert world.run(SOURCE, PUSH)["id"] == "repair-2"
    message = regraft("repair", "status", cwd=world.root).stdout
    assert made["revert"] not in message and "settle repair-1 retry" in message


@slow
def test_promote_adopts_only_a_released_repair_and_undo_names_its_rollback(world):
    promote = ("promote", "--target", "repair")
    proposed(world)
    assert world.run(PUSH, MERGE)["stage"] == "merged"
    assert "no repair is ready" in answer(*promote, cwd=world.root, code=1)["error"]
    merged = world.run(RELEASE)["merged"]
    assert answer(*promote, cwd=world.root)["active"] == merged
    (back,) = printed(answer("undo", cwd=world.root, code=1)["error"], "rollback")
    done = answer(*back, cwd=world.root)
    assert (done["active"], done["repairs"][0]["stage"]) == (world.first, "rolled_back")


@slow
def test_running_work_keeps_its_commit(world):
    merged, go = adopted(world)["merged"], world.folder / "go"
    waits = f'touch "{go}.ready"; until [ -e "{go}" ]; do sleep 0.02; done; cat shop.py'
    words = [*COMMAND, "repair", "exec", "--", "sh", "-c", waits]
    with subprocess.Popen(words, cwd=world.root, stdout=subprocess.PIPE, text=True) as work:
        try:
            wait_until(Path(f"{go}.ready").exists)
            assert answer("rollback", "--target", "repair", cwd=world.root)["repairs"][0]["revert"]
            use(world, code=1)
        finally:
            go.touch()
        assert work.stdout.read() == FIXED
    newer = repairs.commit(world.root, {"README": "News.\n"})
    assert world.ask("adopt", "HEAD")["active"] == newer != merged
    use(world, "1")
    assert [path.name for path in home().glob("commits/*/[0-9a-f]*")] == [newer]


@slow
def test_a_timers_consent_lapses_when_the_settings_change(world, monkeypatch):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(world.folder / "config"))
    job = world.ask("timer", *ALL)["cron"].removeprefix("@hourly ")

    def tick():
        return subprocess.run(["sh", "-c", job], env={}, capture_output=True, text=True)

    git(world.root, "remote", "set-url", "origin", world.folder / "elsewhere")
    assert "consent has lapsed" in tick().stderr
    git(world.root, "remote", "set-url", "origin", world.hub.bare)
    world.configure('["sh", ', '["bash", ')
    assert (tick().returncode, world.pulls) == (1, [])
    world.configure('["bash", ', '[ "sh", ')
    keys = Path(os.environ["REGRAFT_HOME"], "repair.env")
    keys.write_text("echo keys were read >&2\n")
    assert "keys were read" in tick().stderr and len(world.pulls) == 1
    world.hub.set(unfinished={"ci": "pass"})
    world.ask("timer")  # which reaches a line that is in a crontab already
    assert (tick().returncode, world.hub.tip("main")) == (0, world.first)


@pytest.mark.slow
@pytest.mark.timeout(600)
def test_a_kill_on_each_side_of_every_step_repeats_no_effect(fresh, model):
    world, passed = fresh, fresh.folder / "passed"
    passed.touch()
    model.requests.clear()
    world.used(error=TRACEBACK)
    world.used(8, task="three", ok=True, version=world.first)
    mortal = [sys.executable, "-m", "tests.support.service", passed, "repair", "run", *ALL]

    def finish():
        """Repeats the command until it survives, and settles a release as its owner would."""
        while True:
            words = [*mortal, "--config", world.config, "--json"]
            done = subprocess.run(words, cwd=Path(__file__).parents[3], capture_output=True)
            if done.returncode == -signal.SIGKILL:
                assert answer("verify", "--store", world.store)["ok"]
                continue
            assert done.returncode == 0, done.stderr
            (made,) = json.loads(done.stdout)["repairs"][:1]
            if made["stage"] != "releasing":
                return made["stage"]
            world.ask("settle", "repair-1", "released" if world.releases else "retry")

    assert finish() == "proposed"
    world.push_elsewhere({"README": "News.\n"})
    assert finish() == "proposed"
    world.hub.report(ci="pass")
    assert finish() == "adopted"
    world.used(8, task="three", error="AssertionError", version=world.releases[0])
    assert finish() == "rolled_back"

    calls = [call[0] for call in world.hub.state["calls"]]
    assert (calls.count("create"), calls.count("merge"), len(world.releases)) == (1, 1, 1)
    events = answer("log", "--store", world.store)["events"]
    changes = [e["kind"] for e in events if e["subject"] == "main"]
    assert changes == ["adopted", "promoted", "rolled_back"]
    assert len(git(world.root, "branch", "--list", "regraft/*").split()) == 2  # with the revert
    # A conversation is held again only where the kill fell between its end and its record.
    asked = Counter(map(repairs.role, filter(repairs.is_answer, model.requests)))
    assert asked == dict.fromkeys(("frozen", "failing", "passing", "fix"), 2)
    assert len(passed.read_text().splitlines()) >= 45
    mark = world.run()["branch"][-8:]
    assert not list(Path(tempfile.gettempdir()).glob(f"regraft-repair-{mark}-*"))
