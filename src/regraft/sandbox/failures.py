"""The phrases for how a job failed, which are the same on every backend."""

import re
import signal

from regraft.errors import Fault

STOPPED = "the job was stopped before it ended"
BUILD_FAILED = "failed to build"


class Leftover(Fault):
    """Something of a job may still be running, so no other job may start."""


def exited(code: int) -> str | None:
    """None for a clean exit. A signal is told as a shell tells it, as 128 plus its number."""
    if code == 0:
        return None
    code = code if code > 0 else 128 - code
    try:
        return f"exited with code {code} ({signal.Signals(code - 128).name})"
    except ValueError:
        return f"exited with code {code}"


def in_build(failure: str) -> str:
    return f"{BUILD_FAILED}: the build {failure}"


def timed_out(seconds: float) -> str:
    return f"timed out after {seconds:g} s"


def used_over(megabytes: int, resource: str) -> str:
    return f"used more than {megabytes} MB of {resource}"


def flooded(stdout: bytes | bytearray, stderr: bytes | bytearray, limit: int) -> str | None:
    for name, written in (("stdout", stdout), ("stderr", stderr)):
        if len(written) > limit:
            return f"wrote more than {limit} bytes to {name}"
    return None


def ran_out_of_memory(failure: str) -> bool:
    return bool(re.match(r"used more than \d+ MB of memory", failure))
