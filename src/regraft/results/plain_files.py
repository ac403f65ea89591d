"""The files of an import, which follows no link and harms none of its inputs."""

import os
import stat
from collections.abc import Iterable
from pathlib import Path

from regraft.errors import InputError


def read_regular(path: Path, limit: int) -> bytes:
    try:
        _require_regular(path, path.lstat())
        # The flags hold even if a link or a pipe has taken the file's place since.
        with os.fdopen(os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as file:
            _require_regular(path, os.fstat(file.fileno()))
            data = file.read(limit + 1)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}; check the path and its permissions") from None
    if len(data) > limit:
        raise InputError(f"{path}: larger than the limit of {limit >> 20} MiB; use fewer results")
    return data


def check_output(path: Path, inputs: Iterable[Path]) -> None:
    if os.path.lexists(path):
        _require_regular(path, path.lstat())
        if same := next((one for one in inputs if one.exists() and path.samefile(one)), None):
            raise InputError(f"{path}: is the same file as {same}; choose another --output")


def _require_regular(path: Path, status: os.stat_result) -> None:
    if not stat.S_ISREG(status.st_mode):
        kinds = {stat.S_IFLNK: "a symbolic link", stat.S_IFDIR: "a folder"}
        kind = kinds.get(stat.S_IFMT(status.st_mode), "a pipe or a device")
        raise InputError(f"{path}: is {kind}; give the path of a regular file")
