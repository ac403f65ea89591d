"""A real Ray cluster, and ways to see what its nodes do."""

import os
import signal
from contextlib import suppress
from pathlib import Path
from unittest.mock import patch

from regraft.sandbox.job import Isolation, Job, Limits
from tests.cluster.namespace import assert_loopback_alone

PORT = 6379
ADDRESS = f"127.0.0.1:{PORT}"
MEMORY_MB = 2048
NAMES = ("ash", "birch", "cedar", "elm", "fir")
BUBBLEWRAP = Isolation("bubblewrap")
HEAD_SETTINGS = {
    # By default, Ray takes about a minute to call a silent node dead.
    "health_check_initial_delay_ms": 0,
    "health_check_period_ms": 300,
    "health_check_timeout_ms": 1500,
    "health_check_failure_threshold": 3,
    "enable_worker_prestart": False,
}


class Nodes:
    """A head that takes no jobs, so that every job crosses the wire, and nodes of one CPU each.

    They all end with the namespace. `ray start` adds no node to a head that keeps to loopback, so
    this uses Ray's class for clusters on one machine, which starts the same processes.
    """

    def __init__(self):
        assert_loopback_alone()
        from ray.cluster_utils import Cluster

        self._cluster = Cluster(shutdown_at_exit=False)
        self._pids = {}
        self.alive = []
        lean = {"no_monitor": True, "include_log_monitor": False, "_system_config": HEAD_SETTINGS}
        self._start("head", {}, num_cpus=0, gcs_server_port=PORT, **lean)

    def add(self, name, memory_mb=MEMORY_MB, environment=None):
        self._start(name, environment or {}, num_cpus=1, memory=memory_mb * 2**20)
        self.alive.append(name)

    def top_up(self):
        """Replace the nodes that were lost, so that there are two."""
        while len(self.alive) < 2:
            self.add(next(name for name in NAMES if name not in self._pids))

    def lose(self, name, how=signal.SIGKILL):
        """Signals all of a node's processes, parents first. SIGSTOP is like a loss of power."""
        self.alive = [other for other in self.alive if other != name]
        for pid in family(*self._pids[name]):
            with suppress(ProcessLookupError):
                os.kill(pid, how)

    def workers(self, name):
        """The processes in which Ray is running a job."""
        return [pid for pid in family(*self._pids[name]) if words(pid)[0].startswith("ray::regr")]

    def _start(self, name, environment, **options):
        folder = Path.home() / name
        install_launcher(folder, name)
        with patch.dict(os.environ, {"PATH": os.defpath} | environment):
            os.environ["PATH"] += f":{folder}"
            node = self._cluster.add_node(node_name=name, include_dashboard=False, **options)
        self._pids[name] = [
            each.process.pid for kind in node.all_processes.values() for each in kind
        ]


def install_launcher(folder, name):
    """`launch` is `sh`, but each machine has its own, which tells the job where it is."""
    folder.mkdir()
    (folder / "launch").write_text(f'#!/bin/sh\nexport NODE={name}\nexec /bin/sh "$@"\n')
    (folder / "launch").chmod(0o755)


def shell(script, files=None, *, stdin=b"", **limits):
    return Job(files or {}, ("launch", "-c", script), stdin, Limits(**limits))


# A child of the job's first process, which a careless end would leave behind.
SLEEP = "sh -c 'sleep 600; :' sleeper $NODE; :"


def sleepers():
    """Returns the node of each `SLEEP` that is running."""
    return sorted(said[4] for said in map(words, parents()) if said[3:4] == ["sleeper"])


def words(pid):
    with suppress(OSError):
        return Path(f"/proc/{pid}/cmdline").read_text(errors="replace").split("\0")
    return [""]


def parents():
    found = {}
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            status = (process / "stat").read_text().rpartition(")")[2]
            found[int(process.name)] = int(status.split()[1])
    return found


def family(*ancestors):
    known, found = parents(), list(ancestors)
    for member in found:
        found += [pid for pid, parent in known.items() if parent == member]
    return found
