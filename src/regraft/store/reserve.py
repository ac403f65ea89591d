"""Disk space that a store sets aside, so that `rollback` and `gc` can write on a full disk."""

import os
import random
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path

FILE = "regraft.reserve"
SIZE = 2**19

_spendable = ContextVar("spendable", default=False)


@contextmanager
def spendable() -> Iterator[None]:
    """Lets the stores that are opened meanwhile use their reserve. `rollback` and `gc` do this."""
    token = _spendable.set(True)
    try:
        yield
    finally:
        _spendable.reset(token)


def take(store: Path) -> int:
    """Frees the reserve if it may be spent. Returns the size that `refill` should restore."""
    if not _spendable.get():
        grow(store, SIZE)
        return 0
    size = max(SIZE, _size(store))
    (store / FILE).unlink(missing_ok=True)
    return size


def refill(store: Path, size: int) -> None:
    """Restores the reserve to this size, or to as much of it as fits."""
    if size:
        with suppress(OSError):
            _append(store, size)


def grow(store: Path, size: int) -> None:
    """Grows the reserve to this size, or to a quarter of the room on a disk that has little."""
    if not _spendable.get() and (held := _size(store)) < size:
        refill(store, min(size, (held + shutil.disk_usage(store).free) // 4))


def _append(store: Path, size: int) -> None:
    with (store / FILE).open("ab", buffering=0) as file:
        # Zeros would take no space on a file system that compresses.
        while (lacking := size - os.fstat(file.fileno()).st_size) > 0:
            file.write(random.Random().randbytes(min(lacking, SIZE)))


def _size(store: Path) -> int:
    try:
        return (store / FILE).stat().st_size
    except FileNotFoundError:
        return 0
