"""A session is one trial's or turn's use of the gateway: what it may do, and what it did."""

import socket
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol, get_args

from regraft.errors import RegraftError
from regraft.files import Tree
from regraft.models.profile import Kind, ModelProfile, split_name
from regraft.trajectory import Trajectory

Wire = Literal["chat", "responses", "messages"]
"""The API in which an agent asks: OpenAI's Chat Completions or Responses, or Anthropic's."""

EVERY_WIRE: tuple[Wire, ...] = get_args(Wire)
_SPOKEN: dict[Kind, tuple[Wire, ...]] = {
    "openai": ("chat", "responses"),
    "anthropic": ("chat", "messages"),
    "embedded": ("chat",),
}


@dataclass(frozen=True)
class Terms:
    max_calls: int = 50  # 0 needs no key and no provider, and shows what an agent would send
    watched: tuple[str, ...] = ()  # single lines to look for in the text of every request
    recordings: Tree = field(default_factory=dict)  # HAR files, as `regraft record` writes
    ignored_hosts: tuple[str, ...] = ()  # refused with their subdomains, and never `unrecorded`
    # For an agent in use, not under trial: whether its proxy may really reach a host. It may block.
    may_reach: Callable[[str], bool] | None = None
    # Rewrites each request before the provider or the transcript sees it. It may block.
    screen: Callable[[dict[str, Any]], dict[str, Any]] | None = None


@dataclass(frozen=True)
class Report:
    trajectory: Trajectory  # redacted and bounded
    calls: int  # that the provider may have charged for
    model_usd: float | None
    tokens: int | None
    request_bytes: int
    rejected: int  # requests that the provider found fault with
    seen: frozenset[str]  # which of `watched` a request held
    unrecorded: tuple[str, ...]  # such as "GET https://host/path"; redacted and bounded
    out_of_calls: bool  # it asked for more than `max_calls`, which is the version's own failure
    stopped_by: RegraftError | None  # what ended it, if that was not the version's doing


class Session(Protocol):
    def serve(self, listening: socket.socket) -> None:
        """Answer on this socket until the session ends, and then close it. Returns at once."""

    def answer(self, connection: socket.socket) -> None:
        """The same for one connection."""

    @property
    def certificate(self) -> bytes:
        """The PEM that clients must trust for HTTPS through the proxy."""

    @property
    def report(self) -> Report:
        """There is one only after the session has ended."""


def wires(profile: ModelProfile) -> tuple[Wire, ...]:
    """What its provider can be asked in. The gateway does not translate between them."""
    kind, _ = split_name(profile)
    return EVERY_WIRE if profile.base_url else _SPOKEN.get(kind, EVERY_WIRE)
