"""Tools that are WebAssembly components, of the world in `tool.wit`.

wasmtime runs in the sandbox and never in this process. It cannot be interrupted while it compiles
or sleeps, it limits each memory but not their sum, and it aborts when an allocation fails.
"""

import math
import re
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field

from regraft import extras
from regraft.broker.component_process import LOOK_EVERY_SECONDS, Gone, Look, Process
from regraft.broker.failure import Failed, Halted
from regraft.errors import Fault
from regraft.files import File
from regraft.sandbox import backends
from regraft.sandbox.job import Exit, Limits
from regraft.sandbox.plan import MB, START_SECONDS

MOST_BYTES = 32 * MB
MOST_STRING_BYTES = 256 * 2**10
FUEL = 10 * 10**9  # about one for each instruction
COMPILING = Limits(timeout_seconds=180, memory_mb=2048, output_bytes=64 * MB)
MOST_COMPILING_CORES = 4
RUNTIME_MB = 48  # for Python and wasmtime, on top of a component's own memory
MOST_CACHED_BYTES = 256 * MB
MOST_IDLE = 4
WORKER_SECONDS = 600  # then the sandbox ends it, unless a call that began in time still runs


@dataclass
class _Compiled:
    code: bytes = b""
    compiling: threading.Lock = field(default_factory=threading.Lock)


@dataclass
class _Worker:
    code: bytes  # the only component that it ever runs
    memory_mb: int
    process: Process


_lock = threading.Lock()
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
