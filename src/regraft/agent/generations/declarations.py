"""The data of a generation: what its providers declare, and what they may return.

Views, command responses and a driver's moves are plain data. Nothing here runs a provider.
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
MAX_BLOCKS = 32
TYPE_NAMES = {bool: "true or false", int: "a whole number", float: "a number", str: "a short text"}

MAX_PROVIDERS = 8
COMMAND = "command_"
COMMON_ARGUMENTS = ("state", "settings", "needs")
# The arguments that each function may take besides the common ones.
FUNCTION_ARGUMENTS = {
    "activate": (),
    "view": (),
    "drive": ("step",),
    "dispose": (),
    COMMAND: ("text",),
}


class TextBlock(Settings):
    kind: Literal["text", "markdown"]
    text: Words


class TableBlock(Settings):
    kind: Literal["table"]
    columns: Row = ()
    rows: tuple[Row, ...] = Field(max_length=200)


class ProgressBlock(Settings):
    kind: Literal["progress"]
    label: Label = ""
    value: float = Field(ge=0, le=1)


class ActionBlock(Settings):
    """A button that runs one of its provider's commands."""

    kind: Literal["action"]
    label: Label
    command: Name
    text: Words = ""


Block = Annotated[TextBlock | TableBlock | ProgressBlock | ActionBlock, Field(discriminator="kind")]


class CommandResponse(Settings):
    """What a provider's command returns."""

    text: Words = ""
    prompt: Words = ""  # for the agent, as the owner's next message


@dataclass(frozen=True)
class Contribution:
    """What one provider adds to the chat."""

    provider: str
    blocks: tuple[Block, ...]  # its view
    commands: dict[str, str]  # what each does, by name
    settings: dict[str, Value]  # each keeps the type of its default
    drives: bool
    on_host: bool
    error: str | None = None  # why its view is missing


@dataclass(frozen=True)
class GenerationRef:
    version: str
    label: str


@dataclass(frozen=True)
class GenerationSnapshot:
    """What the chat knows of its folder's generation at one moment."""

    ticket: int = 0  # changes at each replacement; input with an old one is refused
    active: GenerationRef | None = None
    previous: GenerationRef | None = None
    pending: GenerationRef | None = None  # being prepared
    contributions: tuple[Contribution, ...] = ()
    trusted: bool = False  # the owner lets generations run on the host in this folder
    error: str | None = None  # why the last one could not be prepared

    @property
    def drives(self) -> bool:
        return any(one.drives for one in self.contributions)


def as_setting(name: str, default: Value, given: Value) -> Value:
    """Converts `given`, which may be typed text, to the type of the setting's default."""
    kind: Any = Label if isinstance(default, str) else type(default)
    try:
        value: Value = TypeAdapter(kind, config={"allow_inf_nan": False}).validate_python(given)
    except ValidationError:
        raise InputError(f"{name} takes {TYPE_NAMES[type(default)]}") from None
    return value


class ProviderSpec(Settings):
    """What one provider's source declares."""

    name: Name
    requires: tuple[Name, ...] = ()
    capabilities: tuple[Name, ...] = Field(default=(), max_length=64)
    host: bool = False
    settings: dict[Name, Value] = Field(default_factory=dict, max_length=16)
    commands: dict[Name, Label] = Field(default_factory=dict, max_length=16)
    functions: dict[str, tuple[str, ...]]  # each with the arguments that it takes


class GenerationSpec(Settings):
    """A generation's stored definition. Its files are one NAME.py for each provider."""

    kind: Literal["generation"] = "generation"
    label: Label = Field(min_length=1)
    providers: tuple[ProviderSpec, ...]  # each after those that it requires

    @property
    def driver(self) -> ProviderSpec | None:
        return next((one for one in self.providers if "drive" in one.functions), None)


def read(label: str, sources: Mapping[str, bytes]) -> GenerationSpec:
    """Parses the providers' sources, and orders them so that each follows those it requires."""
    if not 0 < len(sources) <= MAX_PROVIDERS:
        raise InputError(f"a generation has 1 to {MAX_PROVIDERS} providers")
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
    return validated(GenerationSpec, fields, "the generation")


def _provider(name: str, source: bytes) -> ProviderSpec:
    where = f"the provider {name[:50]}"
    module = program.read(source, where)
    functions, commands = {}, {}
    for function_name, function in module.functions.items():
        if (
            phase := COMMAND if function_name.startswith(COMMAND) else function_name
        ) not in FUNCTION_ARGUMENTS:
            continue
        offered = (*COMMON_ARGUMENTS, *FUNCTION_ARGUMENTS[phase])
        if wrong := set(function.schema["required"]).difference(offered):
            raise InputError(f"{where}: {function_name} takes {min(wrong)}; it can take {offered}")
        functions[function_name] = [each for each in function.arguments if each in offered]
        if phase == COMMAND:
            commands[function_name.removeprefix(COMMAND)] = function.description[:200]
    if not functions:
        raise InputError(f"{where} has none of activate, view, drive, dispose and command_NAME")
    fields = {"name": name, "functions": functions, "commands": commands}
    for key in ("requires", "capabilities", "host", "settings"):
        if (value := module.constant(key.upper(), None)) is not None:
            fields[key] = value
    return validated(ProviderSpec, fields, where)


class DriverCall(Settings):
    """A tool call that a driver makes."""

    # The name stays in the conversation, where an invalid one would fail every model request.
    name: str = Field(pattern=r"^[A-Za-z0-9_-]{1,64}$")
    arguments: dict[str, Any] = Field(default_factory=dict)


class DriverMove(Settings):
    """What a driver returns at a step. An empty move leaves the step to the body."""

    # In place of the model's reply. Text without calls ends the turn.
    text: str | None = None
    calls: tuple[DriverCall, ...] = Field(default=(), max_length=32)
    # Or else, changes to the model's request.
    tell: str | None = None
    system: str | None = Field(default=None, pattern=r"\S")
    tools: tuple[str, ...] | None = None

    @model_validator(mode="after")
    def _says_something(self) -> Self:
        if self.text is not None and not (self.text.strip() or self.calls):
            raise ValueError("it would end the turn with no answer")
        return self
