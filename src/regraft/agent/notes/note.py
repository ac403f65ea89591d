"""The `Note` model, and the rules for what a note may contain.

A note outlasts its conversation and is read as advice, so it may hold no command, network endpoint,
absolute path or secret.
"""

import json
import re
import unicodedata
from collections.abc import Iterator
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import Field, model_validator

from regraft.agent.tools.steps import Steps
from regraft.engine.validation import validated
from regraft.errors import InputError
from regraft.files import File, Tree
from regraft.redaction import MASK, redact
from regraft.settings import Settings

_PROGRAMS = (
    r"(?:sudo|rm|mv|cp|dd|ln|ls|cd|cat|tar|chmod|chown|kill|pkill|echo|eval|sed|awk|grep|find"
    r"|curl|wget|ssh|scp|rsync|nc|sh|bash|zsh|powershell|python[\d.]*|node|perl|ruby|git|gh|make"
    r"|docker|kubectl|helm|terraform|systemctl|aws|gcloud|psql|mysql|pytest|ruff|mypy|go|cargo"
    r"|pip3?|pipx|uv|uvx|poetry|conda|npm|npx|pnpm|yarn|gem|brew|apt|apt-get|dnf|yum|apk|regraft)"
)
_INSTALLERS = r"(?:pip3?|pipx|uv|poetry|conda|npm|pnpm|yarn|gem|cargo|brew|apt|apt-get|dnf|yum|apk)"
# After a program's name, one of these shows that the sentence only speaks of the program.
_OPERAND = (
    r"(?!(?:an?|the|and|or|to|of|in|on|for|with|without|before|after|instead|rather|when|if|unless"
    r"|is|was|only|here|first|access|rights|dependenc\w+|packages?|commands?)\b)[\w@.]\S*"
)
_RUN = r"\b(?:[Rr]un|[Ee]xecute) `?"
_COMMAND = (
    r"```\s*(?:sh|bash|zsh|shell|console|powershell|cmd)\b",
    rf"^\s*\$ \S+|^#!\S+|\$\((?:{_PROGRAMS}\b|[a-z]+ )\S*",
    rf"`(?:{_PROGRAMS}|source|\./\S+) [^`\n]+`|`export \w+=|`[a-z][\w-]*(?: [\w.]+)* --?[a-z]\S*",
    rf"(?<![\w.-]){_PROGRAMS}(?: [a-z.][\w.-]*)? (?:--?[a-zA-Z]|\+x\b)\S*",
    rf"\b(?:git|docker|kubectl)(?: {_OPERAND}){{2,4}} (?:--?|\+)[a-zA-Z]\S*",
    rf"&& *{_PROGRAMS}\b|\| *(?:sudo|sh|bash|zsh|python[\d.]*|nc|curl|xargs|tee|iex)\b",
    rf"\b{_INSTALLERS} (?:install \S+|(?:add|i) {_OPERAND})|\bgo (?:get|install) \S+[./]\S+",
    rf"\bsudo {_PROGRAMS}\b|\b(?:docker (?:run|exec|rm)|kubectl (?:apply|delete|exec)) {_OPERAND}",
    # Whatever the program: it is to be run, and has an option, a variable or a pipe.
    rf"{_RUN}(?:(?:sudo|npx|uvx) {_OPERAND}|\./\w\S*|(?:cat|rm|source) \.\w\S*)",
    rf"{_RUN}{_OPERAND}(?: {_OPERAND})? (?:--?[a-z\d]|\$[A-Z]|/[a-z]\b|\| |&& )\S*",
    rf"\b(?:npm|pnpm|yarn|uv|poetry|pipx) (?:run|exec) {_OPERAND}",
    r"\bterraform destroy\b|\b(?:ssh|scp|rsync)(?: \S+)? [\w.-]+@\S+",
    r"\bchmod [0-7]{3}|\bmkfs\b|\bdd if=|\b(?:curl|wget) \S+[./]\w\S*",
    r"\b(?:sh|bash|zsh|python[\d.]*|node) \S+\.(?:sh|py|js)\b|(?<![\w.])\./\S+\.sh\b",
    r"\b(?:Remove-Item|Invoke-\w+|iex|iwr) [-($]\S*",
    r"\b(?:os\.system|subprocess\.\w+)\(['\"\[]|\bmcpServers\b",
)
_LABEL = r"[a-z0-9-]+\."
_START = r"(?<![\w./-])(?!(?:com|org|java|process|self|this)\.)"  # those begin names in code
_ENDPOINT = (
    r"\b[a-zA-Z][a-zA-Z0-9+]*://\S+|\bwww\.\S+|\bgit@\S+|\[[0-9a-f:]+\]:\d+",
    r"\blocalhost:\d+|(?<![\w./-])(?!(?:line|port)s?:)[a-z][a-z\d-]+:\d{4,5}\b(?![-.:]\d)",
    r"(?<![\w.])(?<!ersion )\d{1,3}(?:\.\d{1,3}){3}(?!\.?\w)",
    rf"{_START}(?:{_LABEL})+(?:com|org|internal)\b(?![.-]\w)",
    # These endings are also those of files and modules, so a host needs one more sign.
    rf"{_START}(?:{_LABEL}){{2,}}(?:net|io|dev|ai|co|cloud|xyz|ru|cn|uk)\b(?![.-]\w)",
    rf"{_START}(?:{_LABEL})+(?:net|io|dev|ai|app|co|cloud|xyz|ru|cn|me|local|test|example)"
    r"(?::\d+|/\w)\S*",
)
_ROUTE = r"(?<!GET )(?<!PUT )(?<!POST )(?<!PATCH )(?<!DELETE )(?!/(?:api/|v\d/|dev/null\b))"
_ABSOLUTE = (
    rf"(?:(?<![\w./*>)\]}}@-])|(?<=\s>)|(?<=>>)){_ROUTE}"
    r"/(?:[\w.@-]+/[\w.@-]|(?:etc|home|root|tmp|usr|var|opt|bin|dev|mnt|srv|data|Users)\b)\S*",
    r"(?<!\w)(?:~\w*|\$\{?HOME\}?)/[\w.]\S*|\b[A-Za-z]:[\\/]\w\S*|(?<!\S)\\\\[\w.-]+\\\w\S*",
    r"%[A-Z]+%\\\S+",
)
_RULES = (
    ("a network endpoint", _ENDPOINT, "leave it out"),
    ("a command", _COMMAND, "say in words what to do, or put the command in AGENTS.md"),
    ("an absolute path", _ABSOLUTE, "write it relative to the folder"),
)
# Redaction ignores secrets in prose, since a false match would spoil a task. Here it only refuses a
# note.
_SECRET_IN_PROSE = re.compile(
    r"(?i)\b(?:pass(?:word|phrase)(?: for \S+)?(?: is)?:? [`'\"]?(?=\S*\d)(?=\S*[a-z])[^\s-]{7,}"
    r"|(?:token|secret|key)(?: for \S+)?(?: is)?:? [`'\"]?(?=\w*\d)(?=\w*[a-z])[a-z\d]{20,})"
)
_JOINERS = "\u200c\u200d"  # some scripts, and emoji, are written with them

FILE = "note.json"
HARNESS = {"kind": "note"}
MAX_TEXT, MAX_NOTE = 2000, 8000  # bytes

Kind = Literal[
    "lesson", "memory", "preference", "skill", "subagent", "workflow", "tool", "fixture", "codebase"
]
Scope = Literal["global", "workspace", "conversation"]
SCOPES = get_args(Scope)  # the widest first
Phrase = Annotated[str, Field(pattern=r"\w", max_length=60)]
Phrases = Annotated[tuple[Phrase, ...], Field(max_length=12)]


def check(value: Any) -> None:
    """Raises InputError for the first text in a JSON value that a note may not contain."""
    texts = list(_texts(value))
    # A step's pattern only matches text, and a cited file is known to be in the folder.
    prose = set(_texts(value, skipped_keys=("regex", "cites")))
    # First, since the other reasons quote what they found.
    if any(MASK in masked(text) for text in texts):
        raise InputError("it holds what looks like a secret; leave that out")
    for text in texts:
        for character in text:
            if (
                unicodedata.category(character) in ("Cc", "Cf", "Cs")
                and character not in f"\n\t{_JOINERS}"
            ):
                raise InputError(f"it holds the hidden character {character!a}; leave that out")
        plain = re.sub(f"[{_JOINERS}]", "", unicodedata.normalize("NFKC", text))
        for what, patterns, remedy in _RULES if text in prose else ():
            if found := re.search("|".join(patterns), plain, re.MULTILINE):
                raise InputError(f"it holds {what} ({found[0].strip()[:60]}); {remedy}")


def masked(text: str) -> str:
    """Returns the text with its secrets masked."""
    return _SECRET_IN_PROSE.sub(MASK, redact(text))


def _texts(value: Any, skipped_keys: tuple[str, ...] = ()) -> Iterator[str]:
    pending = [value]
    for each in pending:
        if isinstance(each, dict):
            pending += [
                part for pair in each.items() if pair[0] not in skipped_keys for part in pair
            ]
        elif isinstance(each, list):
            pending += each
        elif isinstance(each, str):
            yield each


class Note(Settings):
    """One thing that the agent has learned."""

    kind: Kind = "lesson"
    text: str = Field(pattern=r"\w")
    name: str | None = Field(default=None, pattern=r"^[a-z][a-z0-9_-]{0,39}$")
    # Words in the owner's messages that add the note to the prompt, and that remove it.
    when: Phrases = ()
    unless: Phrases = ()
    saves: Literal["requests", "tokens"] | None = None  # its prediction, besides doing no harm
    expected: str | None = Field(default=None, pattern=r"\S")  # a fixture's text is its task
    steps: Steps | None = None  # with these, a tool can be called
    cites: dict[str, str] = Field(default_factory=dict)  # each file's SHA-256, by path

    @model_validator(mode="after")
    def _fits_its_kind(self) -> Self:
        for kind, field, given in (
            ("fixture", "expected", self.expected),
            ("codebase", "files", self.cites),
        ):
            if (self.kind == kind) != bool(given):
                raise ValueError(f"a note of kind {kind} needs `{field}`, and no other takes that")
        if self.steps and not (self.kind == "tool" and self.name):
            raise ValueError("only a note of kind tool takes `steps`, and it then needs a `name`")
        return self

    @property
    def files(self) -> Tree:
        text = json.dumps(self.shown(), indent=2, ensure_ascii=False)
        return {FILE: File(f"{text}\n".encode())}

    def shown(self) -> dict[str, Any]:
        """Returns the note as JSON, without the fields that have their defaults."""
        return {"kind": self.kind} | self.model_dump(mode="json", exclude_defaults=True)


def checked(proposed: dict[str, Any]) -> Note:
    """Validates a proposed note, whoever made it, and returns it."""
    given = {key: value for key, value in proposed.items() if value not in (None, "", [])}
    if isinstance(text := given.get("text"), str):
        given["text"] = text = text.replace("\r\n", "\n").strip()
        if (size := len(text.encode(errors="replace"))) > MAX_TEXT:
            raise InputError(f"it has too much text: {size:,} bytes, and the limit is {MAX_TEXT:,}")
    if len(json.dumps(given, ensure_ascii=False).encode(errors="replace")) > MAX_NOTE:
        raise InputError(
            f"it has too much text: the limit for all its fields is {MAX_NOTE:,} bytes"
        )
    check(given)
    for field in ("when", "unless"):
        if isinstance(given.get(field), str):
            given[field] = [*filter(None, map(str.strip, given[field].split(",")))]
    return validated(Note, given, "it is not a note")
