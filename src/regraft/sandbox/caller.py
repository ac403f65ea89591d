"""A job's thread that waits in a system call, and the files that its arguments name."""

import ctypes
import errno
import os
import re
import struct
from contextlib import ExitStack
from pathlib import Path

from regraft.sandbox import linux, seccomp

AT_FDCWD = -100
PATH_MAX = 4096
RESOLVE_NO_MAGICLINKS = 2
_DESCRIPTOR = re.compile(rb"/(?:proc/self|proc/thread-self|dev)/fd/(\d{1,9})(?:/+(.*))?", re.DOTALL)


class Caller(ExitStack):
    """The handles that it gives are the monitor's own, and are closed on exit."""

    def __init__(self, thread: int) -> None:
        super().__init__()
        self._proc = f"/proc/{thread}"
        self._memory: int | None = None

    def read(self, address: int, size: int) -> bytes:
        """Fewer bytes where its memory ends."""
        if self._memory is None:
            self._memory = self.held(os.open(f"{self._proc}/mem", os.O_RDONLY))
        if not 0 < address < 2**63:
            raise OSError(errno.EFAULT, "bad address")
        return os.pread(self._memory, size, address)

    def path(self, address: int) -> bytes:
        path, end, _ = self.read(address, PATH_MAX).partition(b"\0")
        if not end:
            raise OSError(errno.ENAMETOOLONG, "no end")
        return path

    def descriptor(self, number: int) -> int:
        number = ctypes.c_int(number).value
        name = "cwd" if number == AT_FDCWD else f"fd/{number}"
        try:
            return self.held(os.open(f"{self._proc}/{name}", os.O_PATH))
        except FileNotFoundError:
            raise OSError(errno.EBADF, "not open") from None

    def find(self, start: int, path: bytes, *, follow: bool = True) -> int:
        """What the path leads to from its descriptor `start`."""
        if own := _DESCRIPTOR.fullmatch(path):  # here, /proc/self would be the monitor
            return self.find(int(own[1]), own[2]) if own[2] else self.descriptor(int(own[1]))
        base = AT_FDCWD if path.startswith(b"/") else self.descriptor(start)
        flags = os.O_PATH | os.O_CLOEXEC | (0 if follow else os.O_NOFOLLOW)
        how = struct.pack("QQQ", flags, 0, RESOLVE_NO_MAGICLINKS)
        openat2 = seccomp.number(seccomp.OPENAT2)
        return self.held(linux.call("syscall", openat2, base, path, how, len(how)))

    def entry(self, start: int, address: int) -> tuple[int, bytes]:
        """The folder and the name of something that may not exist yet."""
        folder, slash, name = self.path(address).rstrip(b"/").rpartition(b"/")
        return self.find(start, folder + slash or b"."), name

    def umask(self) -> int:
        status = Path(self._proc, "status").read_bytes()
        return int(status.partition(b"\nUmask:")[2].split()[0], 8)

    def held(self, handle: int) -> int:
        self.callback(os.close, handle)
        return handle


def path_of(handle: int) -> str:
    """A path that leads to the very file, whatever is renamed meanwhile."""
    return f"/proc/self/fd/{handle}"


def place_of(handle: int) -> str:
    return os.readlink(path_of(handle))  # noqa: PTH115 - this runs for every call
