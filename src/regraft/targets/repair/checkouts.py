"""Read-only checkouts of adopted commits, each kept for as long as anything runs in it."""

import fcntl
import os
import shutil
import stat
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from regraft import canonical, home
from regraft.store.store import Store
from regraft.targets.repair import adoption
from regraft.targets.repair.context import Context
from regraft.targets.repair.test_runs import NODE_MODULES


def folder_of(store: Store) -> Path:
    """Outside the project, where its own test runner would find the copies' tests."""
    name = canonical.sha256(os.fsencode(store.path.resolve()))[:12]
    return home.home().resolve() / "commits" / name


@contextmanager
def active_checkout(context: Context) -> Iterator[tuple[Path, int]]:
    """The active commit's folder, and a lock on it for the command to inherit."""
    checkouts = folder_of(context.store)
    with context.store.lock("exports", wait=True):
        commit = adoption.active(context.store)
        assert commit, "one is adopted first"
        home.make_private(checkouts)
        if not (checkout := checkouts / commit).is_dir():
            for old in list(checkouts.glob("[0-9a-f]*")):
                _remove_if_idle(old)
            context.clone.check_out(commit, draft := checkouts / uuid.uuid4().hex, history=False)
            # Node looks in each folder above a file, so the commit itself stays as it is.
            with suppress(FileExistsError):
                (checkouts / NODE_MODULES).symlink_to(context.service.root / NODE_MODULES)
            _set_writable(draft, False)
            draft.rename(checkout)
        lease = os.open(checkout, os.O_RDONLY)
        fcntl.flock(lease, fcntl.LOCK_SH)
    try:
        yield checkout, lease
    finally:
        os.close(lease)


def _remove_if_idle(folder: Path) -> None:
    handle = os.open(folder, os.O_RDONLY)
    try:
        with suppress(BlockingIOError):
            fcntl.flock(handle, fcntl.LOCK_EX | fcntl.LOCK_NB)
            # Renamed first, so that a kill leaves no part of a commit under that commit's name.
            spent = folder.rename(folder.with_name(uuid.uuid4().hex))
            _set_writable(spent, True)
            shutil.rmtree(spent)
    finally:
        os.close(handle)


def _set_writable(top: Path, writable: bool) -> None:
    for folder, _, names in os.walk(top):
        for path in (Path(folder), *(Path(folder, name) for name in names)):
            if not stat.S_ISLNK(mode := path.lstat().st_mode):
                path.chmod(mode | stat.S_IWUSR if writable else mode & ~0o222)
