"""Checks the names of a job's files, measures its folders, and collects the files that it left."""

import os
import stat
from bisect import bisect_left
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from regraft.errors import InputError
from regraft.files import File, Tree
from regraft.sandbox.plan import MB

BLOCK = 4096
LONGEST_NAME, LONGEST_PATH = 255, 3584  # bytes; Linux allows 4,096 with the job's own folder
MOST_KEPT_BYTES = 32 * MB  # they end up in the controller's memory
MOST_WORKSPACE_BYTES = 256 * MB
TOO_LARGE = f"left more than {MOST_WORKSPACE_BYTES // MB} MB in its workspace"


def check_names(files: Tree) -> None:
    """Raises InputError unless every name can be a file in a job's folder."""
    names = sorted(files)
    for name in names:
        path = name.encode(errors="replace")
        odd = any(
            part in (b"", b".", b"..") or len(part) > LONGEST_NAME for part in path.split(b"/")
        )
        if odd or b"\0" in path or len(path) > LONGEST_PATH or is_folder(name, names):
            raise InputError(
                f"A job cannot hold a file named {name!r}. Use a short relative path, without "
                "'..', that is not also the name of a folder."
            )


def is_folder(path: str, names: list[str]) -> bool:
    """Returns whether any of the sorted names lies under the path."""
    first = bisect_left(names, f"{path}/")
    return first < len(names) and names[first].startswith(f"{path}/")


def exceed(places: Iterable[Path], limit: int) -> bool:
    """Returns whether the folders hold more than `limit` bytes, or cannot be measured."""
    pending = list(map(str, places))
    total = 0
    while pending:
        try:
            with os.scandir(pending.pop()) as entries:
                for entry in entries:
                    with suppress(FileNotFoundError):
                        # Empty files count too, which also bounds the length of this walk.
                        total += max(entry.stat(follow_symlinks=False).st_blocks * 512, BLOCK)
                    if total > limit:
                        return True
                    if entry.is_dir(follow_symlinks=False):
                        pending.append(entry.path)
        except (FileNotFoundError, NotADirectoryError):
            continue  # the running job has moved or removed it
        except OSError:
            return True
    return total > limit


def kept(work: Path) -> Tree | None:
    """Returns the folder's files, or None if they are too large or a copy would lack something.

    A copy would lack a link, a pipe or an empty folder. The job has ended by now, so nothing
    changes between the check of a file and its reading.
    """
    files: dict[str, File] = {}
    pending, total = [""], 0
    try:
        while pending:
            folder = pending.pop()
            paths = list((work / folder).iterdir())
            if folder and not paths:
                return None
            for path in paths:
                found = path.lstat()
                total += max(found.st_size, BLOCK)
                if total > MOST_KEPT_BYTES:
                    return None
                if stat.S_ISDIR(found.st_mode):
                    pending.append(f"{folder}{path.name}/")
                elif stat.S_ISREG(found.st_mode):
                    files[folder + path.name] = _read(path, found)
                else:
                    return None
    except OSError:  # closed to us, or nested too deep
        return None
    return files


def workspace(work: Path, left_out: frozenset[str]) -> Tree | None:
    """Returns the readable regular files, or None if they are too large. Follows no link."""
    found: dict[str, os.stat_result] = {}
    pending, total = [""], 0
    while pending:
        folder = pending.pop()
        with suppress(OSError):  # closed to us, or nested too deep
            for path in (work / folder).iterdir():
                if path.name in left_out:
                    continue
                status = path.lstat()
                if stat.S_ISDIR(status.st_mode):
                    pending.append(f"{folder}{path.name}/")
                elif stat.S_ISREG(status.st_mode):
                    found[folder + path.name] = status
                    total += max(status.st_size, BLOCK)
        if total > MOST_WORKSPACE_BYTES:
            return None
    files = {}
    for name in sorted(found):
        with suppress(OSError):
            files[name] = _read(work / name, found[name])
    return files


def _read(path: Path, status: os.stat_result) -> File:
    return File(path.read_bytes(), bool(status.st_mode & stat.S_IXUSR))
