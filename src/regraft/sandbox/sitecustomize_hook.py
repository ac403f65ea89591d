"""Turns a starting Python into a fork server, which forks one child for each job.

regraft does not import this file. A sandboxed `python3 main.py` finds it as `sitecustomize`, and so
runs it just before it would open its script. The server never returns from that import. Each job
does, and from there the interpreter's own code runs the script, reports its errors and exits.

Between the server and each job is a new reaper process, so that nothing of a job enters the
server's memory. This file must run on any CPython from 3.9, and leave no module loaded that a plain
start would lack.
"""

# ruff: noqa: PTH102, PTH110, PTH116

import marshal
import os
import sys

MONITOR_SOCKET = 3  # a socket; in the job, this descriptor is the pipe for its stage marks
MESSAGE_BYTES = 65_536
PR_SET_PDEATHSIG, PR_SET_DUMPABLE, PR_SET_SECCOMP, PR_SET_CHILD_SUBREAPER = 1, 4, 22, 36
LANDLOCK_RESTRICT_SELF = 446


def _check_start() -> None:
    """Exits if start-up code, such as a `.pth` file, has opened files or started threads.

    Forks would share those files, and lose those threads.
    """
    held = [number for number in range(4, 64) if os.path.exists(number)]
    if held or os.stat("/proc/self/task").st_nlink != 3 or sys.implementation.name != "cpython":
        os._exit(1)


class _ForkServer:
    def __init__(self) -> None:
        before = set(sys.modules)
        # Nearly every target reads or writes JSON, and this costs as much as Python's own start.
        __import__("json")
        self.preloaded = {name: sys.modules[name] for name in sys.modules.keys() - before}
        import _signal  # type: ignore[import-not-found]
        import _socket
        import ctypes
        import resource

        for name in sys.modules.keys() - before - self.preloaded.keys():
            del sys.modules[name]
        self.signal, self.socket, self.ctypes, self.resource = _signal, _socket, ctypes, resource
        self.libc = ctypes.PyDLL(None, use_errno=True)
        self.monitor = _socket.socket(fileno=MONITOR_SOCKET)
        self.settings = marshal.loads(self.monitor.recv(MESSAGE_BYTES))
        self.user, self.group = os.getuid(), os.getgid()
        self.bpf = ctypes.create_string_buffer(self.settings["bpf"])
        self.filter = (ctypes.c_long * 2)(
            len(self.settings["bpf"]) // 8, ctypes.addressof(self.bpf)
        )
        self.no_capabilities = (ctypes.c_uint32 * 2)(0x20080522, 0), bytes(24)

    def serve(self) -> None:
        """Forks a reaper for each of the monitor's requests. Returns only in a job."""
        self.monitor.send(" ".join(["ready", *self.preloaded]).encode())
        flags = self.settings["namespaces"] | self.signal.SIGCHLD
        while self.monitor.recv(1, self.socket.MSG_PEEK):
            # `os.fork` cannot start a process in new namespaces.
            reaper = self.call("syscall", self.settings["clone"], flags, 0, 0, 0, 0)
            if reaper == 0:
                return self.reap()
            if os.waitpid(reaper, 0)[1]:
                break
        os._exit(0)

    def reap(self) -> None:
        """Forks the job, and reports its exit code and whether all its processes have ended."""
        self.call("prctl", PR_SET_PDEATHSIG, self.signal.SIGKILL)
        message, ((_, _, passed),), _, _ = self.monitor.recvmsg(MESSAGE_BYTES, 256)
        cores, limits, shadowed, linked = marshal.loads(message)
        descriptors = list(memoryview(passed).cast("i"))
        os.sched_setaffinity(0, cores)
        os.setsid()
        if self.settings["namespaces"]:
            self.mount()
        self.call("prctl", PR_SET_CHILD_SUBREAPER, 1)
        os.chdir(self.settings["work"])
        # As the first process of its namespace, the reaper receives any signal that it has a
        # handler for.
        self.signal.pthread_sigmask(self.signal.SIG_SETMASK, [self.signal.SIGINT])
        self.call("prctl", PR_SET_DUMPABLE, 0)
        job = os.fork()
        if job == 0:
            if shadowed:
                for name in self.preloaded:
                    del sys.modules[name]
            return self.confine(descriptors, limits, linked)
        while (ended := os.wait())[0] != job:
            pass
        all_ended = False
        try:
            while os.waitpid(-1, os.WNOHANG)[0]:
                pass
        except ChildProcessError:
            all_ended = True
        self.monitor.send(b"%d %d" % (os.waitstatus_to_exitcode(ended[1]), all_ended))
        os._exit(0)

    def mount(self) -> None:
        maps = {"uid_map": f"{self.user} {self.user} 1", "gid_map": f"{self.group} {self.group} 1"}
        for name, text in {"setgroups": "deny", **maps}.items():
            file = os.open(f"/proc/self/{name}", os.O_WRONLY)
            os.write(file, text.encode())
            os.close(file)
        for source, place, kind, flags, options in self.settings["mounts"]:
            if not os.path.exists(place):
                os.mkdir(place)
            self.call("mount", source, place, kind, flags, options)

    def confine(self, descriptors: list[int], limits: dict[int, int], linked: bool) -> None:
        """Gives the job its streams and limits, and drops its privileges."""
        self.call("prctl", PR_SET_PDEATHSIG, self.signal.SIGKILL)
        self.call("prctl", PR_SET_DUMPABLE, 1)  # so that the monitor can measure it
        self.signal.pthread_sigmask(self.signal.SIG_SETMASK, [])
        self.monitor.detach()
        for number, pipe in enumerate(descriptors[:4]):
            os.dup2(pipe, number)
        if self.settings["namespaces"]:
            self.call("capset", *self.no_capabilities)
        else:
            os.setsid()
            self.call("syscall", LANDLOCK_RESTRICT_SELF, descriptors[-1], 0)
        self.call("prctl", PR_SET_SECCOMP, 2, self.filter)
        for kind, value in limits.items():
            self.resource.setrlimit(kind, (value, value))
        os.write(3, b".")
        if linked:
            os.dup2(descriptors[4], 3)
        for descriptor in descriptors if linked else (3, *descriptors):
            os.close(descriptor)

    def call(self, function: str, *arguments: object) -> int:
        words = [self.ctypes.c_long(each) if isinstance(each, int) else each for each in arguments]
        result: int = getattr(self.libc, function)(*words)
        if result == -1:
            raise OSError(self.ctypes.get_errno(), function)
        return result


if __name__ == "sitecustomize":
    try:
        _check_start()
        _here = os.environ.pop("PYTHONPATH")
        sys.path.remove(_here)
        del sys.path_importer_cache[_here]
        _ForkServer().serve()
    except BaseException:
        os._exit(1)  # `site` would report it and go on, to run the job half confined
    # Make way for the installation's own. Where there is none, `site` expects this very error.
    del sys.modules[__name__]
    __import__(__name__)
