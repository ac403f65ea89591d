"""Opens a store, and holds its parts together."""

import shutil
import sqlite3
import tempfile
from collections.abc import Iterator
from contextlib import AbstractContextManager, closing, contextmanager
from pathlib import Path

from regraft.errors import Fault, InputError
from regraft.home import agent_store, expanded, make_private
from regraft.store import database, lease, ledger, seals
from regraft.store.blobs import Blobs
from regraft.store.database import Database
from regraft.store.outputs import Outputs
from regraft.store.record import Record
from regraft.store.trials import Trials
from regraft.store.versions import Versions

DATABASE = "regraft.db"


class Store:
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

    def seal(self) -> None:
        seals.seal(self.db, self.record)

    def flush(self) -> None:
        """Put every commit on the disk, before changing anything outside the store."""
        self.db.execute("PRAGMA wal_checkpoint(FULL)")

    def lock(self, name: str, *, wait: bool = False) -> AbstractContextManager[None]:
        """Held by one process at a time."""
        return lease.hold(self.path, name, wait=wait)

    def is_locked(self, name: str) -> bool:
        return lease.is_held(self.path, name)


@contextmanager
def open_store(path: Path, *, create: bool = False) -> Iterator[Store]:
    path = expanded(path).absolute()
    if create:
        _make_folder(path)
    elif not (path / DATABASE).is_file():
        hint = f", or {agent_store()} for the built-in agent" * agent_store().is_dir()
        raise InputError(
            f"there is no store at {path}; give --store the folder that evolve used{hint}"
        )
    try:
        with closing(database.connect(path / DATABASE)) as db:
            yield Store(path, db)
    except sqlite3.Error as error:
        if getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_FULL or _is_full(path):
            raise Fault(
                f"the disk is full at {path}; the store is whole, so free some space and give the"
                " same command again"
            ) from error
        raise Fault(
            f"the store at {path} cannot be used ({error}); check free space and permissions,"
            " and restore it from a copy if it is damaged"
        ) from error


@contextmanager
def scratch_copy(path: Path) -> Iterator[Store]:
    """The store as it stands, or an empty one, where nothing that is written lasts."""
    exists = (path / DATABASE).is_file()
    with (
        tempfile.TemporaryDirectory(prefix="regraft-") as empty,
        open_store(path if exists else Path(empty), create=not exists) as store,
    ):
        store.db.execute("BEGIN IMMEDIATE")
        try:
            yield store
        finally:
            store.db.rollback()


def _is_full(path: Path) -> bool:
    """SQLite reports some writes to a full disk as mere failures of input and output."""
    return path.exists() and shutil.disk_usage(path).free < 2**16


def _make_folder(path: Path) -> None:
    try:
        make_private(path)
    except OSError as error:
        raise InputError(
            f"cannot make the store {path} ({error.strerror}); choose another folder"
        ) from None
