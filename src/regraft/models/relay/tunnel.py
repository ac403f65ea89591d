"""The proxy of an agent in real use, which forwards bytes to the hosts that the owner allows."""

import asyncio
import ipaddress
import re
import socket
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress

from yarl import URL

CONNECT_SECONDS = 30
_REQUEST = re.compile(rb"([A-Z]+) ([!-~]+) (HTTP/1\.[01])\r\n(.*?\r\n|)\r\n(.*)", re.S)
_HOP_HEADERS = re.compile(rb"^(connection|proxy-[\w-]+):.*\n", re.I | re.M)


def is_proxy_request(start: bytes) -> bool:
    """Returns whether a connection's first bytes are a request for a proxy."""
    return bool(re.match(rb"CONNECT |[A-Z]+ http://", start))


async def forward(agent: socket.socket, head: bytes, may_reach: Callable[[str], bool]) -> None:
    """Connects to the requested host if it is allowed, and copies bytes both ways until the end."""
    loop = asyncio.get_running_loop()
    if not (request := _REQUEST.fullmatch(head)):
        raise ValueError("not a request")
    method, target, version, headers, rest = request.groups()
    url = URL(("https://" if method == b"CONNECT" else "") + target.decode(), encoded=True)
    host = (url.raw_host or "").lower()
    if not re.fullmatch(r"[a-z0-9_.:-]{1,253}", host) or not await _is_allowed(may_reach, host):
        await _refuse(agent, "403 Forbidden", "the owner has not allowed this host")
        return
    try:
        async with asyncio.timeout(CONNECT_SECONDS):
            server = await _connect(host, url.port or 80)
    except OSError as error:
        await _refuse(agent, "502 Bad Gateway", f"{host} cannot be reached: {error}")
        return
    with server:
        if method == b"CONNECT":
            await loop.sock_sendall(agent, b"HTTP/1.1 200 OK\r\n\r\n")
        else:
            # A later request on this connection might be meant for another host.
            headers = _HOP_HEADERS.sub(b"", headers) + b"Connection: close\r\n"
            path = url.raw_path_qs.encode()
            rest = b"%s %s %s\r\n%s\r\n%s" % (method, path, version, headers, rest)
        await loop.sock_sendall(server, rest)
        await asyncio.gather(_copy(agent, server), _copy(server, agent))


async def _is_allowed(may_reach: Callable[[str], bool], host: str) -> bool:
    """Calls `may_reach` in a daemon thread, since it may wait for a person indefinitely."""
    answer: Future[bool] = Future()
    answer.set_running_or_notify_cancel()

    def ask() -> None:
        try:
            answer.set_result(may_reach(host))
        except Exception as error:
            answer.set_exception(error)

    threading.Thread(target=ask, daemon=True).start()
    return await asyncio.wrap_future(answer)


async def _connect(host: str, port: int) -> socket.socket:
    loop = asyncio.get_running_loop()
    failure = OSError("its name leads to this machine, which needs consent by address")
    for family, kind, _, _, address in await loop.getaddrinfo(host, port, type=socket.SOCK_STREAM):
        if is_local(str(address[0])) and not is_local(host):
            continue
        server = socket.socket(family, kind)
        try:
            server.setblocking(False)
            await loop.sock_connect(server, address)
            return server
        except BaseException as error:
            server.close()
            if not isinstance(error, OSError):
                raise
            failure = error
    raise failure


def is_local(host: str) -> bool:
    """Returns whether the host is this machine or link-local, where clouds serve credentials."""
    with suppress(ValueError):
        address = ipaddress.ip_address(host)
        address = getattr(address, "ipv4_mapped", None) or address
        return address.is_loopback or address.is_link_local or address.is_unspecified
    return host == "localhost"


async def _copy(source: socket.socket, sink: socket.socket) -> None:
    loop = asyncio.get_running_loop()
    with suppress(OSError):
        while data := await loop.sock_recv(source, 65_536):
            await loop.sock_sendall(sink, data)
    with suppress(OSError):
        sink.shutdown(socket.SHUT_WR)


async def _refuse(agent: socket.socket, status: str, why: str) -> None:
    reply = f"HTTP/1.1 {status}\r\nConnection: close\r\n\r\nregraft: {why}\n"
    await asyncio.get_running_loop().sock_sendall(agent, reply.encode())
