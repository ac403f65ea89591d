"""Decides where jobs run and how many at once, and caches their builds.

None of this affects a verdict.
"""

import os
import threading
from collections import deque
from collections.abc import Hashable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from regraft.errors import Fault, InputError
from regraft.files import Tree
from regraft.sandbox import backends
from regraft.sandbox.job import Batch, Exit, Isolation, Job, Limits, Sandbox
from regraft.sandbox.plan import BUILD_FAILED, FOLDER_PREFIX, MB, STOPPED, CleanupFailed

if TYPE_CHECKING:
    from regraft.sandbox.cluster import Cluster

MOST_WAITING = 256

MOST_BYTES = 96 * MB
BYTES_FOR_A_FILE = 512  # its name and its objects
# Runs after a build, and lists what the build left outside the working folder.
LIST_ELSEWHERE = ("/bin/sh", "-c", 'ls -A "$HOME"; ls -A "${TMPDIR:-/tmp}"')
CACHES = {b".cache", b".npm", b"node-compile-cache"}

FEWEST_SLOTS = 4
MOST_SLOTS = 256


@dataclass(frozen=True)
class Capacity:
    """The slots, memory and CPUs that jobs may use together."""

    slots: int
    memory_mb: float
    cpus: float

    def fits(self, limits: Limits) -> int:
        """Returns how many jobs with these limits can run side by side."""
        # Ten tenths of a core must make one.
        cores = self.cpus / limits.cpus + 1e-9
        return int(min(self.slots, self.memory_mb / limits.memory_mb, cores))


class Admission:
    """Lets jobs start in order of arrival, as the capacity allows."""

    def __init__(self, capacity: Capacity, most_waiting: int = MOST_WAITING) -> None:
        self.capacity, self._most_waiting = capacity, most_waiting
        self._changed = threading.Condition()
        self._running: list[tuple[int, Limits]] = []  # each with its thread
        self._waiting: deque[object] = deque()
        self._closed: str | None = None

    @contextmanager
    def admit(self, limits: Limits) -> Iterator[None]:
        """Waits for room, and holds the job's share of the capacity until exit."""
        if not self.capacity.fits(limits):
            raise InputError(
                f"a job has memory_mb = {limits.memory_mb} and cpus = {limits.cpus:g}, and the"
                f" workers have {self.capacity.memory_mb:.0f} and {self.capacity.cpus:g} in all;"
                " lower its limits"
            )
        held = (threading.get_ident(), limits)
        with self._changed:
            if any(thread == held[0] for thread, _ in self._running):
                # It would wait for its own caller, for ever.
                if not self._closed and not self._has_room(limits):
                    raise Fault("there is no room for a nested job; raise REGRAFT_WORKERS")
            else:
                self._wait(limits)
            if self._closed:
                raise Fault(self._closed)
            self._running.append(held)
        try:
            yield
        except CleanupFailed as leftover:
            self.close(str(leftover))
            raise
        finally:
            with self._changed:
                self._running.remove(held)
                self._changed.notify_all()

    def close(self, reason: str) -> None:
        """Refuses the jobs that are waiting, and all later ones."""
        with self._changed:
            self._closed = self._closed or reason
            self._changed.notify_all()

    def _wait(self, limits: Limits) -> None:
        if len(self._waiting) >= self._most_waiting:
            raise Fault(f"{self._most_waiting} jobs are waiting already; start fewer at a time")
        turn = object()
        self._waiting.append(turn)
        try:
            self._changed.wait_for(
                lambda: self._closed or (self._waiting[0] is turn and self._has_room(limits))
            )
        finally:
            self._waiting.remove(turn)
            self._changed.notify_all()

    def _has_room(self, limits: Limits) -> bool:
        others = [other for _, other in self._running]
        left = Capacity(
            self.capacity.slots - len(others),
            self.capacity.memory_mb - sum(other.memory_mb for other in others),
            self.capacity.cpus - sum(other.cpus for other in others),
        )
        return left.fits(limits) > 0


class Builds:
    """Builds a version once, and gives each of its trials a copy of the result."""

    def __init__(self, most_bytes: int = MOST_BYTES) -> None:
        self._most_bytes = most_bytes
        self._lock = threading.Lock()
        self._builds: dict[Hashable, Future[Exit]] = {}  # the latest to be used comes last
        self._sizes: dict[Hashable, int] = {}  # of those that have ended

    def run(self, sandbox: Sandbox, isolation: Isolation, job: Job) -> Exit:
        """Runs the job on a cached build. `Exit.seconds` never includes that build's time."""
        # Every trial has input. A job without any is a proposer's, which must run each time.
        if not job.build or not job.stdin or not job.forkable or job.link:
            return sandbox.run(job)
        built, seconds = self._built(sandbox, isolation, job)
        if built.failure:
            return built
        return replace(self._run_built(built, sandbox, job), build_seconds=seconds)

    def _run_built(self, built: Exit, sandbox: Sandbox, job: Job) -> Exit:
        program = job.command[0] if job.command else ""
        made_here = "/" in program and not program.startswith("/")
        # Without its build, a program that the build failed to make would look like an input error.
        if built.files is None or (made_here and os.path.normpath(program) not in built.files):
            return sandbox.run(job)
        ended = sandbox.run(replace(job, files=built.files, build=()))
        return replace(ended, stderr=built.stderr + ended.stderr)

    def _built(self, sandbox: Sandbox, isolation: Isolation, job: Job) -> tuple[Exit, float]:
        """Returns the build's result, and its seconds, which are 0 unless this job ran it."""
        key = (frozenset(job.files.items()), job.build, isolation, job.limits, job.secret)
        ours: Future[Exit] = Future()
        with self._lock:
            future = self._builds[key] = self._builds.pop(key, ours)
        if future is not ours:
            return future.result(), 0.0
        try:
            built = _build(sandbox, job)
        except BaseException as error:
            # A fault says nothing of the version, so its next trial builds again.
            with self._lock:
                del self._builds[key]
            ours.set_exception(error)
            raise
        ours.set_result(built)
        with self._lock:
            self._sizes[key] = _size(job.files) + _size(built.files or {}) + len(built.stderr)
            for oldest in [each for each in self._builds if each in self._sizes and each != key]:
                if sum(self._sizes.values()) <= self._most_bytes:
                    break
                del self._builds[oldest], self._sizes[oldest]
        return built, built.seconds


def _build(sandbox: Sandbox, job: Job) -> Exit:
    """Runs the job's build. The result has no files if a copy of them would not work."""
    ended = sandbox.run(replace(job, command=LIST_ELSEWHERE, stdin=b"", keep=True))
    failure = ended.failure
    if failure and not failure.startswith(BUILD_FAILED):
        # The listing broke a limit, or the breach was found only then. Each job will show which.
        failure = None
    # Under Landlock a build may write its folder's path into its files, and each trial's differs.
    has_own_path = any(
        FOLDER_PREFIX.encode() in file.data
        for name, file in (ended.files or {}).items()
        if file != job.files.get(name) and not name.endswith(".pyc")
    )
    reusable = not has_own_path and CACHES.issuperset(ended.stdout.splitlines())
    return Exit(failure, b"", ended.stderr, ended.seconds, ended.files if reusable else None)


def _size(files: Tree) -> int:
    return BYTES_FOR_A_FILE + sum(len(file.data) + BYTES_FOR_A_FILE for file in files.values())


@dataclass(frozen=True)
class Placement:
    """The workers and the cluster that the user asked for. A project's files cannot set these."""

    workers: int | None = None
    cluster: str | None = None


@dataclass(frozen=True)
class _Totals:
    """The user's limits on all jobs together."""

    memory_mb: float | None = None
    cpus: float | None = None


class _Site:
    """This machine or the cluster, with the capacity that the user set, or else all that it has."""

    def __init__(self, slots: int | None, asked: _Totals, memory_mb: float, cpus: float) -> None:
        self._asked = asked
        cpus = asked.cpus or cpus
        slots = slots or min(MOST_SLOTS, max(FEWEST_SLOTS, int(cpus)))
        self.admission = Admission(Capacity(slots, asked.memory_mb or memory_mb, cpus))

    def charged(self, limits: Limits) -> Limits:
        """Returns the limits to reserve for a job.

        A job that is larger than the machine runs alone. One that is larger than a limit that the
        user set is refused.
        """
        most, asked = self.admission.capacity, self._asked
        if most.fits(limits):
            return limits
        memory_mb = limits.memory_mb if asked.memory_mb else min(limits.memory_mb, most.memory_mb)
        cpus = limits.cpus if asked.cpus else min(limits.cpus, most.cpus)
        return limits.model_copy(update={"memory_mb": memory_mb, "cpus": cpus})


class Workers:
    """Runs one command's jobs, on this machine or on a cluster. It is thread-safe."""

    def __init__(self, placement: Placement) -> None:
        slots = _setting("REGRAFT_WORKERS") if placement.workers is None else placement.workers
        if slots is not None and slots not in range(1, MOST_SLOTS + 1):
            raise InputError(f"the number of workers must be a whole one from 1 to {MOST_SLOTS}")
        self.slots = None if slots is None else int(slots)
        self._asked = _Totals(_setting("REGRAFT_WORKER_MEMORY_MB"), _setting("REGRAFT_WORKER_CPUS"))
        self._cluster: Cluster | None = None
        if address := placement.cluster or os.environ.get("REGRAFT_CLUSTER"):
            from regraft.sandbox import cluster

            self._cluster = cluster.Cluster(address)
        self._builds = Builds()
        self._sites: dict[Cluster | None, _Site] = {}
        self._batch = Batch()
        self._opening = threading.Lock()

    def side_by_side(self, limits: Limits) -> int:
        """Returns how many jobs with these limits can run at once."""
        site = self._site(self._cluster)
        return max(1, site.admission.capacity.fits(site.charged(limits)))

    def run(self, isolation: Isolation, job: Job, *, local: bool = False) -> Exit:
        """Runs the job. A `local` job stays on this machine, as one that holds an answer must."""
        cluster = None if local else self._cluster
        site = self._site(cluster)
        with self._opening:
            sandbox = cluster.sandbox(isolation) if cluster else backends.for_isolation(isolation)
        with site.admission.admit(site.charged(job.limits)):
            job = job if cluster else replace(job, batch=self._batch)
            return self._builds.run(sandbox, isolation, job)

    def stop(self) -> None:
        """Ends the jobs in flight, and starts no more. Ctrl-C does not reach their threads."""
        with self._opening:
            self._batch.stopped = True
        for site in self._sites.values():
            site.admission.close(STOPPED)
        if None in self._sites:
            backends.stop_jobs(self._batch)
        self.close()

    def close(self) -> None:
        if self._cluster:
            self._cluster.close()

    def _site(self, cluster: "Cluster | None") -> _Site:
        """Returns the cluster's site, or this machine's, which must not get a cluster's load."""
        if cluster not in self._sites:
            # Outside the lock, since a cluster can be slow to answer and `stop` must not wait.
            memory_mb, cpus = cluster.resources() if cluster else _this_machine()
            # What was set for a cluster says nothing of this machine.
            asked = self._asked if cluster is self._cluster else _Totals()
            with self._opening:
                if self._batch.stopped:
                    raise Fault(STOPPED)
                self._sites.setdefault(cluster, _Site(self.slots, asked, memory_mb, cpus))
        return self._sites[cluster]


def _this_machine() -> tuple[int, float]:
    # The other half of the memory is for everything else that runs here.
    memory_mb = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // 2**20 // 2
    return memory_mb, backends.cores()


def _setting(name: str) -> float | None:
    if not (text := os.environ.get(name)):
        return None
    try:
        if 0 < (value := float(text)) < float("inf"):
            return value
    except ValueError:
        pass
    raise InputError(f"{name} is {text!r}; set it to a number above 0, or unset it")
