import fcntl
import sys
import threading

import pytest

from regraft.agent.tools import program
from regraft.agent.tools.broker import Broker, Resources
from regraft.agent.tools.failure import ToolFailed, ToolStopped
from regraft.agent.tools.program import FunctionCall, Program
from regraft.agent.tools.spec import ToolLimits
from regraft.errors import InputError, Outage, Unexplained
from regraft.models.gateway import Call
from regraft.models.messages import Reply
from regraft.sandbox import backends
from regraft.sandbox.plan import SharedFolder
from tests.support.command import wait_until
from tests.support.made import source
from tests.support.parts import need


@pytest.fixture(params=["bubblewrap", "landlock"])
def backend(request, monkeypatch):
    need(any(f.works for f in backends.check_backends() if f.name == request.param), request.param)
    monkeypatch.setenv("REGRAFT_SANDBOX", request.param)


def tool(name, body, signature="", capabilities=()):
    text = source(body, signature, "import os, time")
    return Program(name, "python", text.encode(), frozenset(capabilities))


def shout(request):
    return Call(Reply(request.messages[-1].text.upper(), "complete", None), 0, 0.25, 10)


def run(first, *others, resources=None, limits=None, **arguments):
    broker = Broker(ToolLimits(**limits or {}), resources or Resources(shout))
    with broker.tree({each.name: each for each in (first, *others)}) as tree:
        return tree.run(first, FunctionCall(arguments))


def failure(*tools, **options):
    with pytest.raises(ToolFailed) as failed:
        run(*tools, **options)
    return str(failed.value)


def test_tools_compose_and_ask_the_model(backend):
    inner = tool("inner", "print('noise'); return [broker.ask(text), 1]", "text", ["model"])
    outer = tool("outer", "return broker.call('inner', text='é' + a)", "a", ["inner", "model"])
    assert run(outer, inner, a="x") == ["ÉX", 1]


def test_half_a_character_reaches_neither_the_model_nor_the_caller():
    body = r"""
        os.write(3, b'{"op": "ask", "prompt": "a\\ud800"}\n')
        said = os.read(3, 100).decode().split('"')[3]
        os.write(3, b'{"op": "return", "value": "%s\\udc00"}\n' % said.encode())
        os.read(3, 100)
        os._exit(0)
    """
    assert run(tool("raw", body, "", ["model"])) == "A??"


def test_a_callees_failure_can_be_caught():
    inner = tool("inner", "raise ValueError('no good')")
    body = "try: broker.call('inner')\nexcept broker.Error as error: return str(error)"
    said = run(tool("outer", body, "", ["inner"]), inner)
    assert said == "inner raised ValueError at line 5: no good"


PERSIST = "while True:\n    try: {}\n    except BaseException: pass"
RUNAWAYS = {
    "loops": ("while True: pass", "timed out after 1 s"),
    "recurses": (PERSIST.format("broker.call('it')"), "nested calls more than 4 deep"),
    "floods the broker": (PERSIST.format("broker.ask('a')"), "made more than 64 requests"),
    "floods stdout": ("while True: print('a' * 999)", "wrote more than 65536 bytes to stdout"),
    "floods a request": ("broker.ask('a' * 300_000)", "more than 256 KiB at once"),
    "floods its result": ("return 'a' * 300_000", "a result of over 256 KiB"),
    "floods its line": ("return 'a' * 20_000_000", "result of over 256 KiB"),
    "takes memory": ("return len(bytearray(600 << 20))", "used more than 512 MB of memory"),
    "oversteps": (PERSIST.format("broker.call('other')"), "it has not declared the capability"),
    "leaves": ("os._exit(0)", "exited without a result"),
    "is not JSON": ("return {1}", "set is not JSON serializable"),
    "is not finite": ("return float('nan')", "not JSON compliant"),
}


@pytest.mark.parametrize("kind", RUNAWAYS)
def test_a_tool_is_stopped_when_it(kind):
    body, reason = RUNAWAYS[kind]
    limits = {"seconds": 1} if kind == "loops" else {}
    it = tool("it", body, "", ["it", "model"])
    assert reason in failure(it, tool("other", "pass"), limits=limits)


def test_the_limits_are_for_the_whole_tree():
    leaf = tool("leaf", "return [broker.ask('a') for _ in range(n)]", "n", ["model"])
    top = tool("top", "return [broker.call('leaf', n=n) for n in ns]", "ns", ["leaf", "model"])
    assert len(run(top, leaf, ns=[31, 31])) == 2
    assert failure(top, leaf, ns=[31, 32]) == "made more than 64 requests of the broker"
    deep = tool("deep", "return n and 1 + broker.call('deep', n=n - 1)", "n", ["deep"])
    assert run(deep, n=3) == 3
    assert failure(deep, n=4) == "nested calls more than 4 deep"
    slow = tool("slow", "time.sleep(0.4)")
    many = tool("many", "for _ in range(9): broker.call('slow')", "", ["slow"])
    assert failure(many, slow, limits={"seconds": 1}) == "timed out after 1 s"


@pytest.mark.parametrize(
    ("body", "wanted"),
    [("broker.ask('a')", "model"), ("broker.call('third')", "third"), ("pass", "write")],
)
def test_a_nested_call_gains_no_capability(body, wanted):
    asked = []
    inner = tool("inner", body, "", [wanted])
    outer = tool("outer", PERSIST.format("broker.call('inner')"), "", ["inner"])
    said = failure(outer, inner, tool("third", "pass"), resources=Resources(asked.append))
    assert f"a caller of inner (outer) has not declared the capability {wanted!r}" in said
    assert not asked


def test_nor_does_a_callee_take_its_callers():
    inner = tool("inner", "broker.ask('a')")
    outer = tool("outer", "broker.call('inner')", "", ["inner", "model"])
    assert "inner has not declared the capability 'model'" in failure(outer, inner)


def test_the_workspace_is_given_as_declared(backend, tmp_path):
    (tmp_path / "a.txt").write_text("hello")
    (tmp_path / ".env").write_text("KEY=1")
    resources = Resources(workspace=lambda: SharedFolder(tmp_path, hidden=(tmp_path / ".env",)))

    def using(body, *capabilities):
        try:
            return run(tool("it", body, "", capabilities), resources=resources)
        except ToolFailed as failed:
            return str(failed).split()[1]

    reading, writing = f"return open('{tmp_path}/a.txt').read()", "open('a.txt', 'a').write('!')"
    assert using(reading) in ("FileNotFoundError", "PermissionError")
    assert using(reading, "read") == "hello"
    assert using(writing, "read") in ("OSError", "PermissionError")
    assert using("return open('.env').read()", "write") == "PermissionError"
    assert using("return len(bytearray(600 << 20))", "read") == "more"
    using(writing, "write")
    assert (tmp_path / "a.txt").read_text() == "hello!"


def test_a_tool_has_no_keys_and_keeps_nothing_between_calls(backend, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-made-up")
    body = "was = sorted(os.listdir()); open('left', 'w'); return was, os.getenv('OPENAI_API_KEY')"
    assert run(tool("it", body)) == run(tool("it", body)) == [["broker.py", "tool.py"], None]


def test_an_outage_is_not_the_tools_failure():
    def down(request):
        raise Outage("down")

    it, freed = tool("it", PERSIST.format("broker.ask('a')"), "", ["model"]), threading.Event()
    with pytest.raises(Outage, match="down"):
        run(it, resources=Resources(down))
    with pytest.raises(Unexplained, match="waiting for the model"):
        run(
            it,
            resources=Resources(lambda request: freed.wait() and shout(request)),
            limits={"seconds": 1},
        )
    freed.set()


@pytest.mark.parametrize("sandbox", ["auto", None])
def test_stopping_leaves_no_process(tmp_path, sandbox):
    body = """
        fcntl.flock(held := open(f"{at}/lock", "w"), fcntl.LOCK_EX)
        os.fork() or open(f"{at}/up", "w")
        time.sleep(600)
    """
    text = source(body, "at", "import fcntl, os, time").encode()
    it = Program("it", "python", text, {"write"}, sandbox)
    broker = Broker(ToolLimits(), Resources(workspace=lambda: SharedFolder(tmp_path)))

    def stop():
        wait_until((tmp_path / "up").exists)
        broker.stop()

    stopper = threading.Thread(target=stop)
    stopper.start()
    with pytest.raises(ToolStopped), broker.tree({}) as tree:
        tree.run(it, FunctionCall({"at": str(tmp_path)}))
    stopper.join()

    def inside():
        with (tmp_path / "lock").open() as held:
            try:
                return fcntl.flock(held, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                return True

    wait_until(lambda: not inside())


def test_a_signature_becomes_a_schema():
    text = (
        b"def run(a: str, b: list[int], c, *, d: float | None = None, e: dict) -> str: 'Hi\\n you'"
    )
    found = program.read(b"\xef\xbb\xbf" + text + b"\r\n", "it").functions["run"]
    assert (found.description, found.returns) == ("Hi you", "string")
    assert found.schema["required"] == ["a", "b", "c", "e"]
    assert found.schema["properties"] == {
        "a": {"type": "string"},
        "b": {"type": "array", "items": {"type": "integer"}},
        "c": {},
        "d": {"type": "number"},
        "e": {"type": "object"},
    }


@pytest.mark.parametrize(
    "text",
    [
        *(b"def (", b"\0", b"\xff", b"(" * 100_000, b"-" * 200_000 + b"1", b"#" * 300_000),
        pytest.param(
            b"a" + b".b" * 100_000,
            marks=pytest.mark.skipif(
                sys.version_info >= (3, 12), reason="a later Python parses it"
            ),
        ),
    ],
    ids=range(7),
)
def test_unreadable_source_is_refused(text):
    with pytest.raises(InputError, match=r"^it"):
        program.read(text, "it")
