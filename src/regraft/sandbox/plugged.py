"""A sandbox that a plug-in provides. It takes plain jobs, as a container does."""

import secrets
import shlex
import tempfile
import time
from functools import cache
from pathlib import Path

from regraft import installed, plugins
from regraft.errors import Fault, InputError, Outage
from regraft.sandbox.failures import flooded
from regraft.sandbox.job import Exit, Job, Limits

# It echoes its input through a file, and then tries to read a secret of the host.
_TEST = 'cat >probe && cat probe && { cat "$1" || true; }'


class PluggedSandbox:
    def __init__(self, name: str) -> None:
        self.name = name
        self._plugin = installed.find("sandbox", name)
        self._sandbox: plugins.Sandbox = self._plugin.make()

    def run(self, job: Job) -> Exit:
        if job.link or not job.forkable:
            raise InputError(f"{self._plugin} runs only a command on files; use bubblewrap")
        command = job.command
        if job.build:
            script = f'{shlex.join(job.build)} </dev/null >&2 && exec "$@"'
            command = ("/bin/sh", "-c", script, "sh", *command)
        given = plugins.Job(
            files={path: file.data for path, file in job.files.items()},
            executables=frozenset(path for path, file in job.files.items() if file.executable),
            command=command,
            stdin=job.stdin,
            secret=job.secret,
            **job.limits.model_dump(),
        )
        started = time.monotonic()
        with self._plugin.running():
            ended: object = self._sandbox.run(given)
        seconds, most = time.monotonic() - started, job.limits.output_bytes
        match ended:
            case plugins.Exit(bytes(stdout), bytes(stderr), str() | None as failure):
                failure = failure or flooded(stdout, stderr, most)
                return Exit(failure, stdout[:most], stderr[:most], seconds)
        raise Outage(f"{self._plugin} gave no regraft.plugins.Exit with bytes for its streams")

    def prove(self) -> None:
        with tempfile.TemporaryDirectory(prefix="regraft-") as folder:
            secret, word = Path(folder, "secret").resolve(), secrets.token_hex()
            secret.write_text(word)
            command = ("/bin/sh", "-c", _TEST, "sh", str(secret))
            ended = self.run(Job({}, command, b"ok", Limits(), secret=(secret,)))
        if word.encode() in ended.stdout:
            raise Fault(f"{self._plugin} let a test job read a secret; choose another sandbox")
        if ended.failure or ended.stdout != b"ok":
            complaint = ended.stderr.decode(errors="replace").strip() or ended.failure
            raise Fault(f"{self._plugin} failed a test job: {complaint}; choose another sandbox")


@cache
def proven(name: str) -> PluggedSandbox:
    sandbox = PluggedSandbox(name)
    sandbox.prove()
    return sandbox
