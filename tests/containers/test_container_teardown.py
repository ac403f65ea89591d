import os
import random
import select
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from regraft.errors import Fault, Outage, Unexplained
from regraft.sandbox import backends
from regraft.sandbox.job import Isolation
from regraft.sandbox.plan import CleanupFailed
from tests.containers.jobs import running, shell
from tests.support import engines
from tests.support.command import wait_until
from tests.support.parts import need

pytestmark = pytest.mark.containers

CONTROLLER = """
import sys
from regraft.sandbox import backends
from regraft.sandbox.job import *
sandbox = backends.for_isolation(Isolation(sys.argv[1], "small"))
print(flush=True)
sandbox.run(Job({}, ("sleep", "600"), b"", Limits(timeout_seconds=600)))
"""


def controller(engine):
    command = [sys.executable, "-c", CONTROLLER, engine.name]
    process = subprocess.Popen(command, stdout=subprocess.PIPE, start_new_session=True)
    with process.stdout:
        assert process.stdout.readline()
    return process


def kill(process):
    """Kills its whole group, and waits for the guard and the client that it had started."""
    process.send_signal(signal.SIGSTOP)
    children = Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text().split()
    handles = [os.pidfd_open(int(child)) for child in children]
    os.killpg(process.pid, signal.SIGKILL)
    process.wait()
    for handle in handles:
        assert select.select([handle], [], [], 60)[0]
        os.close(handle)


def test_a_killed_controller_leaves_no_container(engine):
    process = controller(engine)
    wait_until(lambda: running(engine))
    kill(process)
    assert engine.containers() == []
    for seed in range(int(os.environ.get("REGRAFT_TEST_KILLS", 4))):
        process = controller(engine)
        time.sleep(random.Random(seed).uniform(0, 0.4))  # while it creates and starts one
        kill(process)
        assert engine.containers() == []


def test_stopping_ends_the_jobs_of_other_threads(engine, sandbox):
    with ThreadPoolExecutor() as threads:
        jobs = [threads.submit(sandbox.run, shell("sleep 600")) for _ in range(2)]
        wait_until(lambda: len(running(engine)) == 2)
        backends.stop_jobs()
        assert engine.containers() == []
    for job in jobs:
        with pytest.raises(Fault, match="stopped before it ended"):
            job.result()
    assert sandbox.run(shell("echo next")).stdout == b"next\n"


def test_a_container_killed_from_outside_is_not_a_score(engine, sandbox):
    with ThreadPoolExecutor() as threads:
        job = threads.submit(sandbox.run, shell("sleep 600"))
        wait_until(lambda: running(engine))
        engine.call("kill", *running(engine))
    with pytest.raises(Unexplained, match="ended before its job did"):
        job.result()


def test_a_daemon_that_goes_away_leaves_a_named_container_and_then_outages(monkeypatch):
    need(not engines.missing("docker"), "Docker")
    with engines.docker() as engine, ThreadPoolExecutor() as threads:
        engine.import_image("small")
        for variable, value in engine.env.items():
            monkeypatch.setenv(variable, value)
        sandbox = backends.for_isolation(Isolation("docker", "small"))
        job = threads.submit(sandbox.run, shell("sleep 600"))
        wait_until(lambda: running(engine))
        (name,) = running(engine)
        engine.daemon.terminate()
        with pytest.raises(CleanupFailed, match=f"docker rm --force {name}"):
            job.result()
        with pytest.raises(Outage, match="could not create a container"):
            sandbox.run(shell("true"))
