"""Reads a repository that nobody vouches for. Nothing here runs a hook, a filter or a fetch.

Which files of a folder git's ignore rules leave in. What they leave out is often private.
"""

import os
import re
import subprocess
import tempfile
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


def unignored(folder: Path) -> list[str]:
    """The folder's files and links, by relative path, with those of nested repositories.

    `.gitignore` files count outside a repository too. A folder that is ignored whole was named on
    purpose, so only the rules inside it count.
    """
    folder = folder.resolve()
    found = []
    for path in _listed(folder):
        place = folder / path
        if place.is_dir() and not place.is_symlink():
            if _is_repository(place):
                found += [f"{path.rstrip('/')}/{name}" for name in unignored(place)]
        elif os.path.lexists(place):
            found.append(path)
    return sorted(set(found))


def _listed(folder: Path) -> list[str]:
    around = (folder, *folder.parents)
    try:
        if any(map(_is_repository, around)):
            if not _is_ignored(folder):
                return _ask(folder, "ls-files", "-z", "--cached", "--others", "--exclude-standard")
            return _by_rules_of(folder, folder)
        ruled = [place for place in around if os.path.isfile(place / ".gitignore")]  # noqa: PTH113
        return _by_rules_of(ruled[-1] if ruled else folder, folder)
    except FileNotFoundError:
        return _without_git(folder)


def _by_rules_of(top: Path, folder: Path) -> list[str]:
    """As if `top` were a repository in which nothing is tracked."""
    with tempfile.TemporaryDirectory(prefix="regraft-") as empty:
        _ask(Path(empty), "init", "--quiet", "--bare", "--template=")
        place = (f"--git-dir={empty}", f"--work-tree={top}")
        if top != folder and _is_ignored(folder, *place):
            return _by_rules_of(folder, folder)
        return _ask(folder, *place, "ls-files", "-z", "--others", "--exclude-standard")


def _is_ignored(folder: Path, *place: str) -> bool:
    """A folder that holds a tracked file is not."""
    if _is_repository(folder):
        return False
    return run(folder.parent, *place, "check-ignore", "-q", f"./{folder.name}").returncode == 0


def _ask(folder: Path, *words: str) -> list[str]:
    done = run(folder, *words)
    if done.returncode:
        raise InputError(
            f"git cannot say which files it ignores in {folder}, and those may be private; mend"
            " what `git status` reports there, or copy the folder out of the repository"
        )
    return os.fsdecode(done.stdout).split("\0")[:-1]


def _without_git(folder: Path) -> list[str]:
    found = [Path(place, name) for place, _, names in os.walk(folder) for name in names]
    rules = [path for path in found if path.name == ".gitignore"]
    if rules := rules or [p for place in folder.parents if (p := place / ".gitignore").is_file()]:
        raise InputError(f"only git can say which files {rules[0]} keeps private; install git")
    return [path.relative_to(folder).as_posix() for path in found]


def _is_repository(folder: Path) -> bool:
    return any(map(os.path.isfile, (folder / ".git", folder / ".git" / "HEAD")))
