"""The supervisor's client, on descriptor 3. PROTOCOL.md lists the requests."""

import json
import socket
from functools import cache
from typing import Any

Json = dict[str, Any]


class Refused(Exception):
    """The supervisor refused a request."""


def ask(op: str, **fields: Any) -> Json:
    return _exchange({"op": op, **fields})[0]


def append(kind: str, **fields: Any) -> int:
    """Adds an entry to the conversation, and returns its number."""
    return int(ask("append", entry={"kind": kind, **fields})["n"])


def say(text: str) -> None:
    """Shows the owner a piece of a reply."""
    if text:
        ask("say", text=text)


def dial() -> socket.socket:
    """Returns a new connection to the model gateway."""
    return socket.socket(fileno=_exchange({"op": "dial"})[1][0])


@cache
def _socket() -> socket.socket:
    link = socket.socket(fileno=3)
    link.set_inheritable(False)
    link.setblocking(True)
    return link


def _exchange(request: Json) -> tuple[Json, list[int]]:
    line, descriptors = bytearray(), []
    try:
        _socket().sendall(json.dumps(request, ensure_ascii=False).encode(errors="replace") + b"\n")
        while not line.endswith(b"\n"):
            data, more, _, _ = socket.recv_fds(_socket(), 2**16, 1)
            if not data:
                raise ConnectionError
            line += data
            descriptors += more
    except ConnectionError:
        raise SystemExit(0) from None  # the supervisor has dismissed this body
    reply = json.loads(line)
    if "error" in reply:
        raise Refused(reply["error"])
    return reply, descriptors
