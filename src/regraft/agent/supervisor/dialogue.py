"""A conversation's entries, and the root's answers to a body's requests (see body/PROTOCOL.md).

One body at a time may write entries: it "holds the pen". This class keeps all in memory, which is
enough for a probe. `RecordedDialogue` adds the record.
"""

import socket
import threading
from typing import Annotated, Any

from pydantic import Field

from regraft import files
from regraft.files import File, Tree
from regraft.sandbox.process import Json, RequestRefused, SandboxProcess, request

ROOT = "root"
ROOTS_ENTRIES = ("owner", "notice")
KERNELS_REQUESTS = ("python", "probe", "hand_over", "settle", "commit", "refuse")
MAX_STATE, MAX_DRAFT, MAX_DRAFT_FILES = 2**20, 2 * 2**20, 500
MAX_TURN = 128 * 2**20  # bytes of requests, which the root may have to keep

Name = Annotated[str, Field(min_length=1, max_length=200)]
Words = Annotated[str, Field(max_length=4000)]


class Dialogue:
    def __init__(self, changed: threading.Condition, entries: list[Json], model: Json) -> None:
        self.changed, self.entries, self.model = changed, entries, model
        self.greeting: Json = {"mcp": {}}
        self.state: dict[str, str] = {}
        self.draft: Tree = {}
        self.withheld: list[str] = []
        self.pen: SandboxProcess | None = None
        self.held = False  # whoever has the pen is kept waiting at its next step
        self.open = False  # a turn is going on
        self.done: Json | None = None  # the body's last word, unless the root has spoken since
        self.settled = len(entries)  # up to here, no step is half done
        self.notices: list[str] = []
        self.overrun: str | None = None  # how the body has gone past a limit of this turn
        self._bytes = 0
        self._briefed: SandboxProcess | None = None  # the last body to be given the draft
        self._calls = {entry["call"] for entry in entries if entry["kind"] == "started"}

    def begin(self, text: str, signal: str) -> int:
        self._give_notices()
        n = self.write({"kind": "owner", "text": text, "signal": signal}, ROOT)
        self.open, self.done, self.overrun, self._bytes = True, None, None, 0
        self.changed.notify_all()
        return n

    def write(self, entry: Json, writer: str) -> int:
        self.entries.append(entry | {"n": len(self.entries), "writer": writer})
        return len(self.entries) - 1

    def answer(self, who: SandboxProcess, op: str, asked: Json) -> Json | socket.socket:
        with self.changed:
            self.admit(who, op)
            if op in KERNELS_REQUESTS:
                raise self.breach(who, f"it asked for {op}, which is the kernel's")
            if not (method := getattr(self, f"on_{op}", None)):
                raise RequestRefused(f"there is no request {op[:50]!r}")
            try:
                reply: Json | socket.socket = method(who, **asked)
                return reply
            finally:
                self.changed.notify_all()

    def admit(self, who: SandboxProcess, op: str) -> None:
        self._bytes += who.request_bytes
        if self._bytes > MAX_TURN:
            self.overrun = f"sent over {MAX_TURN // 2**20} MiB in a turn"
        if op not in ("hello", "step"):
            if who is not self._briefed or not self._may(who):
                raise RequestRefused("you do not hold the pen; ask for a step")
            if self.overrun:
                self.changed.notify_all()
                raise RequestRefused(f"the body {self.overrun}")

    def breach(self, who: SandboxProcess, what: str) -> RequestRefused:
        return RequestRefused(f"that is a breach: {what}")

    @request
    def on_hello(self, who: SandboxProcess) -> Json:
        return {"version": who.version, **self.greeting}

    @request
    def on_step(self, who: SandboxProcess, after: Annotated[int, Field(ge=0)]) -> Json:
        who.parked = True
        self.changed.notify_all()
        self.changed.wait_for(
            lambda: who.gone or (self._may(who) and not self.held and self.has_work)
        )
        if who.gone:
            raise RequestRefused("you have been stopped")
        who.parked, who.steps = False, who.steps + 1
        self._give_notices()
        self.settled = len(self.entries)
        reply: dict[str, Any] = {"entries": self.entries[after:], "model": self.model}
        if who is not self._briefed:
            self._briefed, who.writer = who, f"{who.version[:12]}@{len(self.entries)}"
            reply["draft"] = texts(self.draft)
        return reply | {"state": self.state, "withheld": self.withheld}

    @request
    def on_append(self, who: SandboxProcess, entry: Json) -> Json:
        kind = entry.get("kind")
        if kind in ROOTS_ENTRIES:
            raise self.breach(who, f"it wrote an entry of kind {kind}, which is the root's")
        if not isinstance(kind, str):
            raise RequestRefused("an entry needs a kind")
        if kind == "started":
            if not isinstance(call := entry.get("call"), str) or call in self._calls:
                raise RequestRefused("a call needs a name of its own, and starts only once")
            self._calls.add(call)
        n = self.write(entry, who.writer)
        if kind == "done":
            self.done = entry
        return {"n": n}

    @request
    def on_say(self, who: SandboxProcess, text: str) -> Json:
        return {}

    @request
    def on_remember(self, who: SandboxProcess, name: Name, text: str | None) -> Json:
        self.state = remembering(self.state, {name: text})
        return {}

    @request
    def on_draft(self, who: SandboxProcess, files: dict[str, str]) -> Json:
        self.draft = _tree(files)
        return {}

    @property
    def owner_messages(self) -> list[str]:
        return [entry["text"] for entry in self.entries if entry["kind"] == "owner"]

    @property
    def has_work(self) -> bool:
        return self.done is None or bool(self.notices)

    def _may(self, who: SandboxProcess) -> bool:
        return self.open and who is self.pen and not who.gone

    def _give_notices(self) -> None:
        """Only between steps, so that none comes between a model's reply and its results."""
        while self.notices:
            self.write({"kind": "notice", "text": self.notices.pop(0)}, ROOT)
            self.done = None


def remembering(state: dict[str, str], news: dict[str, str | None]) -> dict[str, str]:
    state = {key: value for key, value in (state | news).items() if value is not None}
    if sum(len(key) + len(value) for key, value in state.items()) > MAX_STATE:
        raise RequestRefused(f"the state may have {MAX_STATE:,} characters")
    return state


def texts(tree: Tree) -> dict[str, str]:
    return {path: file.data.decode() for path, file in tree.items()}


def _tree(given: dict[str, str]) -> Tree:
    if len(given) > MAX_DRAFT_FILES or sum(map(len, given.values())) > MAX_DRAFT:
        raise RequestRefused(
            f"a draft may have {MAX_DRAFT_FILES} files and {MAX_DRAFT:,} characters"
        )
    try:
        tree = {files.relative(path): File(text.encode()) for path, text in sorted(given.items())}
    except ValueError as error:
        raise RequestRefused(f"the draft cannot be kept: {error}") from None
    for path in tree:
        if path == "." or len(path) > 500 or files.within(path, tree.keys() - {path}):
            raise RequestRefused(f"the draft cannot have a file named {path[:200]!r}")
    return tree
