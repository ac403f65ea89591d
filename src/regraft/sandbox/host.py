"""Runs a linked job with no sandbox at all. It is only for code that the owner has trusted."""

import os
import select
import signal
import subprocess
import tempfile
import time
from contextlib import suppress
from pathlib import Path

from regraft.sandbox import linux
from regraft.sandbox.job import Exit, Job

# `timeout` ends the job even if this process is killed. The job's link arrives as descriptor 1, and
# is moved to 3.
START = 'exec timeout -s KILL "$@" 3>&1 1>&2'


class UnsandboxedHost:
    name = "host"

    def run(self, job: Job) -> Exit:
        assert job.link
        started = time.monotonic()
        with tempfile.TemporaryDirectory(prefix="regraft-", ignore_cleanup_errors=True) as made:
            folder = Path(made)
            for name, file in job.files.items():
                (folder / name).write_bytes(file.data)
            with tempfile.TemporaryFile() as stdin:
                stdin.write(job.stdin)
                stdin.seek(0)
                process = subprocess.Popen(
                    ["sh", "-c", START, "sh", str(job.limits.timeout_seconds), *job.command],
                    stdin=stdin,
                    stdout=job.link.line.fileno(),
                    stderr=subprocess.DEVNULL,
                    cwd=folder,
                    start_new_session=True,  # and so without the owner's terminal
                )
            with process, os.fdopen(linux.pidfd_open(process.pid), "rb", 0) as ended:
                waiting = select.poll()
                for awaited in (ended, job.link.stop_socket):
                    waiting.register(awaited, select.POLLIN)
                waiting.poll()
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
        failure = f"exited with code {process.returncode}" if process.returncode else None
        return Exit(failure, b"", b"", time.monotonic() - started)
