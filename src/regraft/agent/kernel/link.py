"""The kernel's connection to the supervisor. See body/PROTOCOL.md."""

import json
import socket
from typing import Any


class Refused(Exception):
    pass


class Root:
    def __init__(self) -> None:
        self._line = socket.socket(fileno=3).makefile("rwb")

    def ask(self, op: str, **fields: Any) -> dict[str, Any]:
        self._line.write(json.dumps({"op": op, **fields}).encode() + b"\n")
        self._line.flush()
        reply: dict[str, Any] = json.loads(self._line.readline())
        if "error" in reply:
            raise Refused(reply["error"])
        return reply
