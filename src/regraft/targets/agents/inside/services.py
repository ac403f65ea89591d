"""Starts and probes, one at a time, the services listed in `services.json` beside this file.

The services outlive this script. Whatever it prints on stdout becomes the job's failure message.
"""

import base64
import hashlib
import http.client
import json
import os
import socket
import struct
import subprocess
import sys
import time
from collections.abc import Iterable, Iterator
from io import BufferedReader
from pathlib import Path
from typing import Any

MOST_BYTES = 2**20  # how much of an answer is searched for the expected text
WEBSOCKET_GUID = b"258EAFA5-E914-47DA-95CA-C5AB0DC85B11"  # RFC 6455, section 1.3
FINAL, MASKED = 0x80, 0x80
TEXT, CLOSE, PING, PONG = 1, 8, 9, 10
Fields = dict[str, Any]


class Wrong(Exception):
    """The service gave the wrong answer, so waiting longer would not help."""


def main() -> int:
    for service in json.loads(Path(__file__).with_suffix(".json").read_bytes()):
        log = Path(__file__).with_name(f"{service['name']}.log")
        if problem := start(service, log):
            sys.stderr.buffer.write(log.read_bytes()[-4096:])
            print(f"could not use the service {service['name']}: {problem}")
            return 1
    return 0


def start(service: Fields, log: Path) -> str | None:
    """Starts a service and runs its probes. Returns the problem, or None if all passed."""
    environment = {**os.environ, "PORT": str(service["port"])}
    with log.open("wb") as out:
        try:
            process = subprocess.Popen(service["command"], stdout=out, stderr=out, env=environment)
        except (OSError, ValueError) as error:
            return f"it did not start ({error})"
    deadline = time.monotonic() + service["start_seconds"]
    for number, probe in enumerate(service["probes"], 1):
        if problem := await_probe(probe, service["port"], process, deadline):
            return f"its {probe['kind']} probe, number {number}, failed: {problem}"
    return None


def await_probe(
    probe: Fields, port: int, process: "subprocess.Popen[bytes]", deadline: float
) -> str | None:
    """Repeats a probe until the service answers. Returns the problem, or None if it passed."""
    ask = {"http": ask_http, "tcp": ask_tcp, "websocket": ask_websocket}[probe["kind"]]
    problem = "there was no time left"
    while (left := deadline - time.monotonic()) > 0:
        try:
            with socket.create_connection(("127.0.0.1", port), left) as connection:
                expect(probe["contains"], ask(probe, connection), deadline)
            return None
        except (Wrong, TimeoutError) as error:
            return str(error)
        except (OSError, http.client.HTTPException) as error:
            problem = f"no answer on port {port} ({error})"
        if code := process.poll():  # a service that exits with 0 may have left a daemon
            return f"the service exited with code {code}"
        time.sleep(0.02)
    return problem


def expect(text: str, pieces: Iterable[bytes], deadline: float) -> None:
    """Raises Wrong unless `text` appears in the answer, which arrives as `pieces`."""
    answer, wanted = bytearray(), text.encode()
    try:
        for piece in pieces:
            answer += piece
            if wanted in answer[-len(piece) - len(wanted) :]:
                return
            if len(answer) > MOST_BYTES or time.monotonic() > deadline:
                break
    except TimeoutError:
        if not answer:
            raise
    raise Wrong(f"{text[:100]!r} is not in its answer, {answer[:100].decode(errors='replace')!r}")


def ask_tcp(probe: Fields, connection: socket.socket) -> Iterator[bytes]:
    connection.sendall(probe["send"].encode())
    while piece := connection.recv(65_536):
        yield piece


def ask_http(probe: Fields, connection: socket.socket) -> Iterator[bytes]:
    response = get(connection, probe["path"], probe["status"], {})
    yield b""  # the status may be all that is asked for
    while piece := response.read1(65_536):
        yield piece


def ask_websocket(probe: Fields, connection: socket.socket) -> Iterator[bytes]:
    key = base64.b64encode(os.urandom(16))
    headers = {"Upgrade": "websocket", "Connection": "Upgrade", "Sec-WebSocket-Version": "13"}
    response = get(connection, probe["path"], 101, {**headers, "Sec-WebSocket-Key": key.decode()})
    accept = base64.b64encode(hashlib.sha1(key + WEBSOCKET_GUID).digest()).decode()
    if response.getheader("Sec-WebSocket-Accept") != accept:
        raise Wrong("its upgrade lacks the right Sec-WebSocket-Accept")
    if probe["send"]:
        connection.sendall(frame(TEXT, probe["send"].encode()))
    while (received := read_frame(response.fp))[0] != CLOSE:
        kind, payload = received
        if kind == PING:
            connection.sendall(frame(PONG, payload[:125]))
        yield payload if kind < CLOSE else b""


def get(
    connection: socket.socket, path: str, status: int, headers: dict[str, str]
) -> http.client.HTTPResponse:
    client = http.client.HTTPConnection(*connection.getpeername())
    client.sock = connection
    client.request("GET", path, headers=headers)
    response = client.getresponse()
    if response.status == 503 != status:
        raise http.client.HTTPException("status 503")  # usual while a service starts
    if response.status != status:
        raise Wrong(f"{path} gave status {response.status}, not {status}")
    return response


def frame(kind: int, payload: bytes) -> bytes:
    """Returns a masked WebSocket frame, as a client must send it."""
    mask, size = os.urandom(4), len(payload)
    if size < 126:
        head = struct.pack("!BB", FINAL | kind, MASKED | size)
    elif size < 2**16:
        head = struct.pack("!BBH", FINAL | kind, MASKED | 126, size)
    else:
        head = struct.pack("!BBQ", FINAL | kind, MASKED | 127, size)
    return head + mask + bytes(byte ^ mask[at % 4] for at, byte in enumerate(payload))


def read_frame(stream: BufferedReader) -> tuple[int, bytes]:
    """Returns the opcode and payload of the next WebSocket frame."""
    if len(head := stream.read(2)) < 2:
        return CLOSE, b""
    size = head[1] & 0x7F
    if size >= 126:
        size = int.from_bytes(stream.read(2 if size == 126 else 8))
    return head[0] & 0x0F, stream.read(min(size, MOST_BYTES + 1))


if __name__ == "__main__":
    sys.exit(main())
