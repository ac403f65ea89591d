"""Tools that are WebAssembly components, of the world in `tool.wit`.

wasmtime runs in the sandbox and never in this process. It cannot be interrupted while it compiles
or sleeps, it limits each memory but not their sum, and it aborts when an allocation fails.

A sandboxed worker from the root's side. No wait on it outlasts a stop or a deadline.
"""

import json
import math
import re
import socket
import sys
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from importlib.resources import files
from typing import Literal

from pydantic import TypeAdapter, ValidationError

from regraft import extras
from regraft.agent.tools.failure import Failed, Halted
from regraft.errors import Fault
from regraft.files import File, Tree
from regraft.sandbox import backends
from regraft.sandbox.job import Exit, Job, Limits, Link, Sandbox
from regraft.sandbox.plan import MB, START_SECONDS, CleanupFailed

LOOK_EVERY_SECONDS = 0.02
MOST_LINE_BYTES = 2 * 2**20  # JSON can spell one byte of a string with six
Message = tuple[Literal["started", "ask", "result", "failed"], str]
Look = Callable[[], None]
"""Called now and then during a wait, which it ends by raising."""

_WORKER = "component_worker.py"
_MESSAGE: TypeAdapter[Message] = TypeAdapter(Message)

MOST_BYTES = 32 * MB
MOST_STRING_BYTES = 256 * 2**10
FUEL = 10 * 10**9  # about one for each instruction
COMPILING = Limits(timeout_seconds=180, memory_mb=2048, output_bytes=64 * MB)
MOST_COMPILING_CORES = 4
RUNTIME_MB = 48  # for Python and wasmtime, on top of a component's own memory
MOST_CACHED_BYTES = 256 * MB
MOST_IDLE = 4
WORKER_SECONDS = 600  # then the sandbox ends it, unless a call that began in time still runs


_lock = threading.Lock()


class Gone(Exception):
    """The worker has ended, and `Process.exit` tells how."""


class Process:
    def __init__(self, arguments: list[str], given: Tree, stdin: bytes, limits: Limits) -> None:
        sandbox = backends.choose()
        self.ends_at = time.monotonic() + limits.timeout_seconds
        self._unread = bytearray()
        self._exit: Future[Exit] = Future()
        self._line, line = socket.socketpair()
        self._stop_socket, stop_socket = socket.socketpair()
        self._line.settimeout(LOOK_EVERY_SECONDS)
        command = (sys.executable, "-I", _WORKER, *arguments)
        job = Job(
            {**given, _WORKER: _worker()}, command, stdin, limits, link=Link(line, stop_socket)
        )
        threading.Thread(target=self._run, args=(sandbox, job), daemon=True).start()

    def _run(self, sandbox: Sandbox, job: Job) -> None:
        assert job.link
        try:
            with job.link.line, job.link.stop_socket:
                ended = sandbox.run(job)
        except Exception as error:
            self._exit.set_exception(error)
        else:
            self._exit.set_result(ended)

    def say(self, message: object, look: Look) -> None:
        unsent = memoryview(json.dumps(message).encode() + b"\n")
        while unsent:
            look()
            try:
                unsent = unsent[self._line.send(unsent) :]
            except TimeoutError:
                continue
            except ConnectionError:
                raise Gone from None

    def hear(self, look: Look) -> Message:
        while (end := self._unread.find(b"\n")) < 0 and len(self._unread) <= MOST_LINE_BYTES:
            look()
            try:
                more = self._line.recv(2**16)
            except TimeoutError:
                continue
            except ConnectionError:
                raise Gone from None
            if not more:
                raise Gone
            self._unread += more
        line = self._unread[: end + 1]
        del self._unread[: end + 1]
        try:
            return _MESSAGE.validate_json(line)
        except ValidationError:
            raise Failed("broke the runtime that held it") from None

    def exit(self, look: Look) -> Exit:
        """Raises what the sandbox raised."""
        while not self._exit.done():
            look()
            with suppress(TimeoutError):
                self._exit.exception(LOOK_EVERY_SECONDS)
        return self._exit.result()

    def end(self) -> None:
        """Returns once nothing of it is running."""
        self._stop_socket.close()
        self._line.close()
        # A sandbox that is ended as it starts reports a fault, which is none.
        if isinstance(fault := self._exit.exception(), CleanupFailed):
            raise fault


@cache
def _worker() -> File:
    return File((files("regraft.agent.tools") / _WORKER).read_bytes())


@dataclass
class _Compiled:
    code: bytes = b""
    compiling: threading.Lock = field(default_factory=threading.Lock)


@dataclass
class _Worker:
    code: bytes  # the only component that it ever runs
    memory_mb: int
    process: Process


# In this process's memory alone, where no tool can write. The latest to be used comes last.
# The key is the component itself, since bytes remember their hash: taking the digest of one that
# holds Python would cost ten times its call.
_compiled: dict[bytes, _Compiled] = {}
_idle: list[_Worker] = []


def check(data: bytes, stopped: threading.Event | None = None) -> None:
    """Refuse what does not compile or has the wrong shape. None of its code runs."""
    _code(data, stopped or threading.Event())


def run(
    data: bytes,
    arguments: str,
    ask: Callable[[str], str],
    *,
    seconds: float,
    memory_mb: int,
    stopped: threading.Event,
    fuel: int = FUEL,
) -> str:
    """`seconds` include the time in `ask`, but not that to compile or to start a sandbox.

    `ask` is called on this thread and is not interrupted. What it raises ends the call.
    """
    _bounded(arguments, "arguments")
    worker = _begin(_code(data, stopped), [arguments, fuel], seconds, memory_mb, stopped)
    process, look = worker.process, _watchdog(stopped, seconds)
    try:
        kind, text = process.hear(look)
        while kind == "ask":
            look()
            process.say(_bounded(ask(text), "an answer"), look)
            kind, text = process.hear(look)
    except BaseException as error:
        try:
            if isinstance(error, Gone):
                raise Failed(_why_it_ended(process.exit(_watchdog(stopped)), memory_mb)) from None
            raise
        finally:
            process.end()
    _keep_idle(worker)
    if kind != "result":
        raise Failed(_plain(text))
    return text


def close() -> None:
    """End the workers that wait for a call. Compiled code is kept."""
    with _lock:
        idle, _idle[:] = _idle.copy(), []
    for worker in idle:
        worker.process.end()


def _code(data: bytes, stopped: threading.Event) -> bytes:
    if len(data) > MOST_BYTES:
        raise Failed(f"is larger than {MOST_BYTES // MB} MiB")
    with _lock:
        entry = _compiled[data] = _compiled.pop(data, _Compiled())
    if entry.code:
        return entry.code
    look = _watchdog(stopped)
    while not entry.compiling.acquire(timeout=LOOK_EVERY_SECONDS):
        look()
    try:
        entry.code = entry.code or _compile(data, look)
        return entry.code
    finally:
        entry.compiling.release()
        _trim()


def _trim() -> None:
    with _lock:
        room = MOST_CACHED_BYTES
        for data, entry in reversed(_compiled.copy().items()):
            room -= len(data) + len(entry.code)
            if (room < 0 or not entry.code) and not entry.compiling.locked():
                del _compiled[data]


def _compile(data: bytes, look: Look) -> bytes:
    extras.require("wasm", "wasmtime", needed_by="A WebAssembly tool")
    look()
    cores = min(backends.cores(), MOST_COMPILING_CORES)
    process = Process(["compile"], {}, data, COMPILING.model_copy(update={"cpus": cores}))
    try:
        try:
            process.hear(look)
        except Gone:
            raise _not_started(process.exit(look)) from None
        with suppress(Gone):
            kind, text = process.hear(look)
            if kind != "result":
                raise Failed(_plain(text))
        ended = process.exit(look)
    finally:
        process.end()
    if ended.failure and len(ended.stdout) == COMPILING.output_bytes:
        raise Failed(f"compiles to more than {COMPILING.output_bytes // MB} MiB")
    if ended.failure:
        raise Failed(f"does not compile: the compiler {_why_it_ended(ended, COMPILING.memory_mb)}")
    return ended.stdout


def _begin(
    code: bytes, call: object, seconds: float, memory_mb: int, stopped: threading.Event
) -> _Worker:
    """A worker that has taken up the call. One that has died while idle is passed over."""
    look = _watchdog(stopped)
    while True:
        look()
        idle = _take(code, seconds, memory_mb)
        worker = idle or _start(code, seconds, memory_mb)
        try:
            with suppress(Gone):
                worker.process.say(call, look)
                worker.process.hear(look)
                return worker
            if not idle:
                raise _not_started(worker.process.exit(look))
        except BaseException:
            worker.process.end()
            raise
        worker.process.end()


def _take(code: bytes, seconds: float, memory_mb: int) -> _Worker | None:
    needed_until = time.monotonic() + seconds + 1
    with _lock:
        for at, worker in reversed(list(enumerate(_idle))):
            same = worker.code is code and worker.memory_mb == memory_mb
            if same and worker.process.ends_at > needed_until:
                return _idle.pop(at)
    return None


def _start(code: bytes, seconds: float, memory_mb: int) -> _Worker:
    limits = Limits(
        timeout_seconds=seconds + START_SECONDS + WORKER_SECONDS, memory_mb=memory_mb + RUNTIME_MB
    )
    arguments = ["serve", "code", str(MOST_STRING_BYTES), str(memory_mb)]
    return _Worker(code, memory_mb, Process(arguments, {"code": File(code)}, b"", limits))


def _keep_idle(worker: _Worker) -> None:
    with _lock:
        _idle.append(worker)
        oldest = _idle.pop(0) if len(_idle) > MOST_IDLE else None
    if oldest:
        oldest.process.end()


def _watchdog(stopped: threading.Event, seconds: float = math.inf) -> Look:
    deadline = time.monotonic() + seconds

    def look() -> None:
        if stopped.is_set():
            raise Halted("was stopped")
        if time.monotonic() > deadline:
            raise Failed(f"timed out after {seconds:g} s")

    return look


def _bounded(text: str, what: str) -> str:
    try:
        if len(text) <= MOST_STRING_BYTES and len(text.encode()) <= MOST_STRING_BYTES:
            return text
    except UnicodeEncodeError:
        raise Failed(f"was given {what} with text that is not valid Unicode") from None
    raise Failed(f"was given {what} of more than {MOST_STRING_BYTES // 2**10} KiB")


def _why_it_ended(ended: Exit, memory_mb: int) -> str:
    said = ended.stderr.decode(errors="replace").strip()
    if re.search("memory allocation of|MemoryError|MB of memory", f"{ended.failure} {said}"):
        return f"used more than {memory_mb} MB of memory"
    return _plain(f"{ended.failure or 'exited'}: {said[-500:]}".removesuffix(": "))


def _not_started(ended: Exit) -> Fault:
    said = ended.stderr.decode(errors="replace").strip().rpartition("\n")[2]
    return Fault(
        f"wasmtime did not start in the sandbox: {said or ended.failure}. Install regraft and its"
        " wasm extra in a virtual environment, which the sandbox can read."
    )


def _plain(text: str) -> str:
    """A component chooses its own names and last words."""
    return " ".join("".join(c if c.isprintable() else " " for c in text[:2000]).split())
