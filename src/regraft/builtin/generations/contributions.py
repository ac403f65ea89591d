"""What a generation puts before the owner. It is all data, and bounded."""

from dataclasses import dataclass
from typing import Annotated, Any, Literal

from pydantic import Field, TypeAdapter, ValidationError

from regraft.config.tool import Name
from regraft.errors import InputError
from regraft.settings import Settings

Label = Annotated[str, Field(max_length=200)]
Words = Annotated[str, Field(max_length=8000)]
Row = Annotated[tuple[Label | int | float, ...], Field(max_length=12)]
Value = bool | Annotated[int, Field(gt=-(2**63), lt=2**63)] | float | Label
MOST_BLOCKS = 32
KINDS = {bool: "true or false", int: "a whole number", float: "a number", str: "a short text"}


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
