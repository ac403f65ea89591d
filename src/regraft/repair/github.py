"""Pull requests, through the owner's `gh`."""

import os
import re
from dataclasses import dataclass
from typing import Literal, TypeVar

from pydantic import AliasPath, BaseModel, Field, TypeAdapter, ValidationError

from regraft.canonical import clip
from regraft.errors import Fault, InputError
from regraft.repair.clone import Clone
from regraft.repair.host import Done, call, error_text

LONGEST_BODY = 60_000
NEEDS_LOGIN, CHECKS_PENDING = 4, 8  # gh's exit codes

_FIELDS = (
    "url,number,state,isDraft,isCrossRepository,baseRefName,headRefOid,mergeCommit,mergeStateStatus"
)
_ADDRESS = re.compile(
    r"(?:\w+://)?(?:[^@/]+@)?(\w[\w.-]*)(?::\d+/|[:/])([\w.-]+/[\w.-]+?)(?:\.git)?/?"
)
T = TypeVar("T")


class PullRequest(BaseModel):
    url: str
    number: int
    state: Literal["OPEN", "CLOSED", "MERGED"]
    draft: bool = Field(validation_alias="isDraft")
    from_fork: bool = Field(validation_alias="isCrossRepository")
    base: str = Field(validation_alias="baseRefName")
    head: str = Field(validation_alias="headRefOid")
    merged: str | None = Field(None, validation_alias=AliasPath("mergeCommit", "oid"))
    merge_state: str = Field(validation_alias="mergeStateStatus")


@dataclass(frozen=True)
class Check:
    name: str
    bucket: str  # pass, fail, pending, skipping or cancel


def repository_of(url: str) -> str | None:
    """As HOST/OWNER/REPO, without any login in the address."""
    found = _ADDRESS.fullmatch(url) if ":" in url else None
    return f"{found[1]}/{found[2]}" if found else None


class GitHub:
    def __init__(self, clone: Clone) -> None:
        # Left to choose, gh would prefer a fork's parent to the remote that was pushed to.
        repository = os.environ.get("GH_REPO") or repository_of(clone.url() or "")
        if not repository:
            raise InputError(
                f"the address of the remote {clone.remote} names no repository on GitHub;"
                " set GH_REPO to HOST/OWNER/REPO, or leave out --allow-push"
            )
        self._clone, self._repository = clone, repository

    def find(self, branch: str) -> PullRequest | None:
        """The newest, open or not. Anyone may open one from a fork's branch of the same name."""
        done = self._gh(
            "list", f"--head={branch}", "--state=all", "--limit=100", f"--json={_FIELDS}"
        )
        return next((one for one in _read(done, list[PullRequest]) if not one.from_fork), None)

    def create(self, branch: str, title: str, body: str) -> str:
        where = (f"--base={self._clone.base}", f"--head={branch}")
        text = (f"--title={title}", "--body-file=-")
        return _output(self._gh("create", *where, *text, given=clip(body, LONGEST_BODY))).strip()

    def checks(self, number: int) -> list[Check]:
        """The required ones, or where none has reported, all."""
        for which in (["--required"], []):
            done = self._gh("checks", str(number), *which, "--json=name,bucket")
            if not re.search("no (required )?checks reported", done.stderr):
                return _read(done, list[Check])
        return []

    def merge(self, number: int, head: str, method: str) -> str | None:
        """Why not, if the branch's rules forbid it. Success may only mean a place in a queue."""
        done = self._gh("merge", str(number), f"--{method}", f"--match-head-commit={head}")
        if refusal := re.search("is not mergeable: (.*?)\\.?$", done.stderr, re.M):
            return refusal[1]
        _output(done)
        return None

    def _gh(self, *words: str, given: str = "") -> Done:
        command = ("gh", "pr", *words, f"--repo={self._repository}")
        plain = {"GH_PROMPT_DISABLED": "1", "GH_FORCE_TTY": "", "CLICOLOR_FORCE": "0"}
        return call(command, self._clone.root, given=given, env=plain)


def _output(done: Done) -> str:
    if done.returncode == NEEDS_LOGIN:
        raise InputError("gh is not logged in; run `gh auth login`, or set GH_TOKEN")
    if "unknown flag" in done.stderr:
        raise InputError(f"this gh is too old ({done.stderr.splitlines()[0]}); upgrade it")
    if done.returncode not in (0, CHECKS_PENDING):
        raise Fault(f"gh pr {done.args[2]} failed: {error_text(done)}")
    return done.stdout


def _read(done: Done, shape: type[T]) -> T:
    try:
        return TypeAdapter(shape).validate_json(_output(done))
    except ValidationError as error:
        problem = error.errors()[0]["msg"]
        raise Fault(f"cannot read what gh pr {done.args[2]} printed ({problem})") from None
