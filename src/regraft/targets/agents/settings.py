"""What a config says of an agent, and of the services that its tasks need.

What regraft has to know of a kind of agent.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from importlib.resources import files
from typing import Literal, Self

from pydantic import Field, field_validator, model_validator

from regraft.files import Tree
from regraft.models.relay.session import Wire
from regraft.sandbox import gateway_port
from regraft.sandbox.job import exports
from regraft.settings import Settings

GATEWAY = f"http://127.0.0.1:{gateway_port.PORT}"
NO_KEY = "the-gateway-holds-the-key"
HOME = "/tmp"  # a job's own, under bubblewrap
OWN_FOLDER = ".regraft"  # in HOME, for the files that regraft adds
RETRIES = 2  # of a call. A longer outage makes the trial inconclusive, and it is run again


class Probe(Settings):
    """One exchange that shows a service to be at work."""

    kind: Literal["http", "tcp", "websocket"]
    path: str = Field(default="/", pattern=r"^/[!-~]*$")
    status: int = Field(default=200, ge=200, le=599)
    send: str = ""
    contains: str = ""

    @model_validator(mode="after")
    def _fits_its_kind(self) -> Self:
        foreign = {"http": ["send"], "tcp": ["path", "status"], "websocket": ["status"]}
        for name in foreign[self.kind]:
            if getattr(self, name) != Probe.model_fields[name].default:
                raise ValueError(f"a probe of kind {self.kind} has no {name}; leave it out")
        if self.kind != "http" and not self.contains:
            raise ValueError("an open port proves little; say what the answer `contains`")
        return self


class Service(Settings):
    name: str = Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9_.-]{0,63}$")
    command: tuple[str, ...] = Field(min_length=1)
    port: int = Field(ge=1024, le=65_535)
    probes: tuple[Probe, ...] = Field(min_length=1)
    provides: tuple[str, ...] = ()  # the outside dependencies that it stands in for
    start_seconds: float = Field(default=20, gt=0, le=3600)  # until all its probes have to pass


class Agent(Settings):
    preset: Literal["claude-code", "codex", "mini-swe-agent", "command"]
    # For a preset: its program, if that is not on PATH, and further arguments.
    command: tuple[str, ...] = ()
    programs: tuple[str, ...] = ()  # of this machine, that tasks need
    environment: dict[str, str] = Field(default_factory=dict)
    services: tuple[Service, ...] = ()

    @field_validator("environment")
    @classmethod
    def _can_be_set(cls, environment: dict[str, str]) -> dict[str, str]:
        exports(environment)
        return environment

    @model_validator(mode="after")
    def _can_start(self) -> Self:
        if self.preset == "command" and not self.command:
            raise ValueError('the preset "command" needs a `command`, such as ["./agent"]')
        ports, names = {gateway_port.PORT: "the gateway"}, set()
        for service in self.services:
            if service.name in names:
                raise ValueError(f"two services are named {service.name}; rename one")
            if holder := ports.get(service.port):
                raise ValueError(
                    f"port {service.port} belongs to {holder}; give {service.name} another"
                )
            names.add(service.name)
            ports[service.port] = service.name
        return self


@dataclass(frozen=True)
class Traits:
    wires: tuple[Wire, ...]
    skills: str  # the folder of a project from which it loads them
    instructions: str  # the file
    own_hosts: tuple[str, ...] = ()  # where its telemetry and updates go; no task's dependency
    logs: str | None = None  # such as "~/.codex/sessions"
    lists_descriptions: bool = True  # else its model is told only each skill's name and path


@dataclass(frozen=True)
class Assignment:
    """What one job asks of the agent."""

    program: str
    arguments: tuple[str, ...]  # the user's own
    task: str
    files: Tree
    model: str  # as its provider knows it
    is_anthropic: bool
    max_output_tokens: int


@dataclass(frozen=True)
class Start:
    """How the agent is started. The task comes on stdin, and the last answer goes to stdout."""

    command: tuple[str, ...]
    environment: Mapping[str, str] = field(default_factory=dict)
    home: Mapping[str, str] = field(default_factory=dict)  # texts by path


@dataclass(frozen=True)
class Preset:
    program: str
    install: str
    traits: Traits
    start: Callable[[Assignment], Start]


def inside(name: str) -> str:
    """The source of a script that runs in the job."""
    return (files(__package__) / "inside" / name).read_text()
