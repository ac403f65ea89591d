"""What the root sees for itself of a candidate, on a copy of the conversation and the state.

Each probe gives why it failed, or None. They go in order, each on what the one before left.
"""

import json
import secrets
import socket
from dataclasses import replace

from regraft.builtin.root.dialogue import Dialogue, Words
from regraft.builtin.root.sandboxes import Sandboxes
from regraft.builtin.root.stand_in_model import StandInModel
from regraft.files import File, Tree
from regraft.sandbox.exits import explain
from regraft.sandbox.resident import Json, Resident, request
from regraft.store.versions import Version

ENTRY = "body/__main__.py"
ROOMY = 10**9  # tokens, so that no probe is spent on compaction


class Probes(Dialogue):
    def __init__(self, sandboxes: Sandboxes, live: Dialogue, parent: Version, new: Version) -> None:
        model = live.model | {"context_tokens": ROOMY}
        super().__init__(live.changed, live.entries[: live.settled], model)
        self.state, self.greeting = live.state, {"workspace": "workspace", "mcp": {}}
        self._sandboxes, self._parent, self._candidate = sandboxes, parent, new
        self.stand_in = StandInModel()
        self.edited: Tree | None = None

    def builds(self) -> str | None:
        ended = self._sandboxes.python(self._candidate.files, ("-m", "compileall", "-q", "."))
        return explain(replace(ended, stderr=ended.stdout)) if ended.failure else None

    def boots(self) -> str | None:
        return self._round_trip(self._candidate)

    def edits(self) -> str | None:
        files = self._candidate.files
        text = files.get(ENTRY, File(b"")).data.decode() + f"\n# {secrets.token_hex(8)}\n"
        write = {"name": "write", "arguments": {"path": f"$SELF/{ENTRY}", "content": text}}
        failure = self._turn(write, {"name": "change_self", "arguments": {"summary": "A probe"}})
        if not failure and self.edited != {**files, ENTRY: File(text.encode())}:
            return "asked to edit its own source and propose that, it did not"
        return failure

    def undoes(self) -> str | None:
        failure = self._round_trip(self._parent)
        return failure and f"on the conversation and state that it left, its parent {failure}"

    def close(self) -> None:
        if self.pen:
            self.pen.end()

    @request
    def on_dial(self, who: Resident) -> socket.socket:
        return self.stand_in.dial()

    @request
    def on_propose(self, who: Resident, summary: Words, wait: bool = True) -> Json:
        self.edited = self.draft
        return {"version": self._candidate.id}

    def _round_trip(self, version: Version) -> str | None:
        word = secrets.token_hex(8)
        files = {**version.files, "workspace/probe.txt": File(word.encode())}
        with self.changed:
            self.close()
            self.draft = version.files
            self.pen = self._sandboxes.isolated(replace(version, files=files), "body", self.answer)
        failure = self._turn({"name": "read", "arguments": {"path": "probe.txt"}})
        if not failure and word not in json.dumps(self.stand_in.requests[-1:]):
            return "did not give the model the result of a tool"
        return failure

    def _turn(self, *calls: Json) -> str | None:
        seconds = self._sandboxes.terms.gate_seconds
        with self.changed:
            body: Resident | None = self.pen
            if body is None:
                return "has not been booted"
            self.stand_in.calls, self.stand_in.requests = list(calls), []
            self.begin("This is a probe.", "")
            self.changed.wait_for(lambda: body.gone or (self.done and body.parked), seconds)
            self.open = False
            if body.fault:
                raise body.fault
            if body.gone:
                return body.ending or "was stopped"
            if not (self.done and body.parked):
                return f"{'hung' if body.steps else 'hung at boot'} for {seconds:g} s"
            return self.done.get("error") and f"ended its turn with {self.done['error']!s:.500}"
