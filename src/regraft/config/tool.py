"""How one of the agent's own tools is run. Its files may evolve; none of this does."""

from typing import Annotated, Any, Literal

from pydantic import Field

from regraft.settings import Settings

Name = Annotated[str, Field(pattern=r"^[a-z][a-z0-9_]{0,39}$")]  # of a tool, or a provider's parts
Runtime = Literal["python", "wasm", "steps"]
SOURCES: dict[Runtime, str] = {"python": "tool.py", "wasm": "tool.wasm", "steps": "tool.json"}
# Any other capability is the name of a tool.
MODEL, READ, WRITE = POWERS = ("model", "read", "write")


class ToolLimits(Settings):
    """For one call, with all the calls that it leads to."""

    seconds: float = Field(default=30, ge=0.1, le=3600)
    memory_mb: int = Field(default=512, ge=32, le=65_536)  # of each tool in it
    calls: int = Field(default=64, ge=0, le=10_000)
    depth: int = Field(default=4, ge=1, le=16)


class ToolSpec(Settings):
    kind: Literal["tool"] = "tool"
    name: Name
    runtime: Runtime
    description: str = Field(min_length=1, max_length=1000)
    parameters: dict[str, Any]  # a JSON Schema
    capabilities: tuple[Name, ...] = Field(default=(), max_length=64)
    sandbox: str = "auto"
    limits: ToolLimits = ToolLimits()  # in trials; in use, the owner's apply
