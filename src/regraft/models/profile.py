"""Which model to call, and how."""

from pydantic import Field

from regraft.settings import Settings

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
