"""Locks between processes. A lock is freed when its owner dies, and never taken from a live one."""

import fcntl
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from regraft.errors import Fault

# Long enough for another process to test the lock, or to finish dying.
PATIENCE_SECONDS = 0.5

_held: set[IO[bytes]] = set()


@contextmanager
def hold(folder: Path, name: str, *, wait: bool, holder: str = "") -> Iterator[None]:
    """Holds the named lock. Without `wait`, it raises Fault if another process has it."""
    with (folder / f"{name}.lock").open("ab", buffering=0) as handle:
        give_up = time.monotonic() + PATIENCE_SECONDS
        while not _take(handle, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB)):
            if time.monotonic() > give_up:
                pid = Path(handle.name).read_bytes()
                who = f" (process {int(pid)})" if pid.isdigit() else ""
                raise Fault(
                    f"another {holder or name}{who} is working on {folder};"
                    " wait for it to end, or stop it"
                )
            time.sleep(0.02)
        # The number is only for that message, and a full disk must not keep a rollback out.
        with suppress(OSError):
            handle.truncate(0)
            handle.write(b"%d" % os.getpid())
        _held.add(handle)
        try:
            yield
        finally:
            _held.discard(handle)


def is_held(folder: Path, name: str) -> bool:
    with suppress(FileNotFoundError), (folder / f"{name}.lock").open("rb") as handle:
        return not _take(handle, fcntl.LOCK_SH | fcntl.LOCK_NB)
    return False


def _take(handle: IO[bytes], how: int) -> bool:
    try:
        fcntl.flock(handle, how)
    except BlockingIOError:
        return False
    return True


def _disown() -> None:
    """Closes the locks in a forked child, which may outlive this process and must not keep them."""
    while _held:
        _held.pop().close()


os.register_at_fork(after_in_child=_disown)
