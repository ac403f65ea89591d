"""A case's exchanges in its trials: what is served, to whom, and which matchers are refused."""

import json
import os
import sys
from contextlib import closing

import pytest

from regraft.cases.rows import Row
from regraft.cases.task_rows import outside_of
from regraft.logs.exchanges import Served
from regraft.models.gateway import Gateway
from regraft.models.profile import ModelProfile
from regraft.models.relay.session import Terms
from regraft.progress import Progress
from regraft.store import budgets
from regraft.store.store import open_store
from regraft.targets.agents import Agent, matchers
from regraft.targets.config.tables import AgentTable, task_context
from tests.support import agents, reports
from tests.support.command import answer, refusal, regraft
from tests.support.scripted import ScriptedModel, tool_results

PYTHON = os.path.realpath(sys.executable)
SOCKET = "ws://localhost:9222/events"


def gh(line, response=None):
    return {"kind": "program", "to": "gh", "sent": line.split()} | (
        {"response": response} if response else {}
    )


TOOL = {"kind": "mcp", "to": "tracker", "action": "get", "sent": {"id": 4}, "response": "open"}
LOCAL = [
    {"kind": "http", "to": "http://127.0.0.1:8123/jobs", "action": "POST", "sent": '{"a": 1}'}
    | {"response": "made", "status": 201},
    {"kind": "tcp", "to": "localhost:6379", "sent": "INCR n\n", "response": ":1\n"},
    {"kind": "tcp", "to": "localhost:6379", "sent": "INCR n\n", "response": ":2\n"},
    {"kind": "websocket", "to": SOCKET, "sent": "hi", "response": "hello " * 40},
    {"kind": "http", "to": "http://localhost:8124", "action": "GET", "response": "", "status": 204},
]
CLIENT = """
import json, socket, sys, urllib.request as web
def tcp(port, *parts):
    with socket.create_connection(("127.0.0.1", port)) as line:
        line.sendall(b"".join(parts))
        return line.makefile("rb").read()
made = web.urlopen("http://localhost:8123/jobs", b'{"a":1}')
print(made.status, made.read().decode(), web.urlopen("http://localhost:8124").status)
print(*(tcp(6379, one).decode().strip() for one in (b"INCR n\\r\\n", b"INCR n\\n", b"DEL n\\n")))
mask, close = bytes(4), b"\\x88\\x80" + bytes(4)
print(tcp(9222, b"GET /events HTTP/1.1\\r\\n\\r\\n\\x81\\x82", mask, b"hi", close).count(b"hello"))
url = json.load(open(sys.argv[1]))["mcpServers"]["tracker"]["url"]
for number in (4, 5):
    call = {"id": 1, "method": "tools/call", "params": {"name": "get", "arguments": {"id": number}}}
    result = json.load(web.urlopen(url, json.dumps(call).encode()))["result"]
    print(result["isError"], result["content"][0]["text"][:7])
"""


@agents.bubblewrap_only
def test_local_services_and_mcp_servers_serve_only_what_was_recorded(sandbox, tmp_path):
    served = Served(exchanges=[*LOCAL, TOOL])
    terms = Terms(max_calls=0, recordings=served.added_to({}))
    with (
        open_store(tmp_path / "store", create=True) as store,
        closing(Gateway(budgets.account(store, "use", {}), Progress())) as gateway,
        gateway.session(ModelProfile(name="m"), terms) as session,
    ):
        agent = Agent(preset="command", command=(PYTHON, "-S", "-c", CLIENT, "{mcp_config}"))
        ended = sandbox.run(agents.job(agent, gateway=session.serve, served=served))
    assert ended.stdout.decode().splitlines() == [
        "201 made 204",
        ":1 :2 regraft: there is no recording of this request",
        "40",
        "False open",
        "True regraft",
    ], ended
    missed = ("`localhost:6379 DEL n` to localhost:6379", '`tracker get {"id": 5}` to tracker')
    assert session.report.unrecorded == missed


@pytest.mark.parametrize(
    ("to", "problem"),
    [
        ("http://localhost/x", "a port from 1024 up"),
        ("https://localhost:8443/x", "a port from 1024 up"),
        ("https://bob:Tr0ub4dor3@a.example/x", "leave the login out"),
    ],
)
def test_an_address_that_no_trial_could_be_served_is_refused(tmp_path, to, problem):
    around = task_context(AgentTable(preset="codex"), tmp_path, [], None)
    row = Row("1", {"exchanges": [{"kind": "http", "to": to, "action": "GET", "response": "a"}]})
    with pytest.raises(ValueError, match=problem):
        outside_of(row, around)


def with_matcher(body):
    example = {"request": gh("pr view --web=false 12"), "same_as": 0}
    code = f"def match(request, recorded):\n    words = request['sent']\n    {body}\n"
    exchanges = [gh("pr view 12", "twelve"), gh("pr view 30", "thirty")]
    return Served(exchanges=exchanges, matcher={"code": code, "examples": [example]})


def first(test):
    return f"return next((at for at, one in enumerate(recorded) if {test}), None)"


RIGHT = first("one['sent'] == [w for w in words if w != '--web=false']")


@pytest.mark.usefixtures("bubblewrap")
@pytest.mark.parametrize(
    ("body", "problem"),
    [
        (RIGHT, None),
        ("return 'twelve'", "it returned 'twelve'"),
        ("return (", "it did not run"),
        ("return words[9]", "IndexError"),
        ("return 0", "(recorded, but left out of `recorded` here), it chose `gh pr view 30`"),
        (first("one['sent'] == words"), "(an example), it chose None"),
        (first("one['sent'][-1] == words[-1]"), "For `gh pr zq7unrecorded 12` (never recorded)"),
        (first("set(one['sent']) <= set(words)"), "12 --zq7unrecorded` (never recorded)"),
    ],
)
def test_a_matcher_is_probed(body, problem):
    found = matchers.problems(with_matcher(body))
    assert problem in "\n".join(found) if problem else not found


def test_an_exchange_that_cannot_be_served_is_a_need_and_the_projects_own_come_first(tmp_path):
    def outside(model=None, image=None, **table):
        around = task_context(AgentTable(**table), tmp_path, [], None, model)
        rows = [one | {"needed": True} for one in (TOOL, LOCAL[1], gh("pr list", "none"))]
        served, missing = outside_of(
            Row("1", {"exchanges": rows, "container_image": image}), around
        )
        return [one.kind for one in served.exchanges], missing

    assert outside(preset="codex") == (["mcp", "tcp", "program"], [])
    assert outside(preset="mini-swe-agent") == (["tcp", "program"], ["mcp:tracker"])
    assert outside(preset="codex", image="debian") == (["mcp", "program"], ["localhost:6379"])
    needs = ["mcp:tracker", "localhost:6379", "program:gh"]
    assert outside(ModelProfile(name="codex"), preset="codex") == ([], needs)
    own = {"name": "a", "command": ["a"], "port": 2000, "probes": [{"kind": "http"}]}
    assert outside(preset="codex", services=[own | {"provides": needs[::2]}]) == (["tcp"], [])


@pytest.mark.slow
@pytest.mark.usefixtures("bubblewrap")
def test_sealed_exchanges_reach_only_their_own_trials(tmp_path):
    project = reports.project(tmp_path)
    script = reports.worker("gh pr list; cat .*/skills/reports/SKILL.md", "gh pr view TOPIC")
    with ScriptedModel(script) as model:
        reports.config(project, model.url, topics=reports.TOPICS[:4], extra=reports.LENIENT)
        rows = list(map(json.loads, (project / "cases.jsonl").read_text().splitlines()))
        rows[0]["exchanges"] = [gh("pr list", "PUBLIC"), gh("pr view apples", "ripe")]
        for row in rows[1:]:
            row["exchanges"] = [gh("pr list", "SEALED")]
        (project / "cases.jsonl").write_text("\n".join(map(json.dumps, rows)))
        result = answer("evolve", "--allow-source-access", cwd=project)
    assert result["outcome"] == "rejected" and result["reason"].endswith("not recorded: gh")
    (told,) = (json.dumps(r) for r in model.requests if r["messages"][0]["role"] == "system")
    assert "PUBLIC" in told and "SEALED" not in told
    assert any("SEALED" in "".join(tool_results(request)) for request in model.requests)


@pytest.mark.slow
@pytest.mark.usefixtures("bubblewrap")
def test_a_person_sees_what_is_served_and_a_broken_matcher_runs_no_trial(tmp_path):
    project = reports.project(tmp_path)
    row = {"id": "a", "input": "Go.", "verify": "false", "lane": "development"}
    row |= with_matcher("return 0").model_dump(exclude_defaults=True)
    (project / "regraft.mined.jsonl").write_text(json.dumps(row) + "\n")
    with ScriptedModel([]) as model:
        reports.config(project, model.url, topics=[])
        shown = " ".join(regraft("approve", cwd=project).stdout.split())
        assert "served gh pr view 30 thirty" in shown and "return 0" in shown
        regraft("approve", "--all", cwd=project)
        assert "the matcher of case a fails its probes" in refusal("eval", cwd=project)
    assert not model.requests
