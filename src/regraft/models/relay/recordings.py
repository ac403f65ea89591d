"""Reads recorded HTTP from HAR 1.2 files, and decides which recording a request matches."""

import base64
import json
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from email.message import Message
from functools import lru_cache
from typing import Any, Literal
from urllib.parse import parse_qsl, unquote, urlencode, urlsplit

from pydantic import BaseModel, Field, ValidationError

from regraft.errors import InputError
from regraft.files import File, Tree
from regraft.logs import exchanges
from regraft.redaction import Redactor, redact

MAX_FILE_BYTES = 64 * 2**20
REMEDY = "give a HAR file, as `regraft record` writes"

# Other headers describe the original connection, or hold a login.
KEPT_HEADERS = re.compile(
    r"content-(type|language|disposition|range)|location|link|etag|last-modified|retry-after"
    r"|(?!.*(auth|token|key|secret|session|cookie|csrf|xsrf))x-[\w-]+",
    re.I | re.A,
)
_PORTS = {"http": 80, "https": 443}

Key = tuple[str, str, bytes]


@dataclass(frozen=True, slots=True)
class Recorded:
    """A recorded response."""

    url: str
    status: int
    headers: tuple[tuple[str, str], ...]
    body: bytes


class _Pair(BaseModel):
    name: str
    value: str = ""


class _Posted(BaseModel):
    text: str = ""
    params: list[_Pair] = []


class _Request(BaseModel):
    method: str = Field(pattern=r"^[A-Za-z_-]+$")
    url: str
    posted: _Posted | None = Field(None, alias="postData")


class _Content(BaseModel):
    size: int = 0
    mime_type: str = Field("", alias="mimeType")
    text: str | None = None
    encoding: Literal["base64", ""] | None = None


class _Response(BaseModel):
    status: int = Field(le=999)
    headers: list[_Pair] = []
    content: _Content


class _Entry(BaseModel):
    request: _Request
    response: _Response


class _Log(BaseModel):
    entries: list[_Entry]


class _Har(BaseModel):
    log: _Log


def recorded_urls(tree: Tree) -> set[str]:
    """Returns the URLs that the files record. Raises InputError if one cannot be replayed."""
    return {reply.url for replies in load(tree).values() for reply in replies}


def redacted(tree: Tree) -> Tree:
    """Returns the files with only what replay needs, and without secrets.

    A browser's export holds logins and cookies.
    """
    return {name: File(_redacted_file(name, file.data)) for name, file in tree.items()}


def _redacted_file(name: str, data: bytes) -> bytes:
    read(name, data)
    log, clean = _Har.model_validate(parse(name, data)).log, Redactor().text
    entries = list(filter(_is_replayable, log.entries))
    for entry in entries:
        request, response = entry.request, entry.response
        request.url = clean(request.url)
        if posted := request.posted:
            posted.text, posted.params = clean(_posted_text(posted)), []
        response.headers = [
            _Pair(name=pair.name, value=clean(pair.value))
            for pair in response.headers
            if KEPT_HEADERS.fullmatch(pair.name)
        ]
        content = response.content
        if content.encoding:
            body = _body(content, "")[1]
            content.text = base64.b64encode(_redacted_bytes(body, clean)).decode()
        elif content.text:
            content.text = clean(content.text)
    return json.dumps(_Har(log=_Log(entries=entries)).model_dump(by_alias=True)).encode()


def _redacted_bytes(data: bytes, clean: Callable[[str], str] = redact) -> bytes:
    with suppress(UnicodeDecodeError):
        return clean(data.decode()).encode()
    return data


def _posted_text(posted: _Posted) -> str:
    return posted.text or urlencode([(pair.name, pair.value) for pair in posted.params])


def load(tree: Tree) -> dict[Key, list[Recorded]]:
    """Returns each request's replies, ordered by file name and then by entry."""
    found: dict[Key, list[Recorded]] = {}
    for name in sorted(tree.keys() - {exchanges.FILE}):
        for asked, reply in read(name, tree[name].data):
            found.setdefault(asked, []).append(reply)
    return found


def keys(method: str, url: str, body: bytes) -> Iterator[Key]:
    """Yields the keys that a request may be recorded under: as it is, and redacted."""
    with suppress(ValueError):
        yield key(method, url, body)
        yield key(method, redact(url), _redacted_bytes(body))


def key(method: str, url: str, body: bytes) -> Key:
    """Returns a key that ignores how clients spell a request.

    That covers escapes, default ports, and the order of query names and JSON keys.
    """
    parts = urlsplit(url)
    if parts.scheme not in _PORTS or not parts.hostname:
        raise ValueError("its URL is not one of HTTP")
    host = parts.hostname.encode("idna").decode()
    path = [unquote(part, "latin-1") for part in _as_bytes(parts.path or "/").split("/")]
    query = parse_qsl(_as_bytes(parts.query), keep_blank_values=True, encoding="latin-1")
    query.sort(key=lambda pair: pair[0])
    with suppress(ValueError, RecursionError):
        body = json.dumps(json.loads(body), sort_keys=True).encode()
    place = (parts.scheme, host, parts.port or _PORTS[parts.scheme], path, query)
    return method.upper(), repr(place), body


def charset(mime_type: str) -> str:
    header = Message()
    header["content-type"] = mime_type
    return header.get_content_charset("utf-8")


def parse(name: str, data: bytes) -> Any:
    if len(data) > MAX_FILE_BYTES:
        raise InputError(f"{name}: larger than {MAX_FILE_BYTES >> 20} MiB; split it into several")
    try:
        return json.loads(data)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{name}: is not JSON ({error}); {REMEDY}") from None


@lru_cache(256)  # every trial of a run brings the same files
def read(name: str, data: bytes) -> list[tuple[Key, Recorded]]:
    try:
        entries = _Har.model_validate(parse(name, data)).log.entries
    except ValidationError as error:
        first = error.errors()[0]
        where = ".".join(map(str, first["loc"])) or "the top level"
        problem = "should be an object" if first["type"] == "model_type" else first["msg"]
        raise InputError(f"{name}: {where}: {problem}; {REMEDY}") from None
    found = []
    for place, entry in enumerate(entries):
        try:
            if _is_replayable(entry):
                found.append(_recorded(entry.request, entry.response))
        except ValueError as error:
            raise InputError(f"{name}: log.entries.{place}: {error}; record it again") from None
    return found


def _is_replayable(entry: _Entry) -> bool:
    """Returns whether the entry can be replayed.

    Browsers also list what they blocked or took from a cache, and may leave a body out.
    """
    status, content = entry.response.status, entry.response.content
    has_body = content.text is not None or content.size <= 0 or status // 100 == 3
    is_http = entry.request.url.lower().startswith(("http:", "https:"))
    return is_http and status >= 200 and status != 304 and has_body


def _recorded(request: _Request, response: _Response) -> tuple[Key, Recorded]:
    posted, content = request.posted or _Posted(), response.content
    headers = [(pair.name.lower(), pair.value) for pair in response.headers]
    kind, body = _body(content, dict(headers).get("content-type", content.mime_type))
    headers = [pair for pair in headers if pair[0] != "content-type"]
    headers += [("content-type", kind)] if kind else []
    kept = tuple(
        pair for pair in headers if KEPT_HEADERS.fullmatch(pair[0]) and pair[1].isprintable()
    )
    asked = key(request.method, request.url, _posted_text(posted).encode())
    return asked, Recorded(request.url, response.status, kept, body)


def _body(content: _Content, kind: str) -> tuple[str, bytes]:
    text = content.text or ""
    if content.encoding:
        return kind, base64.b64decode("".join(text.split()), validate=True)
    with suppress(ValueError, LookupError):
        return kind, text.encode(charset(kind))
    # HAR holds the text as a browser read it, which may not be as its label says.
    return f"{kind.partition(';')[0]}; charset=utf-8", text.encode(errors="replace")


def _as_bytes(text: str) -> str:
    """Returns one character for each byte, so that escapes which are not UTF-8 stay distinct."""
    return text.encode(errors="surrogateescape").decode("latin-1")
