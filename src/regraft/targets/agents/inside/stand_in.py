"""Stands in for a program or a local service, by passing each request to the gateway.

It holds no response. Its arguments are the gateway's port, and then `program NAME ARGUMENT...`, or
`http`, `tcp` or `websocket` with the service's address.
"""

import base64
import hashlib
import http.client
import itertools
import json
import os
import socketserver
import struct
import sys
from contextlib import suppress
from http.server import BaseHTTPRequestHandler
from typing import Any

WEBSOCKET_GUID = "258EAFA5-E914-47DA-95CA-C5AB0DC85B11"  # RFC 6455, section 1.3
FINAL, TEXT, CLOSE, PING, PONG = 0x80, 1, 8, 9, 10
PAUSE_SECONDS = 1  # after which a message with no line break is taken to be whole
GATEWAY, KIND, TO, *ARGUMENTS = sys.argv[1:]
_asked = itertools.count()


def ask(to: str, sent: Any, action: str = "") -> Any:
    request = {"kind": KIND, "to": to, "action": action, "sent": sent}
    # A service's first request is its probe, which must not use up a response.
    is_probe = KIND != "program" and not next(_asked)
    gateway = http.client.HTTPConnection("127.0.0.1", int(GATEWAY))
    gateway.request("POST", "/exchange", json.dumps({"request": request, "probe": is_probe}))
    return json.load(gateway.getresponse())


class Tcp(socketserver.BaseRequestHandler):
    def handle(self) -> None:
        sent = piece = self.request.recv(65_536)
        self.request.settimeout(PAUSE_SECONDS)
        with suppress(TimeoutError):
            while piece and not sent.endswith(b"\n"):
                sent += (piece := self.request.recv(65_536))
        if sent:
            self.request.sendall(ask(TO, sent.decode(errors="replace"))["body"].encode())


class Http(BaseHTTPRequestHandler):
    def answer(self) -> None:
        sent = self.rfile.read(int(self.headers.get("content-length", 0)))
        told = ask(TO + self.path, sent.decode(errors="replace"), self.command)
        body = told["body"].encode()
        self.send_response(told["status"])
        for name, value in {**told.get("headers", {}), "content-length": len(body)}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body)

    def __getattr__(self, name: str) -> Any:
        if not name.startswith("do_"):
            raise AttributeError(name)
        return self.answer


class WebSocket(Http):
    protocol_version = "HTTP/1.1"

    def answer(self) -> None:
        key = self.headers.get("sec-websocket-key", "") + WEBSOCKET_GUID
        accept = base64.b64encode(hashlib.sha1(key.encode()).digest()).decode()
        self.send_response(101)
        self.send_header("Upgrade", "websocket")
        self.send_header("Connection", "Upgrade")
        self.send_header("Sec-WebSocket-Accept", accept)
        self.end_headers()
        self.close_connection = True
        while (received := self.receive())[0] != CLOSE:
            kind, payload = received
            if kind == PING:
                self.send(PONG, payload)
            elif kind < CLOSE:
                # A log has one line for each message.
                for line in ask(TO + self.path, payload.decode(errors="replace"))["body"].split(
                    "\n"
                ):
                    if line:
                        self.send(TEXT, line.encode())
        self.send(CLOSE, b"")

    def receive(self) -> tuple[int, bytes]:
        if len(head := self.rfile.read(2)) < 2:
            return CLOSE, b""
        if (size := head[1] & 0x7F) >= 126:
            size = int.from_bytes(self.rfile.read(2 if size == 126 else 8))
        mask = self.rfile.read(4)
        return head[0] & 0x0F, bytes(b ^ mask[at % 4] for at, b in enumerate(self.rfile.read(size)))

    def send(self, kind: int, payload: bytes) -> None:
        if (size := len(payload)) < 126:
            head = struct.pack("!B", size)
        else:
            head = struct.pack("!BH", 126, size) if size < 2**16 else struct.pack("!BQ", 127, size)
        self.wfile.write(bytes([FINAL | kind]) + head + payload)


class Server(socketserver.ThreadingTCPServer):
    allow_reuse_address = daemon_threads = True


def main() -> int:
    if KIND == "program":
        told = ask(TO, ARGUMENTS)
        body = told["body"]
        # Agents trim the last line break from what they log.
        body += "\n" if body and not body.endswith("\n") else ""
        (sys.stderr if told.get("failed") else sys.stdout).buffer.write(body.encode())
        return int(told.get("failed", False))
    handler = {"http": Http, "tcp": Tcp, "websocket": WebSocket}[KIND]
    Server(("127.0.0.1", int(os.environ["PORT"])), handler).serve_forever()
    return 0


if __name__ == "__main__":
    sys.exit(main())
