import json
import os
import re
import signal
import subprocess

import pytest

from regraft.agent.supervisor import switches
from tests.support.command import COMMAND, answer, refusal, regraft, wait_until
from tests.support.errands import call, errand, harmless, new_tool, propose, sandboxed_pids, shell

HANG = "import signal; signal.pthread_sigmask(0, signal.valid_signals()); open('hung', 'w')"
HANG += "\n    while True: pass"


def start(agent, *words, **options):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen([*COMMAND, *words], cwd=agent.workspace, **pipes | options)


def is_gone(pids):
    return not any(os.path.exists(f"/proc/{pid}") for pid in pids)  # noqa: PTH110


@pytest.fixture
def hung(agent):
    """A `regraft run` whose changed body spins with every signal blocked."""
    agent.do(*new_tool("hang", HANG), propose("Add hang"))
    with start(agent, "run", errand(call("hang"), shell("echo on")), "--json") as supervisor:
        wait_until((agent.workspace / "hung").exists)
        yield supervisor, sandboxed_pids("body", supervisor.pid)
        supervisor.kill()


@pytest.mark.slow
def test_stop_ends_a_hung_body_and_the_conversation_can_be_resumed(agent, hung):
    supervisor, bodies = hung
    (stopped,) = answer("stop")["stopped"]
    assert bodies
    assert is_gone(bodies)
    assert supervisor.wait() == 3
    assert json.load(supervisor.stdout) == {"error": "stopped by `regraft stop`"}
    assert agent.summaries() == ["Add hang"]

    answer("run", "Go on.", "--resume", stopped, cwd=agent.workspace)
    assert "was interrupted and may have taken effect" in json.dumps(agent.model.requests[-1])


@pytest.mark.slow
def test_panic_also_rolls_back_and_redo_brings_that_back(agent, hung):
    supervisor, bodies = hung
    (retired,) = answer("panic")["retired"]
    assert is_gone(bodies)
    assert supervisor.wait() == 3
    assert agent.summaries() == []
    shown = " ".join(regraft("self").stdout.split())
    assert "Add hang" in shown.partition("Rolled back")[2]
    assert "autonomy level 0 of 4. On its own, the agent may change its body" in shown
    assert "Level 1 lets it also change its kernel" in shown and "A clean group is" in shown

    assert "the owner's panic" in regraft("log", "--store", agent.store).stdout
    assert "nothing to undo" in refusal("rollback", "--store", agent.store)
    assert answer("redo")["active"] == retired
    assert answer("self")["rolled_back"] == []


@pytest.mark.slow
def test_undo_replaces_a_hung_body_and_the_turn_goes_on(agent, hung):
    supervisor, bodies = hung
    active = answer("undo")["active"]
    assert is_gone(bodies)
    done = json.load(supervisor.stdout)
    assert done["version"] == active
    assert "was rolled back (undone by the owner: the owner undid it)" in done["answer"]
    assert done["answer"].endswith("on\n")


@pytest.mark.slow
def test_a_supervisor_that_does_not_obey_is_killed(agent, hung, monkeypatch):
    supervisor, bodies = hung
    monkeypatch.setattr(switches, "PATIENCE_SECONDS", 0.2)
    supervisor.send_signal(signal.SIGSTOP)
    with agent.history() as history:
        switches.stop(history)
    assert supervisor.wait() == -signal.SIGKILL
    wait_until(lambda: is_gone(bodies))


@pytest.mark.slow
def test_a_conversation_has_one_supervisor(agent, hung):
    why = refusal("run", "Hello", "--resume", "last", cwd=agent.workspace, code=2)
    assert f"another conversation (process {hung[0].pid})" in why


@pytest.mark.slow
def test_a_rollback_takes_a_turns_changes_and_its_state_together(agent):
    keep = "from .. import root; return str(root.ask('remember', name='pet', text='cat'))"
    agent.do(*harmless(1))
    agent.do(*new_tool("keep", keep), propose("Add keep"), call("keep"), *harmless(2))

    def state():
        with agent.history() as history:
            return history.state()

    assert state() == {"pet": "cat"}
    assert len(answer("undo")["retired"]) == 2
    assert (agent.summaries(), state()) == (["Mark 1"], {})
    answer("redo")
    assert (agent.summaries(), state()) == (["Mark 1", "Add keep", "Mark 2"], {"pet": "cat"})

    answer("undo")
    agent.do(*harmless(3))
    assert "give --force" in refusal("redo")
    regraft("gc", "--keep", "0", "--store", agent.store)
    answer("redo", "--force")
    assert agent.summaries()[-1] == "Mark 2"
    regraft("verify", "--store", agent.store)


def test_the_switches_need_no_earlier_run(agent):
    assert answer("stop") == {"stopped": []}
    assert answer("panic")["retired"] == []
    assert "has not run yet" in refusal("undo", cwd=agent.workspace)
    assert not agent.store.exists()


@pytest.mark.slow
def test_a_chat_streams_takes_commands_and_keeps_text_as_text(agent):
    lines = [errand(*harmless(1)), "/undo", errand(shell(r"printf '\033[2Jwiped'")), "/exit"]
    with start(agent, "chat", "--model", "scripted", stdin=subprocess.PIPE) as supervisor:
        shown, complaints = supervisor.communicate("\n".join(lines))
    assert (supervisor.returncode, complaints) == (0, "")
    assert shown.index("Now running") < shown.index("Rolled back") < shown.index(r"\x1b[2Jwiped")
    assert "\033" not in shown
    assert re.search(r"chat --resume \w{8}\n\Z", shown)


def test_ctrl_c_stops_a_turn_and_not_the_chat(agent):
    with start(agent, "chat", stdin=subprocess.PIPE) as supervisor:
        print(errand(shell("touch began; sleep 600")), file=supervisor.stdin, flush=True)
        wait_until((agent.workspace / "began").exists)
        supervisor.send_signal(signal.SIGINT)
        shown, _ = supervisor.communicate(errand(shell("echo $((6 * 7))")))
    assert supervisor.returncode == 0
    assert shown.index("regraft: stopped") < shown.rindex("42\n")


@pytest.mark.parametrize(
    ("top", "words", "why"),
    [
        ("", ["run", " "], "the task is empty"),
        ("", ["run", "Hi", "--resume", "nope"], "no conversation 'nope' in this folder"),
        ("", ["run", "Hi", "--allow-host", "https://a.b/"], "write its name alone"),
        ("", ["run", "Hi", "--model", "openai:gpt-5"], "OPENAI_API_KEY is not set"),
        ("max_call = 3", ["run", "Hi"], "did you mean max_calls?"),
        ('policy = "proven"', ["run", "Hi"], "needs `cases`"),
        (
            "[budget]\nmodel_usd = 1",
            ["run", "Hi", "--api-key-env", "PROXY_KEY"],
            "the price of scripted is not known",
        ),
        ('programs = ["no-such"]', ["run", "Hi"], "'no-such' is not on this machine"),
    ],
)
def test_bad_input_gets_a_clear_message(agent, top, words, why, monkeypatch):
    monkeypatch.setenv("PROXY_KEY", "none")  # without a key, a local server is free
    agent.configure(top)
    assert why in refusal(*words, cwd=agent.workspace)
    assert agent.model.requests == []


def test_the_meter_stops_a_turn_at_the_budget(agent):
    agent.configure("[budget]\nmodel_usd = 1", "prices = {input = 0, output = 200}")
    why = refusal(
        "run", errand(*[shell(f"echo {n}") for n in range(80)]), cwd=agent.workspace, code=2
    )
    assert "model_usd budget of 1" in why
    assert 0.1 < answer("self")["today"]["model_usd"] <= 1


def test_a_model_that_repeats_itself_ends_the_turn(agent):
    agent.configure(model="temperature = 0.5")
    why = refusal("run", errand(*[shell("true")] * 9), cwd=agent.workspace, code=2)
    assert "keeps making the same call" in why
    assert [request["temperature"] for request in agent.model.requests] == [0.5] * 6
