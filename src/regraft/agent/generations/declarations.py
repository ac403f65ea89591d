"""A generation's providers, as their source declares them, in the order of their needs.

What a generation puts before the owner. It is all data, and bounded.

What a driver may answer at a step. With nothing, the body does as it would have.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from graphlib import CycleError, TopologicalSorter
from typing import Annotated, Any, Literal, Self

from pydantic import Field, TypeAdapter, ValidationError, model_validator

from regraft.agent.tools import program
from regraft.agent.tools.spec import Name
from regraft.engine.validation import validated
from regraft.errors import InputError
from regraft.settings import Settings

Label = Annotated[str, Field(max_length=200)]
Words = Annotated[str, Field(max_length=8000)]
Row = Annotated[tuple[Label | int | float, ...], Field(max_length=12)]
Value = bool | Annotated[int, Field(gt=-(2**63), lt=2**63)] | float | Label
MOST_BLOCKS = 32
KINDS = {bool: "true or false", int: "a whole number", float: "a number", str: "a short text"}

MOST_PROVIDERS = 8
COMMAND = "command_"
COMMON = ("state", "settings", "needs")
# What each function may ask for besides.
PHASES = {"activate": (), "view": (), "drive": ("step",), "dispose": (), COMMAND: ("text",)}


class Text(Settings):
    kind: Literal["text", "markdown"]
    text: Words


class Table(Settings):
    kind: Literal["table"]
    columns: Row = ()
    rows: tuple[Row, ...] = Field(max_length=200)


class Progress(Settings):
    kind: Literal["progress"]
    label: Label = ""
    value: float = Field(ge=0, le=1)


class Action(Settings):
    """A button that runs one of its provider's commands."""

    kind: Literal["action"]
    label: Label
    command: Name
    text: Words = ""


Block = Annotated[Text | Table | Progress | Action, Field(discriminator="kind")]


class Response(Settings):
    """To a command."""

    text: Words = ""
    prompt: Words = ""  # for the agent, as the owner's next message


@dataclass(frozen=True)
class Contribution:
    provider: str
    blocks: tuple[Block, ...]  # its view
    commands: dict[str, str]  # what each does, by name
    settings: dict[str, Value]  # each keeps the type of its default
    drives: bool
    on_host: bool
    error: str | None = None  # why its view is missing


@dataclass(frozen=True)
class Generation:
    version: str
    label: str


@dataclass(frozen=True)
class Snapshot:
    ticket: int = 0  # new at each replacement; input that carries another is refused
    active: Generation | None = None
    previous: Generation | None = None
    pending: Generation | None = None  # being prepared
    contributions: tuple[Contribution, ...] = ()
    trusted: bool = False  # the owner lets generations run on the host in this folder
    error: str | None = None  # why the last one could not be prepared

    @property
    def drives(self) -> bool:
        return any(one.drives for one in self.contributions)


def as_setting(name: str, usual: Value, given: Value) -> Value:
    """`given` may be what a person typed."""
    kind: Any = Label if isinstance(usual, str) else type(usual)
    try:
        value: Value = TypeAdapter(kind, config={"allow_inf_nan": False}).validate_python(given)
    except ValidationError:
        raise InputError(f"{name} takes {KINDS[type(usual)]}") from None
    return value


class Provider(Settings):
    name: Name
    requires: tuple[Name, ...] = ()
    capabilities: tuple[Name, ...] = Field(default=(), max_length=64)
    host: bool = False
    settings: dict[Name, Value] = Field(default_factory=dict, max_length=16)
    commands: dict[Name, Label] = Field(default_factory=dict, max_length=16)
    functions: dict[str, tuple[str, ...]]  # each with the arguments that it takes


class Graph(Settings):
    """A generation's harness. Its files are one NAME.py for each provider."""

    kind: Literal["generation"] = "generation"
    label: Label = Field(min_length=1)
    providers: tuple[Provider, ...]  # each after those that it requires

    @property
    def driver(self) -> Provider | None:
        return next((one for one in self.providers if "drive" in one.functions), None)


def read(label: str, sources: Mapping[str, bytes]) -> Graph:
    if not 0 < len(sources) <= MOST_PROVIDERS:
        raise InputError(f"a generation has 1 to {MOST_PROVIDERS} providers")
    providers = {name: _provider(name, source) for name, source in sorted(sources.items())}
    for provider in providers.values():
        if missing := set(provider.requires) - providers.keys():
            raise InputError(f"{provider.name} requires {min(missing)}; submit them together")
    if len(drivers := [name for name in providers if "drive" in providers[name].functions]) > 1:
        raise InputError(f"only one provider may drive, and {' and '.join(drivers)} do")
    needs = {name: providers[name].requires for name in providers}
    try:
        ordered = [providers[name] for name in TopologicalSorter(needs).static_order()]
    except CycleError as error:
        raise InputError(f"providers require each other: {' -> '.join(error.args[1])}") from None
    fields = {"label": " ".join(label.split()), "providers": ordered}
    return validated(Graph, fields, "the generation")


def _provider(name: str, source: bytes) -> Provider:
    where = f"the provider {name[:50]}"
    module = program.read(source, where)
    functions, commands = {}, {}
    for called, function in module.functions.items():
        if (phase := COMMAND if called.startswith(COMMAND) else called) not in PHASES:
            continue
        offered = (*COMMON, *PHASES[phase])
        if wrong := set(function.schema["required"]).difference(offered):
            raise InputError(f"{where}: {called} takes {min(wrong)}; it can take {offered}")
        functions[called] = [each for each in function.arguments if each in offered]
        if phase == COMMAND:
            commands[called.removeprefix(COMMAND)] = function.description[:200]
    if not functions:
        raise InputError(f"{where} has none of activate, view, drive, dispose and command_NAME")
    fields = {"name": name, "functions": functions, "commands": commands}
    for key in ("requires", "capabilities", "host", "settings"):
        if (value := module.constant(key.upper(), None)) is not None:
            fields[key] = value
    return validated(Provider, fields, where)


class Use(Settings):
    # It stays in the conversation, where a provider would reject any other at every request.
    name: str = Field(pattern=r"^[A-Za-z0-9_-]{1,64}$")
    arguments: dict[str, Any] = Field(default_factory=dict)


class Move(Settings):
    # In place of the model's reply. Text without calls ends the turn.
    text: str | None = None
    calls: tuple[Use, ...] = Field(default=(), max_length=32)
    # Or else, how the model is asked.
    tell: str | None = None
    system: str | None = Field(default=None, pattern=r"\S")
    tools: tuple[str, ...] | None = None

    @model_validator(mode="after")
    def _says_something(self) -> Self:
        if self.text is not None and not (self.text.strip() or self.calls):
            raise ValueError("it would end the turn with no answer")
        return self
