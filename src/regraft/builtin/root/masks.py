"""Masks the secrets that the agent comes across, and puts them back in what it writes.

Each secret gets a mask of its own, which says nothing about it. Only this process's memory knows
what a mask stands for.
"""

import re
import secrets
import threading
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

from regraft.errors import InputError
from regraft.models.gateway import Call
from regraft.models.messages import Request
from regraft.redaction import Redactor, secrets_in
from regraft.sandbox.resident import Json

NUMBERED = re.compile(r"\[REDACTED_[0-9a-f]{8}\]")
REMEMBERED_CHARACTERS = 2**24
_VARIABLE = re.compile(r"(?:export )?[A-Z][A-Z0-9_]{2,39} ?= ?(?=[^=])")
_SAFE_IN_A_SHELL = re.compile(r"[\w.+=:@/-]*")


class Masks:
    """Threads may share it."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._known: set[str] = set()
        self._redactor = Redactor()
        self._masks: dict[str, str] = {}
        self._secrets: dict[str, str] = {}
        self._said = ""
        # Each request repeats the whole conversation.
        self._screened: dict[str, str] = {}
        self._remembered = 0

    def learn(self, found: Iterable[str]) -> None:
        with self._lock:
            if new := set(found) - self._known:
                self._known |= new
                self._redactor, self._screened = Redactor(self._known), {}

    def hear(self, text: str) -> None:
        """What the owner or the model has written is no secret from the model."""
        with self._lock:
            self._said += f"\0{text}"

    def hide(self, value: Any) -> Any:
        """A JSON value from the agent's folder, with every secret masked."""

        def masked(text: str) -> str:
            self.learn(secrets_in(text))
            return self._redactor.replace(text, self._mask)

        with self._lock:
            return _each_text(value, masked)

    def hide_known(self, value: Any) -> Any:
        """For the agent's own code, which a pattern's mistake would break."""
        with self._lock:
            return _each_text(value, lambda text: self._redactor.replace_known(text, self._mask))

    def screen(self, request: Json) -> Json:
        """A request on its way to the model, whose own earlier replies must stay as they were."""
        with self._lock:
            if self._remembered > REMEMBERED_CHARACTERS:
                self._screened, self._remembered = {}, 0
            screened = dict(request)
            for part in request.keys() & {"system", "instructions", "messages", "input", "tools"}:
                if isinstance(items := request[part], list):
                    screened[part] = [
                        self.hide_known(item) if _is_reply(item) else _each_text(item, self._screen)
                        for item in items
                    ]
                else:
                    screened[part] = _each_text(items, self._screen)
            return screened

    def around(self, call: Callable[[Request], Call], request: Request) -> Call:
        """A tool's call of the model. The tool may write the reply to a file."""
        messages = tuple(replace(one, text=self.hide(one.text)) for one in request.messages)
        done = call(replace(request, messages=messages))
        return replace(done, reply=replace(done.reply, text=self.restore(done.reply.text)))

    def restore(self, value: Any, *, in_shell: bool = False) -> Any:
        def secret(found: re.Match[str]) -> str:
            if (real := self._secrets.get(found[0])) is None:
                raise InputError(f"{found[0]} stands for nothing now; read the file again")
            if in_shell and not _SAFE_IN_A_SHELL.fullmatch(real):
                raise InputError(f"a shell could alter what {found[0]} is; use edit or write")
            return real

        with self._lock:
            return _each_text(value, lambda text: NUMBERED.sub(secret, text))

    def _screen(self, text: str) -> str:
        if text not in self._screened:
            self._screened[text] = self._redactor.replace(text, self._mask)
            self._remembered += len(text)
        return self._screened[text]

    def _mask(self, secret: str) -> str:
        if secret not in self._masks:
            if secret in self._said:
                return secret
            name = found[0] if (found := _VARIABLE.match(secret)) else ""
            mask = f"[REDACTED_{secrets.token_hex(4)}]"
            inner = NUMBERED.sub(lambda one: self._secrets.get(one[0], one[0]), secret)
            self._masks[secret], self._secrets[mask] = name + mask, inner.removeprefix(name)
        return self._masks[secret]


def _is_reply(message: Any) -> bool:
    return isinstance(message, dict) and message.get("role") == "assistant"


def _each_text(value: Any, change: Callable[[str], str]) -> Any:
    if isinstance(value, str):
        return change(value)
    if isinstance(value, list):
        return [_each_text(item, change) for item in value]
    if isinstance(value, dict):
        return {change(key): _each_text(item, change) for key, item in value.items()}
    return value
