"""Resolves a model profile into the server to call and the key to use."""

import os
import re
from dataclasses import dataclass, field
from urllib.parse import urlsplit

from regraft.errors import InputError
from regraft.models.profile import Kind, ModelProfile, split_name


class NoService(InputError):
    """The model has no key or no server. A caller may catch this to suggest another model."""


@dataclass(frozen=True, slots=True)
class Endpoint:
    """A model's server and key."""

    kind: Kind
    model: str
    base_url: str | None  # None for the provider's own service
    key: str | None = field(repr=False)
    key_variable: str | None = None

    def __str__(self) -> str:
        return f"{self.model} at {self.base_url or self.kind}"

    @property
    def chat_limit_field(self) -> str:
        """The name of the limit on output in a Chat Completions request.

        OpenAI's reasoning models reject the older name, and many servers ignore the newer.
        """
        return "max_completion_tokens" if self.kind == "openai" else "max_tokens"


def resolve(profile: ModelProfile) -> Endpoint:
    """Returns the profile's endpoint.

    Raises InputError for any problem that shows without a call.
    """
    kind, model = split_name(profile)
    if not model.strip():
        raise InputError(f"The model name {profile.name!r} is incomplete. Add the model's name.")
    variable = profile.api_key_env
    if profile.base_url is not None:
        # No default key here, or a config from elsewhere could send the user's key to any server.
        _check_url(profile.base_url, "base_url")
    elif kind == "compatible":
        raise NoService(
            f"Cannot tell who serves the model {model!r}. Write openai:{model} or "
            f"anthropic:{model}, or give its server with --base-url."
        )
    else:
        variable = variable or f"{kind.upper()}_API_KEY"
        override = f"{kind.upper()}_BASE_URL"  # which the official clients honour
        if override in os.environ:
            _check_url(os.environ[override], override)
    key = _read_key(variable, model) if variable else None
    return Endpoint(kind, model, profile.base_url, key, variable)


def _check_url(url: str, setting: str) -> None:
    """Raises InputError for a bad URL, without quoting it, since it may hold a password."""
    try:
        parts = urlsplit(url)
        valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
        (parts.hostname or "").encode("idna")
    except ValueError:
        valid = False
    if not valid or " " in url or not url.isprintable():
        raise InputError(f"{setting} is not a valid URL. Write it like http://localhost:11434/v1.")
    if "@" in parts.netloc or parts.query or parts.fragment:
        raise InputError(
            f"{setting} may not hold a login, a query or a fragment. "
            "Put a key in an environment variable, and name that in api_key_env."
        )
    for route in ("/chat/completions", "/messages"):
        if parts.path.rstrip("/").endswith(route):
            raise InputError(f"{setting} should stop before {route}. Take that part off.")


def _read_key(variable: str, model: str) -> str:
    key = os.environ.get(variable, "").strip()
    if not key and not re.fullmatch(r"[A-Z_][A-Z0-9_]*", variable):
        # Not quoted, since this looks more like a key than like a name.
        raise InputError(
            "api_key_env names no variable that is set. It takes the name of an environment "
            "variable, such as MY_API_KEY, and never the key itself."
        )
    if not key:
        raise NoService(f"{model} needs a key, and {variable} is not set. Set it.")
    if not re.fullmatch(r"[!-~]+", key):
        raise InputError(f"{variable} holds characters that no key has. Copy the key again.")
    return key
