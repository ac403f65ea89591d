"""The settings of an agent and of the services that its tasks need, and what a preset defines."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from importlib.resources import files
from pathlib import Path
from typing import Literal, Self

from pydantic import Field, field_validator, model_validator

from regraft.files import File, Tree
from regraft.models.vendors import Wire
from regraft.sandbox.job import exports
from regraft.sandbox.plan import GATEWAY_PORT, ITS_GATEWAY_PORT, ITS_HOME, LOOPBACK
from regraft.settings import Settings
from regraft.trajectory import Step

GATEWAY = f"http://{LOOPBACK}:{ITS_GATEWAY_PORT}"
NO_KEY = "the-gateway-holds-the-key"
HOME = ITS_HOME
OWN_FOLDER = ".regraft"  # in HOME, for the files that regraft adds
# The id and the time of a conversation that is written out for an agent to resume.
RESUMED_ID, RESUMED_AT = "00000000-0000-4000-8000-000000000000", "2026-01-01T00:00:00.000Z"
MCP_FILE = f"{OWN_FOLDER}/mcp.json"  # lists the `mcp_servers`, as Claude Code's .mcp.json does
UNCONFINED = "unconfined"  # a file in `HostAssignment.own` that shows that a sandbox was off
RETRIES = 2  # per model call; a longer outage makes the trial inconclusive, so it is rerun


class Probe(Settings):
    """One request and response that shows that a service works."""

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
    """A local server that is started in each trial, before the agent."""

    name: str = Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9_.-]{0,63}$")
    command: tuple[str, ...] = Field(min_length=1)
    port: int = Field(ge=1024, le=65_535)
    probes: tuple[Probe, ...] = Field(min_length=1)
    provides: tuple[str, ...] = ()  # the outside dependencies that it stands in for
    start_seconds: float = Field(default=20, gt=0, le=3600)  # the time for all probes to pass


class Agent(Settings):
    """Which agent to run, and what its tasks need."""

    preset: Literal["claude-code", "codex", "mini-swe-agent", "command"]
    # For a preset: its program, if that is not on PATH, and further arguments.
    command: tuple[str, ...] = ()
    programs: tuple[str, ...] = ()  # programs on this machine that tasks need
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
        ports, names = {GATEWAY_PORT: "the gateway"}, set()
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
    """What regraft needs to know about a kind of agent, apart from how to start it."""

    wires: tuple[Wire, ...]  # the model APIs that it can call
    skills: str  # the project folder from which it loads skills
    instructions: str  # the project's instructions file
    own_hosts: tuple[str, ...] = ()  # its telemetry and update hosts, which no task needs
    logs: Callable[[], Path] | None = None  # finds the folder of its logs
    lists_descriptions: bool = True  # if not, its model sees only each skill's name and path

    def log_folder(self) -> Path | None:
        """Returns where the agent keeps its logs, which CLAUDE_CONFIG_DIR or CODEX_HOME may say."""
        return self.logs() if self.logs else None


@dataclass(frozen=True)
class Assignment:
    """What one job asks of the agent."""

    program: str
    arguments: tuple[str, ...]  # the user's own
    task: str
    files: Tree
    model: str  # the name that its provider uses
    is_anthropic: bool
    max_output_tokens: int
    earlier: tuple[Step, ...] = ()  # the conversation so far, for a preset that `resumes`
    mcp_servers: Mapping[str, str] = field(default_factory=dict)  # addresses, by name


@dataclass(frozen=True)
class Launch:
    """How to start the agent. It reads the task on stdin and prints its last answer."""

    command: tuple[str, ...]
    environment: Mapping[str, str] = field(default_factory=dict)
    home: Mapping[str, str] = field(default_factory=dict)  # files for its home folder, by path


@dataclass(frozen=True)
class HostAssignment:
    """What one trial on the user's own login asks of the agent's sandbox."""

    work: Path
    writable: tuple[Path, ...]  # besides `work`
    own: Path  # where the `Launch`'s home files go, which no command can change
    hidden: tuple[Path, ...]
    variables: Mapping[str, str]  # for its commands, and never for the program itself
    model: str
    earlier: tuple[Step, ...]


@dataclass(frozen=True)
class OwnSandbox:
    """How an agent that runs on the host is kept to its own sandbox."""

    start: Callable[[HostAssignment], Launch]  # its `command` has only the further options
    # Returns a workspace's file without what would configure the program, or None to leave it out.
    tamed: Callable[[str, File], File | None]
    # Given the program, returns what to put before a command to run it as the sandbox would.
    self_test: Callable[[str], tuple[str, ...]]
    names_skill: str  # a pattern for a skill that a message loads by its name
    private: Callable[[], list[Path]]  # finds the user's login, logs and settings, which hold keys
    resumes: bool  # whether it can load a log that lies outside the user's own folders
    # Given a trial's folder, returns the folders that the program makes for it elsewhere.
    leftovers: Callable[[Path], list[Path]] = lambda _: []


@dataclass(frozen=True)
class Preset:
    """A kind of agent that regraft knows how to run."""

    program: str
    install: str  # the command that installs it
    traits: Traits
    start: Callable[[Assignment], Launch]
    resumes: bool = False  # whether it can load a conversation that it has logged
    own_sandbox: OwnSandbox | None = None


def script_source(name: str) -> str:
    """Returns the source of one of the scripts that run inside the sandbox."""
    return (files(__package__) / "inside" / name).read_text()
