"""An exchange is one request to something outside a workspace, with the response that it got."""

import json
import re
import shlex
from typing import Any, Literal, Self
from urllib.parse import urlsplit

from pydantic import Field, model_validator

from regraft import canonical
from regraft.files import File, Tree
from regraft.settings import Settings

MAX_EXCHANGES = 200  # of one case
# Their name among a task's recordings. No user's file has it, since the store is private.
FILE = ".regraft/exchanges.json"
LOCAL_HOSTS = ("localhost", "127.0.0.1")
_NAME = r"[A-Za-z0-9_][\w.-]{0,127}"
# For each kind, the patterns of `to` and `action`, the type of `sent`, and an example of `to`.
_FORMS: dict[str, tuple[str, str, type, str]] = {
    "http": (r"https?://\S+", r"[A-Z]+", str, "https://example.com/items"),
    "mcp": (r"[\w-]{1,128}", _NAME, dict, "tracker"),
    "program": (_NAME, "", list, "gh"),
    "tcp": (r"[\w.]+:\d+", "", str, "localhost:6379"),
    "websocket": (r"ws://[!-~]+", "", str, "ws://localhost:9222/events"),
}
_TYPES: dict[type, str] = {str: "a text", dict: "an object", list: "a list of texts"}


class Request(Settings):
    """What an agent asks of something outside its workspace."""

    kind: Literal["http", "mcp", "program", "tcp", "websocket"]
    to: str  # an address, an MCP server or a program
    action: str = ""  # the HTTP method, or the MCP tool
    sent: Any = ""  # the body or message, a tool's arguments, or a program's

    @model_validator(mode="after")
    def _fits_its_kind(self) -> Self:
        to, action, sent, example = _FORMS[self.kind]
        if re.match(r"\w+://[^/?#]*:[^/?#]*@", self.to):
            raise ValueError("leave the login out of `to`, since no request is matched by it")
        if not (re.fullmatch(to, self.to, re.ASCII) and self.service):
            raise ValueError(f"for the kind {self.kind}, `to` is like {example}")
        if self.kind == "http":
            self.service.encode("idna")  # raises a ValueError that says what is wrong with the host
        if not re.fullmatch(action, self.action, re.ASCII):
            raise ValueError("`action` is the method for http, the tool for mcp, and else left out")
        words = self.sent if isinstance(self.sent, list) else ()
        if not isinstance(self.sent, sent) or not all(isinstance(word, str) for word in words):
            raise ValueError(f"for the kind {self.kind}, `sent` is {_TYPES[sent]}")
        if self.kind in ("tcp", "websocket") and not self.port:
            raise ValueError(f"a {self.kind} service must be on localhost, at a port from 1024 up")
        is_local = self.kind == "http" and urlsplit(self.to).hostname in (*LOCAL_HOSTS, "::1")
        if is_local and not self.port:
            raise ValueError("a local address must be http://localhost, at a port from 1024 up")
        return self

    @property
    def service(self) -> str:
        """Who answers it: a server, a program, or a host with its port."""
        if self.kind in ("mcp", "program"):
            return self.to
        address = urlsplit(self.to if "//" in self.to else f"//{self.to}")
        host = "localhost" if address.hostname in LOCAL_HOSTS else address.hostname or ""
        return f"{host}:{address.port}" if host and address.port else host

    @property
    def port(self) -> int | None:
        """Its port, if a trial can listen there. Clients use no proxy for this machine."""
        host, _, port = self.service.partition(":")
        is_plain = host == "localhost" and port and not self.to.startswith("https:")
        return int(port) if is_plain and int(port) >= 1024 else None

    @property
    def need(self) -> str:
        """Its name in a case's `needs`."""
        return f"{self.kind}:{self.to}" if self.kind in ("mcp", "program") else self.to

    @property
    def asked(self) -> dict[str, Any]:
        """The request alone, as JSON."""
        return self.model_dump(include=set(Request.model_fields))

    def __str__(self) -> str:
        if self.kind == "program":
            return shlex.join([self.to, *self.sent])
        parts = (self.action, self.to) if self.kind == "http" else (self.to, self.action)
        return " ".join(filter(None, (*parts, canonical.as_text(self.sent).strip())))


class Exchange(Request):
    """A request with its whole response."""

    response: str | None = None  # without one, the tool is offered but the request is unrecorded
    status: int | None = Field(default=None, ge=200, le=599)  # of HTTP, if it is known
    headers: dict[str, str] = Field(default_factory=dict)
    needed: bool = False  # the case is skipped where this cannot be served

    @model_validator(mode="after")
    def _can_be_sent(self) -> Self:
        try:
            json.dumps(self.model_dump(), ensure_ascii=False, allow_nan=False).encode()
        except ValueError:
            raise ValueError("it has a character or a number that cannot be sent") from None
        return self


class Rewording(Settings):
    """A request in other words, and the place of the exchange that answers it."""

    request: Request
    same_as: int = Field(ge=0)


class Matcher(Settings):
    """Python code that says which recorded request, if any, a request in other words means."""

    code: str = Field(max_length=20_000)
    examples: tuple[Rewording, ...] = Field(min_length=1, max_length=50)


class Served(Settings):
    """All that stands in for the outside in one case's trials, besides the project's HAR files."""

    exchanges: tuple[Exchange, ...] = Field(default=(), max_length=MAX_EXCHANGES)
    matcher: Matcher | None = None

    @model_validator(mode="after")
    def _examples_have_responses(self) -> Self:
        answered = {at for at, one in enumerate(self.exchanges) if one.response is not None}
        for example in self.matcher.examples if self.matcher else ():
            if example.same_as not in answered:
                raise ValueError(
                    f"an example of the matcher is `same_as` {example.same_as}, but no exchange"
                    " with a response has that place, counting from 0"
                )
        return self

    def names(self, kind: str) -> list[str]:
        """Returns the MCP servers, or the programs."""
        return list(dict.fromkeys(one.to for one in self.exchanges if one.kind == kind))

    def only(self, places: list[int]) -> "Served":
        """Returns the exchanges at these places, with the matcher if it has an example of one."""
        examples = [
            one.model_copy(update={"same_as": places.index(one.same_as)})
            for one in (self.matcher.examples if self.matcher else ())
            if one.same_as in places
        ]
        kept = tuple(self.exchanges[at] for at in places)
        if not (self.matcher and examples):
            return Served(exchanges=kept)
        return Served(exchanges=kept, matcher=Matcher(code=self.matcher.code, examples=examples))

    def added_to(self, recordings: Tree) -> Tree:
        return {**recordings, FILE: File(self.model_dump_json(exclude_defaults=True).encode())}

    @staticmethod
    def among(recordings: Tree) -> "Served":
        return Served.model_validate_json(recordings[FILE].data) if FILE in recordings else Served()
