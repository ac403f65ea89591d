"""Reads a repository that nobody vouches for. Nothing here runs a hook, a filter or a fetch."""

import os
import re
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from regraft.errors import Fault, InputError

# A repository's own config may name programs for these.
_HARMLESS = (
    *("-c", "core.fsmonitor=false", "-c", "core.hooksPath=/dev/null"),
    *("-c", "protocol.allow=never", "--no-replace-objects"),
)


@dataclass(frozen=True, slots=True)
class Entry:
    path: str
    blob: str
    size: int
    executable: bool


def commit_before(folder: Path, moment: str) -> str | None:
    found = _git(folder, "rev-list", "-1", "--first-parent", f"--before={moment}", "HEAD", "--")
    return found.decode().strip() or None if found else None


def is_id(commit: str) -> bool:
    """A name such as `HEAD` is none: it means another commit tomorrow."""
    return bool(re.fullmatch("[0-9a-fA-F]{7,64}", commit))


def top(folder: Path) -> Path | None:
    """Of the working tree that the folder is in."""
    found = _git(folder, "rev-parse", "--show-toplevel")
    return Path(os.fsdecode(found).removesuffix("\n")) if found else None


def is_branch_name(name: str) -> bool:
    return (
        "\0" not in name and _git(Path("/"), "check-ref-format", f"refs/heads/{name}") is not None
    )


def has_commit(folder: Path, commit: str) -> bool:
    return _git(folder, "cat-file", "-e", "--end-of-options", f"{commit}^{{commit}}") is not None


def entries(folder: Path, commit: str, *, links: bool = False) -> Iterator[Entry]:
    """The plain files of this folder at that commit, or else its symbolic links."""
    listed = _git(folder, "ls-tree", "-r", "-z", "--long", "--end-of-options", commit)
    if listed is None:
        raise InputError(f"git finds no commit {commit} in {folder}; fetch it, or drop the case")
    for line in os.fsdecode(listed).split("\0")[:-1]:
        about, path = line.split("\t", 1)
        mode, _, blob, size = about.split()
        if mode.startswith("120" if links else "100"):
            yield Entry(path, blob, int(size) if size.isdigit() else 0, mode == "100755")


def contents(folder: Path, wanted: Sequence[Entry]) -> Iterator[bytes]:
    asked = "".join(f"{entry.blob}\n" for entry in wanted).encode()
    said, at = _git(folder, "cat-file", "--batch", given=asked) or b"", 0
    for entry in wanted:
        header = f"{entry.blob} blob {entry.size}\n".encode()
        if not said.startswith(header, at):
            raise InputError(f"git cannot read {entry.path} in {folder}; use a complete clone")
        at += len(header)
        yield said[at : at + entry.size]
        at += entry.size + 1


def run(
    folder: Path, *words: str, given: bytes = b"", env: Mapping[str, str] | None = None
) -> subprocess.CompletedProcess[bytes]:
    # Inside a git hook, these would point at the hook's own repository.
    own = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}
    return subprocess.run(
        ["git", *_HARMLESS, "-C", folder, *words],
        input=given,
        capture_output=True,
        env={**own, **(env or {}), "GIT_NO_LAZY_FETCH": "1", "GIT_ALLOW_PROTOCOL": ""},
    )


def must(
    folder: Path, *words: str, given: bytes = b"", env: Mapping[str, str] | None = None
) -> str:
    done = run(folder, *words, given=given, env=env)
    if done.returncode:
        raise Fault(f"git failed in {folder}: {done.stderr.decode(errors='replace').strip()}")
    return os.fsdecode(done.stdout).strip()


def _git(folder: Path, *words: str, given: bytes = b"") -> bytes | None:
    try:
        done = run(folder, *words, given=given)
    except FileNotFoundError:
        return None
    return None if done.returncode else done.stdout
