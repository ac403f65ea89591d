"""The base class of everything that a user can configure."""

from pydantic import BaseModel, ConfigDict

WRITTEN = "written"  # the validation context for a config that a person wrote, not a stored one


class Settings(BaseModel):
    """A frozen model that refuses unknown keys, so that a misspelt key is an error."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)
