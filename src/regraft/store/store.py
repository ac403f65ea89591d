"""Opens a store, and holds its parts together."""

import os
import shutil
import sqlite3
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager
from pathlib import Path

from regraft.errors import Fault, InputError
from regraft.home import agent_store, expanded, make_private
from regraft.store import database, lease, ledger, record, reserve
from regraft.store.database import Database
from regraft.store.lineage import is_project
from regraft.store.record import Record
from regraft.store.trials import Outputs, Trials
from regraft.store.versions import Blobs, Versions

DATABASE = "regraft.db"


class Store:
    """An open store: its record, versions, trials and outputs, on one database connection."""

    def __init__(self, path: Path, db: Database) -> None:
        self.path = path
        self.db = db
        self.blobs = Blobs(db)
        self.record = Record(db)
        self.versions = Versions(db, self.blobs, self.record)
        self.trials = Trials(db)
        self.outputs = Outputs(db)

    def transaction(self) -> AbstractContextManager[None]:
        return database.transaction(self.db)

    def spend(self) -> ledger.Spend:
        return ledger.total(self.db)

    def free_mb(self) -> int:
        return shutil.disk_usage(self.path).free // 2**20

    def seal(self) -> None:
        record.seal(self.db, self.record)

    def flush(self) -> None:
        """Syncs every commit to the disk. Call it before changing anything outside the store."""
        self.db.flush()

    def lock(self, name: str, *, wait: bool = False) -> AbstractContextManager[None]:
        """Holds the named lock, which only one process can at a time."""
        if self.db.read_only:
            raise _unwritable(self.path)
        return lease.hold(self.path, name, wait=wait)

    def is_locked(self, name: str) -> bool:
        return lease.is_held(self.path, name)

    def control(self, target: str) -> AbstractContextManager[None]:
        """Holds a target's lock, for a run or a promotion. Other targets are not held up."""
        if self.db.read_only:
            raise _unwritable(self.path)
        return lease.hold(self.path, _controller_of(target), wait=False, holder="controller")

    def is_controlled(self, target: str | None = None) -> bool:
        """Returns whether a process holds this target's lock; with no target, any target's."""
        if target is not None:
            return self.is_locked(_controller_of(target))
        return any(self.is_locked(lock.stem) for lock in self.path.glob("controller*.lock"))


def _controller_of(target: str) -> str:
    """Returns the lock's name. Tools, lenses and repairs come and go, so they share one."""
    return f"controller-{target if is_project(target) else 'other.targets'}"


@contextmanager
def open_store(path: Path, *, create: bool = False) -> Iterator[Store]:
    """Opens a store. A read-only one is opened too, and the first write to it fails."""
    path = expanded(path).absolute()
    if create:
        _make_folder(path)
    elif not (path / DATABASE).is_file():
        hint = f", or {agent_store()} for the built-in agent" if agent_store().is_dir() else ""
        raise InputError(
            f"there is no store at {path}; give --store the folder that evolve used{hint}"
        )
    try:
        with ExitStack() as stack:
            yield Store(path, _connect(path, stack))
    except sqlite3.Error as error:
        code = getattr(error, "sqlite_errorcode", 0) & 0xFF
        if code == sqlite3.SQLITE_FULL:
            raise _full(path) from error
        if code == sqlite3.SQLITE_READONLY or _is_full(path):
            raise _unwritable(path) from error
        raise Fault(
            f"the store at {path} cannot be used ({error}); check free space and permissions,"
            " and restore it from a copy if it is damaged"
        ) from error


@contextmanager
def peek(path: Path) -> Iterator[Store]:
    """Opens a store for reading, and leaves its files exactly as they are."""
    with closing(database.connect_read_only(path / DATABASE)) as db:
        yield Store(path, db)


@contextmanager
def scratch_copy(path: Path) -> Iterator[Store]:
    """Opens the store, or an empty one, such that nothing written to it lasts."""
    with ExitStack() as stack:
        if (path / DATABASE).is_file():
            store = stack.enter_context(open_store(path))
        else:
            store = Store(path.absolute(), stack.enter_context(closing(database.temporary())))
        if store.db.read_only or _is_full(path):
            copy = stack.enter_context(closing(Database(None)))
            store.db.backup(copy)
            store = Store(store.path, copy)
        store.db.execute("BEGIN IMMEDIATE")
        stack.callback(store.db.rollback)
        yield store


def _connect(path: Path, stack: ExitStack) -> Database:
    file = path / DATABASE
    if not _is_writable(path):
        return stack.enter_context(closing(database.connect_read_only(file)))
    taken = reserve.take(path)
    stack.callback(reserve.refill, path, taken)
    try:
        db = stack.enter_context(closing(database.connect(file)))
    except sqlite3.OperationalError as error:
        # Even to read, SQLite wants two more files beside the database.
        no_room = error.sqlite_errorcode & 0xFF in (sqlite3.SQLITE_IOERR, sqlite3.SQLITE_CANTOPEN)
        if no_room and file.is_file() and file.stat().st_size:
            return stack.enter_context(closing(database.connect_read_only(file)))
        raise

    @stack.callback
    def guard_reserve() -> None:
        """Closing copies the log into the database, and would use up all room in trying."""
        if taken and not db.log_fits():
            reserve.refill(path, taken)

    return db


def _is_writable(path: Path) -> bool:
    return all(os.access(one, os.W_OK) for one in (path, path / DATABASE) if one.exists())


def _unwritable(path: Path) -> Fault:
    if _is_writable(path):
        return _full(path)
    return Fault(
        f"the store at {path} is read-only, and this command has to write to it; make it"
        " writable, or work in a copy of the project"
    )


def _full(path: Path) -> Fault:
    return Fault(
        f"the disk is full at {path}; the store is whole, so free some space and give the same"
        " command again"
    )


def _is_full(path: Path) -> bool:
    """Returns whether the disk is full, which SQLite sometimes reports as a mere I/O error."""
    return path.exists() and shutil.disk_usage(path).free < 2**16


def _make_folder(path: Path) -> None:
    try:
        make_private(path)
    except OSError as error:
        raise InputError(
            f"cannot make the store {path} ({error.strerror}); choose another folder"
        ) from None
