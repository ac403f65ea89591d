"""A monitor's parents: sandboxed Pythons that have started, and wait to fork a job.

`hook.py` is what runs inside them.
"""

import hashlib
import marshal
import os
import select
import socket
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from pathlib import Path

from regraft.files import File
from regraft.sandbox import launch, processes, seccomp
from regraft.sandbox.folders import Folder
from regraft.sandbox.plan import LIFELINE, START_SECONDS, Plan, Recipe

# Forks share their parent's hash seed. Each repeat of a job takes another parent, so that a result
# which hangs on the order of a set varies as it would outside. No seed lasts long either.
MOST_PARENTS = 6
MOST_JOBS = 256
MESSAGE_BYTES = 65_536


class Parent:
    def __init__(
        self, kind: object, link: socket.socket, preloaded: set[str], listener: int | None
    ) -> None:
        self.kind, self.link, self.preloaded, self.listener = kind, link, preloaded, listener
        self.ran: set[bytes] = set()

    def fork(
        self, plan: Plan, folder: Folder, cores: set[int], pipes: Sequence[int], beside: int
    ) -> None:
        """Start the job, `beside` others of its user. `pipes`: its streams, marks and any line."""
        if plan.backend.has_namespaces:
            threads = plan.processes + 1  # a user namespace counts afresh, from its keeper
        else:
            threads = launch.allowed_threads(plan.processes + beside + 1, folder.user)
        limits = launch.limits(plan, threads, len(cores), memory=True)
        names = {part.partition(".")[0] for path in plan.files for part in path.split("/")}
        shadowed = not names.isdisjoint(self.preloaded)
        request = marshal.dumps((cores, limits, shadowed, plan.linked), 4)
        with ExitStack() as stack:
            if plan.backend.ruleset:
                pipes = [*pipes, plan.backend.ruleset(plan, folder.places)]
                stack.callback(os.close, pipes[-1])
            socket.send_fds(self.link, [request], pipes)

    def report(self) -> tuple[int, bool] | None:
        """The job's exit code, and whether all of it has ended. None if the parent is lost."""
        try:
            code, alone = map(int, self.link.recv(MESSAGE_BYTES).split())
        except (OSError, ValueError):
            return None
        return code, bool(alone)


class Parents:
    def __init__(self) -> None:
        self.pids: set[int] = set()  # all that they consist of, while no job runs
        self._living: list[Parent] = []
        self._unfit: set[object] = set()

    def take(self, plan: Plan, folder: Folder) -> Parent | None:
        """One that has not run these files on this input. None if the job has to start plainly."""
        kind = (plan.command, plan.search_path)
        if not plan.forks or kind in self._unfit:
            return None
        job = _digest(plan)
        if any(len(parent.ran) >= MOST_JOBS for parent in self._living):
            self.end()
        parent = next((p for p in self._living if p.kind == kind and job not in p.ran), None)
        if parent is None:
            if len(self._living) >= MOST_PARENTS:
                self.end()
            recipe = plan.backend.recipe(plan, folder.path, folder.user)
            parent = _start(kind, plan, folder, recipe) if recipe else None
            if parent is None:
                self._unfit.add(kind)
                return None
            self._living.append(parent)
            self.pids = {process.pid for process in processes.descendants()}
        parent.ran.add(job)
        return parent

    def note_failure(self, parent: Parent) -> None:
        """It did not start a job. If it never has, this machine does not allow what it needs."""
        if len(parent.ran) == 1:
            self._unfit.add(parent.kind)

    def end(self) -> None:
        """End them, and every other process below this monitor."""
        for parent in self._living:
            parent.link.close()
            if parent.listener is not None:
                os.close(parent.listener)
        self._living, self.pids = [], set()
        processes.end_all()


def _start(kind: object, plan: Plan, folder: Folder, recipe: Recipe) -> Parent | None:
    """It starts before the job's files are written, so it sees none and can run none."""
    hook = {"sitecustomize.py": File(Path(__file__).with_name("hook.py").read_bytes())}
    settings = {
        "clone": seccomp.number(seccomp.CLONE),
        "namespaces": recipe.namespaces,
        "mounts": recipe.mounts,
        "work": recipe.work,
        "bpf": recipe.bpf,
    }
    with ExitStack() as stack:
        link, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        stack.enter_context(folder.holding(hook))
        link.send(marshal.dumps(settings, 4))
        # Python looks at what its streams are as it starts, so these are pipes, like a job's.
        stdin, unused = os.pipe()
        said, output = os.pipe()
        for pipe in (stdin, said, output):
            stack.callback(os.close, pipe)
        os.close(unused)
        with theirs:
            pipes = [stdin, output, output, theirs.fileno()]
            listener = launch.start_parent(plan, folder, recipe.hook, pipes).listener
        # One that changes a file's attributes as it starts does what each plain start would do.
        awaited = [link.fileno(), said, LIFELINE, *([] if listener is None else [listener])]
        ready = select.select(awaited, [], [], START_SECONDS)[0]
        # Whatever it has printed, each plain start would print too.
        with suppress(ConnectionError):
            if ready == [link.fileno()] and (greeting := link.recv(MESSAGE_BYTES)):
                return Parent(kind, link, set(greeting.decode("latin-1").split()[1:]), listener)
        if listener is not None:
            os.close(listener)
        link.close()
    if LIFELINE in ready:
        raise SystemExit
    return None


def _digest(plan: Plan) -> bytes:
    digest = hashlib.blake2b(plan.stdin, digest_size=16)
    for name in sorted(plan.files):
        digest.update(os.fsencode(name))
        digest.update(plan.files[name].data)
    return digest.digest()
