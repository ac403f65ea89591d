"""What the two wire formats share: how to connect, and how to read a reply."""

import re
import time
from contextlib import AbstractContextManager
from functools import partial
from types import ModuleType
from typing import Any, TypeVar
from urllib.parse import urlsplit

import httpx2
from pydantic import BaseModel, ValidationError

from regraft.errors import Outage
from regraft.models import echoes, failures, reasoning
from regraft.models.endpoint import Endpoint
from regraft.models.messages import Ending, Reply, Request, Usage

Shape = TypeVar("Shape", bound=BaseModel)

# The clients fall back on the user's own key unless they are given one. This is never sent.
NO_KEY = "none"

_MAX_REPLY_BYTES = 64 * 2**20
_CONNECT_SECONDS = 10
# The clients read their own x-stainless headers back, to know how to handle the response.
_PLAIN_HEADERS = re.compile(r"host|accept.*|content-.*|user-agent|anthropic-version|x-stainless-.*")


class Block(BaseModel):
    type: str
    text: str = ""


def timeout(seconds: float) -> httpx2.Timeout:
    return httpx2.Timeout(seconds, connect=min(seconds, _CONNECT_SECONDS))


def http_options(endpoint: Endpoint) -> dict[str, Any]:
    # A redirect would take the user's source to a server they never named.
    options: dict[str, Any] = {"follow_redirects": False}
    if endpoint.base_url:
        options["event_hooks"] = {"request": [partial(_send_only_named_key, endpoint.key)]}
        if bypasses_proxy(endpoint.base_url):
            options["trust_env"] = False
    return options


def bypasses_proxy(url: str) -> bool:
    """A server on loopback does, since a proxy's loopback is not ours."""
    parts = urlsplit(url)
    return parts.scheme == "http" and parts.hostname in ("localhost", "127.0.0.1", "::1")


def check_size(endpoint: Endpoint, size: int) -> None:
    if size > _MAX_REPLY_BYTES:
        raise Outage(f"{endpoint} sent a reply of over {_MAX_REPLY_BYTES // 2**20} MiB.")


def _send_only_named_key(key: str | None, request: httpx2.Request) -> None:
    """The clients add account ids and headers from the environment, meant for their own hosts."""
    for name in list(request.headers):
        if not _PLAIN_HEADERS.fullmatch(name):
            del request.headers[name]
    if key:
        request.headers["authorization"] = f"Bearer {key}"


def exchange(
    sdk: ModuleType,
    call: AbstractContextManager[Any],
    endpoint: Endpoint,
    seconds: float,
    shape: type[Shape],
) -> Shape:
    """Make a `call` of the openai or anthropic package, whose errors have the same names.

    They check neither a reply's shape nor its total time, only the gaps within it.
    """
    body, deadline = bytearray(), time.monotonic() + seconds
    try:
        with call as response:
            for chunk in response.iter_bytes():
                body += chunk
                if time.monotonic() > deadline:
                    raise httpx2.ReadTimeout("the reply is still arriving")
                check_size(endpoint, len(body))
    except sdk.APIStatusError as error:
        raise failures.from_status(endpoint, error.response) from None
    except sdk.APIConnectionError as error:
        raise failures.from_transport(endpoint, error.__cause__ or error) from None
    except httpx2.RequestError as error:
        raise failures.from_transport(endpoint, error) from None
    try:
        return shape.model_validate_json(body)
    except ValidationError:
        failures.check_credit(endpoint, body.decode(errors="replace"))
        raise failures.from_invalid_reply(endpoint, bytes(body)) from None


def reply(
    endpoint: Endpoint,
    request: Request,
    content: str | list[Block] | None,
    ending: Ending,
    usage: Usage | None,
) -> Reply:
    """Leave out the reasoning, which must never be taken for an answer or a proposal."""
    if isinstance(content, list):
        content = "".join(block.text for block in content if block.type == "text")
    asked = "\n".join(message.text for message in request.messages)
    text, finished = reasoning.answer_of(echoes.masked(endpoint.key, content or ""), asked)
    return Reply(text, "cut_off" if ending == "complete" and not finished else ending, usage)
