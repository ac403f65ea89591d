"""What a driver may answer at a step. With nothing, the body does as it would have."""

from typing import Any

from pydantic import Field

from regraft.settings import Settings


class Use(Settings):
    name: str = Field(max_length=200)
    arguments: dict[str, Any] = Field(default_factory=dict)


class Move(Settings):
    # In place of the model's reply. Text without calls ends the turn.
    text: str | None = None
    calls: tuple[Use, ...] = Field(default=(), max_length=32)
    # Or else, how the model is asked.
    tell: str | None = None
    system: str | None = None
    tools: tuple[str, ...] | None = None
