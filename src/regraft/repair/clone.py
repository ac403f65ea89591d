"""The owner's repository and its remote.

Only objects and regraft's own refs are written: never the working tree, the index or HEAD.
"""

import os
from functools import cache
from pathlib import Path

from regraft import git
from regraft.errors import Fault, InputError
from regraft.repair import commits
from regraft.repair.host import call, error_text

FETCHED, TAGS = "refs/regraft/base", "refs/regraft/tags"
_GIT = ("git", "-c", f"core.hooksPath={os.devnull}", "-c", "gc.auto=0", "--no-replace-objects")


class Clone:
    def __init__(self, root: Path, remote: str, base: str) -> None:
        self.root, self.remote, self.base = root, remote, base
        # Cached, since both are asked for every use that a pass reads.
        self.version, self.holds = cache(self._version), cache(self._holds)

    def commit(self, name: str) -> str | None:
        return commits.named(self.root, name)

    def _version(self, name: str) -> str | None:
        """The commit of an id or a tag. A branch is none: it means another commit tomorrow."""
        refs = (*[name] * git.is_id(name), f"refs/tags/{name}", f"{TAGS}/{name}")
        return next(filter(None, map(self.commit, refs)), None) if name.isprintable() else None

    def _holds(self, commit: str, earlier: str) -> bool:
        """Whether `earlier` is that commit, or one of its ancestors."""
        return not git.run(self.root, "merge-base", "--is-ancestor", earlier, commit).returncode

    def same_files(self, one: str, other: str) -> bool:
        return not git.must(self.root, "diff-tree", one, other)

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
