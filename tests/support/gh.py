"""A stand-in for `gh pr list`, `create`, `checks` and `merge`, in front of a real bare repository.

Flags, JSON fields, exit codes and gh's own messages follow gh 2.102. What GitHub's
servers would decide is kept in a JSON file, which tests edit through `Hub`. It is its own program:
run as a script, it needs only the standard library.
"""

import argparse
import json
import os
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

REPOSITORY = "example.invalid/owner/project"
FLAGS = {
    "list": (["--head", "--state", "--limit", "--json"], []),
    "create": (["--base", "--head", "--title", "--body-file"], []),
    "checks": (["--json"], ["--required"]),
    "merge": (["--match-head-commit"], ["--merge", "--squash", "--rebase"]),
}
REFUSALS = {
    "BLOCKED": "the base branch policy prohibits the merge",
    "DIRTY": "the merge commit cannot be cleanly created",
}
WHO = {"NAME": "Hub", "EMAIL": "hub@example.invalid"}


class Refused(Exception):
    pass


class Hub:
    """A fake GitHub: a bare repository, and a JSON file of pull requests and checks."""

    def __init__(self, folder):
        self.folder = Path(folder)
        self.bare, self._file = self.folder / "remote.git", self.folder / "hub.json"

    def start(self, repository):
        """Clones a repository as the remote. Returns the variables that make this the `gh`."""
        program = self.folder / "bin" / "gh"
        program.parent.mkdir(parents=True)
        program.write_text(
            f'#!/bin/sh\nexec "{sys.executable}" -IS "{__file__}" "{self.folder}" "$@"\n'
        )
        program.chmod(0o755)
        subprocess.run(["git", "clone", "-q", "--bare", repository, self.bare], check=True)
        subprocess.run(["git", "-C", repository, "remote", "add", "origin", self.bare], check=True)
        # `checks` has each commit's buckets by name. A commit that is not there has `unfinished`.
        state = {"pulls": [], "checks": {}, "unfinished": {"ci": "pending"}, "required": ["ci"]}
        self._file.write_text(json.dumps(state | {"queue": False, "login": True, "calls": []}))
        return {"PATH": f"{program.parent}:{os.environ['PATH']}", "GH_REPO": REPOSITORY}

    @contextmanager
    def editing(self):
        state = self.state
        try:
            yield state
        finally:
            self._file.with_suffix(".new").write_text(json.dumps(state))
            self._file.with_suffix(".new").replace(self._file)

    @property
    def state(self):
        return json.loads(self._file.read_text())

    def set(self, **values):
        with self.editing() as state:
            state.update(values)

    def git(self, *words, check=True):
        who = {f"GIT_{role}_{k}": v for role in ("AUTHOR", "COMMITTER") for k, v in WHO.items()}
        done = subprocess.run(
            ["git", "-C", self.bare, *words], capture_output=True, text=True, env=os.environ | who
        )
        assert not (check and done.returncode), done.stderr
        return None if done.returncode else done.stdout.strip()

    def tip(self, branch):
        return self.git("rev-parse", "--verify", f"refs/heads/{branch}", check=False)

    def report(self, number=1, **buckets):
        """Sets the results of the checks on the pull request's current head."""
        with self.editing() as state:
            state["checks"][self.tip(state["pulls"][number - 1]["headRefName"])] = buckets

    def land(self, pull, method="squash"):
        """Merges a pull request, as the merge button or a merge queue does."""
        base, head = self.tip(pull["baseRefName"]), self.tip(pull["headRefName"])
        tree = self.git("merge-tree", "--write-tree", base, head)
        parents = ["-p", base, *(["-p", head] if method == "merge" else [])]
        merged = self.git("commit-tree", *parents, "-m", f"Pull request {pull['number']}", tree)
        self.git("update-ref", f"refs/heads/{pull['baseRefName']}", merged, base)
        pull.update(state="MERGED", headRefOid=head, mergeCommit={"oid": merged})

    def answer(self, state, command, asked):
        if command == "list":
            pulls = [p for p in reversed(state["pulls"]) if p["headRefName"] == asked.head]
            wanted = [p for p in pulls if (asked.state or "open").upper() in ("ALL", p["state"])]
            return _only(asked.json, [self._seen(state, pull) for pull in wanted])
        if command == "create":
            return self._create(state, asked)
        pull = self._seen(state, state["pulls"][int(asked.number) - 1])
        if command == "merge":
            return self._merge(state, pull, asked)
        checks = _checks(state, pull)
        if not checks:
            raise Refused(f"no checks reported on the '{pull['headRefName']}' branch")
        shown = [name for name in checks if name in state["required"] or not asked.required]
        if not shown:
            raise Refused(f"no required checks reported on the '{pull['headRefName']}' branch")
        return _only(asked.json, [{"name": name, "bucket": checks[name]} for name in shown])

    def _seen(self, state, pull):
        if pull["state"] == "OPEN" and not pull["isCrossRepository"]:
            head = pull["headRefOid"] = self.tip(pull["headRefName"])
            checks = _checks(state, pull)
            met = all(checks.get(name) in ("pass", "skipping") for name in state["required"])
            clean = self.git("merge-tree", "--write-tree", pull["baseRefName"], head, check=False)
            pull["mergeStateStatus"] = "DIRTY" if not clean else "CLEAN" if met else "BLOCKED"
        return pull

    def _create(self, state, asked):
        for pull in state["pulls"]:
            ours = pull["headRefName"] == asked.head and not pull["isCrossRepository"]
            if ours and pull["state"] == "OPEN":
                raise Refused(
                    f'a pull request for branch "{asked.head}" into branch "{asked.base}"'
                    f" already exists:\n{pull['url']}"
                )
        if not self.tip(asked.head):
            raise Refused("pull request create failed: GraphQL: Head ref must be a branch")
        number = len(state["pulls"]) + 1
        pull = {"number": number, "url": f"https://{REPOSITORY}/pull/{number}", "state": "OPEN"}
        pull |= {"baseRefName": asked.base, "headRefName": asked.head, "mergeCommit": None}
        pull |= {"isDraft": False, "isCrossRepository": False, "title": asked.title}
        pull["body"] = (
            sys.stdin.read() if asked.body_file == "-" else Path(asked.body_file).read_text()
        )
        state["pulls"].append(self._seen(state, pull))
        return pull["url"]

    def _merge(self, state, pull, asked):
        (method,) = (name for name in ("merge", "squash", "rebase") if getattr(asked, name))
        if pull["state"] == "MERGED":
            return ""
        if not state["queue"] and (reason := REFUSALS.get(pull["mergeStateStatus"])):
            raise Refused(
                f"X Pull request owner/project#{pull['number']} is not mergeable: {reason}.\n"
                "To have the pull request merged after all the requirements have been met,"
                " add the `--auto` flag."
            )
        if asked.match_head_commit not in (None, pull["headRefOid"]):
            raise Refused("GraphQL: Head branch was modified. Review and try the merge again.")
        if not state["queue"]:
            self.land(pull, method)
        return ""


def _checks(state, pull):
    return state["checks"].get(pull["headRefOid"], state["unfinished"])


def _only(fields, rows):
    return json.dumps([{name: row[name] for name in fields.split(",")} for row in rows])


def main(folder, group, command, *words):
    assert group == "pr"
    parser = argparse.ArgumentParser(allow_abbrev=False)
    valued, plain = FLAGS[command]
    for flag in ("--repo", *valued):
        parser.add_argument(flag)
    for flag in plain:
        parser.add_argument(flag, action="store_true")
    if command in ("checks", "merge"):
        parser.add_argument("number")
    asked, hub = parser.parse_args(words), Hub(folder)
    assert asked.repo == REPOSITORY
    if not hub.state["login"]:
        print("To get started with GitHub CLI, please run:  gh auth login", file=sys.stderr)
        return 4
    try:
        with hub.editing() as state:
            state["calls"].append([command, *words])
            print(said := hub.answer(state, command, asked))
    except Refused as refusal:
        return str(refusal)
    return 8 if command == "checks" and '"bucket": "pending"' in said else 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
