"""Creates and removes each container from a guard process, which outlives a killed controller."""

import os
import select
import subprocess
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

from regraft.errors import Fault, Outage
from regraft.sandbox.job import Batch
from regraft.sandbox.oci.engine import ANSWER_SECONDS, Engine, one_line
from regraft.sandbox.plan import STOPPED, CleanupFailed

LABEL = "regraft.job"
# The same process creates and removes, so a removal can never come before the creation.
# `read` returns when the controller is done with the container, or dead.
_SCRIPT = """\
trap '' HUP INT TERM PIPE
engine=$1 name=$2 force=$3
shift 3
remove() { said=$("$engine" rm $force --volumes "$name" 2>&1 </dev/null); }
if ! said=$("$engine" create --name="$name" "$@" 2>&1 </dev/null); then
    printf '%s\\n' "-$said"
    remove
    exit 0
fi
printf +
read -r _
remove || remove || { sleep 1; remove; } || { printf %s "$said"; exit 1; }
"""
_FORCE = {"docker": "--force", "podman": "--force --ignore"}


class _Guard:
    def __init__(self, engine: Engine, options: Sequence[str], batch: Batch | None) -> None:
        self.engine, self.batch, self.stopped = engine, batch, False
        self.name = f"regraft-{uuid.uuid4().hex}"
        arguments = (engine.program, self.name, _FORCE[engine.name], f"--label={LABEL}", *options)
        self.process = engine.spawn(
            "/bin/sh", "-c", _SCRIPT, "regraft-guard", *arguments, stderr=subprocess.DEVNULL
        )
        assert self.process.stdin and self.process.stdout
        self.lifeline, self.output = self.process.stdin, self.process.stdout

    def created(self) -> bool:
        waiting = select.poll()
        waiting.register(self.output, select.POLLIN)
        return bool(waiting.poll(ANSWER_SECONDS * 1000)) and self.output.read(1) == b"+"

    def finish(self) -> str:
        """Waits until the container is gone, and returns the engine's message, if any."""
        self.lifeline.close()
        with self.output:
            waiting = select.poll()
            waiting.register(self.output, select.POLLHUP)
            if waiting.poll(ANSWER_SECONDS * 1000):
                message = one_line(self.output.read())
                if self.process.wait() == 0:
                    return message
            else:
                message = f"it was silent for {ANSWER_SECONDS} s"
        raise CleanupFailed(
            f"{self.engine.name} did not confirm that the container {self.name} is gone"
            f" ({message or 'its guard was killed'}). Run `{self.engine.name} rm --force"
            f" {self.name}`, and then start again."
        )


# Threads share this through single operations only, each of which is atomic.
_guards: set[_Guard] = set()


@contextmanager
def container(engine: Engine, options: Sequence[str], batch: Batch | None) -> Iterator[str]:
    """Yields the name of a container that is created but not started, and then removes it."""
    guard, created = _Guard(engine, options, batch), False
    _guards.add(guard)
    try:
        guard.stopped |= bool(batch and batch.stopped)
        if not guard.stopped and (created := guard.created()):
            yield guard.name
    except Fault:
        if not guard.stopped:
            raise
    finally:
        try:
            message = guard.finish()
        finally:
            _guards.discard(guard)
    if guard.stopped:
        raise Fault(STOPPED)
    if not created:
        raise Outage(f"{engine.name} could not create a container: {message or 'it was too slow'}.")


def stop_jobs(batch: Batch | None) -> None:
    """Removes the batch's containers, or else all. Each `run` that was waiting raises `Fault`."""
    guards = [guard for guard in _guards.copy() if batch in (None, guard.batch)]
    for guard in guards:
        guard.stopped = True
        guard.lifeline.close()
    for guard in guards:
        with suppress(subprocess.TimeoutExpired):  # its own thread reports that
            guard.process.wait(ANSWER_SECONDS)


def _disown() -> None:
    """Drops the guards in a forked copy of the controller, which must not keep containers alive."""
    for guard in _guards:
        guard.lifeline.close()
    _guards.clear()


os.register_at_fork(after_in_child=_disown)
