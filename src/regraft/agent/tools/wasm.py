"""Runs tools that are WebAssembly components of the world in `tool.wit`.

wasmtime runs in a sandboxed worker, never in this process. It cannot be interrupted while it
compiles or sleeps, it limits each memory but not their sum, and it aborts when an allocation fails.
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
from regraft.agent.tools.failure import ToolFailed, ToolStopped
from regraft.errors import Fault
from regraft.files import File, Tree
from regraft.sandbox import backends
from regraft.sandbox.job import Exit, Job, Limits, Link, Sandbox
from regraft.sandbox.plan import MB, START_SECONDS, CleanupFailed

POLL_SECONDS = 0.02
MAX_LINE_BYTES = 2 * 2**20  # JSON can spell one byte of a string with six
Message = tuple[Literal["started", "ask", "result", "failed"], str]
Watchdog = Callable[[], None]
"""Called now and then during a wait, which it ends by raising."""

_WORKER = "component_worker.py"
_MESSAGE: TypeAdapter[Message] = TypeAdapter(Message)

MAX_COMPONENT_BYTES = 32 * MB
MAX_STRING_BYTES = 256 * 2**10
FUEL = 10 * 10**9  # about one for each instruction
COMPILING = Limits(timeout_seconds=180, memory_mb=2048, output_bytes=64 * MB)
MAX_COMPILING_CORES = 4
RUNTIME_MB = 48  # for Python and wasmtime, on top of a component's own memory
MAX_CACHED_BYTES = 256 * MB
MAX_IDLE = 4
WORKER_SECONDS = 600  # then the sandbox ends it, unless a call that began in time still runs


_lock = threading.Lock()


class WorkerGone(Exception):
    """The worker has ended. `WorkerProcess.exit` says how."""


class WorkerProcess:
    """A sandboxed worker, as the supervisor sees it. No wait outlasts a stop or a deadline."""

    def __init__(self, arguments: list[str], given: Tree, stdin: bytes, limits: Limits) -> None:
        sandbox = backends.choose()
        self.ends_at = time.monotonic() + limits.timeout_seconds
        self._unread = bytearray()
        self._exit: Future[Exit] = Future()
        self._line, line = socket.socketpair()
        self._stop_socket, stop_socket = socket.socketpair()
        self._line.settimeout(POLL_SECONDS)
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

    def send(self, message: object, watchdog: Watchdog) -> None:
        unsent = memoryview(json.dumps(message).encode() + b"\n")
        while unsent:
            watchdog()
            try:
                unsent = unsent[self._line.send(unsent) :]
            except TimeoutError:
                continue
            except ConnectionError:
                raise WorkerGone from None

    def receive(self, watchdog: Watchdog) -> Message:
        while (end := self._unread.find(b"\n")) < 0 and len(self._unread) <= MAX_LINE_BYTES:
            watchdog()
            try:
                more = self._line.recv(2**16)
            except TimeoutError:
                continue
            except ConnectionError:
                raise WorkerGone from None
            if not more:
                raise WorkerGone
            self._unread += more
        line = self._unread[: end + 1]
        del self._unread[: end + 1]
        try:
            return _MESSAGE.validate_json(line)
        except ValidationError:
            raise ToolFailed("broke its WebAssembly runtime") from None

    def exit(self, watchdog: Watchdog) -> Exit:
        """Waits for the worker's exit, and returns it. Raises what the sandbox raised."""
        while not self._exit.done():
            watchdog()
            with suppress(TimeoutError):
                self._exit.exception(POLL_SECONDS)
        return self._exit.result()

    def end(self) -> None:
        """Ends the worker, and returns once none of its processes is left."""
        self._stop_socket.close()
        self._line.close()
        # A sandbox that is ended as it starts reports a false fault.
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
    process: WorkerProcess


# In this process's memory alone, where no tool can write. The latest to be used comes last.
# The key is the component itself, since bytes remember their hash: taking the digest of one that
# holds Python would cost ten times its call.
_compiled: dict[bytes, _Compiled] = {}
_idle: list[_Worker] = []


def check(data: bytes, stopped: threading.Event | None = None) -> None:
    """Refuses a component that does not compile or has the wrong interface. Runs none of it."""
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
    """Calls the component, and returns its result.

    `seconds` includes the time in `ask`, but not the time to compile or to start a sandbox. `ask`
    is called on this thread and is not interrupted. An exception from it ends the call.
    """
    _bounded(arguments, "arguments")
    worker = _begin(_code(data, stopped), [arguments, fuel], seconds, memory_mb, stopped)
    process, watchdog = worker.process, _watchdog(stopped, seconds)
    try:
        kind, text = process.receive(watchdog)
        while kind == "ask":
            watchdog()
            process.send(_bounded(ask(text), "an answer"), watchdog)
            kind, text = process.receive(watchdog)
    except BaseException as error:
        try:
            if isinstance(error, WorkerGone):
                raise ToolFailed(
                    _why_it_ended(process.exit(_watchdog(stopped)), memory_mb)
                ) from None
            raise
        finally:
            process.end()
    _keep_idle(worker)
    if kind != "result":
        raise ToolFailed(_plain(text))
    return text


def close() -> None:
    """Ends the idle workers. Compiled code is kept."""
    with _lock:
        idle, _idle[:] = _idle.copy(), []
    for worker in idle:
        worker.process.end()


def _code(data: bytes, stopped: threading.Event) -> bytes:
    if len(data) > MAX_COMPONENT_BYTES:
        raise ToolFailed(f"is larger than {MAX_COMPONENT_BYTES // MB} MiB")
    with _lock:
        entry = _compiled[data] = _compiled.pop(data, _Compiled())
    if entry.code:
        return entry.code
    watchdog = _watchdog(stopped)
    while not entry.compiling.acquire(timeout=POLL_SECONDS):
        watchdog()
    try:
        entry.code = entry.code or _compile(data, watchdog)
        return entry.code
    finally:
        entry.compiling.release()
        _trim()


def _trim() -> None:
    with _lock:
        room = MAX_CACHED_BYTES
        for data, entry in reversed(_compiled.copy().items()):
            room -= len(data) + len(entry.code)
            if (room < 0 or not entry.code) and not entry.compiling.locked():
                del _compiled[data]


def _compile(data: bytes, watchdog: Watchdog) -> bytes:
    extras.require("wasm", "wasmtime", needed_by="A WebAssembly tool")
    watchdog()
    cores = min(backends.cores(), MAX_COMPILING_CORES)
    process = WorkerProcess(["compile"], {}, data, COMPILING.model_copy(update={"cpus": cores}))
    try:
        try:
            process.receive(watchdog)
        except WorkerGone:
            raise _not_started(process.exit(watchdog)) from None
        with suppress(WorkerGone):
            kind, text = process.receive(watchdog)
            if kind != "result":
                raise ToolFailed(_plain(text))
        ended = process.exit(watchdog)
    finally:
        process.end()
    if ended.failure and len(ended.stdout) == COMPILING.output_bytes:
        raise ToolFailed(f"compiles to more than {COMPILING.output_bytes // MB} MiB")
    if ended.failure:
        raise ToolFailed(
            f"does not compile: the compiler {_why_it_ended(ended, COMPILING.memory_mb)}"
        )
    return ended.stdout


def _begin(
    code: bytes, call: object, seconds: float, memory_mb: int, stopped: threading.Event
) -> _Worker:
    """Returns a worker that has started the call. One that died while idle is replaced."""
    watchdog = _watchdog(stopped)
    while True:
        watchdog()
        idle = _take_idle(code, seconds, memory_mb)
        worker = idle or _start(code, seconds, memory_mb)
        try:
            with suppress(WorkerGone):
                worker.process.send(call, watchdog)
                worker.process.receive(watchdog)
                return worker
            if not idle:
                raise _not_started(worker.process.exit(watchdog))
        except BaseException:
            worker.process.end()
            raise
        worker.process.end()


def _take_idle(code: bytes, seconds: float, memory_mb: int) -> _Worker | None:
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
    arguments = ["serve", "code", str(MAX_STRING_BYTES), str(memory_mb)]
    return _Worker(code, memory_mb, WorkerProcess(arguments, {"code": File(code)}, b"", limits))


def _keep_idle(worker: _Worker) -> None:
    with _lock:
        _idle.append(worker)
        oldest = _idle.pop(0) if len(_idle) > MAX_IDLE else None
    if oldest:
        oldest.process.end()


def _watchdog(stopped: threading.Event, seconds: float = math.inf) -> Watchdog:
    deadline = time.monotonic() + seconds

    def watchdog() -> None:
        if stopped.is_set():
            raise ToolStopped("was stopped")
        if time.monotonic() > deadline:
            raise ToolFailed(f"timed out after {seconds:g} s")

    return watchdog


def _bounded(text: str, what: str) -> str:
    try:
        if len(text) <= MAX_STRING_BYTES and len(text.encode()) <= MAX_STRING_BYTES:
            return text
    except UnicodeEncodeError:
        raise ToolFailed(f"was given {what} with text that is not valid Unicode") from None
    raise ToolFailed(f"was given {what} of more than {MAX_STRING_BYTES // 2**10} KiB")


def _why_it_ended(ended: Exit, memory_mb: int) -> str:
    stderr = ended.stderr.decode(errors="replace").strip()
    if re.search("memory allocation of|MemoryError|MB of memory", f"{ended.failure} {stderr}"):
        return f"used more than {memory_mb} MB of memory"
    return _plain(f"{ended.failure or 'exited'}: {stderr[-500:]}".removesuffix(": "))


def _not_started(ended: Exit) -> Fault:
    stderr = ended.stderr.decode(errors="replace").strip().rpartition("\n")[2]
    return Fault(
        f"wasmtime did not start in the sandbox: {stderr or ended.failure}. Install regraft and its"
        " wasm extra in a virtual environment, which the sandbox can read."
    )


def _plain(text: str) -> str:
    """Makes text from a component, which may hold anything, one printable line."""
    return " ".join("".join(c if c.isprintable() else " " for c in text[:2000]).split())
