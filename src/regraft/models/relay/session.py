"""The public types of a session, which is one trial's or one turn's use of the gateway."""

import socket
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

from regraft.errors import RegraftError
from regraft.files import Tree
from regraft.logs.exchanges import Request
from regraft.trajectory import Step, Trajectory


@dataclass(frozen=True)
class Terms:
    """What a session may do, and what to look for in its requests."""

    max_calls: int = 50  # 0 needs no key and no provider, and shows what an agent would send
    watched: tuple[str, ...] = ()  # single lines to look for in the text of every request
    recordings: Tree = field(default_factory=dict)  # HAR files, as `regraft record` writes
    ignored_hosts: tuple[str, ...] = ()  # refused with their subdomains, and never `unrecorded`
    # For an agent in real use, not in a trial: whether it may connect to a host. It may block.
    may_reach: Callable[[str], bool] | None = None
    # Rewrites each request before the provider or the transcript sees it. It may block.
    screen: Callable[[dict[str, Any]], dict[str, Any]] | None = None
    # Given the steps so far, whether they are enough. No further call is then made.
    until: Callable[[Sequence[Step]], bool] | None = None
    # Given a request that is not among the exchanges in `recordings`, the place of the one that it
    # means. It may block.
    match: Callable[[Request], int | None] | None = None


@dataclass(frozen=True)
class Report:
    """What a session did, and how it ended."""

    trajectory: Trajectory  # redacted and bounded
    calls: int  # that the provider may have charged for
    model_usd: float | None
    tokens: int | None
    request_bytes: int
    rejected: int  # requests that the provider rejected
    seen: frozenset[str]  # which of `watched` a request held
    unrecorded: tuple[str, ...]  # such as "GET https://host/path"; redacted and bounded
    out_of_calls: bool  # it asked for more than `max_calls`, which is the version's own failure
    stopped_by: RegraftError | None  # what ended it, if that was not the version's doing
    # Those of `unrecorded` that came before the model's last reply, which they may have changed.
    unrecorded_earlier: tuple[str, ...] = ()


class Session(Protocol):
    """An open session, which answers an agent on the sockets that it is given."""

    def serve(self, listening: socket.socket) -> None:
        """Answers on this socket until the session ends, and then closes it. Returns at once."""

    def answer(self, connection: socket.socket) -> None:
        """Like `serve`, but for one connection that is already accepted."""

    @property
    def certificate(self) -> bytes:
        """The PEM that clients must trust for HTTPS through the proxy."""

    @property
    def report(self) -> Report:
        """The session's report, which exists only after the session has ended."""
