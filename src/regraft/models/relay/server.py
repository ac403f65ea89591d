"""The one event loop that serves all of a gateway's sessions, in a thread of its own."""

import asyncio
import threading
from collections.abc import Coroutine, Iterator
from contextlib import contextmanager, suppress
from typing import Any, TypeVar

import aiohttp

from regraft.errors import Fault
from regraft.models.endpoint import Endpoint
from regraft.models.profile import ModelProfile
from regraft.models.relay.background import Background
from regraft.models.relay.live_session import LiveSession
from regraft.models.relay.model_calls import ModelCalls
from regraft.models.relay.proxy import Authority
from regraft.models.relay.session import Terms
from regraft.models.relay.upstream import Upstream
from regraft.store.ledger import Account

Result = TypeVar("Result")

STOPPED = "the gateway was stopped"


class Server:
    def __init__(self, account: Account, stopped: threading.Event) -> None:
        self._background, self._authority, self._stopped = Background(account), Authority(), stopped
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

    def _run(self, work: Coroutine[Any, Any, Result]) -> Result:
        return asyncio.run_coroutine_threadsafe(work, self._loop).result()


async def _client() -> aiohttp.ClientSession:
    connector = aiohttp.TCPConnector(limit=0)
    # Cookies would pass from one trial to the next.
    return aiohttp.ClientSession(connector=connector, cookie_jar=aiohttp.DummyCookieJar())
