"""Recording HTTP, and the proxy that replays it."""

import base64
import gzip
import json
import socket
import ssl
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import quote, quote_plus

import httpx2
import pytest
from hypothesis import given
from hypothesis import strategies as st

from regraft.errors import Fault, InputError
from regraft.files import File
from regraft.models.profile import ModelProfile
from regraft.models.relay.recorder import MAX_BODY_BYTES, record
from regraft.models.relay.recordings import key, recorded_urls
from tests.support.command import answer
from tests.support.sessions import gateway_in, serving

SECRET = "ghp_" + "a1B2" * 9
PAGES = {
    "/page": (200, {"content-type": "text/plain", "set-cookie": "id=1"}, f"é {SECRET}".encode()),
    "/old": (200, {"content-type": "text/html; charset=latin-1"}, b"caf\xe9"),
    "/packed": (200, {"content-encoding": "gzip"}, gzip.compress(b"\x89PNG\xff")),
    "/bomb": (200, {"content-encoding": "gzip"}, gzip.compress(bytes(MAX_BODY_BYTES + 1), 1)),
    "/moved": (302, {"location": "/page"}, b""),
    "/away": (302, {"location": "https://elsewhere.invalid/x"}, b""),
    "/loop": (302, {"location": "/loop"}, b""),
    "/busy": (503, {}, b""),
}


class Site(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.asked.append(self.path)
        status, headers, body = PAGES[self.path.partition("?")[0]]
        self.send_response(status)
        for pair in headers.items():
            self.send_header(*pair)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.fixture
def site():
    with ThreadingHTTPServer(("127.0.0.1", 0), Site) as server:
        server.asked, server.url = [], f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


@contextmanager
def replaying(folder, data, trusting=True, **terms):
    terms |= {"max_calls": 0, "recordings": {"web.har": File(data)}}
    with (
        gateway_in(folder) as (gateway, _),
        serving(gateway, ModelProfile(name="m"), **terms) as (session, direct),
    ):
        trust = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        trust.verify_flags |= ssl.VERIFY_X509_STRICT
        if trusting:
            trust.load_verify_locations(cadata=session.certificate.decode())
        with httpx2.Client(proxy=str(direct.base_url), verify=trust, timeout=30) as http:
            yield session, http, direct.base_url.port


def entry(url, text="", status=200, method="GET", sent=None, **content):
    request = {"method": method, "url": url, **({"postData": {"text": sent}} if sent else {})}
    return {
        "request": request,
        "response": {"status": status, "content": {"text": text, **content}},
    }


def har(*entries):
    return json.dumps({"log": {"version": "1.2", "entries": entries}}).encode()


def test_what_is_recorded_is_replayed_and_nothing_is_fetched(tmp_path, site):
    file = tmp_path / "web.har"
    file.write_bytes(har(entry(f"{site.url}/old", "stale"), entry("https://a.invalid/", "kept")))
    paths = ("/moved", "/old", f"/packed?token={SECRET}", "/away")
    done = answer("record", *(site.url + path for path in paths), "--output", file)["recorded"]
    assert [one["redacted"] for one in done] == [False, True, False, False, False]
    assert done[-1]["leads_to"] == "https://elsewhere.invalid/x"
    assert SECRET not in file.read_text()
    assert "id=1" not in file.read_text()
    site.asked.clear()
    with replaying(tmp_path / "store", file.read_bytes()) as (session, http, _):
        bodies = [http.get(site.url + path, follow_redirects=True).content for path in paths[:3]]
        assert http.get("https://a.invalid").text == "kept"
        assert http.get(f"{site.url}/busy").status_code == 502
    assert bodies == ["é [REDACTED]".encode(), b"caf\xe9", b"\x89PNG\xff"]
    assert (site.asked, session.report.unrecorded) == ([], (f"GET {site.url}/busy",))


@pytest.mark.parametrize(
    ("url", "kind", "why"),
    [
        ("{}/bomb", InputError, "larger than 16 MiB"),
        ("{}/loop", InputError, "redirects more than"),
        ("{}/busy", Fault, "HTTP 503"),
        ("page.invalid/x", InputError, "is not a URL"),
        ("file:///notes.txt", InputError, "is not a URL"),
        ("http://me:word@page.invalid/", InputError, "holds a login"),
    ],
)
def test_what_cannot_be_recorded_is_named(site, url, kind, why):
    with pytest.raises(kind, match=why):
        record("web.har", None, [url.format(site.url)])


def test_https_is_matched_by_method_url_and_body(tmp_path):
    api = "https://api.invalid/v1/messages"
    data = har(
        entry(f"{api}?b=2&a=x%20y", "query"),
        entry(api, "first", method="POST", sent='{"a": 1, "b": 2}'),
        entry(api, "later", 201, method="POST", sent='{"a": 1, "b": 2}'),
        entry("https://api.invalid/raw", base64.b64encode(b"\xff").decode(), encoding="base64"),
    )
    with replaying(tmp_path, data, ignored_hosts=("Stats.invalid",)) as (session, http, _):
        assert http.get("https://API.invalid:443/v1/messages?a=x+y&b=2").text == "query"
        posted = [http.post(api, json={"b": 2, "a": 1}) for _ in range(3)]
        assert http.get("https://api.invalid/raw").content == b"\xff"
        missed = [
            http.post(api, json={"a": 2}),
            http.delete("https://api.invalid/raw"),
            http.get("http://api.invalid/raw"),
            http.get(f"https://other.invalid:8443/?key={SECRET}"),
        ]
        assert http.get("http://eu.stats.invalid/").status_code == 403
        with pytest.raises(httpx2.ProxyError, match="403"):
            http.get("https://stats.invalid/")
    assert [(r.status_code, r.text) for r in posted] == [(200, "first"), *[(201, "later")] * 2]
    assert [reply.status_code for reply in missed] == [502] * 4
    assert session.report.unrecorded == (
        f"POST {api}",
        "DELETE https://api.invalid/raw",
        "GET http://api.invalid/raw",
        "GET https://other.invalid:8443/?key=[REDACTED]",
    )
    assert (session.report.out_of_calls, session.report.stopped_by) == (False, None)


@pytest.mark.parametrize(("text", "sent"), [("é", b"\xe9"), ("€", "€".encode())])
def test_text_is_sent_in_the_charset_that_its_header_names(tmp_path, text, sent):
    page = entry("http://a.invalid/", text, mimeType="text/html")
    page["response"]["headers"] = [{"name": "Content-Type", "value": "text/html; charset=latin-1"}]
    with replaying(tmp_path, har(page)) as (_, http, _):
        reply = http.get("http://a.invalid/")
    assert (reply.text, reply.content) == (text, sent)


def test_a_tunnel_that_cannot_be_read_is_still_a_dependency(tmp_path):
    def tunnel(target, sent):
        with socket.create_connection(("127.0.0.1", port), 30) as peer:
            peer.sendall(f"CONNECT {target} HTTP/1.1\r\n\r\n".encode())
            assert peer.recv(99).startswith(b"HTTP/1.1 200")
            peer.sendall(sent)
            return peer.makefile("rb").read()

    data = har(entry("https://a.invalid/"), entry("http://plain.invalid/", "in the clear"))
    get = b"GET / HTTP/1.1\r\nHost: h\r\nConnection: close\r\n\r\n"
    with replaying(tmp_path, data, trusting=False) as (session, http, port):
        with pytest.raises(httpx2.ConnectError):
            http.get("https://a.invalid/")
        tunnel("git.invalid:22", b"SSH-2.0-client\r\n")
        assert tunnel("plain.invalid:80", get).endswith(b"in the clear")
        assert b"200 OK" in tunnel(f"127.0.0.1:{port}", get)
    assert set(session.report.unrecorded) == {"CONNECT a.invalid:443", "CONNECT git.invalid:22"}
    assert session.report.stopped_by is None


def test_a_fault_while_the_owner_is_asked_about_a_host_ends_the_session(tmp_path):
    def may_reach(host):
        raise Fault("the store is full")

    with (
        gateway_in(tmp_path) as (gateway, _),
        serving(gateway, ModelProfile(name="m"), max_calls=0, may_reach=may_reach) as (
            session,
            http,
        ),
        socket.create_connection(("127.0.0.1", http.base_url.port), 10) as peer,
    ):
        peer.sendall(f"CONNECT 127.0.0.1:{http.base_url.port} HTTP/1.1\r\n\r\n".encode())
        assert peer.recv(99) == b""
    assert str(session.report.stopped_by) == "the store is full"


def test_the_list_of_misses_is_bounded(tmp_path):
    with replaying(tmp_path, har()) as (session, http, _):
        for number in range(60):
            http.get(f"http://a.invalid/{number}/{'x' * 9000}")
    assert len(session.report.unrecorded) == 50
    assert max(map(len, session.report.unrecorded)) < 600


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_browsers_file_gives_only_the_replies_that_it_holds_whole(encoding):
    data = har(
        entry("https://a.invalid/whole", "text", size=4),
        entry("https://a.invalid/empty", None, 204),
        entry("https://a.invalid/blocked", status=0),
        entry("https://a.invalid/cached", status=304),
        entry("https://a.invalid/left-out", None, size=9),
        entry("data:text/plain,x"),
    )
    tree = {"web.har": File(data.decode().encode(encoding))}
    assert recorded_urls(tree) == {"https://a.invalid/whole", "https://a.invalid/empty"}


@pytest.mark.parametrize(
    ("data", "why"),
    [
        (har(entry("https://a.invalid/"))[:-9], "is not JSON"),
        (b"[" * 100_000, "is not JSON"),
        (b"[]", "the top level: should be an object"),
        (har({"request": {}}), r"log\.entries\.0\.request\.method: Field required"),
        (har(entry("https://a.invalid/", "?!", encoding="base64")), r"log\.entries\.0"),
        (har(entry("https://a.invalid:port/")), r"log\.entries\.0"),
    ],
    ids=range(6),
)
def test_a_bad_file_is_named_and_not_added_to(data, why):
    with pytest.raises(InputError, match=f"web.har: {why}"):
        recorded_urls({"web.har": File(data)})
    with pytest.raises(InputError, match=why):
        record("web.har", data, [])


TEXTS = st.text("aA/?&=+%2 #é😀", max_size=3)


@given(TEXTS, TEXTS)
def test_spellings_of_one_url_match_and_different_urls_do_not(one, other):
    def escaped(text):
        return "".join(f"%{byte:02x}" for byte in text.encode())

    plain = key("GET", f"https://a.invalid/{quote(one, safe='')}?q={quote_plus(one)}", b"")
    spelt = key("get", f"https://A.invalid:443/{escaped(other)}?q={escaped(other)}#end", b"")
    assert (plain == spelt) == (one == other)
    assert plain == key("GET", f"https://a.invalid/{escaped(one)}?q={escaped(one)}", b"")
