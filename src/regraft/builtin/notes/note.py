"""A note: one thing that has been learned, as data."""

import json
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import Field, model_validator

from regraft.broker.steps import Steps
from regraft.builtin.notes import content_rules
from regraft.config.problems import validated
from regraft.errors import InputError
from regraft.files import File, Tree
from regraft.settings import Settings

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


class Note(Settings):
    kind: Kind = "lesson"
    text: str = Field(pattern=r"\w")
    name: str | None = Field(default=None, pattern=r"^[a-z][a-z0-9_-]{0,39}$")
    # Words of the owner's messages that bring it into the prompt, and that take it out.
    when: Phrases = ()
    unless: Phrases = ()
    saves: Literal["requests", "tokens"] | None = None  # its prediction, besides doing no harm
    expected: str | None = Field(default=None, pattern=r"\S")  # a fixture's text is its task
    steps: Steps | None = None  # make a tool one that can be called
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
        return {"kind": self.kind} | self.model_dump(mode="json", exclude_defaults=True)


def checked(proposed: dict[str, Any]) -> Note:
    """Every proposal comes through here, whoever made it."""
    given = {key: value for key, value in proposed.items() if value not in (None, "", [])}
    if isinstance(text := given.get("text"), str):
        given["text"] = text = text.replace("\r\n", "\n").strip()
        if (size := len(text.encode(errors="replace"))) > MAX_TEXT:
            raise InputError(f"it has too much text: {size:,} bytes, and the limit is {MAX_TEXT:,}")
    if len(json.dumps(given, ensure_ascii=False).encode(errors="replace")) > MAX_NOTE:
        raise InputError(
            f"it has too much text: the limit for all its fields is {MAX_NOTE:,} bytes"
        )
    content_rules.check(given)
    for field in ("when", "unless"):
        if isinstance(given.get(field), str):
            given[field] = [*filter(None, map(str.strip, given[field].split(",")))]
    return validated(Note, given, "it is not a note")
