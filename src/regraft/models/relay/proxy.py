"""A proxy that only replays. It never fetches, and lists what it has no recording of."""

import ssl
import threading
from collections import Counter
from functools import lru_cache
from typing import TYPE_CHECKING

from aiohttp import web
from yarl import URL

from regraft.models.relay import recordings
from regraft.models.relay.session import Terms
from regraft.models.relay.transcript import clipped

if TYPE_CHECKING:
    import trustme

MAX_UNRECORDED = 50
MAX_URL = 500  # characters of one, as it is listed


class Authority:
    """Signs for any host, and is forgotten with the gateway. Its key enters no sandbox."""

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
    def __init__(self, terms: Terms, authority: Authority) -> None:
        self._recorded = recordings.load(terms.recordings)
        self._ignored = tuple(f".{host.lower()}" for host in terms.ignored_hosts)
        self._authority = authority
        self._replayed: Counter[recordings.Key] = Counter()
        self._missed: dict[str, None] = {}
        self._tunnels: dict[str, bool] = {}  # whether any has carried a request

    def unrecorded(self) -> tuple[str, ...]:
        """A tunnel with no request in it was for something other than HTTP, or was not trusted."""
        silent = (clipped(line, MAX_URL) for line, used in self._tunnels.items() if not used)
        return tuple(dict.fromkeys((*self._missed, *silent)))[:MAX_UNRECORDED]

    def opens(self, origin: URL) -> bool:
        if self._is_ignored(origin):
            return False
        if len(self._tunnels) < 10 * MAX_UNRECORDED:
            self._tunnels.setdefault(_connect(origin), False)
        return True

    def context(self, origin: URL) -> ssl.SSLContext:
        return self._authority.context(origin.raw_host or "")

    def distrusted(self, origin: URL) -> None:
        self._miss(_connect(origin))

    def answer(self, method: str, url: URL, body: bytes) -> web.Response:
        if self._is_ignored(url):
            return web.Response(status=403, text="regraft: this host is out of reach\n")
        if _connect(url) in self._tunnels:
            self._tunnels[_connect(url)] = True
        for key in recordings.keys(method, str(url), body):
            if replies := self._recorded.get(key):
                reply = replies[min(self._replayed[key], len(replies) - 1)]
                self._replayed[key] += 1
                return web.Response(status=reply.status, headers=reply.headers, body=reply.body)
        self.miss(method, url)
        return web.Response(status=502, text="regraft: there is no recording of this request\n")

    def miss(self, method: str, url: URL) -> None:
        if not self._is_ignored(url):
            self._miss(f"{method} {url.with_user(None) if url.absolute else url}")

    def _is_ignored(self, url: URL) -> bool:
        return f".{url.raw_host}".lower().endswith(self._ignored)

    def _miss(self, line: str) -> None:
        if len(self._missed) < MAX_UNRECORDED:
            self._missed["".join(filter(str.isprintable, clipped(line, MAX_URL)))] = None


def _connect(url: URL) -> str:
    return f"CONNECT {url.raw_host}:{url.port}"
