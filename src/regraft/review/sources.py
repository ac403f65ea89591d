"""The files of a review. They are only ever read, and nothing leads out of their folder."""

import os
import stat
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from regraft import git, ignored
from regraft.canonical import encodable
from regraft.errors import InputError
from regraft.files import looks_like_credential
from regraft.home import expanded
from regraft.lenses.code import MAX_BYTES, Code, Unreadable
from regraft.store.snapshot import SKIPPED
from regraft.targets import scope

MAX_FILES = 200_000
GLANCE_BYTES = 512  # enough to tell an image from code
OTHERS = SKIPPED | {"node_modules"}


@dataclass(frozen=True)
class Sources:
    root: Path
    paths: Sequence[str]
    prefix: str = ""  # from the top of its repository to the root, which is where globs start

    @staticmethod
    def under(places: Sequence[Path], excluded: Sequence[str] = ()) -> "Sources":
        """The root is the folder that holds them all."""
        listed = [_listed(place) for place in places]
        root = Path(os.path.commonpath([folder for folder, _ in listed]))
        prefix = _leading(git.top(root), root)
        within = [(_leading(root, folder), found) for folder, found in listed]
        paths = {lead + path for lead, found in within for path in found}
        globs = [glob.removeprefix("./").rstrip("/") for glob in excluded]
        kept = [p for p in paths if not (globs and _is_excluded(p, prefix, globs))]
        if len(kept) > MAX_FILES:
            raise InputError(f"{root} holds over {MAX_FILES:,} files; review a folder at a time")
        # Git also lists a file that was deleted and not yet committed.
        return Sources(root, sorted(path for path in kept if os.path.lexists(root / path)), prefix)

    def size(self, path: str) -> int:
        """What there is to read of it."""
        try:
            size = self._checked(path).st_size
            with (self.root / path).open("rb") as opened:
                Code.of(path, opened.read(GLANCE_BYTES))
            return size
        except (Unreadable, OSError):
            return 0

    def read(self, path: str) -> Code:
        try:
            self._checked(path)
            with (self.root / path).open("rb") as opened:
                return Code.of(path, opened.read(MAX_BYTES + 1))
        except OSError as error:
            raise Unreadable(f"cannot be read: {error.strerror}") from None

    def _checked(self, path: str) -> os.stat_result:
        file = self.root / path
        status = file.lstat()
        if file.name in OTHERS:
            raise Unreadable("a tool's own, or dependencies")
        if os.path.realpath(file) != str(file):
            raise Unreadable("a symbolic link")
        if stat.S_ISDIR(status.st_mode):
            raise Unreadable("another repository")
        if not stat.S_ISREG(status.st_mode):
            raise Unreadable("not a regular file")
        if looks_like_credential(path):
            raise Unreadable("named like a credential")
        if encodable(path) != path:
            raise Unreadable("its name is not UTF-8")
        if status.st_size > MAX_BYTES:
            raise Unreadable("too large: over 1 MiB")
        return status


def real(path: Path) -> Path:
    """`Path.resolve` raises on a loop of links, where this gives a path that is no file."""
    if "\0" in str(path):
        raise InputError(f"{str(path)!r} is no path; take its NUL out")
    return Path(os.path.realpath(expanded(path)))


def _listed(named: Path) -> tuple[Path, set[str]]:
    place = real(named)
    if place.is_file():
        return place.parent, {place.name}
    if not place.is_dir():
        raise InputError(f"there is no folder or file {named}; name the code to review")
    return place, {_cut(path) for path in ignored.unignored(place)}


def _is_excluded(path: str, prefix: str, globs: Sequence[str]) -> bool:
    return scope.matches(path, globs) or scope.matches(prefix + path, globs)


def _leading(top: Path | None, folder: Path) -> str:
    parts = folder.relative_to(top).parts if top and folder.is_relative_to(top) else ()
    return "".join(f"{part}/" for part in parts)


def _cut(path: str) -> str:
    """A folder of others' files is listed once, and not file by file."""
    parts = path.rstrip("/").split("/")
    end = next((at + 1 for at, part in enumerate(parts) if part in OTHERS), None)
    return "/".join(parts[:end])
