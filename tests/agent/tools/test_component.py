import json
import os
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from importlib.resources import files
from pathlib import Path

import pytest

from regraft.agent.tools import wasm
from regraft.agent.tools.failure import ToolFailed
from regraft.errors import InputError
from regraft.sandbox import backends, processes

TOOL = (Path(__file__).parent / "component.wat").read_bytes()
# It needs no broker, and as it starts it runs what replaces START.
PLAIN = b"""(component
  (core module $m (memory (export "memory") 1)
    (func (export "realloc") (param i32 i32 i32 i32) (result i32) (i32.const 8))
    (func (export "run") (param i32 i32) (result i32)
      (i32.store (i32.const 0) (local.get 0)) (i32.store (i32.const 4) (local.get 1)) (i32.const 0))
    (func $start START) (start $start))
  (core instance $i (instantiate $m))
  (func (export "run") (param "arguments" string) (result string)
    (canon lift (core func $i "run") (memory (core memory $i "memory"))
      (realloc (core func $i "realloc")))))"""
ECHO = PLAIN.replace(b"START", b"")


@pytest.fixture(scope="module", autouse=True)
def no_worker_is_left():
    yield
    wasm.close()


def call(arguments, ask=str.lower, data=TOOL, **limits):
    usual = {"seconds": 60, "memory_mb": 256, "stopped": threading.Event()}
    return wasm.run(data, arguments, ask, **usual | limits)


def workers():
    found = set()
    for process in processes.descendants():
        try:
            words = Path(f"/proc/{process.pid}/cmdline").read_bytes().split(b"\0")
        except OSError:
            continue
        if words[1:3] == [b"-I", b"component_worker.py"]:
            found.add(process.pid)
    return found


@pytest.mark.parametrize("text", ["", '{"é": "\0\n😀"}', "\1" * 2**18], ids=len)
def test_text_comes_back_as_it_was(text):
    assert call(text) == text


def test_the_broker_is_asked_and_its_answer_given():
    assert call("Ask É", lambda request: f"[{request}]") == "[Ask É]"


def test_calls_share_a_process_and_no_state():
    first, before = call("C"), workers()
    assert (first, call("C")) == ("1", "1")
    assert workers() == before != set()


@pytest.mark.parametrize(
    ("arguments", "reason"),
    [
        ("Loop", "ran out of fuel"),
        ("Recurse", "ran out of stack"),
        ("Grow", "used more than 256 MB of memory"),
        ("Huge", "returned a string of more than 256 KiB"),
        ("Immense", "returned a string of more than 256 KiB"),
        ("Question", "returned a string of more than 256 KiB"),
        ("Unreachable", r"trapped \(wasm `unreachable` instruction executed\)$"),
        ("X", "invalid utf-8"),
        ("é" * (2**17 + 1), "was given arguments of more than 256 KiB"),
        ("\ud800", "not valid Unicode"),
    ],
    ids=lambda text: ascii(text[:12]),
)
def test_a_failure_gives_its_reason_and_spoils_no_later_call(arguments, reason):
    with pytest.raises(ToolFailed, match=reason):
        call(arguments, fuel=10**7)
    assert call("again") == "again"


def test_memories_and_tables_count_together():
    for arguments in ("Memories", "Table"):
        with pytest.raises(ToolFailed, match="trapped"):
            call(arguments)
    assert call("Memories", memory_mb=640) == "Memories"


@pytest.mark.parametrize("arguments", ["Loop", "Sleep"])
def test_a_stop_ends_it_and_its_process(arguments):
    stopped, running = threading.Event(), set()

    def ask(request):
        running.update(workers())
        threading.Timer(0.05, stopped.set).start()
        return ""

    with pytest.raises(ToolFailed, match="was stopped"):
        call(arguments, ask, stopped=stopped, fuel=2**60, seconds=3600)
    assert len(running - workers()) == 1


def test_sleep_counts_against_its_time():
    with pytest.raises(ToolFailed, match=r"timed out after 0\.1 s"):
        call("Sleep", seconds=0.1)


@pytest.mark.slow
def test_what_ask_raises_reaches_the_caller():
    with pytest.raises(KeyError, match="Ask"):
        call("Ask", {}.__getitem__)


def test_a_core_module_is_refused():
    with pytest.raises(ToolFailed, match="is a core module, not a component"):
        wasm.check(b"\0asm\1\0\0\0")


def test_a_wrong_shape_is_refused():
    with pytest.raises(ToolFailed, match="does not export `run: func"):
        wasm.check(ECHO.replace(b"(result string)", b"(result u32)"))


def test_too_large_a_component_is_refused():
    with pytest.raises(ToolFailed, match="larger than 32 MiB"):
        wasm.check(bytes(wasm.MAX_COMPONENT_BYTES + 1))


def test_without_the_extra_the_error_says_how_to_install_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "wasmtime", None)
    with pytest.raises(InputError, match=r"needs the wasm extra.* install .*wasmtime"):
        wasm.check(b"(component)")


def test_calls_nest():
    def ask(request):
        return "end" if len(request) == 4 else f"({call(request + 'A', ask)})"

    assert call("A", ask) == "(((end)))"


@pytest.mark.slow
def test_threads_call_at_once():
    together = threading.Barrier(3, timeout=60)

    def ask(request):
        together.wait()
        return request.lower()

    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(call, ["AB", "AC", "AD"], [ask] * 3)) == ["ab", "ac", "ad"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("data", "reason"),
    [
        (b"", "does not compile"),
        (b"\0asm\r\0\1\0\xff", "does not compile"),
        (b"(component \x1b[2J)", "does not compile[^\x1b]*$"),
        (b"(module)", "is a core module"),
        (b"(component)", "does not export `run"),
        (ECHO.replace(b"(component", b'(component (import "broker" (func))'), "import `broker` as"),
        (ECHO.replace(b"(component", b'(component (import "shell" (func))'), "only `broker` and"),
    ],
    ids=lambda each: ascii(each[:24]),
)
def test_what_cannot_be_a_tool_is_refused(data, reason):
    with pytest.raises(ToolFailed, match=reason):
        wasm.check(data)


@pytest.mark.slow
def test_checking_runs_nothing_and_starting_takes_fuel():
    endless = PLAIN.replace(b"START", b"(loop (br 0))")
    wasm.check(endless)
    with pytest.raises(ToolFailed, match="ran out of fuel"):
        call("", data=endless, fuel=10**6)


@pytest.mark.slow
def test_a_small_memory_limit_is_blamed_only_when_it_is_reached():
    with pytest.raises(ToolFailed, match="trapped"):
        call("Unreachable", memory_mb=16)
    with pytest.raises(ToolFailed, match="used more than 16 MB"):
        call("Grow", memory_mb=16)
    with pytest.raises(ToolFailed, match="used more than 16 MB"):
        call("", data=ECHO.replace(b'"memory") 1', b'"memory") 1000'), memory_mb=16)


@pytest.mark.slow
def test_too_long_an_answer_is_refused():
    with pytest.raises(ToolFailed, match="was given an answer of more than 256 KiB"):
        call("Ask", lambda request: "a" * (2**18 + 1))


@pytest.mark.slow
def test_a_worker_that_has_died_while_idle_is_replaced():
    call("once")
    backends.stop_jobs()
    assert call("twice") == "twice"


@pytest.mark.slow
def test_a_worker_that_dies_in_a_call_fails_it():
    wasm.close()

    def ask(request):
        os.kill(workers().pop(), 9)
        return ""

    with pytest.raises(ToolFailed, match="SIGKILL"):
        call("Ask", ask)


@pytest.mark.slow
def test_neither_processes_nor_compiled_code_pile_up(monkeypatch):
    monkeypatch.setattr(wasm, "MAX_CACHED_BYTES", 100_000)
    for number in range(8):
        assert call("echo", data=ECHO + b" " * (30_000 + number)) == "echo"
    assert len(workers()) == wasm.MAX_IDLE
    assert 0 < len(wasm._compiled) <= 3
    wasm.close()
    assert not workers()


APP = """
import json, os, socket, time
import wit_world

def attempt(action):
    try:
        return action()
    except OSError:
        return "refused"

class WitWorld(wit_world.WitWorld):
    def run(self, arguments):
        given = json.loads(arguments)
        print("to nobody")
        if "bytes" in given:
            bytearray(given["bytes"])
        while "loop" in given:
            pass
        return json.dumps({
            "answer": json.loads(wit_world.broker(json.dumps({"tool": "add"}))),
            "file": attempt(lambda: open(given["file"]).read()),
            "network": attempt(lambda: socket.socket().connect(("127.0.0.1", given["port"]))),
            "environment": os.environ.get("A_SETTING"),
        })
"""


@pytest.mark.slow
@pytest.mark.timeout(600)
def test_a_component_built_from_python(tmp_path, monkeypatch):
    (tmp_path / "app.py").write_text(APP)
    builder = Path(sys.executable).with_name("componentize-py")
    world = ["-d", files("regraft.agent.tools") / "tool.wit", "-w", "tool"]
    subprocess.run([builder, *world, "componentize", "app", "-o", "o"], cwd=tmp_path, check=True)
    data = (tmp_path / "o").read_bytes()
    monkeypatch.setenv("A_SETTING", "private")

    wasm.close()
    stopped = threading.Event()
    threading.Timer(1, stopped.set).start()
    with pytest.raises(ToolFailed, match="was stopped"):
        wasm.check(data, stopped)
    assert not workers()

    with socket.create_server(("127.0.0.1", 0)) as server:
        given = {"file": str(tmp_path / "app.py"), "port": server.getsockname()[1]}
        assert json.loads(call(json.dumps(given), lambda request: f"[{request}]", data)) == {
            "answer": [{"tool": "add"}],
            "file": "refused",
            "network": "refused",
            "environment": None,
        }
    with pytest.raises(ToolFailed, match="ran out of fuel"):
        call('{"loop": true}', data=data, fuel=10**8)
    with pytest.raises(ToolFailed, match="MemoryError"):
        call('{"bytes": 300000000}', data=data)
    with pytest.raises(ToolFailed, match="JSONDecodeError"):
        call("not JSON", data=data)
