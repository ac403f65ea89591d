"""Reads a model's reply, whole or streamed: its text, tool calls, ending and usage.

There is one reader for each wire format. The gateway's own calls and the relay both use it.

The usage is not read with `genai_prices.extract_usage`, which fails on an unlisted model, mistakes
a server's zeros for counts, and misses reasoning that only the total includes.
"""

import json
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, ClassVar

from pydantic import AliasChoices, BaseModel, Field, NonNegativeInt

from regraft.canonical import as_text
from regraft.logs.tools import qualified
from regraft.models.messages import Ending, Usage
from regraft.models.vendors import Wire

Json = dict[str, Any]
Count = NonNegativeInt | None

# A reader raises none of these, since the relay passes on even a reply that we cannot read.
_MALFORMED = (ValueError, TypeError, LookupError, AttributeError, RecursionError)

# Where Chat Completions servers put reasoning: DeepSeek and llama.cpp, Ollama and vLLM; OpenRouter,
# LiteLLM; and on a tool call Gemini, LiteLLM.
_REASONING_TEXTS = ("reasoning_content", "reasoning")
_REASONING_LISTS = ("reasoning_details", "thinking_blocks")
_SIGNATURES = ("extra_content", "provider_specific_fields")


class _InputDetails(BaseModel):
    cached_tokens: Count = None
    cache_write_tokens: Count = None


class _OpenAICounts(BaseModel):
    """The usage in Chat Completions or Responses, which differ only in their field names."""

    input: Count = Field(None, validation_alias=AliasChoices("prompt_tokens", "input_tokens"))
    output: Count = Field(None, validation_alias=AliasChoices("completion_tokens", "output_tokens"))
    total_tokens: Count = None
    prompt_cache_hit_tokens: Count = None  # DeepSeek's name
    details: _InputDetails | None = Field(
        None, validation_alias=AliasChoices("prompt_tokens_details", "input_tokens_details")
    )

    def usage(self) -> Usage | None:
        # No request is free of input, so zero comes from a server that does not count.
        if not self.input or self.output is None:
            return None
        cache = self.details or _InputDetails()
        # Some servers count reasoning, which is billed as output, only in the total.
        output = max(self.output, (self.total_tokens or 0) - self.input)
        read = cache.cached_tokens or self.prompt_cache_hit_tokens or 0
        return Usage(self.input, output, read, cache.cache_write_tokens or 0)


class _CacheWrites(BaseModel):
    ephemeral_1h_input_tokens: Count = None


class _AnthropicCounts(BaseModel):
    input_tokens: Count = None  # cached ones left out
    output_tokens: Count = None
    cache_read_input_tokens: Count = None
    cache_creation_input_tokens: Count = None
    cache_creation: _CacheWrites | None = None

    def usage(self) -> Usage | None:
        read = self.cache_read_input_tokens or 0
        written = self.cache_creation_input_tokens or 0
        total = (self.input_tokens or 0) + read + written
        if not total or self.output_tokens is None:
            return None
        lasting = (self.cache_creation or _CacheWrites()).ephemeral_1h_input_tokens or 0
        return Usage(total, self.output_tokens, read, written, min(lasting, written))


@dataclass(slots=True)
class ToolUse:
    """A call of a tool, as far as it has arrived."""

    id: str = ""
    name: str = ""
    arguments: list[str] = field(default_factory=list)
    signatures: Json = field(default_factory=dict)  # fields that must go back with the call


class ReplyReader:
    """Collects one reply. Call `whole` with its body, or `line` with each line of its stream."""

    _usage_model: ClassVar[type[_OpenAICounts | _AnthropicCounts]] = _OpenAICounts
    _endings: ClassVar[dict[str, Ending]]  # by the format's own reason; any other is complete

    def __init__(self) -> None:
        self.text: list[str] = []
        self.refusal: list[str] = []  # where the format keeps it apart from the text
        self.uses: dict[Any, ToolUse] = defaultdict(ToolUse)
        self.finished = False
        self.error: bytes | None = None  # sent under a status of 200
        self._reason = ""
        self._counts: Json = {}
        self._parts: dict[Any, Any] = {}  # the reply's own blocks, items or reasoning fields

    def whole(self, body: bytes) -> bool:
        """Reads a whole body. Returns whether it was a well-formed reply."""
        with suppress(*_MALFORMED):
            reply = json.loads(body)
            if reply.get("error") or reply.get("type") == "error":
                self.error = body
            self._whole(reply)
            return self.finished
        return False

    def line(self, line: bytes) -> bool:
        """Reads one line of a stream. Returns whether it holds nothing but Chat's counts."""
        if line.startswith(b"data:"):
            data = line[5:].strip()
            if data == b"[DONE]" and isinstance(self, ChatReader):
                self.finished = True
            with suppress(*_MALFORMED):
                event = json.loads(data)
                if event.get("error") or event.get("type") in ("error", "response.failed"):
                    self.error = json.dumps(event.get("response", event)).encode()
                self._event(event)
                return bool(event.get("usage")) and event.get("choices") == []
        return False

    def ending(self) -> Ending:
        return "refused" if self.refusal else self._endings.get(self._reason, "complete")

    def native(self) -> Any:
        """What the vendor wants back of a finished reply, or None if its text and calls will do."""
        with suppress(*_MALFORMED):
            return self._native()
        return None

    def usage(self) -> Usage | None:
        """The usage, or None if it is unknown. Counts sent before the end may be partial."""
        with suppress(*_MALFORMED):
            if self.finished:
                return self._usage_model.model_validate(self._counts).usage()
        return None

    def _add_usage(self, holder: Json) -> None:
        self._counts |= {k: v for k, v in (holder.get("usage") or {}).items() if v is not None}

    def _add_text(self, content: Any) -> None:
        """Adds a string, or the text blocks of a list. Other blocks may hold reasoning."""
        if isinstance(content, list):
            for block in content:
                if block.get("type", "text") in ("text", "output_text"):
                    self._add_text(_string(block.get("text")))
        elif text := _string(content):
            self.text.append(text)

    def _add_refusal(self, part: Json) -> None:
        if refusal := _string(part.get("refusal")):
            self.refusal.append(refusal)

    def _native(self) -> Any:
        raise NotImplementedError

    def _whole(self, reply: Json) -> None:
        raise NotImplementedError

    def _event(self, event: Json) -> None:
        raise NotImplementedError


class ChatReader(ReplyReader):
    """Reads a reply of OpenAI's Chat Completions API."""

    _endings: ClassVar[dict[str, Ending]] = {
        "length": "cut_off",
        "model_length": "cut_off",
        "content_filter": "refused",
    }

    def _whole(self, reply: Json) -> None:
        self.finished = bool(reply["choices"])
        self._add_usage(reply)
        for choice in reply["choices"][:1]:
            self._finish(choice)
            if choice.get("message") or self.ending() != "refused":  # Gemini then sends none
                self._message(choice["message"])

    def _event(self, event: Json) -> None:
        self._add_usage(event)
        for choice in event["choices"][:1]:
            self._finish(choice)
            self._message(choice.get("delta") or choice.get("message") or {})

    def _finish(self, choice: Json) -> None:
        if reason := choice.get("finish_reason"):
            # Gemini adds the cause, as in "content_filter: RECITATION".
            self.finished, self._reason = True, str(reason).partition(":")[0]
        if reason in ("error", "abort"):
            detail = choice.get("error") or "it failed part of the way through"
            self.error = self.error or as_text(detail).encode(errors="replace")

    def _message(self, part: Json) -> None:
        self._add_text(part.get("content"))
        self._add_refusal(part)
        for name in _REASONING_TEXTS:
            if isinstance(piece := part.get(name), str):
                self._parts.setdefault(name, []).append(piece)
        for name in _REASONING_LISTS:
            for detail in part.get(name) or ():
                _add_detail(self._parts.setdefault(name, []), detail)
        for call in part.get("tool_calls") or ():
            use = self._use(call)
            use.signatures |= {name: call[name] for name in _SIGNATURES if call.get(name)}
            called = call.get("function") or call.get("custom") or {}
            use.id, use.name = call.get("id") or use.id, called.get("name") or use.name
            use.arguments.append(as_text(called.get("arguments") or called.get("input") or ""))

    def _use(self, call: Json) -> ToolUse:
        """Returns the call that a piece belongs to. Gemini gives all calls one index, or none."""
        index, id = call.get("index"), call.get("id")
        last = next((key for key in reversed(self.uses) if key[0] == index), None)
        named = (call.get("function") or call.get("custom") or {}).get("name")
        if last is None or (named and (index is None or (id and id != self.uses[last].id))):
            last = (index, len(self.uses))
        return self.uses[last]

    def _native(self) -> Any:
        fields = {n: "".join(v) if n in _REASONING_TEXTS else v for n, v in self._parts.items()}
        if "reasoning_details" in fields:
            fields.pop("reasoning", None)  # the same again
        signatures = [use.signatures for use in self.uses.values()]
        return [fields, signatures] if fields or any(signatures) else None


def _add_detail(details: list[Json], piece: Json) -> None:
    """Adds a block of reasoning, or the next piece of one. A signature ends a block."""
    last = details[-1] if details else {}
    same = all(last.get(name) == piece.get(name) for name in ("type", "index"))
    if not same or last.get("signature") or "data" in piece:
        details.append(dict(piece))
        return
    for name, value in piece.items():
        joins = name in ("text", "summary", "thinking")
        last[name] = (last.get(name) or "") + (value or "") if joins else value or last.get(name)


class MessagesReader(ReplyReader):
    """Reads a reply of Anthropic's Messages API."""

    _usage_model = _AnthropicCounts
    _endings: ClassVar[dict[str, Ending]] = {
        "max_tokens": "cut_off",
        "model_context_window_exceeded": "cut_off",
        "pause_turn": "cut_off",
        "refusal": "refused",
    }

    def _whole(self, reply: Json) -> None:
        self._add_usage(reply)
        self.finished = "content" in reply
        self._stop(reply)
        for index, block in enumerate(reply["content"] or ()):
            self._block(index, block)

    def _event(self, event: Json) -> None:
        match event["type"]:
            case "message_start":
                self._add_usage(event["message"])
                self._counts.pop("output_tokens", None)  # a placeholder until the end
            case "content_block_start":
                self._block(event["index"], event["content_block"])
            case "content_block_delta":
                self._add_text(event["delta"].get("text"))
                for name in event["delta"].keys() & {"text", "thinking", "signature"}:
                    self._parts[event["index"]][1].append((name, event["delta"][name]))
                if event["index"] in self.uses:
                    self.uses[event["index"]].arguments.append(str(event["delta"]["partial_json"]))
            case "message_delta":
                self._add_usage(event)
                if event["delta"].get("stop_reason"):
                    self.finished = True
                    self._stop(event["delta"])
            case "message_stop":
                self.finished = True

    def _stop(self, end: Json) -> None:
        self._reason = str(end.get("stop_reason"))
        if self._reason == "refusal":
            self._add_refusal({"refusal": (end.get("stop_details") or {}).get("explanation")})

    def _native(self) -> Any:
        blocks = []
        for index, (start, pieces) in self._parts.items():
            block = {name: value for name, value in start.items() if value is not None}
            for name in {name for name, _ in pieces}:
                block[name] = block.get(name, "") + "".join(v for n, v in pieces if n == name)
            if index in self.uses:
                block["input"] = json.loads("".join(self.uses[index].arguments) or "{}")
            if block.get("text", "other").strip():
                blocks.append(block)
        thought = [block for block in blocks if "thinking" in block["type"]]
        # A reply that was cut off may end in thinking that has no signature.
        return blocks if thought and blocks[-1] not in thought else None

    def _block(self, index: int, block: Json) -> None:
        self._parts[index] = (block, [])
        self._add_text([block])
        if block["type"] == "tool_use":
            given = [as_text(block["input"])] if block.get("input") else []
            self.uses[index] = ToolUse(block["id"], block["name"], given)


class ResponsesReader(ReplyReader):
    """Reads a reply of OpenAI's Responses API."""

    _endings: ClassVar[dict[str, Ending]] = {
        "max_output_tokens": "cut_off",
        "reasoning_deadline_exceeded": "cut_off",
        "content_filter": "refused",
    }
    _streamed = False  # whether the text has come in pieces

    def _whole(self, reply: Json) -> None:
        self.finished = "output" in reply
        self._finish(reply)
        for item in reply["output"]:
            self._item(item)

    def _event(self, event: Json) -> None:
        match event["type"]:
            case "response.output_text.delta":
                self._streamed = True
                self._add_text(event["delta"])
            case "response.output_item.done":
                self._item(event["item"])
            case "response.completed" | "response.incomplete" | "response.failed":
                self.finished = True
                self._finish(event["response"])
                if not self._parts:
                    for item in event["response"]["output"]:
                        self._item(item)

    def _finish(self, response: Json) -> None:
        self._add_usage(response)
        self._reason = str((response.get("incomplete_details") or {}).get("reason"))

    def _native(self) -> Any:
        items = list(self._parts.values())
        thought = [item for item in items if item["type"] == "reasoning"]
        # Nothing is stored at the vendor, so an item without its content could not be found.
        is_whole = all(item.get("encrypted_content") or item.get("content") for item in thought)
        matters = thought or any(item.get("phase") for item in items)
        return items if matters and is_whole and items[-1] not in thought else None

    def _item(self, item: Json) -> None:
        self._parts[len(self._parts)] = item
        if item["type"] == "message":
            if not self._streamed:
                self._add_text(item["content"])
            for block in item["content"] if isinstance(item["content"], list) else ():
                self._add_refusal(block)
        elif id := item.get("call_id"):
            given = (item.get(name) for name in ("arguments", "input", "action", "operation"))
            name = item.get("name") or item["type"].removesuffix("_call")
            name = qualified(item.get("namespace"), name)
            self.uses[id] = ToolUse(id, name, [as_text(next(filter(None, given), ""))])


READERS: dict[Wire, type[ReplyReader]] = {
    "chat": ChatReader,
    "responses": ResponsesReader,
    "messages": MessagesReader,
}


def _string(value: Any) -> str:
    if not isinstance(value, str | None):
        raise TypeError("not text")
    return value or ""
