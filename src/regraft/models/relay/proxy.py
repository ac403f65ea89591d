"""The HTTP proxy of a trial. It only replays recordings, and lists the requests that have none."""

import ssl
import threading
from collections import Counter
from contextlib import suppress
from functools import lru_cache
from typing import TYPE_CHECKING

from aiohttp import web
from yarl import URL

from regraft.logs.exchanges import Request
from regraft.models.relay import recordings
from regraft.models.relay.session import Terms
from regraft.models.relay.stand_ins import UNRECORDED, StandIns, http_headers
from regraft.models.relay.transcript import clipped

if TYPE_CHECKING:
    import trustme

MAX_UNRECORDED = 50
MAX_URL = 500  # characters of a listed URL


class CertificateAuthority:
    """Signs certificates for any host while the gateway lasts. Its key never enters a sandbox."""

    def __init__(self) -> None:
        self._made: trustme.CA | None = None
        self._making = threading.Lock()
        self.context = lru_cache(256)(self._context)

    def certificate(self) -> bytes:
        return self._authority().cert_pem.bytes()

    def _context(self, host: str) -> ssl.SSLContext:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self._authority().issue_cert(host).configure_cert(context)
        return context

    def _authority(self) -> "trustme.CA":
        import trustme  # slow to import

        with self._making:
            self._made = self._made or trustme.CA(organization_name="regraft")
            return self._made


class Proxy:
    """Answers one session's requests to other hosts from its recordings."""

    def __init__(self, terms: Terms, authority: CertificateAuthority) -> None:
        self._recorded = recordings.load(terms.recordings)
        self._ignored = tuple(f".{host.lower()}" for host in terms.ignored_hosts)
        self._authority = authority
        self.stand_ins = StandIns(terms, self._miss)
        self._replayed: Counter[recordings.Key] = Counter()
        self._missed: dict[str, None] = {}
        self._tunnels: dict[str, bool] = {}  # for each CONNECT, whether a request came through it

    def unrecorded(self) -> tuple[str, ...]:
        """Returns the requests that had no recording.

        That includes tunnels that carried no request: they were not for HTTP, or the client did not
        trust the certificate.
        """
        silent = (clipped(line, MAX_URL) for line, used in self._tunnels.items() if not used)
        return tuple(dict.fromkeys((*self._missed, *silent)))[:MAX_UNRECORDED]

    def admit_tunnel(self, origin: URL) -> bool:
        """Notes a CONNECT, and returns whether its tunnel may be opened."""
        if self._is_ignored(origin):
            return False
        if len(self._tunnels) < 10 * MAX_UNRECORDED:
            self._tunnels.setdefault(_connect_line(origin), False)
        return True

    def context(self, origin: URL) -> ssl.SSLContext:
        return self._authority.context(origin.raw_host or "")

    def note_failed_handshake(self, origin: URL) -> None:
        self._miss(_connect_line(origin))

    async def answer(self, method: str, url: URL, body: bytes) -> web.Response:
        if self._is_ignored(url):
            return web.Response(status=403, text="regraft: this host is out of reach\n")
        if _connect_line(url) in self._tunnels:
            self._tunnels[_connect_line(url)] = True
        for key in recordings.keys(method, str(url), body):
            if replies := self._recorded.get(key):
                reply = replies[min(self._replayed[key], len(replies) - 1)]
                self._replayed[key] += 1
                return web.Response(status=reply.status, headers=reply.headers, body=reply.body)
        with suppress(ValueError):
            asked = Request(kind="http", to=str(url), action=method, sent=body.decode())
            if found := await self.stand_ins.find(asked):
                said = (found.response or "").encode()
                return web.Response(
                    status=found.status or 200, headers=http_headers(found), body=said
                )
        self.miss(method, url)
        return web.Response(status=502, text=UNRECORDED)

    def miss(self, method: str, url: URL) -> None:
        """Lists a request as unrecorded, unless its host is ignored."""
        if not self._is_ignored(url):
            self._miss(f"{method} {url.with_user(None) if url.absolute else url}")

    def _is_ignored(self, url: URL) -> bool:
        return f".{url.raw_host}".lower().endswith(self._ignored)

    def _miss(self, line: str) -> None:
        if len(self._missed) < MAX_UNRECORDED:
            self._missed["".join(filter(str.isprintable, clipped(line, MAX_URL)))] = None


def _connect_line(url: URL) -> str:
    return f"CONNECT {url.raw_host}:{url.port}"
