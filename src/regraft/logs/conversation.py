"""Builds a trajectory step by step. All text passes through here, to be redacted and clipped."""

from collections.abc import Hashable
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Literal

from regraft.canonical import clip, encodable
from regraft.logs.lines import as_name
from regraft.logs.log import LogParser
from regraft.logs.needs import outside_needs
from regraft.trajectory import Step, ToolCall, Trajectory

# Characters kept. What a person typed and a tool's arguments are replayed, so they get the most.
MAX_REPLAYED = 200_000
MAX_TEXT = 32_000
MAX_RESULT = 8_000
MAX_RESPONSE = 50_000  # the result of a call to the outside, which a replay may be served
MAX_NAME = 4_096
MAX_PART = 4_000_000
# A step of each role starts a new part once the current one holds this many times MAX_PART. Agent
# and system steps wait longer, since they may come between a call and its result, or mid-task.
_ROOM = {"user": 1, "agent": 2, "system": 3}
_OVERHEAD = 200  # the size that is counted for a step or a call besides its text

Role = Literal["user", "agent", "system"]


@dataclass(slots=True, eq=False)
class OpenCall:
    """A tool call whose result may still arrive."""

    id: str
    name: str
    arguments: Any
    result: str | None = None
    failed: bool = False


@dataclass(slots=True, eq=False)
class OpenStep:
    """A step that later lines may still add to."""

    role: Role
    at: str | None
    model: str | None = None
    texts: list[str] = field(default_factory=list)
    calls: list[OpenCall] = field(default_factory=list)
    tokens: tuple[int | None, int | None, int | None] = (None, None, None)  # in, out, cached

    def closed(self) -> Step:
        calls = [ToolCall(c.id, c.name, c.arguments, c.result, c.failed) for c in self.calls]
        text = _storable("\n".join(self.texts), MAX_REPLAYED if self.role == "user" else MAX_TEXT)
        return Step(self.role, text, tuple(calls), self.at, self.model, *self.tokens)


def _storable(text: str, limit: int) -> str:
    return encodable(clip(text, limit))


class ConversationBuilder:
    """Collects the steps of one conversation, and adds them to its log as trajectories."""

    def __init__(self, log: LogParser, name: str | None, parent: str | None = None) -> None:
        self.name, self.parent = name, parent
        self.folder: str | None = None
        self.commit: str | None = None
        self.branch: str | None = None
        self.is_subagent = self.is_headless = False
        self.failed: bool | None = None
        self.totals: tuple[int | None, int | None] = (None, None)  # for when no step has counts
        self.steps: list[OpenStep] = []
        self.calls: dict[str, OpenCall] = {}
        self._replies: dict[Hashable, OpenStep] = {}
        self._log, self._redactor = log, log.state.redactor
        self._labels: dict[str, str] = {}
        self._id: str | None = None
        self._part, self._size, self._called = 1, 0, 0
        self._number = len(log.state.ids)
        log.state.ids.append(None)

    @property
    def id(self) -> str | None:
        """Its id, or its parent's until it has a step of its own."""
        return self._id or self.parent

    def repeats(self, key: Hashable, *, itself: bool = True) -> bool:
        """Returns whether a line with this key was read before.

        Without `itself`, only lines of other conversations count. The last conversation that this
        one repeats before its own first step becomes its parent.
        """
        owner = self._log.state.seen.claim(key, self._number)
        if owner is None or owner == self._number:
            return owner is not None and itself
        if self._id is None and not self.is_subagent:
            self.parent = self._log.state.ids[owner] or self.parent
        return True

    def say(self, role: Role, text: str, at: Any = None) -> None:
        """Adds a step that has only text, unless the text is blank."""
        if text and not text.isspace():
            # A sub-agent's task was written by an agent.
            self.write(self._step("system" if self.is_subagent else role, at), text)

    def reply(self, key: Hashable, at: Any = None, model: Any = None) -> OpenStep:
        """Returns the agent's step with this key, adding it if needed.

        The key None is always new.
        """
        step = self._replies.get(key)
        if step is None or self._size > 3 * MAX_PART:
            step = self._step("agent", at)
            step.model = self._label(model)
            if key is not None:
                self._replies[key] = step
        return step

    def write(self, step: OpenStep, text: str) -> None:
        """Appends redacted text to the step."""
        if text:
            step.texts.append(self._replayed(self._redactor.text(text)))

    def call(self, step: OpenStep, key: Any, name: Any, arguments: Any) -> OpenCall:
        """Adds a tool call to the step."""
        self._called += 1
        key = as_name(key) or f"call-{self._called}"
        arguments = self._redactor.value(arguments, self._replayed)
        call = OpenCall(self._clean(key, MAX_NAME), self._label(name) or "unknown", arguments)
        self._size += _OVERHEAD
        self.calls[key] = call
        step.calls.append(call)
        return call

    def find(self, key: Any) -> OpenCall | None:
        """Returns the call with this id.

        With no id, the last step's first call that has no result.
        """
        if key := as_name(key):
            return self.calls.get(key)
        waiting = self.steps[-1].calls[-100:] if self.steps else []
        return next((call for call in waiting if call.result is None), None)

    def answer(self, call: OpenCall | None, text: str, failed: bool) -> None:
        """Sets a call's result, or counts the result as skipped if its call is unknown."""
        if call is None:
            self._log.skipped["result without a call"] += 1
            return
        is_kept = len(text) > MAX_RESULT and any(
            outside_needs(ToolCall("", call.name, call.arguments))
        )
        call.result = self._clean(text, MAX_RESPONSE if is_kept else MAX_RESULT)
        call.failed |= failed
        self._size += len(call.result)

    def close(self) -> None:
        """Adds the steps so far to the log as a trajectory. Later steps make a further part."""
        if not self.steps or self._id is None:
            return
        steps = tuple(step.closed() for step in self.steps)
        counted = _total([s.input_tokens for s in steps]), _total([s.output_tokens for s in steps])
        tokens = self.totals if counted == (None, None) else counted
        self._log.ready.append(
            Trajectory(
                id=self._part_id(self._part),
                format=self._log.format,
                steps=steps,
                source=str(self._log.path),
                folder=self._label(self.folder),
                commit=self._label(self.commit),
                branch=self._label(self.branch),
                parent=self._part_id(self._part - 1) if self._part > 1 else self._parent(),
                is_subagent=self.is_subagent,
                is_headless=self.is_headless,
                failed=self.failed,
                input_tokens=tokens[0],
                output_tokens=tokens[1],
                part=self._part,
            )
        )
        self.steps, self.calls, self._replies, self._labels = [], {}, {}, {}
        self._part, self._size, self.totals = self._part + 1, 0, (None, None)

    def _step(self, role: Role, at: Any) -> OpenStep:
        if self._id is None:
            self._id = self._log.state.ids[self._number] = self._unused_id()
        if self._size > _ROOM[role] * MAX_PART:
            self.close()
        self._size += _OVERHEAD
        self.steps.append(OpenStep(role, _time(at)))
        return self.steps[-1]

    def _unused_id(self) -> str:
        name = self._clean(self.name or self._log.path.stem, MAX_NAME)
        uses, unused = self._log.state.uses, name
        while unused in uses:
            uses[name] += 1
            unused = f"{name}~{uses[name]}"
        uses[unused] = 1
        return unused

    def _part_id(self, part: int) -> str:
        return f"{self._id}#{part}" if part > 1 else str(self._id)

    def _parent(self) -> str | None:
        return None if self.parent == self._id else self._label(self.parent)

    def _replayed(self, redacted: str) -> str:
        text = _storable(redacted, MAX_REPLAYED)
        self._size += len(text) + 50
        return text

    def _clean(self, text: str, limit: int) -> str:
        return _storable(self._redactor.text(text), limit)

    def _label(self, value: Any) -> str | None:
        """Redacts a name, and caches the result, since many lines repeat it."""
        if not isinstance(value, str) or not value:
            return None
        if value not in self._labels:
            self._labels[value] = self._clean(value, MAX_NAME)
        return self._labels[value]


def _total(counts: list[int | None]) -> int | None:
    known = [count for count in counts if count is not None]
    return sum(known) if known else None


def _time(at: Any) -> str | None:
    try:
        datetime.fromisoformat(at)
    except (TypeError, ValueError):
        return None
    return str(at) if at.isascii() and at.isprintable() and len(at) < 50 else None
