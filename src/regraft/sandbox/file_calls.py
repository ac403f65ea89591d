"""Makes, on a job's behalf, the system calls on files that Landlock cannot restrict.

Landlock does not guard a file's mode, owner or times, so seccomp hands those calls to the monitor,
which makes them only in the job's own folders. Nor can Landlock exclude one file from a folder
without closing the folder to new files, so there the monitor also opens, creates, moves and
removes.

The job can change a call's arguments while it waits. So the monitor checks and uses handles of its
own, and returns a call to the kernel only if Landlock checks it.
"""

import ctypes
import errno
import fcntl
import os
import re
import select
import stat
import struct
from collections.abc import Callable, Iterable
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path

from regraft.sandbox import linux, seccomp, users
from regraft.sandbox.plan import MB, JobPlan

AT_FDCWD = -100
PATH_MAX = 4096
RESOLVE_NO_MAGICLINKS = 2
_DESCRIPTOR = re.compile(rb"/(?:proc/self|proc/thread-self|dev)/fd/(\d{1,9})(?:/+(.*))?", re.DOTALL)

# From linux/seccomp.h.
RECEIVE, SEND, ADD_DESCRIPTOR = 0xC0502100, 0xC0182101, 0x40182103
REQUEST, RESPONSE = struct.Struct("QIIiIQ6Q"), struct.Struct("QqiI")
CONTINUE = 1
AT_SYMLINK_NOFOLLOW, AT_REMOVEDIR, AT_EMPTY_PATH = 0x100, 0x200, 0x1000

Action = Callable[[], object]


class CallingThread(ExitStack):
    """A job's thread that waits in a system call. It resolves the call's arguments to files.

    The handles that it returns are the monitor's own, and are closed on exit.
    """

    def __init__(self, thread: int) -> None:
        super().__init__()
        self._proc = f"/proc/{thread}"
        self._memory: int | None = None

    def read(self, address: int, size: int) -> bytes:
        """Reads the thread's memory. Returns fewer bytes if the memory ends first."""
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
        """Returns a handle on the file behind one of the thread's descriptors."""
        number = ctypes.c_int(number).value
        name = "cwd" if number == AT_FDCWD else f"fd/{number}"
        try:
            return self.held(os.open(f"{self._proc}/{name}", os.O_PATH))
        except FileNotFoundError:
            raise OSError(errno.EBADF, "not open") from None

    def find(self, start: int, path: bytes, *, follow: bool = True) -> int:
        """Returns a handle on the path, resolved from the thread's descriptor `start`."""
        if own := _DESCRIPTOR.fullmatch(path):  # here, /proc/self would be the monitor
            return self.find(int(own[1]), own[2]) if own[2] else self.descriptor(int(own[1]))
        base = AT_FDCWD if path.startswith(b"/") else self.descriptor(start)
        flags = os.O_PATH | os.O_CLOEXEC | (0 if follow else os.O_NOFOLLOW)
        how = struct.pack("QQQ", flags, 0, RESOLVE_NO_MAGICLINKS)
        openat2 = seccomp.number(seccomp.OPENAT2)
        return self.held(linux.call("syscall", openat2, base, path, how, len(how)))

    def entry(self, start: int, address: int) -> tuple[int, bytes]:
        """Returns a handle on the folder, and the name, of a path that may not exist yet."""
        folder, slash, name = self.path(address).rstrip(b"/").rpartition(b"/")
        return self.find(start, folder + slash or b"."), name

    def umask(self) -> int:
        status = Path(self._proc, "status").read_bytes()
        return int(status.partition(b"\nUmask:")[2].split()[0], 8)

    def held(self, handle: int) -> int:
        """Returns the handle, after arranging to close it on exit."""
        self.callback(os.close, handle)
        return handle


def path_of(handle: int) -> str:
    """Returns a path that leads to the handle's own file, whatever is renamed meanwhile."""
    return f"/proc/self/fd/{handle}"


def place_of(handle: int) -> str:
    """Returns the real path at which the handle's file now is."""
    return os.readlink(path_of(handle))  # noqa: PTH115 - this runs for every call


class _LeftToLandlock(Exception):
    """The kernel is to make this call itself, under Landlock's rules."""


class FileCalls:
    """Answers the calls that one job's seccomp filter hands over."""

    def __init__(self, plan: JobPlan, places: Iterable[Path], user: int | None) -> None:
        share, self._user, self._most_bytes = plan.share, user, plan.disk_mb * MB
        self._own = tuple(f"{place}/" for place in (*places, *([share.folder] if share else ())))
        hidden = (*plan.view.hidden, *(share.hidden if share else ()))
        guarded = (*hidden, *(share.read_only if share else ()))
        # Folded, since some file systems take any spelling.
        self._hidden = tuple(f"{path}/".casefold() for path in hidden)
        self._guarded = tuple(f"{path}/".casefold() for path in guarded)
        self._ancestors = {
            str(ancestor).casefold() for path in guarded for ancestor in path.parents
        }
        self._names = {seccomp.number(call): name for name, call in seccomp.HANDED_OVER.items()}

    def answer(self, listener: int) -> bool:
        """Answers a waiting call, if there is one.

        Returns False once no process is left to make any.
        """
        waiting = select.poll()
        waiting.register(listener, select.POLLIN)
        events = sum(events for _, events in waiting.poll(0))
        if not events & select.POLLIN:
            return not events & select.POLLHUP
        with suppress(FileNotFoundError, InterruptedError):  # the caller has been interrupted
            request = bytearray(REQUEST.size)
            fcntl.ioctl(listener, RECEIVE, request)
            call, thread, _, number, _, _, *arguments = REQUEST.unpack(request)
            value = error = flags = 0
            try:
                with CallingThread(thread) as caller:
                    value = self._make(caller, self._names[number], arguments, (listener, call))
            except _LeftToLandlock:
                flags = CONTINUE
            except OSError as failure:
                error = -(failure.errno or errno.EPERM)
            fcntl.ioctl(listener, SEND, RESPONSE.pack(call, value, error, flags))
        return True

    def _make(
        self, caller: CallingThread, name: str, arguments: list[int], call: tuple[int, int]
    ) -> int:
        with users.looking_as(self._user):
            if name in seccomp.ATTRIBUTES:
                action = self._attribute(caller, name, arguments)
            else:
                try:
                    action = self._entry(caller, name, arguments, call)
                except OSError:
                    raise _LeftToLandlock from None
        with users.acting_as(self._user):
            result = action()
        return result if isinstance(result, int) else 0

    def _attribute(self, caller: CallingThread, name: str, arguments: list[int]) -> Action:  # noqa: C901
        """Checks a call that changes a file's attributes, and returns the action that makes it."""
        a, b, c, d, e, _ = arguments

        def own(start: int, address: int | None, flags: int = 0) -> str:
            path = b"" if address is None else caller.path(address)
            if address is None or (not path and flags & AT_EMPTY_PATH):
                handle = caller.descriptor(start)
            else:
                handle = caller.find(start, path, follow=not flags & AT_SYMLINK_NOFOLLOW)
            if "utime" in name and stat.S_ISCHR(os.fstat(handle).st_mode):
                return ""  # scripts touch /dev/null, where that is their log
            if not self._may_change(place_of(handle)):
                raise OSError(errno.EPERM, "outside the job's folders")
            return path_of(handle)

        match name:
            case "chmod":
                return partial(os.chmod, own(AT_FDCWD, a), b & 0o7777)
            case "fchmod":
                return partial(os.chmod, own(a, None), b & 0o7777)
            case "fchmodat" | "fchmodat2":
                flags = d if name == "fchmodat2" else 0
                return partial(os.chmod, own(a, b, flags), c & 0o7777)
            case "chown" | "lchown":
                flags = AT_SYMLINK_NOFOLLOW if name == "lchown" else 0
                return partial(_change_owner, own(AT_FDCWD, a, flags), b, c)
            case "fchown":
                return partial(_change_owner, own(a, None), b, c)
            case "fchownat":
                return partial(_change_owner, own(a, b, e), c, d)
            case "utime":
                return partial(_set_times, own(AT_FDCWD, a), _times(caller, b, None))
            case "utimes":
                return partial(_set_times, own(AT_FDCWD, a), _times(caller, b, 1000))
            case "futimesat":
                return partial(_set_times, own(a, b or None), _times(caller, c, 1000))
            case "utimensat":
                return partial(_set_times, own(a, b or None, d), _times(caller, c, 1))
        if b > self._most_bytes:  # the job's limit on a file's size does not bind the monitor
            raise OSError(errno.EFBIG, "over the job's limit")
        return partial(os.truncate, own(AT_FDCWD, a), b)

    def _entry(  # noqa: C901
        self, caller: CallingThread, name: str, arguments: list[int], call: tuple[int, int]
    ) -> Action:
        """Checks a call that opens, creates, moves or removes a file, and returns its action."""
        a, b, c, d, e, _ = arguments
        if "at" not in name or name == "creat":  # the older calls start from the working folder
            if name in ("rename", "link"):
                a, b, c, d, e = AT_FDCWD, a, AT_FDCWD, b, 0
            elif name == "symlink":
                b, c = AT_FDCWD, b
            else:
                a, b, c, d = AT_FDCWD, a, b, c

        def own(start: int, address: int) -> tuple[int, bytes]:
            folder, last = caller.entry(start, address)
            place = f"{place_of(folder)}/{os.fsdecode(last)}"
            is_fixed = place.casefold() in self._ancestors or f"{place}/" in self._own
            if last in (b"", b".", b"..") or not self._may_change(place) or is_fixed:
                raise _LeftToLandlock
            return folder, last

        match name:
            case "open" | "openat" | "creat":
                if name == "creat":
                    c, d = os.O_CREAT | os.O_WRONLY | os.O_TRUNC, c
                flags, mode = ctypes.c_int(c).value, d & 0o7777
                try:
                    found = caller.find(a, caller.path(b), follow=not flags & os.O_NOFOLLOW)
                except FileNotFoundError:
                    if not flags & os.O_CREAT or flags & os.O_PATH:
                        raise
                    folder, last = own(a, b)
                    # With O_EXCL, no link is followed.
                    make = partial(os.open, last, flags | os.O_EXCL, mode, dir_fd=folder)
                    return partial(_open, caller, call, flags, _with_umask(caller.umask(), make))
                self._check_open(found, flags)
                reopen = partial(os.open, path_of(found), flags & ~os.O_NOFOLLOW)
                return partial(_open, caller, call, flags, reopen)
            case "mkdir" | "mkdirat":
                folder, last = own(a, b)
                return _with_umask(
                    caller.umask(), partial(os.mkdir, last, c & 0o1777, dir_fd=folder)
                )
            case "unlink" | "unlinkat" | "rmdir":
                folder, last = own(a, b)
                is_folder = name == "rmdir" or (name == "unlinkat" and c & AT_REMOVEDIR)
                return partial(os.rmdir if is_folder else os.unlink, last, dir_fd=folder)
            case "symlink" | "symlinkat":
                folder, last = own(b, c)
                return partial(os.symlink, caller.path(a), last, dir_fd=folder)
            case "link" | "linkat":
                return partial(linux.call, "linkat", *own(a, b), *own(c, d), 0)
        renameat2 = seccomp.number(seccomp.ENTRIES["renameat2"])
        flags = e if name == "renameat2" else 0
        return partial(linux.call, "syscall", renameat2, *own(a, b), *own(c, d), flags)

    def _check_open(self, found: int, flags: int) -> None:
        place, status = place_of(found), os.fstat(found)
        kind = status.st_mode if status.st_nlink else 0  # a hidden file's name changes as it goes
        only_reads = not flags & (os.O_ACCMODE | os.O_TRUNC)
        may = self._may_read(place) if only_reads else self._may_change(place)
        # Opening a pipe could block the monitor, and a descriptor for a path cannot be passed.
        is_plain = stat.S_ISREG(kind) or (stat.S_ISDIR(kind) and only_reads)
        if not (may and is_plain) or flags & os.O_PATH:
            raise _LeftToLandlock

    def _may_read(self, place: str) -> bool:
        place = f"{place}/"
        return place.startswith(self._own) and not place.casefold().startswith(self._hidden)

    def _may_change(self, place: str) -> bool:
        return self._may_read(place) and not f"{place}/".casefold().startswith(self._guarded)


def _change_owner(path: str, user: int, group: int) -> None:
    linux.call("chown", path.encode(), user & 0xFFFFFFFF, group & 0xFFFFFFFF)


def _times(caller: CallingThread, address: int, unit: int | None) -> bytes | None:
    """Reads a call's two times, and returns them as two `timespec`s, or None for "now".

    `unit` is the nanoseconds in one unit of a time's fraction, or None if the times have no
    fraction.
    """
    if not address:
        return None
    size = 32 if unit else 16
    if len(data := caller.read(address, size)) < size:
        raise OSError(errno.EFAULT, "bad address")
    if not unit:
        return data[:8] + bytes(8) + data[8:] + bytes(8)
    read, read_part, written, written_part = struct.unpack("qQqQ", data)
    parts = [min(part * unit, 2**62) for part in (read_part, written_part)]
    return struct.pack("4q", read, parts[0], written, parts[1])


def _set_times(path: str, times: bytes | None) -> None:
    if path:
        linux.call("utimensat", AT_FDCWD, path.encode(), times, 0)


def _with_umask(umask: int, make: Action) -> Action:
    def made() -> object:
        before = os.umask(umask)
        try:
            return make()
        finally:
            os.umask(before)

    return made


def _open(caller: CallingThread, call: tuple[int, int], flags: int, opening: Action) -> int:
    """Opens the file and passes it to the job. Returns its descriptor's number in the job."""
    try:
        handle = opening()
    except FileExistsError:
        if flags & os.O_EXCL:
            raise
        raise _LeftToLandlock from None  # a link that leads nowhere yet
    assert isinstance(handle, int)
    request = struct.pack("QIIII", call[1], 0, caller.held(handle), 0, flags & os.O_CLOEXEC)
    return int(fcntl.ioctl(call[0], ADD_DESCRIPTOR, bytearray(request)))
