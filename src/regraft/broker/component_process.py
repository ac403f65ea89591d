"""A sandboxed worker from the root's side. No wait on it outlasts a stop or a deadline."""

import json
import socket
import sys
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from functools import cache
from importlib.resources import files
from typing import Literal

from pydantic import TypeAdapter, ValidationError

from regraft.broker.failure import Failed
from regraft.files import File, Tree
from regraft.sandbox import backends
from regraft.sandbox.failures import Leftover
from regraft.sandbox.job import Exit, Job, Limits, Link, Sandbox

LOOK_EVERY_SECONDS = 0.02
MOST_LINE_BYTES = 2 * 2**20  # JSON can spell one byte of a string with six
Message = tuple[Literal["started", "ask", "result", "failed"], str]
Look = Callable[[], None]
"""Called now and then during a wait, which it ends by raising."""

_WORKER = "component_worker.py"
_MESSAGE: TypeAdapter[Message] = TypeAdapter(Message)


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
        if isinstance(fault := self._exit.exception(), Leftover):
            raise fault


@cache
def _worker() -> File:
    return File((files("regraft.broker") / _WORKER).read_bytes())
