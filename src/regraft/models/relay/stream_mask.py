"""Masks a key that a stream echoes a few characters at a time, across its events."""

import json
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from regraft.models.echoes import MASK, Echoes
from regraft.models.replies import Json

# Under a delta, the fields whose pieces a client joins.
_JOINED = frozenset(
    {"delta", "content", "text", "refusal", "arguments", "partial_json", "input"}
    | {"thinking", "reasoning", "reasoning_content"}
)
_TAIL = 3


@dataclass(slots=True)
class _Line:
    data: bytes
    event: Any
    pieces: list[tuple[Json, str]]  # each an object of the event, and its field


class StreamMask:
    """Holds lines back only while their text ends in what may be the middle of the key."""

    def __init__(self, echoes: Echoes) -> None:
        self._echoes = echoes
        self._held: list[_Line] = []
        self._tail = self._sent = ""

    def passed(self, data: bytes) -> list[bytes]:
        """The lines that may go on, now that this one has come."""
        event = None
        with suppress(ValueError, RecursionError):
            event = json.loads(data[5:]) if data.startswith(b"data:") else None
        pieces = list(_pieces(event))
        self._held.append(_Line(data, event, pieces))
        self._tail = "".join([self._tail, *(holder[name] for holder, name in pieces)])[-_TAIL:]
        if self._tail and self._echoes.may_go_on(self._tail) and not _ends_text(event):
            return []
        return self.rest()

    def rest(self) -> list[bytes]:
        held, self._held = self._held, []
        pieces = [(line, holder, name) for line in held for holder, name in line.pieces]
        text = "".join([self._sent, *(holder[name] for _, holder, name in pieces)])
        characters, at = list(text), len(self._sent)
        for start, end in self._echoes.spans(text):
            if end > (start := max(start, at)):
                characters[start:end] = [MASK, *[""] * (end - start - 1)]
        for line, holder, name in pieces:
            end = at + len(holder[name])
            if (masked := "".join(characters[at:end])) != holder[name]:
                holder[name] = masked
                ending = line.data[len(line.data.rstrip(b"\r\n")) :]
                line.data = b"data: " + json.dumps(line.event).encode() + ending
            at = end
        self._sent = text[-_TAIL:]
        return [self._echoes.masked_json(line.data) for line in held]


def _pieces(event: Any) -> Iterator[tuple[Json, str]]:
    pending = [(event, False)]
    while pending:
        value, in_delta = pending.pop()
        if isinstance(value, list):
            pending += [(item, in_delta) for item in reversed(value)]
        elif isinstance(value, dict):
            for name, item in value.items():
                inside = in_delta or name == "delta"
                if isinstance(item, str) and item and inside and name in _JOINED:
                    yield value, name
                elif isinstance(item, list | dict):
                    pending.append((item, inside))


def _ends_text(event: Any) -> bool:
    if not isinstance(event, dict):
        return False
    choices = event.get("choices")
    if isinstance(choices, list):
        return any(isinstance(one, dict) and one.get("finish_reason") for one in choices)
    return str(event.get("type")).endswith(("stop", "done", "completed", "incomplete", "error"))
