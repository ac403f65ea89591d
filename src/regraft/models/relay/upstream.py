"""One exchange with the provider, passed on to the agent as it arrives.

Masks a key that a stream echoes a few characters at a time, across its events.
"""

import json
import os
import re
from collections.abc import AsyncIterator, Iterator
from contextlib import AbstractAsyncContextManager, suppress
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlsplit
from urllib.request import getproxies, proxy_bypass

import aiohttp
import httpx2
from aiohttp import web

from regraft.errors import Outage, RegraftError
from regraft.models import echoes, failures, wire
from regraft.models.echoes import MASK, Echoes
from regraft.models.endpoint import Endpoint
from regraft.models.messages import NotBilled
from regraft.models.meter import Bill
from regraft.models.relay.outgoing import Outgoing
from regraft.models.replies import Json, ReplyReader

# Under a delta, the fields whose pieces a client joins.
_JOINED = frozenset(
    {"delta", "content", "text", "refusal", "arguments", "partial_json", "input"}
    | {"thinking", "reasoning", "reasoning_content"}
)
_TAIL = 3

_SERVICES = {"openai": "https://api.openai.com/v1", "anthropic": "https://api.anthropic.com"}
_ACCOUNT = {"openai-organization": "OPENAI_ORG_ID", "openai-project": "OPENAI_PROJECT_ID"}
_SENT = ("accept", "user-agent", "anthropic-version", "anthropic-beta", "openai-beta")
_RETURNED = re.compile(
    r"content-type|retry-after(-ms)?|x-should-retry|(x-)?request-id|(x|anthropic)-ratelimit-.*",
    re.I,
)
_PRINTABLE = re.compile(r"[ -~]*")
_BROKEN = (aiohttp.ClientError, aiohttp.http.HttpProcessingError, TimeoutError)


@dataclass(slots=True)
class _Line:
    data: bytes
    event: Any
    pieces: list[tuple[Json, str]]  # each an object of the event, and its field


class StreamMask:
    """Holds lines back only while their text ends in what may be the middle of the key."""

    def __init__(self, echoes: Echoes) -> None:
        self._echoes = echoes
        self._held: list[_Line] = []
        self._tail = self._sent = ""

    def passed(self, data: bytes) -> list[bytes]:
        """The lines that may go on, now that this one has come."""
        event = None
        with suppress(ValueError, RecursionError):
            event = json.loads(data[5:]) if data.startswith(b"data:") else None
        pieces = list(_pieces(event))
        self._held.append(_Line(data, event, pieces))
        self._tail = "".join([self._tail, *(holder[name] for holder, name in pieces)])[-_TAIL:]
        if self._tail and self._echoes.may_go_on(self._tail) and not _ends_text(event):
            return []
        return self.rest()

    def rest(self) -> list[bytes]:
        held, self._held = self._held, []
        pieces = [(line, holder, name) for line in held for holder, name in line.pieces]
        text = "".join([self._sent, *(holder[name] for _, holder, name in pieces)])
        characters, at = list(text), len(self._sent)
        for start, end in self._echoes.spans(text):
            if end > (start := max(start, at)):
                characters[start:end] = [MASK, *[""] * (end - start - 1)]
        for line, holder, name in pieces:
            end = at + len(holder[name])
            if (masked := "".join(characters[at:end])) != holder[name]:
                holder[name] = masked
                ending = line.data[len(line.data.rstrip(b"\r\n")) :]
                line.data = b"data: " + json.dumps(line.event).encode() + ending
            at = end
        self._sent = text[-_TAIL:]
        return [self._echoes.masked_json(line.data) for line in held]


def _pieces(event: Any) -> Iterator[tuple[Json, str]]:
    pending = [(event, False)]
    while pending:
        value, in_delta = pending.pop()
        if isinstance(value, list):
            pending += [(item, in_delta) for item in reversed(value)]
        elif isinstance(value, dict):
            for name, item in value.items():
                inside = in_delta or name == "delta"
                if isinstance(item, str) and item and inside and name in _JOINED:
                    yield value, name
                elif isinstance(item, list | dict):
                    pending.append((item, inside))


def _ends_text(event: Any) -> bool:
    if not isinstance(event, dict):
        return False
    choices = event.get("choices")
    if isinstance(choices, list):
        return any(isinstance(one, dict) and one.get("finish_reason") for one in choices)
    return str(event.get("type")).endswith(("stop", "done", "completed", "incomplete", "error"))


class Upstream:
    def __init__(self, client: aiohttp.ClientSession, endpoint: Endpoint, seconds: float) -> None:
        self._client, self.endpoint = client, endpoint
        self._timeout = aiohttp.ClientTimeout(seconds, sock_connect=wire.timeout(seconds).connect)
        kind, key = endpoint.kind, endpoint.key or ""
        url = endpoint.base_url or os.environ.get(f"{kind.upper()}_BASE_URL") or _SERVICES[kind]
        self._base = url.rstrip("/")
        if kind == "anthropic":
            self._base = self._base.removesuffix("/v1") + "/v1"
        self._proxy = _proxy_for(url)
        self._headers = {"content-type": "application/json"}
        if key:
            self._headers["authorization"] = f"Bearer {key}"
        if kind == "openai" and not endpoint.base_url:
            self._headers |= {h: os.environ[v] for h, v in _ACCOUNT.items() if os.environ.get(v)}
        self._echoes = echoes.of(key)

    async def exchange(
        self, request: web.BaseRequest, outgoing: Outgoing, reader: ReplyReader, bill: Bill
    ) -> tuple[web.StreamResponse, RegraftError | None]:
        """What the agent gets, and what went wrong. With nothing to pass on, raise an Outage."""
        bill.chargeable = True
        try:
            async with self._post(request, outgoing.data) as reply:
                bill.chargeable = reply.status < 300
                headers = {
                    name.lower(): self._masked(value.encode()).decode()
                    for name, value in reply.headers.items()
                    if _RETURNED.fullmatch(name) and _PRINTABLE.fullmatch(value)
                }
                if bill.chargeable and reply.content_type == "text/event-stream":
                    stream = web.StreamResponse(status=reply.status, headers=headers)
                    await stream.prepare(request)
                    failure = await self._stream(reply, stream, reader, outgoing.usage_unasked)
                    if not reader.finished and not reader.error and request.transport:
                        request.transport.close()  # with no last chunk, so it is seen to be cut
                    return stream, failure
                body = self._masked(b"".join([chunk async for chunk in self._chunks(reply)]))
        except _BROKEN as error:
            if request.transport is None or request.transport.is_closing():
                return web.Response(status=499), None  # it was the agent that hung up
            outage = self._outage(error)
            bill.chargeable &= not isinstance(outage, NotBilled)
            raise outage from None
        finally:
            bill.usage = reader.usage()
        whole = web.Response(status=reply.status, headers=headers, body=body)
        if not bill.chargeable:
            said = httpx2.Response(reply.status, headers=headers, content=body)
            return whole, failures.from_status(self.endpoint, said)
        reader.whole(body)
        bill.usage = reader.usage()
        return whole, self._failure(reader, failures.from_invalid_reply(self.endpoint, body[:999]))

    def _post(
        self, request: web.BaseRequest, data: bytes
    ) -> AbstractAsyncContextManager[aiohttp.ClientResponse]:
        given = request.headers
        headers = {name: ",".join(given.getall(name)) for name in _SENT if name in given}
        headers = {name: value for name, value in headers.items() if _PRINTABLE.fullmatch(value)}
        headers |= self._headers
        route = request.path.removeprefix("/v1")
        if route.startswith("/messages") and not self.endpoint.base_url:
            headers["x-api-key"] = headers.pop("authorization").removeprefix("Bearer ")
        return self._client.post(
            self._base + route + ("?beta=true" if request.query.get("beta") == "true" else ""),
            data=data,
            headers=headers,
            allow_redirects=False,  # one would take the user's source to a server they never named
            proxy=self._proxy,
            timeout=self._timeout,
        )

    async def _stream(
        self, reply: aiohttp.ClientResponse, to: web.StreamResponse, reader: ReplyReader, hide: bool
    ) -> RegraftError | None:
        """Only a line's unfinished end waits, and lines that may hold half a key."""
        rest = bytearray()
        broken = Outage(f"{self.endpoint} stopped part of the way through its reply.")
        chunks, mask = self._chunks(reply), self._echoes and StreamMask(self._echoes)
        while True:
            try:
                chunk = await anext(chunks, b"")
            except (*_BROKEN, Outage) as error:
                chunk, broken = b"", error if isinstance(error, Outage) else self._outage(error)
            rest += chunk
            unfinished = len(chunk) - 1 - max(chunk.rfind(b"\n"), chunk.rfind(b"\r"))
            if not chunk or unfinished < len(chunk):
                ready = len(rest) - unfinished
                lines = bytes(rest[:ready]).splitlines(keepends=True)
                del rest[:ready]
                if mask:
                    lines = [passed for line in lines for passed in mask.passed(line)]
                    lines += [] if chunk else mask.rest()
                if kept := [line for line in lines if not (reader.line(line) and hide)]:
                    with suppress(ConnectionError):  # a hang-up cancels this task
                        await to.write(b"".join(kept))
            if not chunk:
                return self._failure(reader, broken)

    async def _chunks(self, reply: aiohttp.ClientResponse) -> AsyncIterator[bytes]:
        size = 0
        async for chunk in reply.content.iter_any():
            size += len(chunk)
            wire.check_size(self.endpoint, size)
            yield chunk

    def _masked(self, data: bytes) -> bytes:
        return self._echoes.masked_json(data) if self._echoes else data

    def _failure(self, reader: ReplyReader, unfinished: Outage) -> RegraftError | None:
        if reader.error is None:
            return None if reader.finished else unfinished
        return failures.from_error_in_reply(self.endpoint, reader.error)

    def _outage(self, error: BaseException) -> Outage:
        unreached = (
            aiohttp.ClientConnectorError,
            aiohttp.ConnectionTimeoutError,
            aiohttp.ClientHttpProxyError,
        )
        if isinstance(error, aiohttp.ClientResponseError):
            said = f"{error.status} {error.message}"  # its own words hold the proxy's login
        else:
            said = str(error)
        if isinstance(error, unreached):
            return failures.from_transport(self.endpoint, httpx2.ConnectError(said))
        late = isinstance(error, TimeoutError)
        return failures.from_transport(
            self.endpoint, httpx2.ReadTimeout("") if late else OSError(said)
        )


def _proxy_for(url: str) -> str | None:
    """Looked up once for a session, where aiohttp would do it in a thread for each call."""
    parts, proxies = urlsplit(url), getproxies()
    if wire.bypasses_proxy(url) or proxy_bypass(parts.netloc):
        return None
    proxy = proxies.get(parts.scheme) or proxies.get("all")
    return proxy and (proxy if "://" in proxy else f"http://{proxy}")
