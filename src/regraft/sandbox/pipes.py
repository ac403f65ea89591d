"""A job's stdin, stdout, stderr and stage marks, from the monitor's side."""

import os
import select
import time
from contextlib import ExitStack, suppress

from regraft.sandbox import failures
from regraft.sandbox.plan import UNPREPARED, Plan

CHUNK = 65_536
MOST_MARKS = 1024


class Pipes(ExitStack):
    """Nothing here ever blocks."""

    def __init__(self, plan: Plan, user: int | None) -> None:
        super().__init__()
        self.limit = plan.output_bytes
        self.stdout, self.stderr, self.marks = bytearray(), bytearray(), bytearray()
        self.started: float | None = None
        self.unsent = memoryview(plan.stdin)
        reader, writer = os.pipe()
        os.set_blocking(writer, False)
        self.stdin = self.enter_context(os.fdopen(writer, "wb", 0))
        # We keep the job's ends open too, so writing never breaks and reading never ends.
        self.job_ends = [reader]
        self.buffers: dict[int, bytearray] = {}
        for buffer in (self.stdout, self.stderr, self.marks):
            reader, writer = os.pipe()
            os.set_blocking(reader, False)
            self.buffers[reader] = buffer
            self.job_ends.append(writer)
        for pipe in (*self.job_ends, *self.buffers):
            self.callback(os.close, pipe)
        if user is not None:
            for pipe in self.job_ends:
                os.fchown(pipe, user, user)  # or the job could not open /dev/stdin

    def exchange(self, seconds: float, others: list[int]) -> list[int]:
        """Wait for something to do, move what can be moved, and return the readable ones."""
        if not self.unsent:
            self.stdin.close()
        writers = [self.stdin] if self.unsent else []
        readable, writable, _ = select.select([*self.buffers, *others], writers, [], seconds)
        if writable:
            self.unsent = self.unsent[self.stdin.write(self.unsent[:CHUNK]) or 0 :]
        for pipe in self.buffers.keys() & readable:
            with suppress(BlockingIOError):  # the job can reopen its pipe and read it first
                self.buffers[pipe] += os.read(pipe, CHUNK)
        if self.marks and self.started is None:
            self.started = time.monotonic()
        del self.marks[MOST_MARKS:]
        return readable

    def drain(self) -> None:
        while self.exchange(0, []):
            pass

    def why_unprepared(self) -> str | None:
        if self.marks[1:2] != UNPREPARED.encode():
            return None
        said = self.marks[2:].decode(errors="replace")
        return "".join(c if c.isprintable() else " " for c in said) or "could not be prepared"

    def flood(self) -> str | None:
        return failures.flooded(self.stdout, self.stderr, self.limit)
