import json

import pytest

from regraft.logs.tools import command_of
from tests.logs.made_up import call, codex_turn, counts, line, message, read, said, save, tokens

META = line("session_meta", id="first", cwd="/shop", git={"commit_hash": "abc123"})


def test_messages_and_counts_that_appear_twice_are_read_once(tmp_path):
    [found] = read(save(tmp_path / "log", [META, *codex_turn(1), *codex_turn(2)]))
    assert (found.id, found.format, found.folder, found.commit) == (
        "first",
        "codex",
        "/shop",
        "abc123",
    )
    assert [(s.role, s.text) for s in found.steps] == [("user", "go on"), ("agent", "On it.")] * 2
    assert [(s.model, s.cached_tokens) for s in found.steps[1::2]] == [("a-model", 60)] * 2
    assert (counts(found), found.skipped) == ((2, 200, 14), {})


@pytest.mark.parametrize(("totals", "replies"), [((1, 4), 4), ((1, 2, 3, 1, 2), 5)])
def test_counts_survive_a_lost_line_and_a_restart(tmp_path, totals, replies):
    [found] = read(save(tmp_path / "log", [META, *map(tokens, totals)]))
    assert counts(found) == (0, 100 * replies, 7 * replies)


def test_a_message_that_codex_says_no_person_wrote_is_system(tmp_path):
    lines = [message("user", author) for author in ("harness", "user")]
    for one, author in zip(lines, ("harness", "user"), strict=True):
        notes = {"content_item_metadata": [{"provenance": {"type": author}}]}
        one["payload"]["internal_chat_message_metadata_passthrough"] = notes
    [found] = read(save(tmp_path / "log", lines))
    assert (said(found, "system"), said(found, "user")) == (["harness"], ["user"])


def test_only_what_was_typed_is_the_user_s(tmp_path):
    lines = [
        message("developer", "Be brief."),
        message(
            "user",
            "# AGENTS.md instructions for /shop\n",
            "<environment_context>a</environment_context>",
        ),
        message("user", "<skill>\n<name>pdf</name>\nbody\n</skill>"),
        message("user", "<turn_aborted>stopped</turn_aborted>"),
        message("user", "<image name=[Image #1]>", "</image>", "one"),
        message("user", "# Context from my IDE setup:\n\n## My request for Codex:\ntwo\n"),
        line("compacted", message="a summary"),
    ]
    [found] = read(save(tmp_path / "log", lines))
    assert said(found, "user") == ["one", "two"]
    assert len(said(found, "system")) == 7


@pytest.mark.parametrize(
    "output",
    [
        "Exit code: {}\nWall time: 1 seconds\nOutput:\nExit code: 3",
        "Chunk ID: a1\nWall time: 0.1 seconds\nProcess exited with code {}\nOutput:\n",
        '{{"output":"Exit code: 3","metadata":{{"exit_code":{},"duration_seconds":0.1}}}}',
    ],
)
def test_an_exit_code_is_found_in_each_form(tmp_path, output):
    lines = [*call("a", output.format(0)), *call("b", output.format(2), arguments="{not json")]
    [found] = read(save(tmp_path / "log", lines))
    assert [(c.arguments, c.failed) for c in found.calls()] == [
        ({"cmd": "ls"}, False),
        ("{not json", True),
    ]


def test_a_failure_that_is_reported_later_reaches_its_call(tmp_path):
    lines = [
        *call("slow", "Wall time: 10 seconds\nProcess running with session ID 5\nOutput:\n"),
        *call("wait", "Process exited with code 1", "write_stdin", json.dumps({"session_id": 5})),
        *call("patch", "", "apply_patch"),
        line("event_msg", type="patch_apply_end", call_id="patch", success=False),
        *call("fine", "Wall time: 1 seconds\nOutput:\nProcess exited with code 1"),
    ]
    [found] = read(save(tmp_path / "log", lines))
    assert [c.failed for c in found.calls()] == [True, True, True, False]


def test_what_a_script_ran_is_read_from_its_events(tmp_path):
    begun, ended = call("c", "Script completed", "exec", "await tools.exec_command(...)")
    ran = {"id": "e1", "command": ["/bin/zsh", "-lc", "pytest -q"], "exit_code": 1}
    changed = {"id": "e2", "changes": {"/shop/a.py": {"type": "update"}}}
    events = [line("event_msg", type="item_completed", item=item) for item in (ran, changed)]
    [found] = read(save(tmp_path / "log", [begun, *events, ended]))
    script, command, patch = found.calls()
    assert (script.result, command_of(command), command.failed) == (
        "Script completed",
        "pytest -q",
        True,
    )
    assert (patch.name, list(patch.arguments["changes"])) == ("apply_patch", ["/shop/a.py"])


@pytest.mark.parametrize("copied", [True, False])
def test_a_fork_counts_only_its_own(tmp_path, copied):
    first = [META, *codex_turn(1), *codex_turn(2)]
    copy = [one | {"timestamp": "2026-02-01T00:00:00Z"} for one in first] * copied
    save(tmp_path / "b", first)
    save(
        tmp_path / "a",
        [line("session_meta", id="fork", forked_from_id="first"), *copy, *codex_turn(3)],
    )
    save(tmp_path / "c", [line("session_meta", id="alike, but unrelated"), *first[1:]])
    one, other, fork = read(tmp_path)
    assert counts(one) == counts(other) == (2, 200, 14)
    assert (fork.id, fork.parent, said(fork, "user")) == ("fork", "first", ["go on"])
    assert (counts(fork), other.parent) == ((1, 100, 7), None)
    assert set(fork.skipped) <= {"repeated"}


def test_a_sub_agent_names_who_started_it(tmp_path):
    source = {"subagent": {"thread_spawn": {"parent_thread_id": "first"}}}
    [sub] = read(
        save(tmp_path / "log", [line("session_meta", id="sub", source=source), *codex_turn(1)])
    )
    assert (sub.parent, sub.is_subagent, said(sub, "user")) == ("first", True, [])
