"""$SELF: a folder with the draft of the agent's own source. The supervisor keeps a copy."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from . import root

MOST_BYTES = 2 * 2**20
_kept: dict[str, str] = {}  # the supervisor's copy


@contextmanager
def folder() -> Iterator[None]:
    with tempfile.TemporaryDirectory(prefix="self-", ignore_cleanup_errors=True) as path:
        os.environ.update(SELF=path, TMPDIR=tempfile.gettempdir())
        yield


def restore(files: dict[str, str]) -> None:
    global _kept
    top = Path(os.environ["SELF"])
    shutil.rmtree(top, ignore_errors=True)
    for name, text in files.items():
        (top / name).parent.mkdir(parents=True, exist_ok=True)
        (top / name).write_bytes(text.encode())
    _kept = files


def save() -> None:
    """Sends the draft to the supervisor, if it has changed."""
    global _kept
    top, files, size = Path(os.environ["SELF"]), {}, 0
    for path in sorted(top.rglob("*")):
        name = path.relative_to(top)
        if path.is_file() and not any(p == "__pycache__" or p[0] == "." for p in name.parts):
            size += path.stat().st_size
            if size > MOST_BYTES:
                raise ValueError(f"$SELF/{name} takes the draft past 2 MiB")
            try:
                files[str(name)] = path.read_bytes().decode()
            except UnicodeDecodeError:
                raise ValueError(f"$SELF/{name} is not UTF-8 text") from None
    if files != _kept:
        root.ask("draft", files=files)
        _kept = files
