import json
import os
import pty
import readline
import select
import subprocess

import pytest

from tests.support.command import COMMAND, refusal, regraft, wait_until
from tests.support.errands import errand, shell
from tests.support.parts import need

PROMPT = "\033[?2004h> "  # the terminal is asked to mark what is pasted
GET = """import http.client, os, sys, urllib.parse
proxy = http.client.HTTPConnection(urllib.parse.urlparse(os.environ["http_proxy"]).netloc)
proxy.request("GET", sys.argv[1])
print("status", proxy.getresponse().status)
"""


class Terminal:
    def __init__(self, keyboard, supervisor):
        self.keyboard, self.supervisor, self.shown = keyboard, supervisor, b""

    def type(self, keys, until=PROMPT):
        self.shown = b""
        os.write(self.keyboard, keys.encode())
        return self.expect(until)

    def expect(self, text):
        def has_come():
            while select.select([self.keyboard], [], [], 0)[0]:
                self.shown += os.read(self.keyboard, 4096)
            return text.encode() in self.shown

        wait_until(has_come)
        return self.shown.decode()


@pytest.fixture
def chat(agent):
    need("libedit" not in readline.__doc__, "GNU readline, which marks what is pasted,")
    keyboard, screen = pty.openpty()
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), screen)
    env = os.environ | {"TERM": "xterm", "INPUTRC": os.devnull}
    with subprocess.Popen(
        [*COMMAND, "chat", "--plain"], cwd=agent.workspace, env=env, **streams
    ) as supervisor:
        try:
            terminal = Terminal(keyboard, supervisor)
            terminal.expect(PROMPT)
            yield terminal
        finally:
            supervisor.terminate()
    os.close(keyboard)
    os.close(screen)


def messages(agent):
    return [entry["text"] for entry in agent.entries() if entry["kind"] == "owner"]


def test_a_paste_is_one_message_and_ctrl_d_ends_the_chat(agent, chat):
    chat.type("\033[200~one\r\ttwo\r/panic\rthree\033[201~\r")
    assert messages(agent) == ["one\n\ttwo\n/panic\nthree"]
    chat.type("\x04", until="chat --resume")
    assert chat.supervisor.wait() == 0


def test_a_mistyped_command_is_not_sent_to_the_model(agent, chat):
    assert "/slef is not a command" in chat.type("/slef\r")
    assert "/undo takes nothing after it" in chat.type("/undo 2\r")
    assert "/exit takes nothing after it" in chat.type("/exit now\r")
    assert "write /redo [VERSION]" in chat.type("/redo a b\r")
    chat.type("/tmp is full\r")
    assert messages(agent) == ["/tmp is full"]


def test_redo_in_a_chat_takes_a_version_and_force(agent, chat):
    agent.open_group()
    first = agent.overview()["active"]
    chat.type("/undo\r")
    agent.open_group()
    assert "--force" in chat.type("/redo\r")
    assert "Brought back" in chat.type(f"/redo {first[:12]} --force\r")
    assert agent.overview()["active"] == first


@pytest.mark.parametrize(("reply", "status"), [("n", 403), ("y", 501)])
@pytest.mark.slow
def test_a_line_typed_ahead_is_no_answer_about_a_host(bubblewrap, agent, chat, reply, status):
    (agent.workspace / "get.py").write_text(GET)
    command = f"touch began; until [ -e go ]; do sleep 0.02; done; python3 get.py {agent.model.url}"
    chat.type(f"{errand(shell(command))}\r", until="\n")
    wait_until((agent.workspace / "began").exists)
    chat.type("yes\r", until="yes")
    (agent.workspace / "go").touch()
    chat.expect("Let the agent reach 127.0.0.1?")
    assert f"status {status}" in chat.type(f"{reply}\r")
    assert messages(agent)[1:] == ["yes"]


@pytest.mark.parametrize("busy", [False, True])
@pytest.mark.slow
def test_panic_ends_a_chat_without_a_key_and_says_so_once(agent, chat, busy):
    if busy:
        chat.type(f"{errand(shell('touch began; sleep 600'))}\r", until="\n")
        wait_until((agent.workspace / "began").exists)
    regraft("panic")
    assert chat.expect("ended by `regraft panic`").count("regraft panic") == 1
    assert chat.supervisor.wait() == 3


def test_run_reads_its_task_from_stdin(agent):
    task = "\ufeffcafé\n".encode() + b"\xff"
    command = [*COMMAND, "run", "-", "--json"]
    done = subprocess.run(command, cwd=agent.workspace, input=task, capture_output=True, check=True)
    assert json.loads(done.stdout)["answer"] == "Nothing to do."
    assert messages(agent) == ["café\n\ufffd"]


def test_a_task_may_begin_with_a_hyphen_but_a_mistyped_option_is_no_task(agent):
    assert "Unknown option: --jsn" in refusal("run", "--jsn", cwd=agent.workspace)
    assert "--jsn" in refusal("run", "Hi", "--jsn", cwd=agent.workspace)
    assert "--jsn" in refusal("run", "--jsn", "Hi", cwd=agent.workspace)
    assert "in quotes" in refusal("run", "Fix", "it", cwd=agent.workspace)
    regraft("run", "- this\n- that", cwd=agent.workspace)
    assert messages(agent) == ["- this\n- that"]
