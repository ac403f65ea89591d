"""Claude Code and Codex, set up by the page's own lines, where loopback is the only network."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from regraft.targets.agents import claude_code, codex
from regraft.targets.agents.settings import GATEWAY
from tests.cluster.namespace import assert_loopback_alone, confined
from tests.support import agents
from tests.support.command import FIXED, answer, doubling_toml
from tests.support.scripted import Answer, ScriptedModel, Use, tool_results

PAGE = Path(__file__).parents[3] / "docs/for-agents.md"
STARTS = {
    "claude": "claude --print --allowedTools=mcp__regraft Go.",
    "codex": f"codex exec {' '.join(codex.OPTIONS)} --model=scripted Go.",
}


@pytest.mark.agents
@pytest.mark.parametrize("preset", ["claude-code", "codex"])
def test_a_real_agent_finds_the_skill_and_has_its_edit_judged(tmp_path, monkeypatch, preset):
    agents.put_on_path(monkeypatch, preset)
    project = tmp_path / "project"
    project.mkdir()
    doubling_toml(project)
    done = confined(tmp_path, sys.executable, "-m", __name__, agents.REAL[preset])
    assert done.returncode == 0, done.stdout
    assert len(answer("status", cwd=project)["awaiting_approval"]) == 1


def script(request):
    def calling(tool, **arguments):
        if "messages" in request:
            return Answer(calls=[Use(f"mcp__regraft__{tool}", arguments)])
        return Answer(calls=[Use(tool, arguments, namespace="mcp__regraft")])

    results = tool_results(request)
    if "input" in request and "mcp__regraft" not in json.dumps(request["tools"]):
        # Codex starts its turn without waiting for a server.
        return (
            Answer(calls=[Use("exec_command", {"cmd": "sleep 1"})]) if results[20:] == [] else "No."
        )
    last = results[-1] if results else ""
    if "gates" in last:
        return "Done."
    if "stage" not in last:
        return calling("judge", files={"double.sh": FIXED})
    return calling("outcome" if "finished" in last else "follow")


def converse(program):
    assert_loopback_alone()
    blocks = re.findall(r"```sh\n(.*?)```", PAGE.read_text(), re.S)
    [set_up] = (block for block in blocks if f"{program} mcp add" in block)
    with ScriptedModel(script) as model:
        server = model.url.removesuffix("/v1")
        (Path.home() / ".codex").mkdir()
        (Path.home() / ".codex/config.toml").write_text(codex.CONFIG.replace(GATEWAY, server))
        environment = os.environ | dict.fromkeys(claude_code.SWITCHES, "1")
        environment |= dict.fromkeys(("ANTHROPIC_API_KEY", "OPENAI_API_KEY"), "scripted")
        environment["ANTHROPIC_BASE_URL"] = server
        environment["PATH"] = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
        subprocess.run(
            ["sh", "-ec", set_up + STARTS[program]],
            cwd=Path.home() / "project",
            env=environment,
            stdin=subprocess.DEVNULL,
            check=True,
        )
    # Of a skill, Claude Code lists the description and Codex the file.
    assert re.search("Finds out whether an edit|regraft/SKILL.md", json.dumps(model.requests))
    assert "every check passed" in tool_results(model.requests[-1])[-1]


if __name__ == "__main__":
    converse(sys.argv[1])
