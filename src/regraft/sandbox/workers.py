"""Where a command's jobs run, and how many at once. None of this bears on a verdict."""

import os
import threading
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from regraft.errors import Fault, InputError
from regraft.sandbox import backends
from regraft.sandbox.admission import Admission, Capacity
from regraft.sandbox.builds import Builds
from regraft.sandbox.failures import STOPPED
from regraft.sandbox.job import Batch, Exit, Isolation, Job, Limits

if TYPE_CHECKING:
    from regraft.sandbox.cluster import Cluster

FEWEST_SLOTS = 4
MOST_SLOTS = 256


@dataclass(frozen=True)
class Placement:
    """What was asked for. A project's files have no say, since it belongs to the machine."""

    workers: int | None = None
    cluster: str | None = None


@dataclass(frozen=True)
class _Totals:
    """The user's limits on all jobs together."""

    memory_mb: float | None = None
    cpus: float | None = None


class _Site:
    """This machine or the cluster. It admits what was asked for, or else all that it holds."""

    def __init__(self, slots: int | None, asked: _Totals, memory_mb: float, cpus: float) -> None:
        self._asked = asked
        cpus = asked.cpus or cpus
        slots = slots or min(MOST_SLOTS, max(FEWEST_SLOTS, int(cpus)))
        self.admission = Admission(Capacity(slots, asked.memory_mb or memory_mb, cpus))

    def charged(self, limits: Limits) -> Limits:
        """A job larger than the machine runs alone. One larger than a set limit is refused."""
        most, asked = self.admission.capacity, self._asked
        if most.fits(limits):
            return limits
        memory_mb = limits.memory_mb if asked.memory_mb else min(limits.memory_mb, most.memory_mb)
        cpus = limits.cpus if asked.cpus else min(limits.cpus, most.cpus)
        return limits.model_copy(update={"memory_mb": memory_mb, "cpus": cpus})


class Workers:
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
        site = self._site(self._cluster)
        return max(1, site.admission.capacity.fits(site.charged(limits)))

    def run(self, isolation: Isolation, job: Job, *, local: bool = False) -> Exit:
        """A `local` job stays on this machine, as one that holds an answer must."""
        cluster = None if local else self._cluster
        site = self._site(cluster)
        with self._opening:
            sandbox = cluster.sandbox(isolation) if cluster else backends.for_isolation(isolation)
        with site.admission.admit(site.charged(job.limits)):
            job = job if cluster else replace(job, batch=self._batch)
            return self._builds.run(sandbox, isolation, job)

    def stop(self) -> None:
        """End the jobs in flight, and start no more. Ctrl-C reaches none of their threads."""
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
        """The cluster's, or this machine's: a cluster's worth of graders would swamp it."""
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
