"""A repair's commits, made from git's objects, away from the user's files, index and hooks."""

import os
import tempfile
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from regraft import git
from regraft.files import File, Tree

# For an owner who has not told git a name.
DEFAULT_AUTHOR = {"name": "regraft", "email": "regraft@localhost"}
_OWN_INDEX = ("-c", "core.splitIndex=false", "-c", "core.sparseCheckout=false")


def named(root: Path, name: str) -> str | None:
    done = git.run(root, "rev-parse", "--verify", "--end-of-options", f"{name}^{{commit}}")
    return None if done.returncode else done.stdout.decode().strip()


def commit(root: Path, base: str, files: Tree, gone: Iterable[str], message: str) -> str:
    lines = [f"0 {'0' * len(base)}\t{path}\0" for path in gone]
    for path, file in files.items():
        blob = git.must(root, "hash-object", "-w", "--no-filters", "--stdin", given=file.data)
        lines.append(f"{'100755' if file.executable else '100644'} {blob}\t{path}\0")
    with _index_of(root, base) as env:
        listed = os.fsencode("".join(lines))
        git.must(root, *_OWN_INDEX, "update-index", "-z", "--index-info", given=listed, env=env)
        tree = git.must(root, *_OWN_INDEX, "write-tree", env=env)
    return _commit_tree(root, base, tree, message)


def leave_revert(root: Path, branch: str, merge: str, before: str, message: str) -> None:
    """A commit on the merge that has the tree from before it. An existing branch stays."""
    if not named(root, f"refs/heads/{branch}"):
        move_branch(root, branch, _commit_tree(root, merge, f"{before}^{{tree}}", message), ())


def has_change(root: Path, commit: str, before: str, after: str) -> bool:
    """Whether any file of the commit still has its part of the change, as it was made."""
    # The one file that a repair adds is its test, which does no harm by staying.
    # A deletion at a file's end can be undone in any text, so files that are as before are out.
    changed = _differing(root, before, after, "a") & _differing(root, before, commit, "a")
    undo = ("apply", "--cached", "--reverse", "--check", "-C1", "--whitespace=nowarn")
    with _index_of(root, commit) as env:
        for path in changed:
            patch = git.run(root, "diff-tree", "-p", before, after, "--", f":(literal){path}")
            if not git.run(root, *_OWN_INDEX, *undo, given=patch.stdout, env=env).returncode:
                return True
    return False


def merged_in(root: Path, tip: str, before: str, after: str) -> str | None:
    """The commit of that branch which brought the repair's test, by any kind of merge."""
    [test] = _differing(root, before, after, "A")
    found = git.must(
        root, "rev-list", "--first-parent", f"{before}..{tip}", "--", f":(literal){test}"
    )
    return found.split()[-1] if found else None


def move_branch(root: Path, branch: str, head: str, own: Collection[str]) -> bool:
    """False if the owner has taken the branch over: moved it from our `own` heads, or is on it."""
    ref = f"refs/heads/{branch}"
    found = git.must(root, "for-each-ref", "--format=%(objectname) %(worktreepath)", ref)
    now, _, checked_out = found.partition(" ")
    if now == head:
        return True
    if checked_out or (now and now not in own):
        return False
    git.must(root, "update-ref", ref, head, now)
    return True


def merged(old: File, ours: File, theirs: File) -> File | None:
    """Our change of `old`, carried over to `theirs`. None where the two conflict."""
    with tempfile.TemporaryDirectory(prefix="regraft-") as name:
        folder, sides = Path(name), {"theirs": theirs, "old": old, "ours": ours}
        for side, file in sides.items():
            (folder / side).write_bytes(file.data)
        done = git.run(folder, "merge-file", "--stdout", *sides)
    return None if done.returncode else File(done.stdout, theirs.executable)


def _differing(root: Path, one: str, other: str, kinds: str) -> set[str]:
    words = ("diff-tree", "-r", "-z", "--name-only", f"--diff-filter={kinds}", one, other)
    return set(git.must(root, *words).split("\0")) - {""}


@contextmanager
def _index_of(root: Path, commit: str) -> Iterator[dict[str, str]]:
    with tempfile.TemporaryDirectory(prefix="regraft-") as folder:
        env = {"GIT_INDEX_FILE": f"{folder}/index"}
        git.must(root, *_OWN_INDEX, "read-tree", commit, env=env)
        yield env


def _commit_tree(root: Path, parent: str, tree: str, message: str) -> str:
    settings = ["-c", "i18n.commitEncoding=UTF-8"]
    for key, value in DEFAULT_AUTHOR.items():
        if git.run(root, "config", f"user.{key}").returncode:
            settings += ["-c", f"user.{key}={value}"]
    words = (*settings, "commit-tree", "--no-gpg-sign", "-p", parent, tree)
    return git.must(root, *words, given=message.encode(errors="replace"))
