"""The probes' stand-in for a model: it asks for the calls that it is given, and then answers."""

import json
import socket
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler
from typing import Any

from regraft.sandbox.resident import MAX_LINE, Json, Refusal

MAX_REQUESTS, MAX_CONNECTIONS = 20, 60


class StandInModel:
    def __init__(self) -> None:
        self.calls: list[Json] = []  # each with a name and arguments
        self.requests: list[Json] = []
        self._dials = 0

    def dial(self) -> socket.socket:
        self._dials += 1
        if self._dials > MAX_CONNECTIONS:
            raise Refusal(f"the probes take {MAX_CONNECTIONS} connections")
        ours, theirs = socket.socketpair()
        threading.Thread(target=self._serve, args=(ours,), daemon=True).start()
        return theirs

    def _serve(self, connection: socket.socket) -> None:
        server: Any = self
        with connection, suppress(OSError, ValueError, TypeError, RecursionError):
            _Handler(connection, ("", 0), server)

    def reply(self, path: str, request: Json) -> list[Json]:
        self.requests.append(request)
        call = self.calls.pop(0) if self.calls else None
        text = "" if call else "The probe is over."
        if call and not request.get("tools"):
            text, call = f"<tool_call>{json.dumps(call)}</tool_call>", None
        call = call and call | {"id": f"probe_{len(self.requests)}"}
        return _messages(text, call) if path.endswith("/messages") else _chat(text, call)


class _Handler(BaseHTTPRequestHandler):
    server: Any

    def do_POST(self) -> None:
        size = int(self.headers["content-length"])
        if not 0 < size <= MAX_LINE or len(self.server.requests) >= MAX_REQUESTS:
            return
        events = self.server.reply(self.path, dict(json.loads(self.rfile.read(size))))
        self.send_response(200)
        self.send_header("content-type", "text/event-stream")
        self.end_headers()
        for event in events:
            name = f"event: {event['type']}\n" if "type" in event else ""
            self.wfile.write(f"{name}data: {json.dumps(event)}\n\n".encode())
        if not self.path.endswith("/messages"):
            self.wfile.write(b"data: [DONE]\n\n")

    def log_message(self, *_: Any) -> None:
        pass


def _chat(text: str, call: Json | None) -> list[Json]:
    delta: Json = {"role": "assistant", "content": text}
    if call:
        function = {"name": call["name"], "arguments": json.dumps(call["arguments"])}
        delta["tool_calls"] = [
            {"index": 0, "id": call["id"], "type": "function", "function": function}
        ]
    choice = {"index": 0, "delta": delta, "finish_reason": "tool_calls" if call else "stop"}
    return [{"choices": [choice], "usage": {"prompt_tokens": 1, "completion_tokens": 1}}]


def _messages(text: str, call: Json | None) -> list[Json]:
    block: Json = {"type": "text", "text": ""}
    delta = {"type": "text_delta", "text": text}
    if call:
        block = {"type": "tool_use", "id": call["id"], "name": call["name"], "input": {}}
        delta = {"type": "input_json_delta", "partial_json": json.dumps(call["arguments"])}
    usage = {"input_tokens": 1, "output_tokens": 1}
    reason = {"stop_reason": "tool_use" if call else "end_turn"}
    return [
        {"type": "message_start", "message": {"role": "assistant", "content": [], "usage": usage}},
        {"type": "content_block_start", "index": 0, "content_block": block},
        {"type": "content_block_delta", "index": 0, "delta": delta},
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": reason, "usage": usage},
        {"type": "message_stop"},
    ]
