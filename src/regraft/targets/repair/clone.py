"""The owner's repository and its remote.

Only objects and regraft's own refs are written: never the working tree, the index or HEAD.

Runs the owner's own programs on this machine: git with its credentials, gh, the release.

A repair's commits, made from git's objects, away from the user's files, index and hooks.
"""

import os
import signal
import subprocess
import tempfile
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

from regraft import git
from regraft.canonical import clip
from regraft.errors import Fault, InputError
from regraft.files import File, Tree
from regraft.redaction import redact

TIMEOUT_SECONDS = 600

# Inside a git hook, these would point at the hook's own repository.
_LOCAL = frozenset(
    {"GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR", "GIT_OBJECT_DIRECTORY"}
)
Done = subprocess.CompletedProcess[str]

# For an owner who has not told git a name.
DEFAULT_AUTHOR = {"name": "regraft", "email": "regraft@localhost"}
_OWN_INDEX = ("-c", "core.splitIndex=false", "-c", "core.sparseCheckout=false")


FETCHED, TAGS = "refs/regraft/base", "refs/regraft/tags"
_GIT = ("git", "-c", f"core.hooksPath={os.devnull}", "-c", "gc.auto=0", "--no-replace-objects")


def environment(**more: str) -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if name not in _LOCAL} | more


def call(
    words: tuple[str, ...],
    folder: Path,
    *,
    given: str = "",
    seconds: float = TIMEOUT_SECONDS,
    env: dict[str, str] | None = None,
) -> Done:
    """With no terminal, so that nothing waits for a password."""
    with (
        tempfile.TemporaryFile("w+", encoding="utf-8", errors="replace") as stdin,
        tempfile.TemporaryFile("w+", encoding="utf-8", errors="replace") as stdout,
        tempfile.TemporaryFile("w+", encoding="utf-8", errors="replace") as stderr,
    ):
        # Files, since a daemon that the program leaves behind would keep a pipe open.
        stdin.write(given)
        stdin.seek(0)
        try:
            process = subprocess.Popen(
                words,
                cwd=folder,
                stdin=stdin,
                stdout=stdout,
                stderr=stderr,
                env=environment(GIT_TERMINAL_PROMPT="0", **env or {}),
                start_new_session=True,
            )
        except OSError as error:
            raise InputError(
                f"cannot run {words[0]} ({error.strerror}); install it, or put it on PATH"
            ) from None
        try:
            process.wait(seconds)
        except subprocess.TimeoutExpired:
            raise Fault(f"{words[0]} did not end in {seconds:g} s, and was stopped") from None
        finally:
            if process.returncode is None:
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
                process.wait()
        stdout.seek(0)
        stderr.seek(0)
        return Done(words, process.returncode, stdout.read(), stderr.read())


def error_text(done: Done) -> str:
    said = " ".join(redact(done.stderr or done.stdout).split())
    return clip(said, 600) or f"exit status {done.returncode}"


def named(root: Path, name: str) -> str | None:
    done = git.run(root, "rev-parse", "--verify", "--end-of-options", f"{name}^{{commit}}")
    return None if done.returncode else done.stdout.decode().strip()


def commit(root: Path, base: str, files: Tree, gone: Iterable[str], message: str) -> str:
    lines = [f"0 {'0' * len(base)}\t{path}\0" for path in gone]
    for path, file in files.items():
        blob = git.run_checked(
            root, "hash-object", "-w", "--no-filters", "--stdin", given=file.data
        )
        lines.append(f"{'100755' if file.executable else '100644'} {blob}\t{path}\0")
    with _index_of(root, base) as env:
        listed = os.fsencode("".join(lines))
        git.run_checked(
            root, *_OWN_INDEX, "update-index", "-z", "--index-info", given=listed, env=env
        )
        tree = git.run_checked(root, *_OWN_INDEX, "write-tree", env=env)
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
    found = git.run_checked(
        root, "rev-list", "--first-parent", f"{before}..{tip}", "--", f":(literal){test}"
    )
    return found.split()[-1] if found else None


def move_branch(root: Path, branch: str, head: str, own: Collection[str]) -> bool:
    """False if the owner has taken the branch over: moved it from our `own` heads, or is on it."""
    ref = f"refs/heads/{branch}"
    found = git.run_checked(root, "for-each-ref", "--format=%(objectname) %(worktreepath)", ref)
    now, _, checked_out = found.partition(" ")
    if now == head:
        return True
    if checked_out or (now and now not in own):
        return False
    git.run_checked(root, "update-ref", ref, head, now)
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
    return set(git.run_checked(root, *words).split("\0")) - {""}


@contextmanager
def _index_of(root: Path, commit: str) -> Iterator[dict[str, str]]:
    with tempfile.TemporaryDirectory(prefix="regraft-") as folder:
        env = {"GIT_INDEX_FILE": f"{folder}/index"}
        git.run_checked(root, *_OWN_INDEX, "read-tree", commit, env=env)
        yield env


def _commit_tree(root: Path, parent: str, tree: str, message: str) -> str:
    settings = ["-c", "i18n.commitEncoding=UTF-8"]
    for key, value in DEFAULT_AUTHOR.items():
        if git.run(root, "config", f"user.{key}").returncode:
            settings += ["-c", f"user.{key}={value}"]
    words = (*settings, "commit-tree", "--no-gpg-sign", "-p", parent, tree)
    return git.run_checked(root, *words, given=message.encode(errors="replace"))


class Clone:
    def __init__(self, root: Path, remote: str, base: str) -> None:
        self.root, self.remote, self.base = root, remote, base
        # Cached, since both are asked for every use that a pass reads.
        self.version, self.holds = cache(self._version), cache(self._holds)

    def commit(self, name: str) -> str | None:
        return named(self.root, name)

    def _version(self, name: str) -> str | None:
        """The commit of an id or a tag. A branch is none: it means another commit tomorrow."""
        refs = (*[name] * git.is_id(name), f"refs/tags/{name}", f"{TAGS}/{name}")
        return next(filter(None, map(self.commit, refs)), None) if name.isprintable() else None

    def _holds(self, commit: str, earlier: str) -> bool:
        """Whether `earlier` is that commit, or one of its ancestors."""
        return not git.run(self.root, "merge-base", "--is-ancestor", earlier, commit).returncode

    def same_files(self, one: str, other: str) -> bool:
        return not git.run_checked(self.root, "diff-tree", one, other)

    def url(self) -> str | None:
        done = call((*_GIT, "remote", "get-url", "--push", "--", self.remote), self.root)
        return None if done.returncode else done.stdout.strip()

    def tip(self) -> str:
        """The base as far as it is known here: the owner's branch, unless a fetch is ahead."""
        local, fetched = self.commit(f"refs/heads/{self.base}"), self.commit(FETCHED)
        if found := fetched if fetched and (not local or self.holds(fetched, local)) else local:
            return found
        raise InputError(f"{self.root} has no branch {self.base}; set base to the main branch")

    def fetch(self) -> str:
        """The base as the remote has it now. The owner's remote-tracking branches stay put."""
        if not self.url():
            raise InputError(
                f"{self.root} has no remote {self.remote}; add it, or leave out --allow-push"
            )
        self._fetch(f"+refs/heads/{self.base}:{FETCHED}")
        return self._git("rev-parse", FETCHED)

    def fetch_tags(self) -> None:
        self._fetch(f"+refs/tags/*:{TAGS}/*", "--prune", "--no-prune-tags")

    def _fetch(self, refs: str, *options: str) -> None:
        quietly = ("--no-tags", "--no-recurse-submodules", "--no-write-fetch-head", "--refmap=")
        self._git("fetch", *quietly, *options, "--", self.remote, refs)
        self.version.cache_clear()

    def published(self, branch: str) -> str | None:
        """The branch's commit on the remote."""
        ref = f"refs/heads/{branch}"
        listed = map(str.split, self._git("ls-remote", "--", self.remote, ref).splitlines())
        return next((commit for commit, name in listed if name == ref), None)

    def push(self, commit: str, branch: str, replacing: str | None) -> None:
        ref = f"refs/heads/{branch}"
        only = ("--no-follow-tags", "--no-recurse-submodules")
        lease = f"--force-with-lease={ref}:{replacing or ''}"
        self._git("push", *only, lease, "--", self.remote, f"{commit}:{ref}")

    def check_out(self, commit: str, folder: Path, *, history: bool) -> None:
        """A repository of its own, so that git in it sees this commit and not the owner's HEAD."""
        form = self._git("rev-parse", "--show-object-format")
        self._git("init", "--template=", f"--object-format={form}", "--", str(folder))
        depth = ("--tags", "--update-shallow") if history else ("--no-tags", "--depth=1")
        self._git("fetch", *depth, "--", str(self.root), commit, folder=folder)
        if url := history and self.url():
            theirs = ("--", str(self.root), f"+{TAGS}/*:refs/tags/*")
            self._git(
                "fetch", "--no-tags", "--no-prune", "--update-shallow", *theirs, folder=folder
            )
            self._git("remote", "add", "--", self.remote, url, folder=folder)
        self._git("checkout", "--detach", commit, folder=folder)

    def _git(self, *words: str, folder: Path | None = None) -> str:
        """With the owner's settings and credentials, which `regraft.git` goes without."""
        done = call((*_GIT, *words), folder or self.root)
        if done.returncode:
            raise Fault(f"git {words[0]} failed: {error_text(done)}")
        return done.stdout.strip()
