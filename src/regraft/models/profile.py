"""Which model to call, and how."""

from operator import not_
from typing import Any

from pydantic import Field, ValidationInfo, model_validator
from pydantic.json_schema import SkipJsonSchema

from regraft.settings import WRITTEN, Settings

USUAL_LIMIT = 4096  # tokens of a reply


class Prices(Settings):
    """USD per million tokens."""

    input: float = Field(ge=0)
    output: float = Field(ge=0)


class ModelProfile(Settings):
    """Holds no key, only the name of the variable with one, so it can be stored."""

    name: str = Field(min_length=1)
    base_url: str | None = None
    api_key_env: str | None = None
    prices: Prices | None = None
    max_output_tokens: int = Field(default=USUAL_LIMIT, ge=1, le=1_000_000)
    temperature: float | None = Field(default=None, ge=0, le=2)
    timeout_seconds: float = Field(default=600, gt=0, le=86_400)
    # The usual limit grows unless someone chose it. Stored profiles name it either way.
    chose_usual_limit: SkipJsonSchema[bool] = Field(default=False, exclude_if=not_)

    @model_validator(mode="before")
    @classmethod
    def _note_the_choice(cls, data: Any, info: ValidationInfo) -> Any:
        written = info.context == WRITTEN and isinstance(data, dict)
        if written and data.get("max_output_tokens") == USUAL_LIMIT:
            return {**data, "chose_usual_limit": True}
        return data
