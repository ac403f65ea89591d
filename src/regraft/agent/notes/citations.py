"""Ties a codebase note to the contents of the files that it cites."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from regraft import canonical, files
from regraft.errors import InputError
from regraft.store import snapshot

MAX_FILES, MAX_BYTES = 8, 4 * 2**20


def cite(folder: Path, paths: Sequence[str], hidden: Sequence[Path]) -> dict[str, str]:
    """Returns each file's SHA-256 by path. Refuses a file that the agent cannot read."""
    if len(paths) > MAX_FILES:
        raise InputError(f"it cites {len(paths)} files, and the limit is {MAX_FILES}")
    cited = {}
    for path in sorted(map(files.relative, paths)):
        is_hidden = any(map((folder / path).is_relative_to, hidden))
        # Every cause gets the same message, so the agent learns nothing about hidden files.
        if is_hidden or not (digest := _digest(folder, path)):
            raise InputError(
                f"{path} cannot be cited; name a file of this folder that is no link or credential,"
                f" and has at most {MAX_BYTES >> 20} MiB"
            )
        cited[path] = digest
    return cited


def lapse(folder: Path, cited: Mapping[str, str]) -> str | None:
    """Returns why the note has lapsed, or None if every cited file is unchanged."""
    for path, digest in cited.items():
        if (now := _digest(folder, path)) != digest:
            return f"{path} has changed" if now else f"{path} is missing, or no plain file"
    return None


def _digest(folder: Path, path: str) -> str | None:
    try:
        tree = {} if (folder / path).is_dir() else snapshot.read_tree(folder, [path], MAX_BYTES)
    except (InputError, OSError):
        return None
    return canonical.sha256(tree[path].data) if path in tree else None
