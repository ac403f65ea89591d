"""Accepts a session's connections, opens its tunnels, and closes them all at its end."""

import asyncio
import logging
import re
import socket
from collections.abc import Awaitable, Callable
from functools import partial
from ssl import SSLContext

from aiohttp import web
from yarl import URL

from regraft.models.relay import tunnel
from regraft.models.relay.proxy import Proxy

MAX_CONNECTIONS = 256
MAX_LINE = 32 * 1024

Handler = Callable[[URL | None, web.BaseRequest], Awaitable[web.StreamResponse]]
"""Takes the URL of a proxied request, or None for a request to the gateway itself."""

_CONNECT = re.compile(rb"CONNECT ([\w.-]{1,253}|\[[0-9a-fA-F:.]{2,45}\]):(\d{1,5}) HTTP/1\.[01]\r")
_TLS_HANDSHAKE = b"\x16"
# What an agent sends must not reach the user's terminal by way of a log.
_SILENT = logging.Logger("gateway", logging.CRITICAL + 1)


class Connections:
    """One session's sockets. Only the event loop's thread may use it."""

    def __init__(
        self,
        handler: Handler,
        proxy: Proxy,
        failed: Callable[[Exception], None],
        may_reach: Callable[[str], bool] | None,
    ) -> None:
        self._may_reach = may_reach
        self._handler, self._proxy, self._failed = handler, proxy, failed
        self._listening: list[socket.socket] = []
        self._ports: set[int] = set()
        self._connections: dict[socket.socket, asyncio.Transport | None] = {}
        self._tasks: set[asyncio.Task[object]] = set()
        self._closed = False

    def open(self, listening: socket.socket) -> None:
        """Starts accepting connections on the socket."""
        if self._closed:
            listening.close()
            return
        self._listening.append(listening)
        self._ports.add(listening.getsockname()[1])
        listening.setblocking(False)
        listening.listen(MAX_CONNECTIONS)
        asyncio.get_running_loop().add_reader(listening, self._accept, listening)

    async def close(self) -> None:
        self._closed = True
        while self._listening:
            asyncio.get_running_loop().remove_reader(self._listening[-1])
            self._listening.pop().close()
        for transport in filter(None, self._connections.values()):
            transport.abort()
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        await asyncio.sleep(0)  # lets the transports close their sockets
        while self._connections:
            self._connections.popitem()[0].close()

    def _accept(self, listening: socket.socket) -> None:
        try:
            connection, _ = listening.accept()
        except (BlockingIOError, ConnectionError):
            return
        except OSError as error:  # such as too many open files
            self._failed(error)
            self._listening.remove(listening)
            asyncio.get_running_loop().remove_reader(listening)
            listening.close()
            return
        self.take(connection)

    def take(self, connection: socket.socket) -> None:
        """Starts serving a connection, or closes it if there are too many."""
        self._connections = {s: t for s, t in self._connections.items() if s.fileno() >= 0}
        if self._closed or len(self._connections) >= MAX_CONNECTIONS:
            connection.close()
            return
        connection.setblocking(False)
        self._connections[connection] = None
        self._track(asyncio.create_task(self._start_serving(connection)))

    async def _start_serving(self, connection: socket.socket) -> None:
        """Handles a CONNECT, which aiohttp cannot, and then hands the connection to aiohttp."""
        loop = asyncio.get_running_loop()
        origin: URL | None = None
        tls: SSLContext | None = None
        try:
            start = await _peek(connection)
            if self._may_reach and tunnel.is_proxy_request(start):
                with connection:
                    await tunnel.forward(connection, await _read_head(connection), self._may_reach)
                return
            if start[:1] == b"C":
                origin = await _read_connect(connection)
                if not self._is_gateway(origin) and not self._proxy.admit_tunnel(origin):
                    await loop.sock_sendall(connection, b"HTTP/1.1 403 Forbidden\r\n\r\n")
                    connection.close()
                    return
                await loop.sock_sendall(connection, b"HTTP/1.1 200 OK\r\n\r\n")
                if (await _peek(connection))[:1] == _TLS_HANDSHAKE:
                    tls = self._proxy.context(origin)
                else:
                    origin = URL.build(scheme="http", host=origin.host or "", port=origin.port)
            server = web.Server(
                partial(self._handle, origin),
                handler_cancellation=True,
                access_log=None,
                logger=_SILENT,
                max_line_size=MAX_LINE,
                max_field_size=MAX_LINE,
            )
            transport, _ = await loop.connect_accepted_socket(server, connection, ssl=tls)
            self._connections[connection] = transport
        except (OSError, ValueError):
            if tls and origin:
                self._proxy.note_failed_handshake(origin)
            else:
                connection.close()  # otherwise its transport does
        except Exception as error:  # as when the owner's answer for a host cannot be recorded
            self._failed(error)

    async def _handle(self, origin: URL | None, request: web.BaseRequest) -> web.StreamResponse:
        if self._closed:
            raise asyncio.CancelledError
        if task := asyncio.current_task():
            self._track(task)
        url = None
        if not request.raw_path.startswith("/"):
            url = URL(request.raw_path, encoded=True)
        elif origin:
            url = URL(f"{origin}{request.raw_path}", encoded=True)
        return await self._handler(None if url is None or self._is_gateway(url) else url, request)

    def _is_gateway(self, url: URL) -> bool:
        """Returns whether the URL is the gateway's.

        An agent may call its model through its proxy.
        """
        return url.host in ("127.0.0.1", "localhost", "::1") and url.port in self._ports

    def _track(self, task: asyncio.Task[object]) -> None:
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)


async def _peek(connection: socket.socket) -> bytes:
    loop, readable = asyncio.get_running_loop(), asyncio.Event()
    loop.add_reader(connection, readable.set)
    try:
        await readable.wait()
    finally:
        loop.remove_reader(connection)
    return connection.recv(32, socket.MSG_PEEK)


async def _read_head(connection: socket.socket) -> bytes:
    """Reads a request's head, with any bytes that arrived after it."""
    head = bytearray()
    while b"\r\n\r\n" not in head:
        more = await asyncio.get_running_loop().sock_recv(connection, MAX_LINE - len(head))
        head += more
        if not more:  # also when there is no room left
            raise ValueError("no end to the request")
    return bytes(head)


async def _read_connect(connection: socket.socket) -> URL:
    if not (found := _CONNECT.match(await _read_head(connection))):
        raise ValueError("not a CONNECT")
    return URL(f"https://{found[1].decode()}:{found[2].decode()}")
