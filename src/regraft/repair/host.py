"""Runs the owner's own programs on this machine: git with its credentials, gh, the release."""

import os
import signal
import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path

from regraft.canonical import clip
from regraft.errors import Fault, InputError
from regraft.redaction import redact

TIMEOUT_SECONDS = 600

# Inside a git hook, these would point at the hook's own repository.
_LOCAL = frozenset(
    {"GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR", "GIT_OBJECT_DIRECTORY"}
)
Done = subprocess.CompletedProcess[str]


def environment(**more: str) -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if name not in _LOCAL} | more


def call(
    words: tuple[str, ...],
    folder: Path,
    *,
    given: str = "",
    seconds: float = TIMEOUT_SECONDS,
    env: dict[str, str] | None = None,
) -> Done:
    """With no terminal, so that nothing waits for a password."""
    with (
        tempfile.TemporaryFile("w+", encoding="utf-8", errors="replace") as stdin,
        tempfile.TemporaryFile("w+", encoding="utf-8", errors="replace") as stdout,
        tempfile.TemporaryFile("w+", encoding="utf-8", errors="replace") as stderr,
    ):
        # Files, since a daemon that the program leaves behind would keep a pipe open.
        stdin.write(given)
        stdin.seek(0)
        try:
            process = subprocess.Popen(
                words,
                cwd=folder,
                stdin=stdin,
                stdout=stdout,
                stderr=stderr,
                env=environment(GIT_TERMINAL_PROMPT="0", **env or {}),
                start_new_session=True,
            )
        except OSError as error:
            raise InputError(
                f"cannot run {words[0]} ({error.strerror}); install it, or put it on PATH"
            ) from None
        try:
            process.wait(seconds)
        except subprocess.TimeoutExpired:
            raise Fault(f"{words[0]} did not end in {seconds:g} s, and was stopped") from None
        finally:
            if process.returncode is None:
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
                process.wait()
        stdout.seek(0)
        stderr.seek(0)
        return Done(words, process.returncode, stdout.read(), stderr.read())


def error_text(done: Done) -> str:
    said = " ".join(redact(done.stderr or done.stdout).split())
    return clip(said, 600) or f"exit status {done.returncode}"
