"""Serves all of a gateway's sessions from one event loop, and routes each session's requests."""

import asyncio
import socket
import threading
import uuid
from collections.abc import Coroutine, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any, TypeVar

import aiohttp
from aiohttp import web
from yarl import URL

from regraft.errors import Fault
from regraft.models.endpoint import Endpoint
from regraft.models.profile import ModelProfile
from regraft.models.relay.background import Background
from regraft.models.relay.connections import Connections
from regraft.models.relay.model_calls import ModelCalls, error
from regraft.models.relay.outgoing import RequestNotAllowed
from regraft.models.relay.proxy import CertificateAuthority, Proxy
from regraft.models.relay.session import Report, Terms
from regraft.models.relay.upstream import Upstream
from regraft.models.vendors import ROUTES
from regraft.store.ledger import Account

MAX_REQUEST_BYTES = 32 * 2**20
MAX_HELD_BYTES = 4 * MAX_REQUEST_BYTES  # of all the requests in flight

_ROUTES = {f"/v1{route}": wire for wire, route in ROUTES.items()}

T = TypeVar("T")

STOPPED = "the gateway was stopped"


class LiveSession:
    """A session while it is served. It implements `Session`."""

    report: Report

    def __init__(
        self,
        profile: ModelProfile,
        terms: Terms,
        calls: ModelCalls,
        authority: CertificateAuthority,
        loop: asyncio.AbstractEventLoop,
    ) -> None:
        self._profile, self.calls, self._authority, self._loop = profile, calls, authority, loop
        self._proxy = Proxy(terms, authority)
        self.connections = Connections(self._handle, self._proxy, calls.end, terms.may_reach)
        self._held_bytes = 0
        self._unrecorded_earlier: tuple[str, ...] = ()

    @property
    def certificate(self) -> bytes:
        return self._authority.certificate()

    def serve(self, listening: socket.socket) -> None:
        self._loop.call_soon_threadsafe(self.connections.open, listening)

    def answer(self, connection: socket.socket) -> None:
        self._loop.call_soon_threadsafe(self.connections.take, connection)

    def write_report(self) -> None:
        """Sets `report`. The connections must be closed, and the background work done."""
        calls = self.calls
        bills = [bill for bill in calls.bills if bill.chargeable]
        costs = [bill.usd for bill in bills if bill.usd is not None]
        usages = [bill.usage for bill in bills if bill.usage]
        trajectory, tokens = calls.transcript.trajectory(uuid.uuid4().hex), None
        if len(usages) == len(bills):
            read = sum(usage.input_tokens for usage in usages)
            written = sum(usage.output_tokens for usage in usages)
            trajectory = replace(trajectory, input_tokens=read, output_tokens=written)
            tokens = read + written
        self.report = Report(
            trajectory=trajectory,
            calls=len(bills),
            model_usd=sum(costs, 0.0) if len(costs) == len(bills) else None,
            tokens=tokens,
            request_bytes=calls.request_bytes,
            rejected=calls.rejected,
            seen=frozenset(calls.transcript.seen),
            unrecorded=self._proxy.unrecorded(),
            unrecorded_earlier=self._unrecorded_earlier,
            out_of_calls=calls.out_of_calls,
            stopped_by=calls.stopped_by,
        )

    async def _handle(self, url: URL | None, request: web.BaseRequest) -> web.StreamResponse:
        body = bytearray()
        try:
            if refusal := await self._read(request, body):
                if url is not None:
                    self._proxy.miss(request.method, url)
                return refusal
            if url is not None:
                return await self._proxy.answer(request.method, url, bytes(body))
            return await self._route(request, bytes(body))
        except RequestNotAllowed as refused:
            return error(400, str(refused))
        except Exception as bug:  # which must not be mistaken for the version's own failure
            self.calls.end(bug)
            return error(500, "the gateway failed")
        finally:
            self._held_bytes -= len(body)

    async def _read(self, request: web.BaseRequest, body: bytearray) -> web.Response | None:
        """Reads the request into `body`. Returns an error response if that fails, or else None."""
        try:
            if request.headers.get("expect", "").lower() == "100-continue" and request.transport:
                request.transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")
            async for chunk in request.content.iter_any():
                body += chunk
                self._held_bytes += len(chunk)
                if len(body) > MAX_REQUEST_BYTES:
                    return error(413, f"a request may have {MAX_REQUEST_BYTES >> 20} MiB")
                if self._held_bytes > MAX_HELD_BYTES:
                    return error(429, "too many large requests at once", retry=True)
        except Exception:  # aiohttp has no one class for a body that is cut short or garbled
            return error(400, "the request's body cannot be read")
        return None

    async def _route(self, request: web.BaseRequest, body: bytes) -> web.StreamResponse:
        match request.method, request.path:
            case "POST", path if path in _ROUTES:
                missed, billed = self._proxy.unrecorded(), len(self.calls.bills)
                try:
                    return await self.calls.call(_ROUTES[path], request, body)
                finally:
                    if len(self.calls.bills) > billed:
                        self._unrecorded_earlier = max(self._unrecorded_earlier, missed, key=len)
            case "POST", "/v1/messages/count_tokens":
                return await self.calls.count_tokens(request, body)
            case "POST", "/exchange":
                return await self._proxy.stand_ins.answer_script(body)
            case "POST", path if path.startswith("/mcp/"):
                return await self._proxy.stand_ins.answer_mcp(path.removeprefix("/mcp/"), body)
            case _, path if path.startswith("/mcp/"):
                return web.Response(status=405)  # the server has nothing to stream
            case "GET", "/v1/models":
                model = {"id": self._profile.name, "object": "model", "type": "model"}
                listed = {"object": "list", "data": [model], "has_more": False}
                return web.json_response({**listed, "models": []})  # the last is Codex's
            case (("GET" | "HEAD"), "/"):
                return web.Response()
        return error(404, "the gateway has no such route")


class RelayServer:
    """Runs the event loop in a thread of its own, and opens sessions on it."""

    def __init__(self, account: Account, stopped: threading.Event) -> None:
        self._background, self._authority, self._stopped = (
            Background(account),
            CertificateAuthority(),
            stopped,
        )
        self._sessions: set[LiveSession] = set()
        self._open = threading.Lock()  # held to keep the loop running
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, name="gateway", daemon=True)
        self._thread.start()
        self._client = self._run(_client())

    @contextmanager
    def session(
        self, profile: ModelProfile, to: Endpoint | None, terms: Terms
    ) -> Iterator[LiveSession]:
        upstream = Upstream(self._client, to, profile.timeout_seconds) if to else None
        calls = ModelCalls(profile, terms, upstream, self._background)
        session = LiveSession(profile, terms, calls, self._authority, self._loop)
        self._sessions.add(session)
        try:
            if self._stopped.is_set():
                raise Fault(STOPPED)
            yield session
        finally:
            with self._open:
                if running := not self._loop.is_closed():
                    self._run(session.connections.close())
            if running:
                self._background.flush()
            self._sessions.discard(session)
            session.write_report()

    def stop(self) -> None:
        with suppress(RuntimeError):  # the loop is closed already
            self._loop.call_soon_threadsafe(lambda: self._loop.create_task(self._end_sessions()))

    def close(self) -> None:
        with self._open:
            self._run(self._end_sessions())
            self._run(self._client.close())
            self._background.close()
            self._loop.call_soon_threadsafe(self._loop.stop)
            self._thread.join()
            self._loop.close()

    async def _end_sessions(self) -> None:
        sessions = list(self._sessions)
        for session in sessions:
            session.calls.end(Fault(STOPPED))
        await asyncio.gather(*(session.connections.close() for session in sessions))

    def _run(self, work: Coroutine[Any, Any, T]) -> T:
        return asyncio.run_coroutine_threadsafe(work, self._loop).result()


async def _client() -> aiohttp.ClientSession:
    connector = aiohttp.TCPConnector(limit=0)
    # Cookies would pass from one trial to the next.
    return aiohttp.ClientSession(connector=connector, cookie_jar=aiohttp.DummyCookieJar())
