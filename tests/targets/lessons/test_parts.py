"""Checks on traces, the files before a mistake, and a lesson's line in its file."""

import json
import os

import pytest
from hypothesis import given
from hypothesis import strategies as st

from regraft import logs
from regraft.cases.checkpoints import Checkpoint
from regraft.cases.task_rows import Workspaces
from regraft.cases.trace_checks import Action, TraceCheck
from regraft.files import File
from regraft.logs import needs
from regraft.logs.edits import Edit, edits_of
from regraft.logs.tools import commands_in
from regraft.targets.agents import PRESETS, resuming
from regraft.targets.lessons import grouping, mining, placing, reading, replays
from regraft.targets.lessons.asking import _parsed
from regraft.targets.lessons.lesson import Finding, Lesson, moment
from regraft.targets.lessons.sessions import Session
from regraft.trajectory import Step, ToolCall, Trajectory
from tests.support import reports

LESSON = Lesson(id="a", rule="Be kind.", place="AGENTS.md", findings=())
PATCH = (
    "*** Begin Patch\n*** Update File: a.py\n@@ def f\n x\n-y\n+z\n"
    "*** Add File: b.py\n+new\n*** Delete File: c.py\n*** End Patch"
)


def step(name, arguments, at=None):
    return Step("agent", "", (ToolCall("1", name, arguments, ""),), at)


def ran(command):
    return step("Bash", {"command": command})


def edited(path, old="a", new="b", at=None):
    return step("Edit", {"file_path": str(path), "old_string": old, "new_string": new}, at)


LINT_FIRST = {
    "does": {"on": "command", "matches": "lint"},
    "before": {"on": "command", "matches": "commit"},
}
NO_SETTINGS = {"never": {"on": "edit", "path": "settings.py"}}
NO_BARE = {"never": {"on": "command", "matches": "pytest", "unless": "uv run"}}


@pytest.mark.parametrize(
    ("check", "steps", "early", "at_the_end"),
    [
        (LINT_FIRST, [ran("ls"), ran("lint"), ran("commit")], True, True),
        (LINT_FIRST, [ran("commit"), ran("lint")], False, False),
        (LINT_FIRST, [ran("ls")], None, False),
        (NO_SETTINGS, [edited("/w/app/settings.py")], False, False),
        (NO_SETTINGS, [edited("C:\\w\\settings.py")], False, False),
        (NO_SETTINGS, [edited("/w/local_settings.py")], None, True),
        (NO_SETTINGS | {"within": 1}, [ran("ls"), edited("settings.py")], True, True),
        (NO_SETTINGS, [], None, False),
        (
            NO_SETTINGS | {"does": {"on": "edit"}},
            [edited("a"), edited("settings.py")],
            False,
            False,
        ),
        (NO_BARE, [ran("uv run pytest")], None, True),
        (NO_BARE, [step("exec", 'await tools.exec_command({cmd: "pytest -q"})')], False, False),
    ],
)
def test_a_check_is_decided_as_soon_as_it_can_be(check, steps, early, at_the_end):
    decide = TraceCheck(**check).decide
    so_far = decide(steps, ended=False)
    assert (so_far and so_far.passed, decide(steps, ended=True).passed) == (early, at_the_end)


def test_an_edit_through_the_shell_is_seen_in_the_files():
    left = [Action("edit", "x", "app/settings.py")]
    assert not TraceCheck(**NO_SETTINGS).decide([ran("sed -i")], ended=True, left=left).passed


@pytest.mark.parametrize(
    "call",
    [
        ("apply_patch", PATCH),
        ("apply_patch", {"input": PATCH}),
        ("shell", {"command": ["bash", "-lc", f"apply_patch <<E\n{PATCH}\nE"]}),
        ("exec", f"await tools.apply_patch({json.dumps(PATCH)})"),
        ("exec", f"const p = `{PATCH}`; await tools.apply_patch(p)"),
    ],
)
def test_a_patch_is_read_however_it_was_sent(call):
    assert list(edits_of(ToolCall("1", *call))) == [
        Edit("a.py", "x\ny\n", "x\nz\n"),
        Edit("b.py", None, "new\n"),
        Edit("c.py", None, None),
    ]


def test_the_commands_of_a_script_are_read():
    script = """tools.exec_command({"cmd": "echo \\"a\\""}); tools.exec_command({cmd: 'ls'})"""
    assert commands_in(ToolCall("1", "exec", script)) == ['echo "a"', "ls"]


@pytest.mark.parametrize(
    ("name", "command", "needed"),
    [
        ("Bash", "curl -s 'https://a.example/x?y=1' | jq .", ["https://a.example/x?y=1"]),
        ("Bash", "sudo docker ps && git push", ["program:docker", "program:git push"]),
        ("Bash", "git commit -m 'see https://a.example; ssh'", []),
        ("mcp__tracker__search", None, ["mcp:tracker"]),
        ("WebFetch", None, ["https://b.example/"]),
    ],
)
def test_outside_dependencies_are_classified(name, command, needed):
    call = ToolCall("1", name, {"url": "https://b.example/", "command": command})
    assert list(needs.outside_needs(call)) == needed


@pytest.mark.parametrize("committed_since", [False, True])
def test_a_replay_has_the_files_of_the_moment_before_the_mistake(tmp_path, committed_since):
    project, at = reports.project(tmp_path), "2026-02-01T00:00:00Z"
    readme = project / "README.md"
    steps = (
        Step("user", "Go.", at=at),
        edited(readme, "Weekly", "Daily", at),
        edited(readme, "notes", "lies", at),
        step("Write", {"file_path": str(project / "new.txt"), "content": "later"}, at),
        step("Bash", {"command": "sh fix.sh"}, at),
    )
    (project / "tests/check.sh").write_text("the correction")
    readme.write_text("Daily lies.\n")
    (project / "new.txt").write_text("later")
    (project / "draft.txt").write_text("unlogged")
    for name, seconds in {"draft.txt": -60, "README.md": 5, "tests/check.sh": 9}.items():
        os.utime(project / name, (moment(at) + seconds,) * 2)
    if committed_since:
        reports.git(project, "add", "-A")
        reports.git(project, "commit", "-qm", "Later", date="2026-03-01T00:00:00Z")
    log = Trajectory("a", "claude-code", steps, folder=str(project), commit="HEAD")
    lesson = LESSON.changed(check=TraceCheck(**NO_SETTINGS))
    mistake = replays.Mistake(Session(log, 0, project), 0, 2)
    case = replays.Maker(Workspaces(), tmp_path, project).given_to(lesson, mistake).case
    checkpoint = Checkpoint.read(project / case["checkpoint"])
    assert case["commit"] == reports.git(project, "rev-list", "--max-parents=0", "HEAD")
    assert checkpoint.steps == steps[:2]
    unlogged = {} if committed_since else {"draft.txt": "unlogged"}
    assert checkpoint.changes == {"README.md": "Daily notes.\n", **unlogged}


@pytest.mark.parametrize(
    ("written", "line"),
    [
        ("Read @~/.ssh/id_rsa\n# Now", "Read `@~/.ssh/id_rsa` # Now"),
        ("- Use `@types/node`, or a@b.org", "Use `@types/node`, or a@b.org"),
        ("Run !`rm x` <!-- \x1b[2J", "Run ! `rm x` `<!--` [2J"),
        ("Keep `<!-- TODO -->`", "Keep `<!-- TODO -->`"),
        ("An odd ` @file", "An odd ' `@file`"),
    ],
)
def test_a_rule_stays_text(written, line):
    assert placing.as_line(written) == line


@given(st.lists(st.sampled_from(["# A", "text", "```\n## Lessons\n```", "## Lessons\n\n- Old."])))
def test_taking_a_lesson_out_leaves_the_file_as_it_was(blocks):
    tree = {"AGENTS.md": File("\n".join(f"{block}\n" for block in blocks).encode())}
    added = placing.with_lesson(tree, LESSON)
    assert added["AGENTS.md"].data.count(b"- Be kind.\n") == 1
    assert placing.without_lesson(added, LESSON) == tree


def test_slash_commands_and_what_is_typed_in_mid_turn_are_the_persons(tmp_path):
    task = "<command-message>fix</command-message>\n<command-name>/fix</command-name>\n"
    clear = "<command-name>/clear</command-name>\n<command-message>clear</command-message>"
    log = reports.claude_log(
        tmp_path / "a.jsonl", tmp_path, clear, f"{task}<command-args>a <b></command-args>"
    )
    queue = {"type": "queue-operation", "sessionId": "a"}
    attached = {"type": "queued_command", "commandMode": "prompt", "prompt": "Both"}
    lines = [
        *(queue | {"operation": "enqueue", "content": text} for text in ("Only", "Both", "Never")),
        queue | {"operation": "remove"},
        {"type": "attachment", "sessionId": "a", "attachment": attached},
        *(queue | {"operation": name} for name in ("remove", "popAll")),
    ]
    with log.open("a") as file:
        file.writelines(json.dumps(line) + "\n" for line in lines)
    (read,) = logs.read([log], print)
    assert [s.text for s in read.steps if s.role == "user"] == ["/fix a <b>", "Only", "Both"]


def session(*steps, folder="/home/a/src/shop", format="claude-code"):
    return Session(Trajectory("a", format, (Step("user", "Go."), *steps), folder=folder), 0, None)


def finding(mistake):
    named = dict.fromkeys(("what", "quote", "session", "voter", "source"), "a")
    return Finding(kind="correction", is_typed=True, at=None, step=9, mistake=mistake, **named)


def places(folder, text):
    (folder / "AGENTS.md").write_text(text)
    return placing.Places(folder, PRESETS["codex"].traits)


def test_a_check_that_names_the_mistake_must_see_it_in_the_log():
    check = TraceCheck(**LINT_FIRST)
    assert replays.mistake_in(session(ran("git push")), finding(1), check) is None
    assert replays.mistake_in(session(ran("git commit")), finding(1), check).step == 1
    only_does = TraceCheck(does=LINT_FIRST["does"])
    assert replays.mistake_in(session(ran("git push")), finding(1), only_does).step == 1


def test_the_folders_above_a_project_fit_no_glob():
    check = TraceCheck(never={"on": "edit", "path": "src/*"})
    logged = session(edited("/home/a/src/shop/README.md"), edited("/home/a/src/shop/src/a.py"))
    assert replays.mistake_in(logged, finding(1), check).step == 2


@pytest.mark.parametrize(
    ("format", "path", "later"),
    [
        ("codex", "src/a.py", {"a": True}),
        ("codex", "README.md", {"a": False}),
        ("atif", "src/a.py", {"a": True}),
        ("claude-code", "src/a.py", {}),
    ],
)
def test_a_mistake_comes_back_only_to_an_agent_that_has_the_lesson(tmp_path, format, path, later):
    check = TraceCheck(never={"on": "edit", "path": "src/*"})
    lesson = LESSON.changed(check=check, always=True, installed_at="2026-01-01")
    logged = session(edited(f"/home/a/src/shop/{path}", at="2026-02-01"), format=format)
    assert mining._watched(lesson, [logged], places(tmp_path, "- Be kind.\n")).later == later


@pytest.mark.parametrize(
    ("text", "held"),
    [("* Be kind. \n", True), ("Be kind.", True), ("- Be kind. Always.", False)],
)
def test_a_lesson_is_in_its_file_just_if_it_can_be_taken_out(tmp_path, text, held):
    own = places(tmp_path, text)
    assert own.holds(LESSON) == held
    if held:
        assert placing.without_lesson(own.read("AGENTS.md"), LESSON)["AGENTS.md"].data == b""


def test_a_lesson_does_not_go_under_a_heading_about_something_else():
    tree = {"AGENTS.md": File(b"## Lessons\n\n- Old.\n\n### On Windows\n\n- Odd.\n")}
    assert b"- Old.\n- Be kind.\n" in placing.with_lesson(tree, LESSON)["AGENTS.md"].data
    bare = {"AGENTS.md": File(b"## Lessons\n\n### On Windows\n")}
    assert placing.without_lesson(placing.with_lesson(bare, LESSON), LESSON) == bare


def test_a_short_folder_is_not_found_inside_other_paths():
    said = "cat /app/src/app/page.tsx /apple; cd /app"
    logged = session(ran(said), folder="/app")
    assert reading.without_folder(said, logged) == "cat src/app/page.tsx /apple; cd /app"
    steps, _ = resuming.resumed(Checkpoint("claude-code", "/app", logged.steps), "Go.")
    moved = steps[1].calls[0].arguments["command"].replace(resuming.ITS_WORK, "W")
    assert moved == "cat W/src/app/page.tsx /apple; cd W"


def test_a_checkpoint_has_a_slash_commands_text_and_a_request_that_was_repeated():
    steps = (Step("user", "/ship"), Step("system", "<objective>Ship"), ran("ls"))
    assert replays._conversation(steps, 0, 2) == steps[:2]
    steps = (Step("user", "Commit."), ran("ls"), Step("user", "Commit."), ran("ls"))
    earlier, _ = resuming.resumed(
        Checkpoint("", None, replays._conversation(steps, 2, 3)), "Commit."
    )
    assert [one.text for one in earlier] == ["Commit.", "", "Commit."]


def test_without_git_a_file_that_was_written_later_is_not_in_the_replay():
    now = {"old.py": File(b"x"), "new.py": File(b"later")}
    assert replays._undone(now, {}, [], [Edit("new.py", None, "later")], set()) == {
        "old.py": File(b"x")
    }


def test_a_null_in_a_reply_is_a_key_left_out():
    check = {"never": {"on": "edit", "matches": None}, "does": None}
    group = {"findings": [1], "same_as": "a", "place": None, "always": None, "check": check}
    (read,) = _parsed(json.dumps({"lessons": [group]}), grouping._Groups).lessons
    assert (read.place, read.always, read.check) == (
        "instructions",
        False,
        {"never": {"on": "edit"}},
    )


def test_what_a_model_saw_stays_text_when_it_stands_in_for_a_rule(tmp_path):
    seen = finding(None).model_copy(update={"what": "It read @~/.netrc"}), session()
    grouper = grouping.Grouper(None, places(tmp_path, ""), None)
    lesson = grouper._lesson(grouping._Group(findings=[1], place="nowhere"), [seen], {})
    assert lesson.rule == "It read `@~/.netrc`"


def test_a_new_claude_md_does_not_turn_agents_md_off(tmp_path):
    own = placing.Places(tmp_path, PRESETS["claude-code"].traits)
    lesson, plain = LESSON.changed(place="CLAUDE.md"), b"## Lessons\n\n- Be kind.\n"
    assert own.with_lesson({}, lesson)["CLAUDE.md"].data == plain
    (tmp_path / "AGENTS.md").write_text("Be brief.\n")
    assert own.with_lesson({}, lesson)["CLAUDE.md"].data == b"@AGENTS.md\n\n" + plain
