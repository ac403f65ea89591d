"""The controller's monitors: one for each job in flight, kept for the next job afterwards."""

import atexit
import os
import socket
import subprocess
import sys
import threading
from collections.abc import Callable
from contextlib import ExitStack, suppress
from multiprocessing import Pipe
from multiprocessing.connection import wait
from multiprocessing.reduction import send_handle
from pathlib import Path

from regraft.errors import Fault, Outage, RegraftError
from regraft.sandbox import gateway_port
from regraft.sandbox.failures import STOPPED, Leftover
from regraft.sandbox.job import Batch, Link
from regraft.sandbox.plan import (
    LEFTOVER_EXIT,
    START_SECONDS,
    TEARDOWN_SECONDS,
    Outcome,
    Plan,
)

_BOOT = (
    "import sys; sys.path.append(sys.argv[1]); "
    "from regraft.sandbox.monitor import serve; serve(int(sys.argv[2]))"
)
# A monitor holds itself to less. These are for one that is stuck, say on a dead disk.
SECONDS_TO_STOP = 3 * TEARDOWN_SECONDS
SECONDS_BESIDES_THE_JOB = 3 * (START_SECONDS + 2 * TEARDOWN_SECONDS)
ServePort = Callable[[socket.socket], None]


class _Monitor:
    def __init__(self) -> None:
        self.batch: Batch | None = None  # of the job that it has in flight
        self.forks_under: str | None = None  # the backend of the parents that it may hold
        self.connection, theirs = Pipe()
        reader, writer = os.pipe()
        self.lifeline = os.fdopen(writer, "wb", 0)
        packages = Path(__file__).parents[2]
        with theirs, os.fdopen(reader, "rb", 0) as stdin:
            self.process = subprocess.Popen(
                [sys.executable, "-I", "-S", "-c", _BOOT, packages, str(theirs.fileno())],
                stdin=stdin,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.PIPE,
                pass_fds=[theirs.fileno()],
                cwd="/",
                # Enough to start Python and find bwrap, and no keys.
                env={k: v for k, v in os.environ.items() if k in ("PATH", "LD_LIBRARY_PATH")},
                start_new_session=True,  # a kill aimed at our process group must spare it
            )

    def ask(
        self, plan: Plan, gateway: ServePort | None, link: Link | None
    ) -> Outcome | RegraftError:
        self.connection.send(plan)
        for end in (link.line, link.stop_socket) if link else ():
            send_handle(self.connection, end.fileno(), self.process.pid)
        if gateway:
            self._hand_over_port(gateway)
        if not self.connection.poll(plan.timeout_seconds + SECONDS_BESIDES_THE_JOB):
            raise TimeoutError
        answer: Outcome | RegraftError = self.connection.recv()
        return answer

    def _hand_over_port(self, gateway: ServePort) -> None:
        channel, theirs = socket.socketpair()
        with channel:
            with theirs:
                send_handle(self.connection, theirs.fileno(), self.process.pid)
            ready = wait([channel, self.connection], SECONDS_BESIDES_THE_JOB)
            if channel in ready and (listener := gateway_port.take(channel)):
                try:
                    gateway(listener)
                except OSError as error:  # which would pass for the monitor's end
                    raise Outage(f"The job's gateway port could not be served: {error}") from error
                with suppress(ConnectionError):  # the monitor will say what became of the job
                    channel.send(b".")

    def stop(self) -> None:
        """Tell it to end, and wait until it has cleaned up. Any thread may."""
        self.lifeline.close()
        try:
            self.process.wait(SECONDS_TO_STOP)
        except subprocess.TimeoutExpired:
            self.process.kill()
            raise Leftover(
                f"The sandbox's monitor, process {self.process.pid}, was stuck."
            ) from None

    def close(self) -> str:
        """Stop it and close its pipes, from the thread that holds it. Returns its complaint."""
        assert self.process.stderr
        with self.process.stderr:
            self.connection.close()
            try:
                self.stop()
            finally:
                _monitors.discard(self)
            os.set_blocking(self.process.stderr.fileno(), False)
            complaint = (self.process.stderr.read() or b"").decode(errors="replace").strip()
        return complaint or f"exit code {self.process.returncode}"


_lock = threading.Lock()
_monitors: set[_Monitor] = set()
_idle: list[_Monitor] = []


def run(plan: Plan, batch: Batch | None, gateway: ServePort | None, link: Link | None) -> Outcome:
    monitor = _take(plan, batch)
    try:
        answer = monitor.ask(plan, gateway, link)
    except (EOFError, OSError) as error:
        stopped = monitor.lifeline.closed
        complaint = monitor.close()
        code = monitor.process.returncode
        if code == 0 and stopped:
            raise Fault(STOPPED) from None
        # Only namespaces end with a monitor that is killed.
        unsure = code == LEFTOVER_EXIT or (code < 0 and not plan.backend.has_namespaces)
        problem = Leftover if unsure else Outage
        raise problem(f"The sandbox's monitor ended during a job: {complaint}") from error
    except BaseException:
        monitor.close()
        raise
    if isinstance(answer, Leftover):
        monitor.close()
        raise answer
    with _lock:
        monitor.batch = None
        _idle.append(monitor)
    if isinstance(answer, RegraftError):
        raise answer
    return answer


def stop_jobs(batch: Batch | None = None) -> None:
    """End that batch's jobs, or else every monitor. Each `run` that was waiting raises `Fault`.

    Ctrl-C reaches only the main thread, which calls this to stop the jobs of the others.
    """
    with _lock:
        monitors = [monitor for monitor in _monitors.copy() if batch in (None, monitor.batch)]
        idle = [monitor for monitor in _idle if monitor in monitors]
        _idle[:] = [monitor for monitor in _idle if monitor not in monitors]
        for monitor in monitors:
            monitor.lifeline.close()
    with ExitStack() as each:  # one that is stuck must not spare the rest
        for monitor in monitors:
            each.callback(monitor.close if monitor in idle else monitor.stop)


def _take(plan: Plan, batch: Batch | None) -> _Monitor:
    """A plain job ends a monitor's parents, so it is not given to a monitor that has some."""
    wanted = plan.backend.name if plan.forks else None
    with _lock:
        if batch and batch.stopped:
            raise Fault(STOPPED)
        for gone in [w for w in _idle if w.lifeline.closed or w.process.poll() is not None]:
            _idle.remove(gone)
            gone.close()
        fit = (w for kind in (wanted, None) for w in reversed(_idle) if w.forks_under == kind)
        if monitor := next(fit, None):
            _idle.remove(monitor)
        else:
            try:
                monitor = _Monitor()
            except OSError as error:
                raise Outage(f"The sandbox's monitor could not start: {error}") from error
            _monitors.add(monitor)
        monitor.forks_under, monitor.batch = wanted, batch
        return monitor


def _disown() -> None:
    """A forked copy of the controller must not use its monitors, nor keep them alive."""
    global _lock
    _lock = threading.Lock()
    for monitor in _monitors:
        monitor.lifeline.close()
        monitor.connection.close()
    _monitors.clear()
    _idle.clear()


atexit.register(stop_jobs)
os.register_at_fork(after_in_child=_disown)
