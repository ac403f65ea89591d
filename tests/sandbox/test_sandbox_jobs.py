"""What a well-behaved job gets, and how its ending is reported."""

import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from regraft.errors import InputError
from regraft.files import File
from regraft.sandbox.job import Job, Limits
from tests.sandbox.controller import python, shell


def test_a_job_gets_its_files_and_stdin(controller):
    files = {
        "run.sh": File(b"#!/bin/sh\ncat data/a.txt /dev/stdin; echo note >&2", executable=True),
        "data/a.txt": File(b"file "),
    }
    result = controller.run(Job(files, ("./run.sh",), b"input", Limits()))
    assert (result.failure, result.stdout, result.stderr) == (None, b"file input", b"note\n")


def test_nothing_passes_from_one_job_to_the_next(controller):
    job = shell('ls -A . "$TMPDIR" | grep left; set -e; touch left "$TMPDIR/left" "$HOME/left"')
    for _ in range(2):
        result = controller.run(job)
        assert (result.failure, result.stdout) == (None, b"")


def test_a_job_is_never_root(controller):
    result = controller.run(python("import os; print(os.getuid(), os.getgid())"))
    assert result.failure is None
    assert b"0" not in result.stdout.split()


def test_large_input_flows_while_output_does(sandbox):
    data = os.urandom(3_000_000)
    result = sandbox.run(Job({}, ("cat",), data, Limits(output_bytes=len(data))))
    assert (result.failure, result.stdout) == (None, data)


def test_input_may_go_unread_and_is_not_charged_as_memory(sandbox):
    job = Job({}, ("sleep", "0.1"), bytes(40 * 2**20), Limits(memory_mb=32))
    assert sandbox.run(job).failure is None


@pytest.mark.parametrize(
    ("script", "failure"),
    [("exit 3", "exited with code 3"), ("kill -SEGV $$", "exited with code 139 (SIGSEGV)")],
)
def test_a_crash_is_the_jobs_failure(sandbox, script, failure):
    assert sandbox.run(shell(script)).failure == failure


def test_a_build_can_make_the_program(controller):
    build = ("sh", "-c", "echo 'it is built'; cat; printf '#!/bin/sh\\ncat' >made; chmod +x made")
    result = controller.run(Job({}, ("./made",), b"input", Limits(), build))
    assert (result.failure, result.stdout, result.stderr) == (None, b"input", b"it is built\n")


def test_a_failed_build_says_so_and_the_command_does_not_run(sandbox):
    result = sandbox.run(shell("echo ran", build=("sh", "-c", "exit 2")))
    assert (result.failure, result.stdout) == ("failed to build: the build exited with code 2", b"")
    assert sandbox.run(shell("exit 2", build=("true",))).failure == "exited with code 2"


def test_build_and_command_share_one_deadline(sandbox):
    result = sandbox.run(shell("sleep 0.3", build=("sleep", "0.3"), timeout_seconds=0.5))
    assert result.failure.endswith("timed out after 0.5 s")


def test_a_job_cannot_pass_for_a_broken_sandbox(controller):
    script = "echo 'bwrap: No permissions to create new namespace' >&2; (echo >&3); exit 1"
    assert controller.run(shell(script)).failure == "exited with code 1"
    assert controller.run(shell("kill -KILL 0")).failure is not None


@pytest.mark.parametrize(
    "names", [["../out"], ["/etc/out"], ["a", "a/b"], ["x" * 300], ["x/" * 3000 + "x"], [""]]
)
def test_bad_file_names_are_refused(sandbox, names):
    with pytest.raises(InputError, match="cannot hold a file named"):
        sandbox.run(shell("true", files=dict.fromkeys(names, File(b""))))


def test_threads_run_jobs_side_by_side(sandbox):
    inputs = [b"%d" % number for number in range(24)]
    jobs = [Job({}, ("cat",), data, Limits(processes=1)) for data in inputs[:12]]
    jobs += [python("print(end=input())", stdin=data, processes=1) for data in inputs[12:]]
    with ThreadPoolExecutor(3) as threads:
        results = list(threads.map(sandbox.run, jobs))
    assert [(result.failure, result.stdout) for result in results] == [(None, d) for d in inputs]
