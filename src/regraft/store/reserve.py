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
    """Stores that are opened meanwhile may use their reserve. Other work would only use it up."""
    token = _spendable.set(True)
    try:
        yield
    finally:
        _spendable.reset(token)


@contextmanager
def kept(store: Path) -> Iterator[None]:
    """Around the use of a store that can be written."""
    if not _spendable.get():
        grow(store, SIZE)
        yield
        return
    size = max(SIZE, _size(store))
    (store / FILE).unlink(missing_ok=True)
    try:
        yield
    finally:
        with suppress(OSError):  # as much as fits, for the next rollback
            _append(store, size)


def grow(store: Path, size: int) -> None:
    """To at least this size, unless that would take the disk's last space."""
    if _spendable.get() or _size(store) >= size:
        return
    with suppress(OSError):
        if shutil.disk_usage(store).free > size + SIZE:
            _append(store, size)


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
