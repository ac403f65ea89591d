"""Answers a trial's requests from its case's exchanges, and acts as their MCP servers.

Every response comes from here, outside the sandbox. A matcher can only choose among them.
"""

import asyncio
import json
from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from typing import Any

from aiohttp import web

from regraft import canonical
from regraft.logs.exchanges import Exchange, Request, Served
from regraft.logs.lines import as_json, as_record
from regraft.models.relay import recordings
from regraft.models.relay.session import Terms
from regraft.redaction import redact, redact_value

UNRECORDED = "regraft: there is no recording of this request\n"
MAX_MATCHES = 50  # runs of the matcher in one session
_TYPES = {str: "string", bool: "boolean", int: "number", float: "number"}
_TYPES |= {list: "array", dict: "object"}


def key(request: Request) -> Hashable:
    """Returns a key that ignores how clients spell a request."""
    to = request.to.replace("127.0.0.1", "localhost", 1) if request.port else request.to
    if request.kind == "http":
        return recordings.key(request.action, to, request.sent.encode(errors="replace"))
    sent = request.sent.rstrip() if isinstance(request.sent, str) else request.sent
    return request.kind, to.rstrip("/"), request.action, json.dumps(sent, sort_keys=True)


def choices(request: Request, exchanges: Sequence[Exchange]) -> list[int]:
    """Returns the places of the exchanges among which a matcher may choose for this request."""
    wanted = (request.kind, request.service, request.action)
    return [
        at
        for at, one in enumerate(exchanges)
        if one.response is not None and (one.kind, one.service, one.action) == wanted
    ]


class StandIns:
    """One session's exchanges. Several responses to one request are served in order."""

    def __init__(self, terms: Terms, miss: Callable[[str], None]) -> None:
        self._exchanges = Served.among(terms.recordings).exchanges
        self._match, self._miss = terms.match, miss
        self._recorded: dict[Hashable, list[Exchange]] = {}
        for one in self._exchanges:
            if one.response is not None:
                self._recorded.setdefault(key(one), []).append(one)
        self._served: Counter[Hashable] = Counter()
        self._meant: dict[Hashable, Hashable] = {}

    async def find(self, request: Request, *, is_probe: bool = False) -> Exchange | None:
        asked = key(request)
        if asked not in self._recorded:
            masked = {"to": redact(request.to), "sent": redact_value(request.sent)}
            asked = key(request := request.model_copy(update=masked))
        if asked not in self._recorded:
            asked = await self._reworded(request, asked)
        if not (found := self._recorded.get(asked)):
            return None
        served = self._served[asked]
        self._served[asked] += not is_probe
        return found[min(served, len(found) - 1)]

    async def _reworded(self, request: Request, asked: Hashable) -> Hashable:
        """Returns the key of the recorded request that the matcher takes this one for."""
        is_new = asked not in self._meant and len(self._meant) < MAX_MATCHES
        if self._match and is_new and (allowed := choices(request, self._exchanges)):
            at = await asyncio.to_thread(self._match, request)
            self._meant[asked] = key(self._exchanges[at]) if at in allowed else None
        return self._meant.get(asked)

    async def answer_script(self, body: bytes) -> web.Response:
        """Answers the script that stands in for programs and local services in the sandbox."""
        given = as_record(as_json(body.decode(errors="replace")))
        try:
            request = Request.model_validate(given.get("request"))
            if not any(one.service == request.service for one in self._exchanges):
                raise ValueError("nothing stands in for it")
            found = await self._find_or_miss(request, is_probe=given.get("probe") is True)
        except ValueError:
            found = None
        if not found:
            return web.json_response({"body": UNRECORDED, "status": 502, "failed": True})
        headers = dict(http_headers(found))
        told = {"body": found.response, "status": found.status or 200, "headers": headers}
        return web.json_response(told)

    async def answer_mcp(self, server: str, body: bytes) -> web.Response:
        """Answers one message of MCP's streamable HTTP transport."""
        own = [one for one in self._exchanges if (one.kind, one.to) == ("mcp", server)]
        message = as_record(as_json(body.decode(errors="replace")))
        if not (own and message):
            return web.Response(status=400 if own else 404)
        if "id" not in message or "method" not in message:
            return web.Response(status=202)
        given, reply = as_record(message.get("params")), dict[str, Any]()
        match message["method"]:
            case "initialize":
                reply["result"] = {
                    "protocolVersion": given.get("protocolVersion"),
                    "capabilities": {"tools": {}},
                    "serverInfo": {"name": server, "version": "1"},
                }
            case "ping":
                reply["result"] = {}
            case "tools/list":
                reply["result"] = {"tools": _tools(own)}
            case "tools/call":
                found, sent = None, given.get("arguments") or {}
                with suppress(ValueError):
                    request = Request(kind="mcp", to=server, action=given.get("name"), sent=sent)
                    found = await self._find_or_miss(request)
                text = found.response if found else UNRECORDED
                reply["result"] = {
                    "content": [{"type": "text", "text": text}],
                    "isError": not found,
                }
            case _:
                reply["error"] = {"code": -32601, "message": "Method not found"}
        return web.json_response({"jsonrpc": "2.0", "id": message["id"], **reply})

    async def _find_or_miss(self, request: Request, *, is_probe: bool = False) -> Exchange | None:
        if not (found := await self.find(request, is_probe=is_probe)):
            # The last word is all that a gate shows of a sealed case's request.
            self._miss(f"`{canonical.encodable(str(request))}` to {request.service}")
        return found


def http_headers(exchange: Exchange) -> list[tuple[str, str]]:
    """Returns the logged headers, with a guess at the body's type if they have none."""
    is_json = isinstance(as_json(exchange.response), dict | list)
    is_html = (exchange.response or "").lstrip().lower().startswith(("<!doctype html", "<html"))
    kind = "application/json" if is_json else "text/html" if is_html else "text/plain"
    headers = {name.lower(): value for name, value in exchange.headers.items()}
    # The log holds the body as text, whatever its encoding was.
    headers["content-type"] = (
        f"{headers.get('content-type', kind).partition(';')[0]}; charset=utf-8"
    )
    return [
        (name, value)
        for name, value in headers.items()
        if recordings.KEPT_HEADERS.fullmatch(name) and value.isprintable()
    ]


def _tools(exchanges: Sequence[Exchange]) -> list[dict[str, Any]]:
    """Describes the tools by the arguments that they were given, since a log has no schemas."""
    tools: dict[str, dict[str, Any]] = {}
    for one in exchanges:
        tools.setdefault(one.action, {}).update({n: _schema(v) for n, v in one.sent.items()})
    return [
        {"name": name, "description": name, "inputSchema": {"type": "object", "properties": given}}
        for name, given in tools.items()
    ]


def _schema(value: Any) -> dict[str, Any]:
    schema: dict[str, Any] = {"type": _TYPES.get(type(value), "null")}
    if isinstance(value, list):
        schema["items"] = _schema(value[0] if value else "")
    return schema
