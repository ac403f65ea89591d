"""What a model said and what that cost, read from a reply as it passes, whole or streamed."""

import json
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, ClassVar

from regraft.canonical import as_text
from regraft.models.counts import AnthropicCounts, OpenAICounts
from regraft.models.messages import Usage
from regraft.models.relay.outgoing import Json
from regraft.models.relay.session import Wire

# The agent is the judge of a reply. What we cannot read of one is only missing from our notes.
_MALFORMED = (ValueError, TypeError, LookupError, AttributeError, RecursionError)


@dataclass(slots=True)
class ToolUse:
    """A call of a tool, as far as it has arrived."""

    id: str = ""
    name: str = ""
    arguments: list[str] = field(default_factory=list)


class ReplyReader:
    counted_as: ClassVar[type[OpenAICounts | AnthropicCounts]] = OpenAICounts

    def __init__(self) -> None:
        self.text: list[str] = []
        self.uses: dict[Any, ToolUse] = defaultdict(ToolUse)
        self.finished = False
        self.error: bytes | None = None  # sent under a status of 200
        self._counts: Json = {}

    def whole(self, body: bytes) -> None:
        with suppress(*_MALFORMED):
            reply = json.loads(body)
            if reply.get("error"):
                self.error = body
            self._whole(reply)

    def line(self, line: bytes) -> bool:
        """Read one line of a stream, and say whether it holds nothing but Chat's counts."""
        if line.startswith(b"data:"):
            data = line[5:].strip()
            if data == b"[DONE]" and isinstance(self, _Chat):
                self.finished = True
            with suppress(*_MALFORMED):
                event = json.loads(data)
                if event.get("error") or event.get("type") in ("error", "response.failed"):
                    self.error = json.dumps(event.get("response", event)).encode()
                self._event(event)
                return bool(event.get("usage")) and event.get("choices") == []
        return False

    def usage(self) -> Usage | None:
        """Counts that come before the end are not the whole bill."""
        with suppress(*_MALFORMED):
            if self.finished:
                return self.counted_as.model_validate(self._counts).usage()
        return None

    def _count(self, holder: Json) -> None:
        self._counts |= {k: v for k, v in (holder.get("usage") or {}).items() if v is not None}

    def _say(self, text: Any) -> None:
        if text := text_of(text):
            self.text.append(text)

    def _whole(self, reply: Json) -> None:
        raise NotImplementedError

    def _event(self, event: Json) -> None:
        raise NotImplementedError


class _Chat(ReplyReader):
    def _whole(self, reply: Json) -> None:
        self.finished = bool(reply["choices"])
        self._event(reply)

    def _event(self, event: Json) -> None:
        self._count(event)
        for choice in event["choices"][:1]:
            self.finished |= bool(choice.get("finish_reason"))
            if choice.get("finish_reason") in ("error", "abort"):
                said = choice.get("error") or "it failed part of the way through"
                self.error = self.error or as_text(said).encode(errors="replace")
            part = choice.get("delta") or choice.get("message") or {}
            self._say(part.get("content") or part.get("refusal"))
            for place, call in enumerate(part.get("tool_calls") or ()):
                use = self.uses[call.get("index", call.get("id", place))]
                called = call.get("function") or call.get("custom") or {}
                use.id, use.name = call.get("id") or use.id, called.get("name") or use.name
                use.arguments.append(as_text(called.get("arguments") or called.get("input") or ""))


class _Messages(ReplyReader):
    counted_as = AnthropicCounts

    def _whole(self, reply: Json) -> None:
        self._count(reply)
        self.finished = "content" in reply
        for index, block in enumerate(reply["content"]):
            self._block(index, block)

    def _event(self, event: Json) -> None:
        match event["type"]:
            case "message_start":
                self._count(event["message"])
                self._counts.pop("output_tokens", None)  # a placeholder until the end
            case "content_block_start":
                self._block(event["index"], event["content_block"])
            case "content_block_delta":
                self._say(event["delta"].get("text"))
                if event["index"] in self.uses:
                    self.uses[event["index"]].arguments.append(str(event["delta"]["partial_json"]))
            case "message_delta":
                self._count(event)
                self.finished |= bool(event["delta"].get("stop_reason"))
            case "message_stop":
                self.finished = True

    def _block(self, index: int, block: Json) -> None:
        self._say(block.get("text"))
        if block["type"] == "tool_use":
            given = [as_text(block["input"])] if block.get("input") else []
            self.uses[index] = ToolUse(block["id"], block["name"], given)


class _Responses(ReplyReader):
    def _whole(self, reply: Json) -> None:
        self._count(reply)
        self.finished = "output" in reply
        for item in reply["output"]:
            self._item(item)

    def _event(self, event: Json) -> None:
        match event["type"]:
            case "response.output_item.done":
                self._item(event["item"])
            case "response.completed" | "response.incomplete" | "response.failed":
                self.finished = True
                self._count(event["response"])
                if not self.text and not self.uses:
                    for item in event["response"]["output"]:
                        self._item(item)

    def _item(self, item: Json) -> None:
        if item["type"] == "message":
            self._say(item["content"])
        elif id := item.get("call_id"):
            given = (item.get(name) for name in ("arguments", "input", "action", "operation"))
            name = item.get("name") or item["type"].removesuffix("_call")
            self.uses[id] = ToolUse(id, name, [as_text(next(filter(None, given), ""))])


READERS: dict[Wire, type[ReplyReader]] = {
    "chat": _Chat,
    "messages": _Messages,
    "responses": _Responses,
}


def text_of(content: Any) -> str:
    """The text of a string, or of a list of blocks."""
    if isinstance(content, list):
        texts = (block.get("text") for block in content if isinstance(block, dict))
        return "\n".join(text for text in texts if isinstance(text, str))
    return content if isinstance(content, str) else ""
