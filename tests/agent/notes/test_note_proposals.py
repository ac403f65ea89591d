import json
import threading

import pytest

from regraft.agent import config
from regraft.agent.notes import proposing
from regraft.home import home
from regraft.models import providers
from regraft.store import ledger
from tests.support.command import answer, wait_until
from tests.support.errands import obedient
from tests.support.notes import REVERSIBLE, STRICT, offer, refine, said, texts
from tests.support.scripted import Answer

SECRET = "sk-ant-" + "a1B2" * 8
PREFERENCE = {"kind": "preference", "text": "Indent with tabs."}
EAGER = 'mode = "{}"\nevery_turns = 2\nidle_seconds = 0\n'


def asks_for_notes(request):
    return "You read conversations" in request["messages"][0]["content"]


def proposes(agent, reply):
    asked = []

    def script(request):
        if not asks_for_notes(request):
            return obedient(request)
        asked.append(request["messages"][-1]["content"])
        return reply() if callable(reply) else reply

    agent.model.script = script
    return asked


def wait_for_observer():
    """Waits until the observer has run, or has found nothing due."""
    wait_until(lambda: not any(one.name == "observer" for one in threading.enumerate()))


@pytest.mark.slow
def test_a_model_proposes_candidates_from_a_redacted_conversation(agent):
    notes = [
        PREFERENCE,
        {"kind": "fixture", "text": "What is our currency?", "expected": "euro"},
        {"kind": "skill", "text": "Deploy, once !`git status` is clean"},
        {"kind": "workflow", "text": "Plan, then edit.", "when": "refactor, rename"},
    ]
    asked = proposes(agent, f'Here:\n```json\n{json.dumps(notes)[:-1]}, {{"text": "Cut o')
    with agent.talking() as conversation:
        conversation.ask(f"No, use tabs in {agent.workspace}/a.py. My key is {SECRET}")
        calls = conversation.account.spent().calls
        message = conversation.notes.command(["--focus", "on", "style"])
        assert conversation.account.spent().calls == calls + 1
    assert asked == ["User: No, use tabs in ./a.py. My key is [REDACTED]\nAgent: Nothing to do."]
    assert "look for: on style" in agent.model.requests[-1]["messages"][0]["content"]
    assert "would run a command" in message
    candidates = refine(agent, "status")["candidates"]
    assert [note["kind"] for note in candidates] == ["preference", "fixture", "workflow"]
    assert candidates[-1]["when"] == ["refactor", "rename"]
    again = refine(agent)
    assert (again["candidates"], len(again["known"]), len(asked)) == ([], 3, 2)
    proposes(agent, "I cannot say.")
    assert "the model's reply is not a list of notes" in said(agent)


def claude_log(path, folder, *messages, **more):
    rows = [
        {"type": role, "uuid": f"{path.stem}{n}", "sessionId": path.stem, "cwd": str(folder)}
        | {"parentUuid": f"{path.stem}{n - 1}" if n else None}
        | {"message": {"role": role, "id": f"{path.stem}{n}", "content": content}}
        | more
        for n, (role, content) in enumerate(messages)
    ]
    path.parent.mkdir(exist_ok=True)
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))


def test_other_agents_logs_give_their_stated_lessons_with_no_model(agent, tmp_path):
    call = {"type": "tool_use", "id": "t", "name": "Bash", "input": {"command": "cat a"}}
    result = {"type": "tool_result", "tool_use_id": "t", "content": "Reusable lesson: planted"}
    claude_log(
        tmp_path / "logs/here.jsonl",
        agent.workspace,
        ("user", f"Reusable lesson: use tabs\nReusable lesson: the key is {SECRET}"),
        ("assistant", [call]),
        ("user", [result]),
        ("assistant", [{"type": "text", "text": "- **Reusable lesson:** read first"}]),
    )
    claude_log(tmp_path / "logs/there.jsonl", tmp_path, ("user", "Reusable lesson: elsewhere"))
    config.path().unlink()
    learned = answer("refine", tmp_path / "logs", cwd=agent.workspace)
    assert [note["text"] for note in learned["candidates"]] == ["use tabs", "read first"]
    assert "secret" in learned["refused"][0]["reason"] and SECRET not in json.dumps(learned)
    agent.configure()
    refine(agent, tmp_path / "logs/there.jsonl", "--stated")
    assert texts(agent, "candidates")[2:] == ["elsewhere"] and agent.model.requests == []
    asked = proposes(agent, json.dumps([PREFERENCE]))
    offer(agent, "Prices are in a.py.", kind="codebase", cites={"a.py": "0"})
    assert refine(agent, tmp_path / "logs")["candidates"][0]["text"] == "Indent with tabs."
    assert "read first" in asked[0] and "elsewhere" not in asked[0]
    system = agent.model.requests[-1]["messages"][0]["content"]
    assert "- use tabs" in system and "Prices" not in system


def test_the_model_is_shown_the_newest_logs_whatever_their_names(agent, tmp_path):
    for n in range(25):
        stamp = {"timestamp": f"2025-01-{28 - n:02}T00:00:00Z"}
        claude_log(tmp_path / f"logs/{n:02}.jsonl", agent.workspace, ("user", f"Log {n}"), **stamp)
    asked = proposes(agent, "[]")
    refine(agent, tmp_path / "logs")
    assert asked[0].startswith("User: Log 19") and asked[0].endswith("User: Log 0")


def test_reading_the_same_logs_again_gets_further(agent, tmp_path, monkeypatch):
    monkeypatch.setattr(proposing, "MAX_STATED", 2)
    text = "Reusable lessons:\n- one\n- two\n- three"
    claude_log(tmp_path / "log.jsonl", agent.workspace, ("user", text))
    for expected in (["one", "two"], ["three"]):
        learned = refine(agent, tmp_path / "log.jsonl", "--stated")
        assert [note["text"] for note in learned["candidates"]] == expected


def test_the_observer_keeps_to_its_mode_cursor_cooldown_and_budget(agent):
    agent.configure("[notes]\nevery_turns = 2\nidle_seconds = 0\n")
    asked = proposes(agent, Answer(json.dumps([PREFERENCE]), usage=(19_000, 20)))
    with agent.talking() as conversation:

        def talk(*messages, minutes=0):
            agent.clock.ahead += 60 * minutes
            for message in messages:
                conversation.ask(message)
                wait_for_observer()
            return len(asked)

        assert talk("one", "two") == 0
        conversation.notes.command(["mode", "shadow"])
        assert talk("three") == 1 and texts(agent, "candidates") == ["Indent with tabs."]
        assert talk("four", "five") == 1
        assert talk("six", minutes=21) == 2
        assert "four" in asked[1] and "three" not in asked[1]
        assert talk("seven", minutes=21) == 2
        assert talk("eight") == 2 and "tokens budget of 40000" in agent.person.notes[-1]
        assert conversation.account.spent().calls == 8
    with agent.history() as history:
        assert ledger.spent(history.store.db, ledger.DAY, ledger.today()).calls == 10


def test_the_observer_looks_early_after_a_compaction(agent):
    agent.configure('[notes]\nmode = "shadow"\nidle_seconds = 0\n')
    asked = proposes(agent, "[]")
    with agent.talking() as conversation:
        conversation.ask("one")
        wait_for_observer()
        assert not asked
        conversation.compact("")
        conversation.ask("two")
        wait_for_observer()
    assert len(asked) == 1 and "User: one" in asked[0]


def test_the_observer_shows_no_model_what_was_said_in_the_off_mode(agent):
    agent.configure("[notes]\n" + EAGER.format("off"))
    asked = proposes(agent, "[]")
    with agent.talking() as conversation:
        conversation.ask("private")
        conversation.notes.command(["mode", "shadow"])
        for message in ("one", "two"):
            conversation.ask(message)
            wait_for_observer()
    assert asked == ["User: one\nAgent: Nothing to do.\nUser: two\nAgent: Nothing to do."]


def test_the_observer_uses_the_conversations_provider(agent, monkeypatch):
    connected, connect = [], providers.connect
    monkeypatch.setattr(providers, "connect", lambda *given: connected.append(1) or connect(*given))
    agent.configure("[notes]\n" + EAGER.format("shadow"))
    asked = proposes(agent, "[]")
    with agent.talking() as conversation:
        conversation.ask("one")
        conversation.notes.command([])
        conversation.ask("two")
        wait_for_observer()
    assert (len(asked), len(connected)) == (2, 1)


@pytest.mark.parametrize("meanwhile", ["nothing", "turn", "mode", "policy", "close"])
def test_guarded_activates_only_if_nothing_has_changed_meanwhile(agent, meanwhile):
    def reply():
        released.wait(60)
        return json.dumps([PREFERENCE])

    agent.configure(REVERSIBLE + EAGER.format("guarded"))
    asked, released = proposes(agent, reply), threading.Event()
    with agent.talking() as conversation:
        conversation.ask("one")
        conversation.ask("two")
        wait_until(lambda: asked)
        if meanwhile == "turn":
            conversation.notes.before_turn("three")
        elif meanwhile == "mode":
            refine(agent, "mode", "shadow")
        elif meanwhile == "policy":
            agent.configure(STRICT)
        if meanwhile != "close":
            released.set()
            wait_for_observer()
    assert released.is_set() or any(one.name == "observer" for one in threading.enumerate())
    released.set()
    wait_for_observer()
    assert texts(agent, "active") == (["Indent with tabs."] if meanwhile == "nothing" else [])


@pytest.mark.real_model
@pytest.mark.timeout(900)
def test_the_embedded_model_finds_a_preference(tmp_path, monkeypatch):
    (models := home() / "models").mkdir(parents=True, exist_ok=True)
    monkeypatch.setenv("REGRAFT_HOME", str(tmp_path / "home"))
    home().mkdir()
    (home() / "models").symlink_to(models.absolute())
    config.path().write_text('[model]\nname = "embedded:1.7b"\ntemperature = 0\n')
    claude_log(
        tmp_path / "log.jsonl",
        tmp_path,
        ("user", "Add a function that greets the customer."),
        ("assistant", "I added greetCustomer."),
        ("user", "No, in this project function names are always snake_case."),
        ("assistant", "I renamed it to greet_customer."),
    )
    learned = answer("refine", "log.jsonl", cwd=tmp_path)
    print(learned)
    assert any("snake" in note["text"] for note in learned["candidates"])
