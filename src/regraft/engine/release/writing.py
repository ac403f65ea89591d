"""Writes a command's output file, and replaces nobody else's file unless forced to.

A store in regraft's home has the digest of each output, which distinguishes an earlier output from
one that was edited since. It also keeps a copy of anything else that an output replaces.
"""

import os
import sqlite3
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from regraft import canonical
from regraft.engine.release import copies, journal
from regraft.engine.release.copies import Copy
from regraft.engine.release.journal import FileChange
from regraft.errors import InputError, RegraftError
from regraft.files import File
from regraft.home import expanded, outputs_store
from regraft.store import events
from regraft.store.store import DATABASE, Store, open_store

# The store beside the output, for a user whose home cannot be written.
FALLBACK_STORE = ".regraft-outputs"

Recognizer = Callable[[bytes], bool]
"""Whether bytes look like this command's output, which another machine or release may have made."""


class Writer:
    """Writes one command's outputs. `kept` has the copies of the files that it replaced."""

    def __init__(self, stack: ExitStack, by: str, looks_own: Recognizer, force: bool) -> None:
        self._stack, self._by, self._looks_own, self._force = stack, by, looks_own, force
        self._store: Store | None = None
        self.kept: list[Copy] = []

    def check(self, path: Path) -> None:
        """Refuses now a path that `write` would refuse after the work is done."""
        if not _is_stream(path := expanded(path)):
            self._found(path)

    def write(
        self,
        path: Path,
        data: bytes,
        *,
        private: bool = False,
        before: Callable[[], None] = lambda: None,
    ) -> bool:
        """Writes the file, and returns whether it changed.

        `before` is called first, once the path is known to be acceptable.
        """
        if _is_stream(path := expanded(path)):
            before()
            path.write_bytes(data)
            return True
        real, found, is_own = self._found(path, data)
        before()
        self._remember(real, canonical.sha256(data))
        wanted = File(data, bool(found and found.executable))
        if is_own:
            journal.write(real, wanted, private=private)
        else:
            keeper = self._writable_store(real)
            with journal.exclusive(keeper):
                change = FileChange(found, wanted)
                self.kept += copies.replace(keeper, real, change, self._by, private=private)
        return found != wanted

    def _found(self, path: Path, wanted: bytes = b"") -> tuple[Path, File | None, bool]:
        """Returns the path behind any links, its file, and whether that can go without a copy."""
        real = Path(os.path.realpath(path))
        if not real.parent.is_dir() or real.is_dir():
            raise InputError(f"cannot write {path}; name a file in a folder that exists")
        if not os.access(real.parent, os.W_OK):
            raise InputError(f"cannot write {path}, since its folder is read-only; name another")
        if real.name.startswith(DATABASE) and (real.parent / DATABASE).exists():
            raise InputError(f"{path} is part of a store; name another file")
        found = journal.read(real)
        if found is None or found.data in (b"", wanted):
            return real, found, True
        written = self._written(real)
        if canonical.sha256(found.data) in written:
            return real, found, True
        familiar = False
        with suppress(ValueError, LookupError, TypeError, RecursionError):
            familiar = self._looks_own(found.data)
        if self._force or (familiar and not written):
            return real, found, False
        what = f"{path} leads to {real}, which" if path.is_symlink() else str(path)
        why = (
            "has changed since regraft wrote it"
            if written
            else f"was not written by `regraft {self._by}`"
        )
        raise InputError(f"{what} {why}; write elsewhere, or give --force, which keeps a copy")

    def _remember(self, real: Path, digest: str) -> None:
        """Records the digest first, so that no kill leaves an output that seems edited."""
        if (store := self._home(create=True)) and digest not in self._written(real):
            with suppress(sqlite3.OperationalError):  # a full home must not cost the output
                store.record.append(events.WROTE, _subject(real), digest=digest)

    def _written(self, real: Path) -> set[str]:
        store = self._home(create=False)
        written = store.record.events(events.WROTE, subject=_subject(real)) if store else ()
        return {event.body["digest"] for event in written}

    def _home(self, *, create: bool) -> Store | None:
        """Returns the store in regraft's home, or None if it is read-only or was not created."""
        path = outputs_store()
        if self._store is None and (create or os.path.exists(path / DATABASE)):  # noqa: PTH110
            with suppress(RegraftError, OSError):
                self._store = self._stack.enter_context(open_store(path, create=True))
        return self._store if self._store and not self._store.db.read_only else None

    def _writable_store(self, real: Path) -> Store:
        return self._home(create=True) or self._stack.enter_context(
            open_store(real.parent / FALLBACK_STORE, create=True)
        )


@contextmanager
def writer(by: str, looks_own: Recognizer, *, force: bool) -> Iterator[Writer]:
    """Yields a `Writer` for the command `by`."""
    with ExitStack() as stack:
        yield Writer(stack, by, looks_own, force)


def _is_stream(path: Path) -> bool:
    return path.is_char_device() or path.is_fifo()


def _subject(real: Path) -> str:
    """Returns a digest of the path, since an event's subject must be UTF-8 and a path need not."""
    return canonical.sha256(os.fsencode(real))
