"""Feeds a started container, and reads it until the job has ended or has to."""

import os
import selectors
import subprocess
import time

from regraft.sandbox import failures
from regraft.sandbox.job import Job
from regraft.sandbox.oci.engine import ANSWER_SECONDS
from regraft.sandbox.plan import MB

CHUNK = 65_536
MOST_ENGINE_WORDS = MB


class _Stream:
    """What stands before each of the script's marks, up to a limit for each part."""

    def __init__(self, mark: bytes, *limits: int) -> None:
        self._mark, self._limits = mark, limits
        self.parts = [bytearray() for _ in limits]
        self.marks = 0

    @property
    def complete(self) -> bool:
        return self.marks == len(self.parts)

    @property
    def flooded(self) -> bool:
        if self.complete:
            return False
        # Its end may yet turn out to be the start of a mark.
        return len(self.parts[self.marks]) >= self._limits[self.marks] + len(self._mark)

    def add(self, chunk: bytes) -> None:
        while chunk and not self.complete:
            part = self.parts[self.marks]
            searched = max(len(part) - len(self._mark), 0)
            part += chunk
            if (found := part.find(self._mark, searched)) < 0:
                return
            chunk = bytes(part[found + len(self._mark) :])
            del part[found:]
            self.marks += 1


class Output:
    def __init__(self, job: Job, mark: bytes) -> None:
        self._limits = limits = job.limits
        # Twice the disk leaves room for the archive's headers.
        most_kept = 2 * limits.disk_mb * MB if job.keep else 0
        self._out = _Stream(mark, limits.output_bytes, 64, most_kept)
        self._err = _Stream(mark, MOST_ENGINE_WORDS, limits.output_bytes)
        self.stdout, self.ending, self.kept = self._out.parts
        self.engine_words, self.stderr = self._err.parts
        self.seconds = 0.0
        self.timed_out = False

    @property
    def started(self) -> bool:
        return self._err.marks > 0

    @property
    def ended(self) -> bool:
        """Whether there is nothing more to wait for."""
        if self._err.flooded or (self._out.flooded and self._out.marks < 2):
            # The two streams race, so a flood can arrive before the first mark.
            return self.started
        # A folder too large to keep does not spoil the rest.
        return self._err.complete and (self._out.complete or self._out.flooded)

    @property
    def kept_whole(self) -> bool:
        return self._out.complete

    def breach(self) -> str | None:
        late = failures.timed_out(self._limits.timeout_seconds) if self.timed_out else None
        return failures.flooded(self.stdout, self.stderr, self._limits.output_bytes) or late

    def follow(self, client: subprocess.Popen[bytes], packed: bytes) -> None:
        assert client.stdin and client.stdout and client.stderr
        unsent = memoryview(packed)
        os.set_blocking(client.stdin.fileno(), False)
        # The time that a container takes to start is not the job's.
        began, allowed = time.monotonic(), float(ANSWER_SECONDS)
        with client.stdin, client.stdout, client.stderr, selectors.DefaultSelector() as pipes:
            pipes.register(client.stdin, selectors.EVENT_WRITE)
            pipes.register(client.stdout, selectors.EVENT_READ, self._out)
            pipes.register(client.stderr, selectors.EVENT_READ, self._err)
            while pipes.get_map() and not self.ended:
                if self.seconds >= allowed:
                    self.timed_out = True
                    return
                waiting = not self.started
                for key, _ in pipes.select(allowed - self.seconds):
                    if key.data is None:
                        if not (unsent := _send(key.fd, unsent)):
                            pipes.unregister(client.stdin)
                            client.stdin.close()
                        continue
                    key.data.add(chunk := os.read(key.fd, CHUNK))
                    if not chunk or key.data.flooded:
                        pipes.unregister(key.fileobj)
                if waiting and self.started:
                    began, allowed = time.monotonic(), self._limits.timeout_seconds
                self.seconds = time.monotonic() - began


def _send(pipe: int, unsent: memoryview) -> memoryview:
    try:
        return unsent[os.write(pipe, unsent[:CHUNK]) :]
    except BlockingIOError:
        return unsent
    except BrokenPipeError:
        return unsent[:0]
