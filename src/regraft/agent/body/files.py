"""Paths and files for the tools. The sandbox enforces the limits; this only explains them."""

import os
import re
import tempfile
from pathlib import Path


def resolve(path: str) -> Path:
    expanded = re.sub(r"^\$\{?(SELF|TMPDIR)\b\}?", lambda found: os.environ[found[1]], path)
    real = Path(expanded).resolve()
    if not any(real.is_relative_to(Path(top).resolve()) for top in (".", tempfile.gettempdir())):
        raise PermissionError(
            f"{path} is outside the workspace, $SELF and $TMPDIR; use a relative path"
        )
    return real


def existing(path: str) -> Path:
    if not (real := resolve(path)).is_file():
        raise OSError(f"{path} is not a file" if real.exists() else f"there is no file {path}")
    return real


def head(path: Path) -> str:
    """Returns the first MiB of a text file, or "" if it cannot be read."""
    try:
        if not path.is_file():
            return ""
        with path.open("rb") as file:
            return file.read(2**20).decode("utf-8-sig", errors="replace").strip()
    except OSError:
        return ""


def replace(path: Path, data: bytes) -> None:
    """Writes a file atomically, and keeps its mode."""
    if path.exists() and not (path.is_file() and os.access(path, os.W_OK)):
        raise PermissionError(f"{path.name} is not a file that may be written")
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".{os.urandom(6).hex()}.tmp")
    try:
        temporary.write_bytes(data)
        if path.exists():
            temporary.chmod(path.stat().st_mode)
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)
