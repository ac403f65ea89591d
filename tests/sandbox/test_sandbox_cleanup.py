"""However a job ends, nothing of it is left."""

import os
import shutil
import signal
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from regraft.errors import Fault, Outage
from regraft.sandbox import folders, local
from regraft.sandbox.backends import stop_jobs
from regraft.sandbox.job import Batch
from regraft.sandbox.plan import CleanupFailed
from tests.sandbox.controller import eventually, parent_of, plainly, python, running, shell

DAEMON = """
import os, sys, time
if os.fork() == 0:
    os.setsid()
    if os.fork() == 0:
        open("detached", "w").close()
        time.sleep(100)
    os._exit(0)
while not os.path.exists("detached"):
    time.sleep(0.01)
time.sleep(float(sys.argv[1]))
"""


def wait_until_detached(scratch, marker):
    assert eventually(lambda: list(scratch.glob("*/work/detached")))
    assert len(running(marker)) >= 2


def test_a_daemon_ends_with_its_job(controller, marker):
    for job in (python(DAEMON, 0, marker), plainly(python(DAEMON, 0, marker))):
        assert controller.run(job).failure is None
        assert not running(marker)


def test_a_process_that_keeps_changing_its_id_is_caught(controller, marker):
    source = """
import os, time
if os.fork():
    time.sleep(0.03)
    os._exit(0)
for _ in range(2000):
    os.setsid()
    if os.fork():
        os._exit(0)
time.sleep(100)
"""
    controller.run(python(source, marker))
    assert not running(marker)


def test_closed_folders_are_removed(controller):
    assert controller.run(shell("mkdir -p a/b; chmod 0 a .")).stderr == b""


def test_folders_deeper_than_python_goes_are_removed(scratch):
    folder = folders.MonitorFolder(scratch, None)
    with folder.holding({}):
        subprocess.run(["mkdir", "-p", "d/" * 1100], cwd=folder.work, check=True)
    assert not list(folder.path.iterdir())
    folder.close()


def test_removal_does_not_follow_links(controller, open_folder):
    (open_folder / "kept").touch()
    assert controller.run(shell(f"ln -s {open_folder} link")).failure is None
    assert (open_folder / "kept").exists()


def test_an_interrupt_ends_the_job_before_it_is_raised(controller, marker):
    controller.send("run", python(DAEMON, 100, marker))
    wait_until_detached(controller.scratch, marker)
    controller.process.send_signal(signal.SIGINT)
    assert isinstance(controller.receive(), KeyboardInterrupt)
    assert not running(marker)
    assert controller.run(shell("true")).failure is None


def test_a_killed_controller_leaves_nothing(doomed_controller, marker):
    # Its fork server now idles.
    assert doomed_controller.run(python("pass", marker)).failure is None
    doomed_controller.send("run", python(DAEMON, 100, marker))
    wait_until_detached(doomed_controller.scratch, marker)
    os.killpg(doomed_controller.process.pid, signal.SIGKILL)
    assert eventually(lambda: not running(marker))
    assert eventually(lambda: not list(doomed_controller.scratch.iterdir()))


def test_jobs_in_other_threads_can_be_stopped(sandbox, scratch, marker):
    with ThreadPoolExecutor() as threads:
        pending = threads.submit(sandbox.run, python(DAEMON, 100, marker))
        wait_until_detached(scratch, marker)
        stop_jobs()
        assert not running(marker)
        with pytest.raises(Fault, match="stopped"):
            pending.result()
    assert sandbox.run(shell("true")).failure is None


def test_stopping_a_batch_spares_other_jobs(sandbox, scratch, marker):
    batch = Batch()
    with ThreadPoolExecutor() as threads:
        other = threads.submit(sandbox.run, shell("sleep 0.5; echo whole"))
        ours = threads.submit(sandbox.run, replace(python(DAEMON, 100, marker), batch=batch))
        wait_until_detached(scratch, marker)
        stop_jobs(batch)
        assert not running(marker)
        with pytest.raises(Fault, match="stopped"):
            ours.result()
        assert other.result().stdout == b"whole\n"


def monitor_of(marker):
    monitor = running(marker)[0]
    while parent_of(monitor) != os.getpid():
        monitor = parent_of(monitor)
    return monitor


def test_a_stop_catches_a_job_that_is_still_being_prepared(sandbox, monkeypatch):
    batch = Batch()
    monkeypatch.setattr(tempfile, "gettempdir", lambda: stop_jobs(batch) or "/tmp")
    with pytest.raises(Fault, match="stopped"):
        sandbox.run(replace(shell("true"), batch=batch))


def test_a_stuck_monitor_is_a_leftover(sandbox, scratch, marker, monkeypatch):
    assert sandbox.run(python("pass", marker)).failure is None
    os.kill(monitor_of(marker), signal.SIGSTOP)
    monkeypatch.setattr(local, "SECONDS_BESIDES_THE_JOB", 0)
    monkeypatch.setattr(local, "SECONDS_TO_STOP", 0)
    with pytest.raises(CleanupFailed, match="was stuck"):
        sandbox.run(python("pass", marker, timeout_seconds=0.1))
    assert eventually(lambda: not running(marker))


def test_files_that_cannot_be_removed_are_a_leftover(ordinary_controller):
    controller = ordinary_controller
    source = "import os, time; os.mkdir('a')\nwhile not os.listdir('a'): time.sleep(0.01)"
    planted = controller.scratch / "planted"
    (planted / "root's own").mkdir(parents=True)
    controller.send("run", python(source))
    assert eventually(lambda: list(controller.scratch.glob("*/work/a")))
    (place,) = controller.scratch.glob("*/work/a")
    planted.rename(place / "planted")
    answer = controller.receive()
    shutil.rmtree(place.parents[1])
    assert isinstance(answer, CleanupFailed)
    assert "could not be removed" in str(answer)
    assert controller.run(shell("true")).failure is None


def test_a_killed_monitor_is_a_fault_and_its_folder_is_swept(sandbox, scratch, marker):
    source = "import time; open('started', 'w').close(); time.sleep(100)"
    with ThreadPoolExecutor() as threads:
        pending = threads.submit(sandbox.run, python(source, marker))
        assert eventually(lambda: list(scratch.glob("*/work/started")))
        (folder,) = [work.parent for work in scratch.glob("*/work")]
        os.utime(folder, (0, 0))
        folders.sweep(scratch)
        assert folder.exists(), "a folder in use was swept"

        os.kill(monitor_of(marker), signal.SIGKILL)
        # Only namespaces are sure to end with it.
        with pytest.raises(
            CleanupFailed if sandbox.name == "landlock" else Outage, match="monitor ended"
        ):
            pending.result()
    assert eventually(lambda: not running(marker))
    os.utime(folder, (0, 0))
    stop_jobs()  # a monitor sweeps as it makes its own folder
    assert sandbox.run(shell("true")).failure is None
    assert not folder.exists()
