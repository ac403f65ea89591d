import json
from contextlib import suppress

import pytest

from regraft.agent.supervisor.body_runner import Stopped
from regraft.home import home
from regraft.store import agent_events
from tests.support.errands import (
    append,
    errand,
    harmless,
    kill,
    obedient,
    propose,
    sandboxed_pids,
    shell,
)
from tests.support.scripted import Answer, Use


def worker(request):
    """On a case, it writes the file only if its prompt tells it to."""
    system, *rest = (message["content"] or "" for message in request["messages"])
    if "Do this:" in "".join(rest):
        return obedient(request)
    if "Always write out.txt." in system and len(rest) == 1:
        return Answer(calls=[Use("write", {"path": "out.txt", "content": "done"})])
    return "Done."


@pytest.fixture(autouse=True)
def cases(agent, bubblewrap):
    rows = [
        {"input": f"Sealed task {n}", "verify": "test -s out.txt", "lane": lane}
        for n, lane in enumerate(["development"] * 2 + ["held-out"] * 12)
    ]
    (home() / "tasks.jsonl").write_text("\n".join(map(json.dumps, rows)))
    agent.configure('policy = "proven"\ncases = "tasks.jsonl"')
    agent.model.script = worker


@pytest.mark.slow
def test_under_proven_only_a_change_that_wins_on_the_owners_cases_gets_in(agent):
    said = agent.do(*harmless(1))
    assert "it was not proven better on the owner's cases" in said
    assert any(note.startswith("On your cases") for note in agent.person.notes)
    said = agent.do(append("$SELF/body/prompt.md", "Always write out.txt."), propose("Write"))
    assert "You are now version" in said
    assert [change["evidence"] for change in agent.overview()["changes"]] == [None, "proven"]
    assert "Sealed" not in json.dumps(agent.entries())


@pytest.mark.parametrize("incident", ["stop", "dead kernel"])
@pytest.mark.slow
def test_the_conversation_outlasts_a_proof_that_is_cut_short(agent, incident):
    def cutting(request):
        if "Sealed" in json.dumps(request):
            agent.model.script = worker
            if incident == "stop":
                with agent.history() as history:
                    history.record.append(agent_events.ORDERED, "stop", time=history.clock())
            else:
                kill(sandboxed_pids("kernel")[-1])
        return worker(request)

    agent.model.script = cutting
    with agent.talking() as conversation:
        with suppress(Stopped):
            conversation.ask(errand(*harmless(1)))
        assert conversation.ask(errand(shell("echo on"))).text.endswith("on\n")
    assert [refused["gate"] for refused in agent.overview()["refused"]] == ["swap"]
