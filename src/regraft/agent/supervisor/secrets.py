"""Masks the secrets that the agent comes across, and puts them back in what it writes.

Each secret gets a mask of its own, which says nothing about it. Only this process's memory knows
what a mask stands for.

Looks through the agent's folder for credential files, other secrets, and repositories.
"""

import os
import re
import secrets
import stat
import threading
import time
from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

from regraft import git
from regraft.errors import InputError
from regraft.files import looks_like_credential
from regraft.models.gateway import Call
from regraft.models.messages import Request
from regraft.redaction import Redactor, holds_secret, secrets_in
from regraft.sandbox.process import Json
from regraft.store.snapshot import SKIPPED

NUMBERED = re.compile(r"\[REDACTED_[0-9a-f]{8}\]")
REMEMBERED_CHARACTERS = 2**24
_VARIABLE = re.compile(r"(?:export )?[A-Z][A-Z0-9_]{2,39} ?= ?(?=[^=])")
_SAFE_IN_A_SHELL = re.compile(r"[\w.+=:@/-]*")

# How much is read ahead. What a tool shows of any other file is still masked by its patterns.
MOST_FILES, MOST_BYTES, LARGEST = 20_000, 128 * 2**20, 2**20
SETTLED_NANOSECONDS = 2 * 10**9  # a change within one tick of the clock leaves the time as it was
DEPENDENCIES = SKIPPED | {"node_modules", "site-packages"}
VENV = {"bin", "lib", "lib64", "include", "share"}
_CODE = re.compile(r"\.(?:py|pyi|[cm]?[jt]sx?|go|rs|java|kt|rb|php|cs|swift|c|cc|cpp|h|md|rst)\Z")
_TRANSLATIONS = re.compile(r"(?:^|/)(?:locales?|i18n|lang|translations|messages)/")


class Masks:
    """Threads may share it."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._known: set[str] = set()
        self._redactor = Redactor()
        self._masks: dict[str, str] = {}
        self._secrets: dict[str, str] = {}
        self._said = ""
        # Each request repeats the whole conversation.
        self._screened: dict[str, str] = {}
        self._remembered = 0

    def learn(self, found: Iterable[str]) -> None:
        with self._lock:
            if new := set(found) - self._known:
                self._known |= new
                self._redactor, self._screened = Redactor(self._known), {}

    def hear(self, text: str) -> None:
        """What the owner or the model has written is no secret from the model."""
        with self._lock:
            self._said += f"\0{text}"

    def hide(self, value: Any) -> Any:
        """A JSON value from the agent's folder, with every secret masked."""

        def masked(text: str) -> str:
            self.learn(secrets_in(text))
            return self._redactor.replace(text, self._mask)

        with self._lock:
            return _each_text(value, masked)

    def hide_known(self, value: Any) -> Any:
        """For the agent's own code, which a pattern's mistake would break."""
        with self._lock:
            return _each_text(value, lambda text: self._redactor.replace_known(text, self._mask))

    def screen(self, request: Json) -> Json:
        """A request on its way to the model, whose own earlier replies must stay as they were."""
        with self._lock:
            if self._remembered > REMEMBERED_CHARACTERS:
                self._screened, self._remembered = {}, 0
            screened = dict(request)
            for part in request.keys() & {"system", "instructions", "messages", "input", "tools"}:
                if isinstance(items := request[part], list):
                    screened[part] = [
                        self.hide_known(item) if _is_reply(item) else _each_text(item, self._screen)
                        for item in items
                    ]
                else:
                    screened[part] = _each_text(items, self._screen)
            return screened

    def around(self, call: Callable[[Request], Call], request: Request) -> Call:
        """A tool's call of the model. The tool may write the reply to a file."""
        messages = tuple(replace(one, text=self.hide(one.text)) for one in request.messages)
        done = call(replace(request, messages=messages))
        return replace(done, reply=replace(done.reply, text=self.restore(done.reply.text)))

    def restore(self, value: Any, *, in_shell: bool = False) -> Any:
        def secret(found: re.Match[str]) -> str:
            if (real := self._secrets.get(found[0])) is None:
                raise InputError(f"{found[0]} stands for nothing now; read the file again")
            if in_shell and not _SAFE_IN_A_SHELL.fullmatch(real):
                raise InputError(f"a shell could alter what {found[0]} is; use edit or write")
            return real

        with self._lock:
            return _each_text(value, lambda text: NUMBERED.sub(secret, text))

    def _screen(self, text: str) -> str:
        if text not in self._screened:
            self._screened[text] = self._redactor.replace(text, self._mask)
            self._remembered += len(text)
        return self._screened[text]

    def _mask(self, secret: str) -> str:
        if secret not in self._masks:
            if secret in self._said:
                return secret
            name = found[0] if (found := _VARIABLE.match(secret)) else ""
            mask = f"[REDACTED_{secrets.token_hex(4)}]"
            inner = NUMBERED.sub(lambda one: self._secrets.get(one[0], one[0]), secret)
            self._masks[secret], self._secrets[mask] = name + mask, inner.removeprefix(name)
        return self._masks[secret]


def _is_reply(message: Any) -> bool:
    return isinstance(message, dict) and message.get("role") == "assistant"


def _each_text(value: Any, change: Callable[[str], str]) -> Any:
    if isinstance(value, str):
        return change(value)
    if isinstance(value, list):
        return [_each_text(item, change) for item in value]
    if isinstance(value, dict):
        return {change(key): _each_text(item, change) for key, item in value.items()}
    return value


@dataclass
class Found:
    credentials: list[Path] = field(default_factory=list)  # to hide, the shallowest first
    secrets: set[str] = field(default_factory=set)
    repositories: list[Path] = field(default_factory=list)  # each a `.git`, or a git directory


class _Listing(NamedTuple):
    folders: list[str]
    others: list[str]
    named: frozenset[str]  # those that are named like credentials


class _Content(NamedTuple):
    is_credential: bool
    secrets: set[str]


class Survey:
    """Reads again only what has changed."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._listings: dict[str, tuple[int, _Listing]] = {}
        self._contents: dict[str, tuple[tuple[int, int, int], _Content]] = {}
        self._committed: dict[str, bool] = {}

    def take(self, skipped: Collection[Path]) -> Found:
        found, files, size = Found(), 0, 0
        for place, listing, is_own, is_private in self._walk(set(map(str, skipped))):
            names = {*listing.folders, *listing.others}
            if ".git" in names:
                found.repositories.append(Path(place, ".git"))
            if "HEAD" in names and not names.isdisjoint(("objects", "commondir")):
                found.repositories.append(Path(place))
            for name in listing.others if is_own else ():
                is_named = name in listing.named or (is_private and not _CODE.search(name))
                if not is_named and (files > MOST_FILES or size > MOST_BYTES):
                    continue
                with suppress(OSError):
                    status = os.stat(path := f"{place}/{name}", follow_symlinks=is_named)  # noqa: PTH116
                    files, size = files + 1, size + status.st_size * (status.st_size <= LARGEST)
                    content = self._content(path, status, is_named)
                    found.secrets |= content.secrets
                    if content.is_credential and not self._is_committed(path):
                        found.credentials.append(Path(path))
        return found

    def _walk(self, skipped: set[str]) -> Iterator[tuple[str, _Listing, bool, bool]]:
        """With each folder: whether it is the project's own, and whether it is for credentials."""
        pending = deque([(str(self._folder), True, False)])
        while pending:
            place, is_own, is_private = pending.popleft()
            listing = self._list(place)
            # A virtual environment may have been made in a folder of the project's own.
            others = DEPENDENCIES | VENV if "pyvenv.cfg" in listing.others else DEPENDENCIES
            if private := [name for name in listing.others if f"{place}/{name}" in skipped]:
                listing = listing._replace(others=sorted(set(listing.others) - set(private)))
            yield place, listing, is_own, is_private
            pending += [
                (path, is_own and name not in others, is_private or name in listing.named)
                for name in listing.folders
                if (path := f"{place}/{name}") not in skipped
            ]

    def _list(self, place: str) -> _Listing:
        try:
            changed = os.lstat(place).st_ctime_ns
            if (known := self._listings.get(place)) and known[0] == changed:
                return known[1]
            with os.scandir(place) as entries:
                kinds = {entry.name: entry.is_dir(follow_symlinks=False) for entry in entries}
        except OSError:  # git needs no listing of a folder to find its repository
            return _Listing([], [".git"] * os.path.lexists(f"{place}/.git"), frozenset())
        listing = _Listing(
            [name for name in kinds if kinds[name]],
            [name for name in kinds if not kinds[name]],
            frozenset(filter(looks_like_credential, kinds)),
        )
        if changed < time.time_ns() - SETTLED_NANOSECONDS:
            self._listings[place] = (changed, listing)
        return listing

    def _content(self, path: str, status: os.stat_result, is_named: bool) -> _Content:
        identity = (status.st_ino, status.st_ctime_ns, status.st_size)
        if (known := self._contents.get(path)) and known[0] == identity:
            return known[1]
        if not stat.S_ISREG(status.st_mode):
            return _Content(False, set())
        data = read(Path(path)) if status.st_size <= LARGEST else b""
        text = "" if b"\0" in data else data.decode("utf-8-sig", errors="replace")
        is_credential = is_named and not _is_public(path.removeprefix(str(self._folder)), text)
        content = _Content(is_credential, secrets_in(text, credential_file=is_credential))
        self._contents[path] = (identity, content)
        return content

    def _is_committed(self, path: str) -> bool:
        """Git has a copy of it, so hiding it would only break `git add` and `git diff`."""
        if path not in self._committed:
            folder, _, name = path.rpartition("/")
            self._committed[path] = False
            with suppress(FileNotFoundError):  # there may be no git
                asked = git.run(Path(folder), "cat-file", "-e", f"HEAD:./{name}")
                self._committed[path] = not asked.returncode
        return self._committed[path]


def read(path: Path) -> bytes:
    """The start of a plain file, or nothing. The agent can put a pipe in any file's place."""
    with suppress(OSError):
        if stat.S_ISREG(path.stat().st_mode):
            with os.fdopen(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
                return file.read(LARGEST) or b""
    return b""


def _is_public(path: str, text: str) -> bool:
    """Whether a file only shares its name with credentials."""
    if path.endswith(".pem"):
        return "PRIVATE KEY" not in text and bool(re.search("CERTIFICATE|PUBLIC KEY", text))
    if path.endswith(".npmrc"):
        return "_auth" not in text and not holds_secret(text)
    return path.endswith("auth.json") and bool(_TRANSLATIONS.search(path))
