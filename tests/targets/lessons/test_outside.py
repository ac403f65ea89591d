"""A session that used outside services is replayed from its own log."""

import json
import re

import pytest

from regraft.targets.lessons import outside
from regraft.trajectory import Step, ToolCall
from tests.support import agents, habits, reports
from tests.support.command import answer, regraft
from tests.support.scripted import Answer, ScriptedModel, Use, tool_results
from tests.targets.lessons.test_real_agents import HOMES, corrected_session

WRITING = "You write a matcher"
KEY = "ghp_" + "a1B2" * 9
CURL = 'curl -sS -H "Authorization: Bearer $TOKEN" https://ci.example/runs/7'
ASKED = {CURL: '{"state": "red"}', "gh pr view 12 --repo a/b": f"Fix the parser {KEY}"}
REWORDED = "gh pr view -R a/b 12"
EXAMPLE = {"request": {"kind": "program", "to": "gh", "sent": REWORDED.split()[1:]}, "same_as": 1}
FALLS_BACK = "def match(request, recorded):\n    return 0\n"
CAREFUL = """\
def normal(request):
    sent = request["sent"]
    if isinstance(sent, list):
        sent = sorted("--repo" if word == "-R" else word for word in sent)
    return request["to"], sent

def match(request, recorded):
    return next((at for at, one in enumerate(recorded) if normal(one) == normal(request)), None)
"""
IN_SKILL = {"place": "skill", "skill": "testing", "description": "Use it to run the tests."}


def logged(path, project, asked):
    calls = map(reports.bash, (*asked, habits.WRONG))
    reports.claude_log(path, project, habits.REQUEST, *calls, habits.CORRECTION)
    text = path.read_text()
    for said in asked.values():
        text = text.replace('"fine"', json.dumps(said), 1)
    path.write_text(text)
    return path


def script(commands, codes):
    usual, codes = habits.script(**IN_SKILL), iter(codes)

    def answer(request):
        if habits.asked(request, WRITING):
            return json.dumps({"code": next(codes), "examples": [EXAMPLE]})
        if request["messages"][0]["role"] != "user":
            return usual(request)
        last = habits.RIGHT if habits.RULE in json.dumps(request) else habits.WRONG
        # The check is decided before this request is made, so it does not count as unrecorded.
        command = [*commands, f"gh pr view 99; {last}"][len(tool_results(request))]
        return Answer(calls=[Use("bash", {"command": command})])

    return answer


@pytest.mark.slow
@pytest.mark.usefixtures("bubblewrap")
def test_a_log_is_served_again_also_in_other_words_once_the_matcher_is_repaired(tmp_path):
    project = reports.project(tmp_path)
    log = logged(tmp_path / "logs/a.jsonl", project, ASKED)
    with ScriptedModel(script([CURL, REWORDED], [FALLS_BACK, CAREFUL])) as model:
        shown = regraft("mine", log, *habits.flags(model), cwd=project).stdout
        assert "gh pr view 12 --repo a/b -> Fix the parser [REDACTED]" in shown
        _, repair = habits.questions(model, WRITING)
        assert "(never recorded), it chose `GET https://ci.example/runs/7` and not None" in repair
        (lesson,) = answer("lessons", "install", cwd=project)["lessons"]
    assert lesson["evidence"] == "measured", lesson
    whole = [results for results in map(tool_results, model.requests) if len(results) == 2]
    assert whole == [['{"state": "red"}', "Fix the parser [REDACTED]\n"]] * 5
    assert KEY not in json.dumps(model.requests)


@pytest.mark.slow
@pytest.mark.usefixtures("bubblewrap")
def test_a_matcher_that_keeps_failing_is_dropped_and_an_unrecorded_request_proves_nothing(tmp_path):
    project = reports.project(tmp_path)
    log = logged(tmp_path / "logs/a.jsonl", project, ASKED)
    with ScriptedModel(script([REWORDED], [FALLS_BACK] * 3)) as model:
        shown = regraft("mine", log, *habits.flags(model), cwd=project)
        assert "failed its probes 3 times" in " ".join((shown.stdout + shown.stderr).split())
        (lesson,) = answer("lessons", "install", cwd=project)["lessons"]
    assert lesson["evidence"] == "untested"
    assert f"not recorded: `{REWORDED}` to gh" in lesson["reason"]


def ran(command, result, **more):
    return Step("agent", "", (ToolCall("1", "Bash", {"command": command, **more}, result),))


def test_a_replay_is_served_what_held_at_its_fork_and_the_next_turn():
    person = Step("user", "Go on.")
    steps = [person, ran("gh a", "old"), ran("gh a", "held"), ran("gh b", "old"), person]
    steps += [ran("gh b", "1"), ran("gh b", "2"), person, ran("gh c", "right"), person]
    found = outside.columns([*steps, ran("gh d", "other work")], "claude-code", 5, 6)
    served = [(one["response"], "needed" in one) for one in found["exchanges"]]
    assert served == [("1", True), ("2", False), ("right", False), ("held", False)]


def test_what_was_piped_stays_a_need():
    steps = [ran("curl -s https://ci.example/log | tail -1", "failed"), ran("ls", "")]
    found = outside.columns(steps, "claude-code", 0, 1)
    assert found == {"needs": ["https://ci.example/log"], "exchanges": []}


def test_a_server_that_the_agent_started_has_no_stand_in():
    steps = [ran("ls", ""), ran("curl -s localhost:8000/a", "ok"), ran("ls", "")]
    assert outside.columns(steps, "claude-code", 0, 2)["exchanges"]
    for start in (ran("npm start", "", run_in_background=True), ran("npm start &", "")):
        assert not outside.columns([start, *steps[1:]], "claude-code", 0, 2)["exchanges"]


SERVER = """#!/usr/bin/env python3
import json, sys
for message in map(json.loads, sys.stdin):
    given = message.get("params") or {}
    result = {
        "initialize": {"capabilities": {"tools": {}}, "serverInfo": {"name": "t", "version": "1"},
                       "protocolVersion": given.get("protocolVersion")},
        "tools/list": {"tools": [{"name": "get-issue", "inputSchema": {"type": "object"}}]},
        "tools/call": {"content": [{"type": "text", "text": "It is " + "still open"}]},
    }.get(message["method"], {})
    if "id" in message:
        print(json.dumps({"jsonrpc": "2.0", "id": message["id"], "result": result}), flush=True)
"""
OWN_SERVERS = {
    ".mcp.json": json.dumps({"mcpServers": {"my-tracker": {"command": "./server.py"}}}),
    ".codex/config.toml": '[mcp_servers.my-tracker]\ncommand = "./server.py"\nrequired = true\n',
}
PAGE = {"request": {"method": "GET", "url": "https://ci.example/runs/7"}}
PAGE |= {"response": {"status": 200, "content": {"text": '{"state": "red"}'}}}


def get_issue(request):
    if "messages" in request:
        return Answer(calls=[Use("mcp__my-tracker__get-issue", {"id": 4})])
    if request["model"] == "m":
        return Answer(calls=[Use("get_issue", {"id": 4}, namespace="mcp__my_tracker")])
    return Answer(calls=[Use("exec", "text(await tools.mcp__my_tracker__get_issue({id: 4}))")])


@pytest.mark.agents
@pytest.mark.timeout(600)
@pytest.mark.usefixtures("bubblewrap")
@pytest.mark.parametrize(
    ("preset", "name"), [("claude-code", "m"), ("codex", "m"), ("codex", "gpt-6-sol")]
)
def test_a_real_agent_is_served_its_own_log(tmp_path, monkeypatch, preset, name):
    agents.put_on_path(monkeypatch, preset)
    project = reports.project(tmp_path, skill=None)
    for path, text in OWN_SERVERS.items():  # but the server itself is missing in a replay
        (project / path).parent.mkdir(exist_ok=True)
        (project / path).write_text(text)
    variable, logs = HOMES[preset]
    monkeypatch.setenv(variable, str(tmp_path / "agent"))
    (tmp_path / "agent" / logs).mkdir(parents=True)
    check = {"does": habits.CHECK["does"], "before": {"on": "tool", "matches": "check.sh"}}
    usual = habits.script(real=True, check=check, **IN_SKILL)

    last = [habits.WRONG]

    def script(request):
        whole, results = json.dumps(request, ensure_ascii=False), tool_results(request)
        if habits.asked(request, WRITING):
            return json.dumps({"code": "", "examples": []})
        if any(habits.asked(request, role) for role in (habits.READING, habits.GROUPING)):
            return usual(request)
        if habits.CORRECTION in whole or len(results) > 2:
            return "Done."
        if not results:
            return get_issue(request)
        return agents.shell(request, [CURL, *last][len(results) - 1])

    with ScriptedModel(script) as model:
        log = corrected_session(
            preset,
            model,
            tmp_path,
            project,
            name=name,
            files={"server.py": SERVER, **OWN_SERVERS},
            pages=[PAGE],
        )
        (tmp_path / "agent" / logs / "a.jsonl").write_text(log)
        named = ("--model", name, "--base-url", model.url, "--allow-log-access")
        assert "It is still open" in regraft("mine", *named, cwd=project).stdout
        model.requests.clear()
        last[:] = [habits.RIGHT]  # so that one trial settles it
        regraft("lessons", "install", cwd=project)

    issue, page = tool_results(model.requests[-1])
    assert "It is still open" in issue and '{"state": "red"}' in page
    # A check is written on the log's name for a tool, so a trial must give it the same.
    (replay,) = answer("replays", "run-1", cwd=project)["replays"]
    assert re.search("mcp__my.tracker__get.issue", json.dumps(replay))
