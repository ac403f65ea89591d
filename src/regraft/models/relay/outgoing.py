"""An agent's request as it goes to the provider: its own, but for what the meter cannot allow."""

import json
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import pydantic_core

from regraft.models.endpoint import Endpoint
from regraft.models.messages import Usage
from regraft.models.relay.session import Wire
from regraft.models.replies import Json

_CAPS = ("max_tokens", "max_completion_tokens", "max_output_tokens")
# These pick another model, price or payer, outlast the call, or get round the cap on output.
_STRIPPED = frozenset(
    {"service_tier", "speed", "inference_geo", "billing_policy", "workspace_id", "user_profile_id"}
    | {"store", "background", "background_options", "prediction", "best_of", "n_predict"}
    | {"web_search_options", "search_parameters", "mcp_servers", "plugins", "audio", "modalities"}
    | {"fallbacks", "models", "api_base", "base_url", "api_key"}
    | set(_CAPS)
)
# Leaving one of these out would change the answer behind the agent's back.
_REFUSED = ("previous_response_id", "conversation", "prompt", "container", "thread", "compaction")
_AGENTS_OWN_TOOLS = (
    *("function", "custom", "namespace", "local_shell", "apply_patch", "tool_search"),
    *("bash_", "text_editor_", "memory_", "computer"),
)
_NESTED = ("content", "output", "source", "file", "image_url", "video_url", "audio_url")
LEAST_THINKING = 1024
TOKENS_AROUND_TOOLS = 1024  # providers add instructions of their own
TOKENS_IN_AN_IMAGE = 50_000  # they are scaled down, whatever their size in bytes


class Refused(Exception):
    """The request asks for something that the gateway does not allow."""


@dataclass(frozen=True, slots=True)
class Outgoing:
    data: bytes
    most: Usage
    usage_unasked: bool  # the stream will end with counts that the agent does not expect


def parse(body: bytes) -> Json:
    """The faster library takes no half of a surrogate pair, which JavaScript agents do send."""
    for load in (pydantic_core.from_json, json.loads):
        with suppress(ValueError, RecursionError):
            if isinstance(asked := load(body), dict):
                return asked
    raise Refused("the request's body must be a JSON object")


def _encode(body: Json) -> bytes:
    with suppress(pydantic_core.PydanticSerializationError):
        return pydantic_core.to_json(body)
    return json.dumps(body).encode()


def prepare(wire: Wire, asked: Json, endpoint: Endpoint, cap: int | None) -> Outgoing:
    """`cap` is None for a request that only counts tokens. `asked` is left as it is."""
    try:
        return _prepare(wire, asked, endpoint, cap)
    except (TypeError, AttributeError, ValueError, RecursionError):
        raise Refused(f"the request is not in the form that {wire} takes") from None


def _prepare(wire: Wire, asked: Json, endpoint: Endpoint, cap: int | None) -> Outgoing:
    for name in _REFUSED:
        if asked.get(name):
            raise Refused(f"{name} needs state at the provider; send the whole conversation")
    if asked.get("n") not in (None, 1):
        raise Refused("n must be 1; make a call for each reply")
    unread = _check_content(asked.get("messages")) + _check_content(asked.get("input"))
    body = {name: value for name, value in asked.items() if name not in _STRIPPED}
    body["model"] = endpoint.model
    _keep_own_tools(body)
    if cap is not None:
        cap = min([cap, *(asked[n] for n in _CAPS if type(asked.get(n)) is int and asked[n] > 0)])
        names = {"chat": endpoint.chat_cap, "responses": "max_output_tokens"}
        body[names.get(wire, "max_tokens")] = cap
    unasked = False
    if wire == "messages":
        _fit_thinking(body, cap if cap != asked.get("max_tokens") else None)
    elif wire == "responses":
        body["store"] = False
        body.pop("context_management", None)  # compaction, which is billed apart
    elif body.get("stream"):
        options = body.get("stream_options") or {}
        unasked = not options.get("include_usage")
        body["stream_options"] = {**options, "include_usage": True}
    data = _encode(body)
    # No tokenizer makes more tokens than bytes.
    size = len(data) - unread + (TOKENS_AROUND_TOOLS if body.get("tools") else 0)
    size += -size % 2 ** max(0, size.bit_length() - 5)  # up a little, so that prices repeat
    return Outgoing(data, Usage(size, cap or 0), unasked)


def _check_content(content: Any) -> int:
    """Refuse what the provider would fetch. Return how many bytes of images cost no tokens."""
    unread = 0
    for block in _blocks(content):
        if block.get("file_id") or (block.get("id") and block.keys() <= {"id", "type"}):
            raise Refused("a stored file or item needs state at the provider; send its content")
        for name, value in block.items():
            if not isinstance(value, str):
                continue
            link = name.endswith("url") or (name == "file_data" and "://" in value[:16])
            if link and not value.startswith("data:"):
                raise Refused(f"the provider would fetch {name}; send the content itself")
            image = name == "data" and str(block.get("media_type")).startswith("image/")
            if image or (link and value.startswith("data:image/")):
                unread += max(0, len(value) - TOKENS_IN_AN_IMAGE)
    return unread


def _blocks(value: Any) -> Iterator[Json]:
    pending = [value]
    while pending:
        value = pending.pop()
        if isinstance(value, list):
            pending += value
        elif isinstance(value, dict):
            yield value
            pending += [value[name] for name in _NESTED if name in value]


def _keep_own_tools(body: Json) -> None:
    if isinstance(body.get("input"), list):
        body["input"] = [
            {**item, "tools": list(filter(_is_own, item["tools"]))} if item.get("tools") else item
            for item in body["input"]
        ]
    if offered := body.get("tools"):
        body["tools"] = list(filter(_is_own, offered))
        if not body["tools"]:
            # With no tool at all, the model would make up what the agent takes for a search.
            raise Refused("tools that the provider runs, such as web search, are not available")


def _is_own(tool: Json) -> bool:
    """Whether the agent runs this tool, rather than the provider."""
    kind: str = tool.get("type") or "custom"
    if kind == "shell":
        return bool((tool.get("environment") or {}).get("type", "local") == "local")
    return kind.startswith(_AGENTS_OWN_TOOLS)


def _fit_thinking(body: Json, lowered_to: int | None) -> None:
    dropped = ["compact"]  # which is billed apart
    thinking = body.get("thinking") or {}
    if lowered_to and (thinking.get("budget_tokens") or 0) >= lowered_to:
        if lowered_to > LEAST_THINKING:
            # Half is left for the answer.
            body["thinking"] = {**thinking, "budget_tokens": max(LEAST_THINKING, lowered_to // 2)}
        else:
            del body["thinking"]
            dropped.append("clear_thinking")  # which is an error without thinking
    if edits := (body.get("context_management") or {}).get("edits"):
        kept = [edit for edit in edits if not edit.get("type", "").startswith(tuple(dropped))]
        body["context_management"] = {**body["context_management"], "edits": kept}
