"""Logs that the real agents write, offline, against a scripted model."""

import json
from dataclasses import replace

import pytest

from regraft.logs.tools import command_of
from regraft.models.profile import ModelProfile
from regraft.models.relay.session import Terms
from regraft.sandbox.backends import choose
from regraft.targets import agents
from tests.logs.made_up import counts, read, said
from tests.support.agents import job, put_on_path, shell
from tests.support.scripted import Answer, ScriptedModel, tool_results
from tests.support.sessions import gateway_in

pytestmark = pytest.mark.agents

# Each does the task, then a second in a fork of that conversation, and leaves its logs.
SCRIPTS = {
    "claude-code": """
        "$@" && printf "And again." | "$@" --continue --fork-session
        cp -r ~/.claude/projects logs
    """,
    "codex": """
        "$@" && first=$(find ~/.codex/sessions -name '*.jsonl' | grep -oE '.{36}.jsonl')
        "$1" "$2" "$3" "$4" "$5" fork "${first%.jsonl}" "And again."
        cp -r ~/.codex/sessions logs
    """,
}


def script(request):
    wanted = 2 if "And again." in json.dumps(request) else 1
    if len(tool_results(request)) >= wanted:
        return Answer("Done.")
    return shell(request, "echo one; exit 3" if wanted == 1 else "echo two", "Trying.")


@pytest.mark.parametrize(
    ("preset", "model"),
    [("claude-code", "scripted"), ("codex", "scripted"), ("codex", "openai:gpt-6-sol")],
)
def test_a_conversation_and_its_fork_add_up_to_what_the_gateway_metered(
    tmp_path, monkeypatch, preset, model
):
    put_on_path(monkeypatch, preset)
    agent = agents.Agent(preset=preset)
    files = {agents.traits(agent).instructions: "Write all weights in stones."}
    with ScriptedModel(script) as scripted, gateway_in(tmp_path / "store") as (gateway, _):
        profile = ModelProfile(name=model, base_url=scripted.url)
        with gateway.session(profile, Terms(max_calls=8)) as session:
            once = job(agent, task="Count.", files=files, model=model, gateway=session.serve)
            twice = replace(once, command=("/bin/sh", "-c", SCRIPTS[preset], *once.command[3:]))
            ended = choose("bubblewrap").run(twice)
    for name, file in ended.files.items():
        if name.endswith(".jsonl"):
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_bytes(file.data)
    assert ended.failure is None, ended.stderr[-3000:]

    found = read(tmp_path / "logs")
    commands = [(command_of(c), c.failed) for one in found for c in one.calls() if command_of(c)]
    assert sorted(commands) == [("echo one; exit 3", True), ("echo two", False)]
    assert sorted(text for one in found for text in said(one, "user")) == ["And again.", "Count."]
    assert sum(counts(*found)[1:]) == session.report.tokens
    assert [one.parent for one in found] == [None, found[0].id]
    assert {one.folder for one in found} == {"/sandbox/work"}
    assert {reason for one in found for reason in one.skipped} <= {"repeated"}
