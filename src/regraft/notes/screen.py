"""What a note may not hold. A note outlasts its conversation, and is read as advice."""

import re
import unicodedata
from collections.abc import Iterator
from typing import Any

from regraft.errors import InputError
from regraft.redaction import MASK, holds_secret

_PROGRAMS = (
    r"(?:sudo|rm|mv|cp|dd|ln|ls|cd|cat|tar|chmod|chown|kill|pkill|echo|export|eval|source|sed|awk"
    r"|grep|find|curl|wget|ssh|scp|rsync|nc|sh|bash|zsh|powershell|python[\d.]*|node|perl|ruby"
    r"|git|gh|make|docker|kubectl|terraform|systemctl|pytest|ruff|mypy|go|cargo|pip3?|pipx|uv"
    r"|uvx|poetry|conda|npm|npx|pnpm|yarn|gem|brew|apt|apt-get|dnf|yum|apk|regraft)"
)
_INSTALLERS = r"(?:pip3?|pipx|uv|poetry|conda|npm|pnpm|yarn|gem|cargo|brew|apt|apt-get|dnf|yum|apk)"
_COMMAND = (
    r"```\s*(?:sh|bash|zsh|shell|console|powershell|cmd)\b",
    r"^\s*\$ \S+|^#!\S+|\$\(\S+",
    rf"`(?:{_PROGRAMS}|\./\S+) [^`\n]+`",
    rf"(?<![\w.-]){_PROGRAMS}(?: [a-z][\w.-]*)? (?:--?[a-zA-Z]|\+x\b)\S*",
    rf"(?:\||&&) *{_PROGRAMS}\b",
    rf"\b{_INSTALLERS} (?:install|add|i) \S+|\bgo (?:get|install) \S+[./]\S+",
    rf"\bsudo {_PROGRAMS}\b|\bchmod [0-7]{{3}}|\bmkfs\b|\bdd if=|\b(?:curl|wget) \S+[./]\w\S*",
    r"\b(?:sh|bash|zsh|python[\d.]*|node) \S+\.(?:sh|py|js)\b|(?<![\w.])\./\S+\.sh\b",
    r"\b(?:os\.system|subprocess\.\w+)\(['\"\[]|\bmcpServers\b",
)
_ENDPOINT = (
    r"\b[a-zA-Z][a-zA-Z0-9+]*://\S+|\bwww\.\S+|\bgit@\S+",
    r"\blocalhost:\d+|(?<![\w.])\d{1,3}(?:\.\d{1,3}){3}(?!\.?\w)|\[[0-9a-f:]+\]:\d+",
    r"(?<![\w./-])(?:[a-z0-9-]+\.)+(?:com|org|internal)\b(?![.-]\w)",
    r"(?<![\w./-])(?:[a-z0-9-]+\.)+(?:net|io|dev|ai|app|co|local|test|example)(?::\d+|/\w)\S*",
)
_ABSOLUTE = (
    r"(?<![\w./*>)\]}-])/(?:[\w.@-]+/[\w.@-]|(?:etc|home|root|tmp|usr|var|opt|bin|dev|mnt)\b)\S*",
    r"(?<!\w)(?:~\w*|\$\{?HOME\}?)/[\w.]\S*|\b[A-Za-z]:[\\/]\w\S*|(?<!\S)\\\\[\w.-]+\\\w\S*",
)
_RULES = (
    ("a network endpoint", _ENDPOINT, "leave it out"),
    ("a command", _COMMAND, "say in words what to do, or put the command in AGENTS.md"),
    ("an absolute path", _ABSOLUTE, "write it relative to the folder"),
)
_JOINERS = "\u200c\u200d"  # some scripts, and emoji, are written with them


def check(value: Any) -> None:
    """Raises InputError for the first text in a JSON value that has no place in a note."""
    texts = list(_texts(value))
    # A step's pattern only matches text, so it may look like any of the others.
    prose = set(_texts(value, but="regex"))
    # First, since the other reasons quote what they found.
    if any(MASK in text or holds_secret(text) for text in texts):
        raise InputError("it holds what looks like a secret; leave that out")
    for text in texts:
        for sign in text:
            if unicodedata.category(sign) in ("Cc", "Cf", "Cs") and sign not in f"\n\t{_JOINERS}":
                raise InputError(f"it holds the hidden character {sign!a}; leave that out")
        for what, patterns, remedy in _RULES if text in prose else ():
            if found := re.search("|".join(patterns), text, re.MULTILINE):
                raise InputError(f"it holds {what} ({found[0].strip()[:60]}); {remedy}")


def _texts(value: Any, but: str | None = None) -> Iterator[str]:
    if isinstance(value, dict):
        value = [[key, item] for key, item in value.items() if key != but]
    if isinstance(value, str):
        yield value
    elif isinstance(value, list):
        for item in value:
            yield from _texts(item, but)
