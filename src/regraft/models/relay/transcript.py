"""Builds a session's trajectory from its replies and requests, which each repeat the history."""

import json
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, Literal

from regraft.canonical import clip, encodable
from regraft.logs.tools import reports_failure
from regraft.models.replies import Json, ReplyReader, ToolUse
from regraft.redaction import redact, redact_value
from regraft.trajectory import Step, ToolCall, Trajectory

MAX_TEXT = 16_000  # characters of one text
MAX_TOTAL = 500_000  # after which each text is cut to SHORT
SHORT = 200
MAX_ENTRIES = 2_000  # steps and tool calls

_ESCAPE = r'\\(?:u[0-9a-fA-F]{4}|["\\/bfnrt])'
_ESCAPES = re.compile(f"{_ESCAPE}(?:{_ESCAPE})*")  # found far sooner than with a +
# Agents' programs inject text of their own under the user's role.
_INJECTED = re.compile(r"\s*(<(system-reminder|environment_context|skill)>|# AGENTS\.md)")


class TrajectoryBuilder:
    """Collects one session's steps, within limits. It is not thread-safe."""

    def __init__(self, watched: tuple[str, ...]) -> None:
        self._watched = watched
        self.seen: set[str] = set()
        self._steps: list[tuple[Step, list[ToolCall]]] = []
        self._unanswered: dict[str, tuple[list[ToolCall], int]] = {}
        self._text_counts: Counter[int] = Counter()  # how often the conversation has held each text
        self._size = self._entries = self._skipped = 0

    def add_request(self, request: Json, at: str) -> None:
        """Adds the request's new messages, and the results of earlier tool calls."""
        self._watch(request)
        counts: Counter[int] = Counter()
        for role, text in _texts(request):
            mark = hash((role, text))
            counts[mark] += 1
            if text and counts[mark] > self._text_counts[mark] and self._has_room():
                self._text_counts[mark] = counts[mark]
                self._steps.append((Step(role, self._keep(text), at=at), []))
        # Some servers use an id again, and then the last result is the new one.
        for id, (text, flagged) in dict(_results(request)).items():
            if id in self._unanswered:
                calls, place = self._unanswered.pop(id)
                failed = reports_failure(text) if flagged is None else flagged
                calls[place] = replace(calls[place], result=self._keep(text), failed=failed)

    def add_reply(self, reader: ReplyReader, model: str, at: str) -> None:
        text = "".join(reader.text or reader.refusal)
        if not (reader.finished or text or reader.uses) or not self._has_room():
            return
        step = Step("agent", self._keep(text), at=at, model=model)
        if usage := reader.usage():
            step = replace(
                step,
                input_tokens=usage.input_tokens,
                output_tokens=usage.output_tokens,
                cached_tokens=usage.cache_read_tokens,
            )
        calls: list[ToolCall] = []
        for use in reader.uses.values():
            if self._has_room():
                self._unanswered[str(use.id)] = (calls, len(calls))
                id, name = (clipped(str(text), SHORT) for text in (use.id, use.name))
                calls.append(ToolCall(id, name, self._arguments(use)))
        self._steps.append((step, calls))

    def trajectory(self, id: str) -> Trajectory:
        steps = tuple(replace(step, calls=tuple(calls)) for step, calls in self._steps)
        skipped = {"over the limit of steps": self._skipped} if self._skipped else {}
        return Trajectory(id, "gateway", steps, skipped=skipped)

    def _watch(self, request: Json) -> None:
        """Notes which of the watched lines the request contains."""
        if len(self.seen) < len(set(self._watched)):
            text = "\n".join(_strings(request))
            # A tool's result is often JSON inside the request's JSON.
            inner = _ESCAPES.sub(lambda found: json.loads(f'"{found[0]}"'), text)
            self.seen.update(line for line in self._watched if line in text or line in inner)

    def _has_room(self) -> bool:
        self._entries += 1
        self._skipped += self._entries > MAX_ENTRIES
        return self._entries <= MAX_ENTRIES

    def _limit(self) -> int:
        return MAX_TEXT if self._size < MAX_TOTAL else SHORT

    def _keep(self, text: str) -> str:
        text = clipped(text, self._limit())
        self._size += len(text)
        return text

    def _arguments(self, use: ToolUse) -> Any:
        text = "".join(use.arguments) or "{}"
        if len(text) > self._limit():
            return self._keep(text)
        try:
            # Through UTF-8 and back, as NaN and half a surrogate pair cannot be stored.
            spelt = json.dumps(json.loads(text), ensure_ascii=False, allow_nan=False)
            value = redact_value(json.loads(spelt.encode(errors="replace")))
        except (ValueError, RecursionError):
            return self._keep(text)
        self._size += len(text)
        return value


def clipped(text: str, limit: int) -> str:
    """Redacts the text and cuts out its middle. A first, wider cut keeps redaction quick.

    That cut is far from the text that is kept, so no kept secret is split.
    """
    margin = limit + MAX_TEXT
    if dropped := max(0, len(text) - 2 * margin - 1):
        text = f"{text[:margin]}\n{text[-margin:]}"
    return clip(redact(encodable(text)), limit, dropped)


def _items(request: Json) -> list[Json]:
    items = request.get("messages") or request.get("input")
    return [{"role": "user", "content": items}] if isinstance(items, str) else _objects(items)


def _objects(value: Any) -> list[Json]:
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def _text_of(content: Any) -> str:
    """Returns the text of a request's content, which is a string or a list of blocks."""
    if isinstance(content, str):
        return content
    texts = (block.get("text") for block in _objects(content))
    return "\n".join(text for text in texts if isinstance(text, str))


def _texts(request: Json) -> Iterator[tuple[Literal["user", "system"], str]]:
    """Yields the request's user and system texts.

    An agent could forge the model's own turns, so those are taken from the replies.
    """
    opening = {"role": "system", "content": request.get("system") or request.get("instructions")}
    for item in (opening, *_items(request)):
        if item.get("role") in ("system", "developer", "user"):
            content = item.get("content")
            for text in [_text_of([block]) for block in _objects(content)] or [_text_of(content)]:
                typed = item["role"] == "user" and not _INJECTED.match(text)
                yield "user" if typed else "system", text


def _results(request: Json) -> Iterator[tuple[str, tuple[str, bool | None]]]:
    """Yields each tool result's call id, with its text and its error flag if the API has one."""
    for item in _items(request):
        if item.get("role") == "tool":
            yield str(item.get("tool_call_id")), (_text_of(item.get("content")), None)
        elif "call_id" in item and "output" in item:
            yield str(item["call_id"]), (_text_of(item["output"]), None)
        for block in _objects(item.get("content")):
            if block.get("type") == "tool_result":
                failed = bool(block.get("is_error"))
                yield str(block.get("tool_use_id")), (_text_of(block.get("content")), failed)


def _strings(value: Any) -> Iterator[str]:
    pending = [value]
    while pending:
        value = pending.pop()
        if isinstance(value, str):
            yield value
        elif isinstance(value, dict | list):
            pending += value.values() if isinstance(value, dict) else value
