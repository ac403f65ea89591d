import os
import select
import shutil
import signal
import subprocess
import time
from collections.abc import Iterator
from contextlib import suppress

from ..step import Step

MOST_SECONDS = 600


def run(step: Step, command: str, timeout: float = 120) -> str:
    """Run a shell command in the workspace. Its background jobs end with it."""
    if not 0 < timeout <= MOST_SECONDS:
        raise ValueError(f"timeout is in seconds, above 0 and at most {MOST_SECONDS}")
    reading, writing = os.pipe()
    with os.fdopen(reading, "rb"), os.fdopen(writing, "wb") as output:
        process = subprocess.Popen(
            [shutil.which("bash") or "sh", "-c", command],
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
        half, kept, dropped = step.most // 2 - 100, bytearray(), 0
        for data in _output(process, reading, time.monotonic() + timeout):
            kept += data
            if (extra := len(kept) - 2 * half) > 0:
                del kept[half : half + extra]
                dropped += extra
        code = process.poll()
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, signal.SIGKILL)
        with suppress(subprocess.TimeoutExpired):
            process.wait(1)
    if dropped:
        kept[half:half] = f"\n[{dropped} bytes left out]\n".encode()
    text = kept.decode(errors="replace")
    if code is None:
        return f"{text}\n[timed out after {timeout:g} s]"
    return f"{text}\n[exit code {code}]" if code else text


def _output(process: "subprocess.Popen[bytes]", pipe: int, deadline: float) -> Iterator[bytes]:
    """Yields output until the process ends. A background job may hold the pipe open for ever."""
    while process.poll() is None and time.monotonic() < deadline:
        if select.select([pipe], [], [], 0.01)[0]:
            yield os.read(pipe, 2**16)
    if select.select([pipe], [], [], 0)[0]:
        yield os.read(pipe, 2**20)  # all that a pipe can hold
