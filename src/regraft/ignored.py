"""Which files of a folder git's ignore rules leave in. What they leave out is often private."""

import os
import tempfile
from pathlib import Path

from regraft import git
from regraft.errors import InputError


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
    return git.run(folder.parent, *place, "check-ignore", "-q", f"./{folder.name}").returncode == 0


def _ask(folder: Path, *words: str) -> list[str]:
    done = git.run(folder, *words)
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
