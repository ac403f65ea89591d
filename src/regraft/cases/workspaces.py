"""Reads workspaces, leaving out what no agent should get: keys, links, answers, ignored files."""

import os
import stat
from collections.abc import Iterable
from pathlib import Path

from regraft import files, git, ignored, redaction
from regraft.canonical import clip
from regraft.cases.task import Bundle
from regraft.errors import InputError
from regraft.files import File
from regraft.store.snapshot import MAX_FILES, SKIPPED

MAX_BYTES = 128 * 2**20
MAX_BYTES_IN_ALL = 2**30


class Workspaces:
    """Keeps one copy of each file, however many commits have it."""

    def __init__(self, private: Iterable[Path] = (), everywhere: Iterable[str] = ()) -> None:
        """Both are left out: `private` where it lies, and `everywhere` in any workspace."""
        self._everywhere = list(everywhere)
        self._private = [path.resolve() for path in private]
        self._read: dict[tuple[Path, str | None], Bundle] = {}
        self._blobs: dict[str, bytes] = {}
        self._held = 0

    def read(self, folder: Path, commit: str | None = None) -> Bundle:
        folder = _real(folder)
        if not os.path.isdir(folder):  # noqa: PTH112 - Path.is_dir raises for a name too long
            raise InputError(
                f"the workspace {clip(str(folder), 300)} is not a folder; correct the path"
            )
        if (folder, commit) not in self._read:
            tree = self._committed(folder, commit) if commit else self._present(folder)
            self._read[folder, commit] = Bundle(dict(sorted(tree.items())))
        return self._read[folder, commit]

    def _committed(self, folder: Path, commit: str) -> dict[str, File]:
        private = self._inside(folder)
        entries = [one for one in git.entries(folder, commit) if _belongs(one.path, private)]
        new = list({one.blob: one for one in entries if one.blob not in self._blobs}.values())
        self._admit(folder, [one.size for one in entries], sum(one.size for one in new))
        for one, data in zip(new, git.contents(folder, new), strict=True):
            self._blobs[one.blob] = _redacted(data)
        return {one.path: File(self._blobs[one.blob], one.executable) for one in entries}

    def _present(self, folder: Path) -> dict[str, File]:
        private, found = self._inside(folder), {}
        try:
            for path in ignored.unignored(folder):
                place = folder / path
                if _belongs(path, private) and _real(place) == place and place.is_file():
                    found[path] = place.stat()
                if len(found) > MAX_FILES:
                    break
            sizes = [status.st_size for status in found.values()]
            self._admit(folder, sizes, sum(sizes))
            return {
                path: File(_redacted((folder / path).read_bytes()), bool(s.st_mode & stat.S_IXUSR))
                for path, s in found.items()
            }
        except OSError as error:
            raise InputError(
                f"cannot read {error.filename} ({error.strerror}); check its permissions"
            ) from None

    def _inside(self, folder: Path) -> list[str]:
        inside = (path for path in self._private if folder in path.parents)
        return [*self._everywhere, *(str(path.relative_to(folder)) for path in inside)]

    def _admit(self, folder: Path, sizes: list[int], new: int) -> None:
        if len(sizes) > MAX_FILES or sum(sizes) > MAX_BYTES:
            raise InputError(
                f"the workspace {folder} holds more than {MAX_FILES:,} files or {MAX_BYTES:,}"
                " bytes; name a smaller folder"
            )
        self._held += new
        if self._held > MAX_BYTES_IN_ALL:
            raise InputError(f"the workspaces hold over {MAX_BYTES_IN_ALL:,} bytes; use fewer")


def _belongs(path: str, private: list[str]) -> bool:
    try:
        plain = files.relative(path) == path
    except InputError:
        return False
    hidden = SKIPPED.intersection(path.split("/")) or files.looks_like_credential(path)
    hidden = hidden or path.endswith(".mined.jsonl")  # another config's cases may be these too
    return plain and not hidden and not files.within(path, private)


def _redacted(data: bytes) -> bytes:
    try:
        text = data.decode()
    except UnicodeDecodeError:
        if b"\0" in data:
            return data
        text = data.decode(errors="surrogateescape")  # text in an older encoding
    return redaction.redact(text).encode(errors="surrogateescape")


def _real(path: Path) -> Path:
    """`Path.resolve` raises for a link that leads to itself."""
    return Path(os.path.realpath(path))
