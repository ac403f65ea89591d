"""Builds a version once, and gives each of its trials a copy of what the build left."""

import os
import threading
from collections.abc import Hashable
from concurrent.futures import Future
from dataclasses import replace

from regraft.files import Tree
from regraft.sandbox.job import Exit, Isolation, Job, Sandbox
from regraft.sandbox.plan import BUILD_FAILED, FOLDER_PREFIX, MB

MOST_BYTES = 96 * MB
BYTES_FOR_A_FILE = 512  # its name and its objects
# Runs after a build, and lists what the build left outside the working folder.
LIST_ELSEWHERE = ("/bin/sh", "-c", 'ls -A "$HOME"; ls -A "${TMPDIR:-/tmp}"')
CACHES = {b".cache", b".npm", b"node-compile-cache"}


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
