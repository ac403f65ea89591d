"""Changes files outside the store so that a failure or a kill can always be undone.

The old and the new bytes are on record before the first file is touched, and each file is
replaced by one rename. Whoever next holds the lock undoes a change that never finished.
"""

import os
import stat
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from regraft.errors import Fault, InputError
from regraft.files import File
from regraft.store.record import Event
from regraft.store.store import Store

STARTED, DONE, UNDONE = "install_started", "installed", "install_undone"


@dataclass(frozen=True)
class Change:
    before: File | None
    after: File | None


@contextmanager
def exclusive(store: Store) -> Iterator[None]:
    with store.lock("install", wait=True):
        last = store.record.last(STARTED, DONE, UNDONE)
        if last and last.kind == STARTED:
            _undo(store, last, "it was interrupted")
        yield


def apply(
    store: Store,
    version: str,
    changes: Mapping[Path, Change],
    confirm: Callable[[], None] = lambda: None,
    **about: Any,
) -> None:
    """Make every change and check it, or else leave every file as it was."""
    made = {str(folder) for path in changes for folder in path.parents if not folder.exists()}
    about["made"] = sorted(made, reverse=True)
    with store.transaction():
        sides = {
            side: store.blobs.put_tree(
                {str(path): file for path, c in changes.items() if (file := getattr(c, side))}
            )
            for side in ("before", "after")
        }
        blobs = {f"{side} {p}": e["blob"] for side in sides for p, e in sides[side].items()}
        started = store.record.append(STARTED, version, **sides, blobs=blobs, **about)
    store.flush()
    try:
        for path, change in changes.items():
            _write(path, change.after)
        if wrong := [path for path, change in changes.items() if read(path) != change.after]:
            raise Fault(f"{wrong[0]} does not hold what was written to it")
        confirm()
    except BaseException as error:
        _undo(store, started, str(error))
        if isinstance(error, OSError):
            raise Fault(
                f"cannot write {error.filename or 'a file'} ({error.strerror}); no file changed"
            ) from error
        raise
    store.record.append(DONE, version, started=started.seq)


def finished(store: Store) -> list[Event]:
    """The opening event of each change that was carried through, oldest first."""
    done = {event.body["started"] for event in store.record.events(DONE)}
    return [event for event in store.record.events(STARTED) if event.seq in done]


def standing(store: Store) -> list[Event]:
    """The installs that no rollback has taken back, oldest first."""
    events = finished(store)
    withdrawn = {event.body.get("withdraws") for event in events}
    return [e for e in events if e.seq not in withdrawn and "withdraws" not in e.body]


def changes_of(store: Store, event: Event) -> dict[Path, Change]:
    before, after = (store.blobs.get_tree(event.body[side]) for side in ("before", "after"))
    return {Path(path): Change(before.get(path), after.get(path)) for path in {**before, **after}}


def read(path: Path) -> File | None:
    try:
        mode = path.lstat().st_mode
        if not stat.S_ISREG(mode):
            raise InputError(f"{path} is not a regular file; move it away, or install elsewhere")
        return File(path.read_bytes(), bool(mode & stat.S_IXUSR))
    except (FileNotFoundError, NotADirectoryError):
        return None
    except OSError as error:
        raise InputError(f"cannot read {path} ({error.strerror}); check its permissions") from None


def remove_folders(started: Event) -> None:
    """Those that the change made, if they are empty again."""
    for folder in started.body.get("made", ()):
        with suppress(OSError):
            Path(folder).rmdir()


def _undo(store: Store, started: Event, why: str) -> None:
    for path, change in changes_of(store, started).items():
        if _staged(path).exists():
            _staged(path).unlink()
        # Anything else there is someone's later edit.
        if read(path) == change.after != change.before:
            _write(path, change.before)
    remove_folders(started)
    store.record.append(UNDONE, started.subject, started=started.seq, reason=why)


def _staged(path: Path) -> Path:
    return path.with_name(f".{path.name[:100]}.regraft-new")


def _write(path: Path, file: File | None) -> None:
    if read(path) == file:
        return
    if file is None:
        path.unlink()
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    staged = _staged(path)
    staged.unlink(missing_ok=True)
    with staged.open("xb") as handle:
        old = path.stat() if path.exists() else staged.stat()
        mode = stat.S_IMODE(old.st_mode)
        if bool(mode & stat.S_IXUSR) != file.executable:
            mode = mode | (mode & 0o444) >> 2 if file.executable else mode & ~0o111
        if os.geteuid() == 0:
            os.fchown(handle.fileno(), old.st_uid, old.st_gid)
        os.fchmod(handle.fileno(), mode)
        handle.write(file.data)
        handle.flush()
        os.fsync(handle.fileno())
    staged.replace(path)
