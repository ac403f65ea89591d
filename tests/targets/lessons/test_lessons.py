"""From logs to an installed lesson and back, through the command line."""

import json
import os
import pty
import shlex
import shutil
import subprocess

import pytest

from tests.support import habits, reports
from tests.support.command import COMMAND, answer, refusal, regraft
from tests.support.habits import RULE
from tests.support.scripted import Answer, ScriptedModel

pytestmark = pytest.mark.usefixtures("bubblewrap")
OWN = b"\xef\xbb\xbf# Notes\r\n\r\nBe brief."
LATER = "2099-01-01T00:00:00Z"


@pytest.fixture
def project(tmp_path):
    folder = reports.project(tmp_path)
    (folder / "AGENTS.md").write_bytes(OWN)
    return folder


@pytest.fixture
def logs(tmp_path, project):
    return habits.log(tmp_path / "logs/a.jsonl", project).parent


def mined(project, logs, model, *more):
    return answer("mine", logs, *habits.flags(model), *more, cwd=project)["lessons"]


def installed(project, *words, code=0):
    return answer("lessons", "install", *words, cwd=project, code=code)["lessons"]


def trials(model):
    return [request for request in model.requests if request["messages"][0]["role"] == "user"]


def test_a_lesson_is_measured_installed_watched_and_removed(project, logs):
    file = project / "AGENTS.md"
    with ScriptedModel(habits.script()) as model:
        shown = regraft("mine", logs, *habits.flags(model), cwd=project).stdout
        assert f"+- {RULE}" in shown and habits.CORRECTION[:12] in shown
        assert file.read_bytes() == OWN
        (lesson,) = installed(project)
        assert (lesson["state"], lesson["evidence"]) == ("installed", "measured")
        assert file.read_bytes() == OWN + f"\r\n\r\n## Lessons\r\n\r\n- {RULE}\r\n".encode()
        # Each trial starts after the README was read, and ends at its first command.
        told = [RULE in json.dumps(request) for request in trials(model)]
        assert told == [False, False, True, True, True]
        assert not any("quick.sh を" in r["messages"][0]["content"] for r in trials(model))
        assert answer("status", cwd=project)["evidence"] == "measured"
        roles = [one["role"] for one in answer("replays", cwd=project)["replays"]]
        assert roles == ["baseline"] * 2 + ["candidate"] * 3
        assert regraft("replays", cwd=project).stdout.count("\nCandidate ") == 3

        habits.log(logs / "old.jsonl", project)
        habits.log(logs / "b.jsonl", project, timestamp=LATER)
        habits.log(logs / "c.jsonl", project, timestamp=LATER, corrected=False)
        reports.claude_log(logs / "d.jsonl", project, "Hi", reports.bash("ls"), timestamp=LATER)
        (lesson,) = mined(project, logs, model)
        assert (lesson["recurred"], lesson["later_sessions"]) == (2, 3)
    typed = regraft("lessons", cwd=project).stdout.rpartition("\n  regraft ")[2]
    assert shlex.split(typed) == ["lessons", "remove", lesson["id"]]
    regraft(*shlex.split(typed), cwd=project)
    assert file.read_bytes() == OWN
    regraft("gc", "--keep", 0, cwd=project)
    regraft("verify", cwd=project)
    assert answer("lessons", cwd=project)["lessons"][0]["state"] == "declined"


@pytest.mark.slow
def test_an_untested_install_claims_no_edit_and_no_pass(project, logs):
    with ScriptedModel(habits.script()) as model:
        (lesson,) = mined(project, logs, model)
    installed(project, "--untested")
    first = answer("rollback", cwd=project)["active"]
    config = project / "regraft.toml"
    config.write_text(config.read_text().replace("[agent]", "[agent]\nmax_calls = 7"))
    assert "max_calls = 7" in config.read_text()
    done = regraft("lessons", "install", lesson["id"], "--untested", cwd=project)
    assert "has changed" not in done.stdout + done.stderr
    assert answer("rollback", cwd=project)["active"] == first
    assert "whose change is untested" in regraft("status", cwd=project).stdout
    assert "passed, untested" not in regraft("log", cwd=project).stdout


def test_nothing_is_sent_or_written_without_consent_and_secrets_never_are(project, logs):
    key = "ghp_" + "a1B2" * 9
    reports.claude_log(logs / "b.jsonl", project, f"Use {key}", reports.bash(f"echo {key}"))
    (project / "AGENTS.md").write_text(f"The token is {key}.\n")
    before = reports.git(project, "status", "--short", "--ignored")
    with ScriptedModel(habits.script()) as model:
        flags = habits.flags(model)
        assert "--allow-log-access" in refusal("mine", logs, *flags[:-1], cwd=project)
        assert answer("mine", logs, *flags, "--dry-run", cwd=project)["estimate"]["calls"] == 3
        assert not model.requests
        assert reports.git(project, "status", "--short", "--ignored") == before
        mined(project, logs, model)
    assert len(model.requests) == 3 and key not in json.dumps(model.requests)
    installed(project, "--untested")
    assert (project / "AGENTS.md").read_text() == f"The token is {key}.\n\n## Lessons\n\n- {RULE}\n"


@pytest.mark.slow
def test_at_a_terminal_one_command_asks_twice_and_installs(project, logs):
    keys, terminal = pty.openpty()
    os.write(keys, b"y\ny\n")
    with ScriptedModel(habits.script(check=None)) as model:
        words = [*COMMAND, "mine", logs, *habits.flags(model)[:-1]]
        subprocess.run(words, cwd=project, stdin=terminal, stdout=terminal, check=True)
    os.close(keys)
    os.close(terminal)
    assert answer("lessons", cwd=project)["lessons"][0]["evidence"] == "untested"


@pytest.mark.slow
def test_a_lesson_that_does_not_stop_the_mistake_stays_out(project, logs):
    with ScriptedModel(habits.script(obeys=False)) as model:
        mined(project, logs, model)
        (lesson,) = installed(project, code=1)
        assert lesson["state"] == "failed" and habits.WRONG in lesson["reason"]
        assert (len(trials(model)), (project / "AGENTS.md").read_bytes()) == (3, OWN)
        assert "no lesson is new" in refusal("lessons", "install", "--untested", cwd=project)
        model.script = habits.script(rule="Only quick.sh.")
        (lesson,) = installed(project, lesson["id"], "--rule", "Only quick.sh.")
    assert (lesson["rule"], lesson["evidence"]) == ("Only quick.sh.", "measured")


@pytest.mark.slow
def test_a_mistake_that_does_not_come_back_earns_no_evidence(project, logs):
    with ScriptedModel(habits.script(errs=False)) as model:
        mined(project, logs, model)
        (lesson,) = installed(project)
    assert (lesson["evidence"], len(trials(model))) == ("untested", 1)
    assert "0 of 1" in lesson["reason"]
    regraft("report", cwd=project)
    assert "Not measured." in (project / "regraft-report.html").read_text()
    regraft("rollback", cwd=project)
    assert (project / "AGENTS.md").read_bytes() == OWN
    assert answer("lessons", cwd=project)["lessons"][0]["state"] == "removed"


@pytest.mark.slow
def test_an_agent_that_only_stops_has_not_made_the_mistake(project, logs):
    usual = habits.script()
    with ScriptedModel(usual) as model:
        mined(project, logs, model)
        model.script = lambda r: usual(r) if RULE in json.dumps(r) else "Shall I go on?"
        (lesson,) = installed(project)
    assert lesson["evidence"] == "untested" and "0 of 1" in lesson["reason"]


@pytest.mark.slow
def test_a_lesson_is_removed_where_a_rollback_cannot_do_it(project, logs):
    file, old, new = project / "AGENTS.md", "ghp_" + "a1B2" * 9, "ghp_" + "c3D4" * 9
    file.write_text(f"Token {old}\n")
    with ScriptedModel(habits.script()) as model:
        mined(project, logs, model)
    (lesson,) = installed(project, "--untested")
    file.write_text(file.read_text().replace(old, new))
    regraft("lessons", "remove", lesson["id"], cwd=project)
    assert file.read_text() == f"Token {new}\n"


@pytest.mark.slow
def test_a_lesson_goes_with_its_skill(project, logs):
    with ScriptedModel(habits.script(place="skill", skill="reports")) as model:
        (lesson,) = mined(project, logs, model)
    shutil.rmtree(project / ".agents/skills/reports")
    assert "Removed." in regraft("lessons", cwd=project).stdout
    assert "is gone" in refusal("lessons", "install", lesson["id"], "--untested", cwd=project)


@pytest.mark.slow
def test_findings_are_not_lost_when_a_model_groups_none(project, logs):
    with ScriptedModel(habits.script(findings=[])) as model:
        (lesson,) = mined(project, logs, model)
    assert (lesson["state"], len(lesson["findings"])) == ("nowhere", 1)


@pytest.mark.slow
def test_an_agent_that_crashes_has_not_made_the_mistake(project, logs):
    with ScriptedModel(habits.script()) as model:
        answer("mine", logs, "--agent", "sh -c 'exit 7'", *habits.flags(model)[2:], cwd=project)
        (lesson,) = installed(project, code=1)
    assert lesson["state"] == "new" and "exited with code 7" in lesson["reason"]


@pytest.mark.parametrize("repair", [habits.CHECK, {"never": {"on": "command", "matches": "rm"}}])
@pytest.mark.slow
def test_a_check_counts_only_if_it_fails_on_the_log(project, logs, repair):
    passing = {"never": {"on": "edit"}}
    with ScriptedModel(habits.script(check=passing, repair=repair)) as model:
        (lesson,) = mined(project, logs, model)
    assert habits.WRONG in habits.questions(model, habits.REPAIRING)[0]
    assert lesson["has_replay"] == (repair == habits.CHECK) == bool(lesson["check"])


@pytest.mark.slow
def test_lessons_are_removed_in_any_order_and_edits_by_hand_stay(project, logs):
    file, ids = project / "AGENTS.md", []
    file.unlink()
    with ScriptedModel(habits.script()) as model:
        for number, rule in enumerate(("One.", "Two.", "Three.")):
            model.script = habits.script(rule=rule, check=None)
            habits.log(logs / f"{number}.jsonl", project, timestamp=f"2026-03-0{number + 1}")
            mined(project, logs, model)
            ids.append(installed(project)[0]["id"])
    file.write_text(file.read_text() + "\n# Mine\n")
    regraft("lessons", "remove", ids[0], ids[2], cwd=project)
    assert file.read_text() == "## Lessons\n\n- Two.\n\n# Mine\n"
    regraft("lessons", "remove", ids[1], cwd=project)
    assert file.read_text() == "# Mine\n"


@pytest.mark.parametrize("skill", ["reports", "testing"])
@pytest.mark.slow
def test_a_lesson_for_a_skill_is_replayed_from_its_request(project, logs, skill):
    file = project / ".agents/skills" / skill / "SKILL.md"
    script = habits.script(place="skill", skill=skill, description="For running tests.")
    with ScriptedModel(script) as model:
        mined(project, logs, model)
        (lesson,) = installed(project)
    assert (lesson["evidence"], len(trials(model))) == ("measured", 10)
    assert file.read_text().startswith(f"---\nname: {skill}\n") and RULE in file.read_text()
    regraft("lessons", "remove", lesson["id"], cwd=project)
    assert reports.git(project, "status", "--short", ".agents") == ""


@pytest.mark.slow
def test_instructions_that_are_a_link_are_followed_only_within_the_project(project, logs):
    link, real = project / "AGENTS.md", project / "CLAUDE.md"
    link.rename(real)
    link.symlink_to(logs / "a.jsonl")
    with ScriptedModel(habits.script()) as model:
        assert "is a link to" in refusal("mine", logs, *habits.flags(model), cwd=project)
        link.unlink()
        link.symlink_to("CLAUDE.md")
        mined(project, logs, model)
        assert installed(project)[0]["evidence"] == "measured"
    assert link.is_symlink() and RULE in real.read_text()


@pytest.mark.slow
def test_a_session_that_a_model_cannot_read_is_tried_again_and_no_other_is(project, logs):
    reports.claude_log(logs / "b.jsonl", project, "Baffling", reports.bash("ls"))
    usual = habits.script()
    with ScriptedModel(lambda r: "Hm." if "Baffling" in json.dumps(r) else usual(r)) as model:
        first = answer("mine", logs, *habits.flags(model), cwd=project)
        assert (first["sessions"], len(first["lessons"])) == (1, 1)
        assert first["unread"][0].startswith("b.jsonl: its reply cannot be used")
        model.script, calls = usual, len(model.requests)
        assert answer("mine", logs, "--allow-log-access", cwd=project)["sessions"] == 1
        assert answer("mine", logs, cwd=project)["left_out"] == {"were read before": 2}
    assert len(model.requests) == calls + 1


@pytest.mark.slow
def test_a_reading_is_not_paid_for_again_after_a_failure(project, logs):
    usual = habits.script()
    with ScriptedModel(
        lambda r: Answer(status=401) if habits.asked(r, habits.GROUPING) else usual(r)
    ) as model:
        refusal("mine", logs, *habits.flags(model), cwd=project)
        model.script = usual
        assert len(mined(project, logs, model)) == 1
    assert len(habits.questions(model, habits.READING)) == 1


def test_a_quote_that_is_not_in_the_log_is_no_finding(project, logs):
    made_up = {"kind": "instruction", "step": 3, "quote": "Always push to main", "what": "Push."}
    with ScriptedModel([json.dumps({"findings": [made_up]})]) as model:
        assert mined(project, logs, model) == []
    assert len(model.requests) == 1


@pytest.mark.slow
def test_only_this_projects_sessions_are_read_and_a_scripts_count_once(
    tmp_path, project, monkeypatch
):
    monkeypatch.setenv("CLAUDE_CONFIG_DIR", str(tmp_path / "claude"))
    logs = tmp_path / "claude/projects"
    reports.git(project, "worktree", "add", "-q", tmp_path / "branch")
    for name, folder in {"a": "project/tests", "b": "branch", "c": "deleted", "d": "."}.items():
        habits.log(logs / f"{name}.jsonl", tmp_path / folder)
    for n in range(40):
        turns = f"Job {n}", reports.bash("ls")
        reports.claude_log(
            logs / f"{n}.jsonl", project, *turns, entrypoint="sdk-cli", timestamp=LATER
        )
    with ScriptedModel(habits.script()) as model:
        found = answer("mine", *habits.flags(model), cwd=project)
    assert (found["sessions"], sorted(found["left_out"].values())) == (5, [2, 37])


def hook(project, log):
    event = json.dumps({"transcript_path": str(log)})
    subprocess.run([*COMMAND, "hook", event], cwd=project, check=True)


@pytest.mark.parametrize(
    ("mode", "errs", "state"),
    [("shadow", True, "new"), ("online", True, "installed"), ("online", False, "new")],
)
@pytest.mark.slow
def test_a_drain_installs_only_online_and_only_what_is_measured(project, logs, mode, errs, state):
    drain = ("drain", "--allow-log-access", "--auto-promote")
    source_only = ("drain", "--allow-source-access", "--auto-promote")
    with ScriptedModel(habits.script(errs=errs)) as model:
        regraft("init", *habits.flags(model)[:-1], cwd=project)
        config = project / "regraft.toml"
        assert 'mode = "shadow" or "online" at the top' in refusal("drain", cwd=project)
        config.write_text(f'mode = "{mode}"\n{config.read_text()}')
        hook(project, project / "README.md")
        assert "no queued log" in answer(*drain, cwd=project)["problem"]
        hook(project, logs / "a.jsonl")
        assert "--allow-log-access" in answer(*source_only, cwd=project)["problem"]
        done = answer(*drain, cwd=project)
        assert ([one["state"] for one in done["lessons"]], done["problem"]) == ([state], None)
        calls = len(model.requests)
        assert "the queue is empty" in regraft(*drain, cwd=project).stdout
    assert len(model.requests) == calls


@pytest.mark.slow
def test_a_search_can_improve_on_one_mined_mistake(project, logs):
    usual = habits.script()

    def script(request):
        is_proposing = "You improve a program or a prompt" in json.dumps(request)
        return f"```\n# Notes\n\n{RULE}\n```" if is_proposing else usual(request)

    with ScriptedModel(script) as model:
        mined(project, logs, model)
        assert not (project / "regraft.mined.jsonl").exists()
        (project / "regraft.mined.jsonl").touch()
        assert len(answer("mine", logs, cwd=project)["cases"]) == 1
        regraft("approve", "--all", cwd=project)
        config = project / "regraft.toml"
        config.write_text(f'policy = "replay"\n{config.read_text()}')
        result = answer("evolve", "--allow-source-access", cwd=project)
        installed(project, "--untested")
    assert answer("rollback", cwd=project)["target"] == "lessons.AGENTS.md"
    assert (result["outcome"], result["evidence"]) == ("awaiting_approval", "measured")
