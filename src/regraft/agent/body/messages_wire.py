"""Requests and replies in the Anthropic Messages format."""

import json
from collections.abc import Callable, Iterable

from .root import Json
from .step import Tool

PATH = "/v1/messages"
CACHED = {"cache_control": {"type": "ephemeral"}}


def request(system: str, messages: list[Json], tools: list[Tool]) -> Json:
    spelt: list[Json] = []
    for message in messages:
        calls = message.get("calls", [])
        blocks = [{"type": "text", "text": message["text"]}] if message["text"] else []
        blocks += [
            {"type": "tool_use", "id": call["id"], "name": call["name"], "input": call["arguments"]}
            for call in calls
        ]
        results = [
            {"type": "tool_result", "tool_use_id": call["id"], "content": call["result"]}
            for call in calls
        ]
        for role, content in ((message["role"], blocks), ("user", results)):
            if content:
                spelt.append({"role": role, "content": content})
    for last in spelt[-1:]:
        last["content"][-1] |= CACHED
    offered = [
        {"name": tool.name, "description": tool.description, "input_schema": tool.schema}
        for tool in tools
    ]
    head = [{"type": "text", "text": system, **CACHED}]
    return ({"tools": offered} if tools else {}) | {"system": head, "messages": spelt}


def reply(events: Iterable[Json], show: Callable[[str], None]) -> Json:
    """Joins streamed events into one reply, and shows its text as it arrives."""
    blocks: dict[int, Json] = {}
    stop = None
    for event in events:
        match event["type"]:
            case "message":
                blocks, stop = dict(enumerate(event["content"])), event["stop_reason"]
                show("".join(block.get("text", "") for block in blocks.values()))
            case "content_block_start":
                blocks[event["index"]] = event["content_block"]
            case "content_block_delta":
                block, delta = blocks[event["index"]], event["delta"]
                for key in ("text", "partial_json"):
                    block[key] = block.get(key, "") + delta.get(key, "")
                show(delta.get("text", ""))
            case "message_delta":
                stop = event["delta"].get("stop_reason") or stop
    if not stop:
        raise EOFError("the stream ended early")
    return {
        "text": "".join(block.get("text", "") for block in blocks.values()),
        "calls": [_call(block) for block in blocks.values() if block["type"] == "tool_use"],
        "cut": stop in ("max_tokens", "model_context_window_exceeded"),
    }


def _call(block: Json) -> Json:
    arguments = block.get("partial_json") or json.dumps(block["input"])
    return {"id": block["id"], "name": block["name"], "arguments": arguments}
