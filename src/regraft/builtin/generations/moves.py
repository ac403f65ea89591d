"""What a driver may answer at a step. With nothing, the body does as it would have."""

from typing import Any, Self

from pydantic import Field, model_validator

from regraft.settings import Settings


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
