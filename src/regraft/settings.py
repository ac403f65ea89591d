"""The base of everything a user can configure."""

from pydantic import BaseModel, ConfigDict

WRITTEN = "written"  # the context of validating what a person wrote, rather than what was stored


class Settings(BaseModel):
    """Frozen, and strict about names: a misspelt key is an error rather than a default."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)
