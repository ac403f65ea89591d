"""What regraft has to know of a kind of agent."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from importlib.resources import files

from regraft.files import Tree
from regraft.models.relay.session import Wire
from regraft.sandbox import gateway_port

GATEWAY = f"http://127.0.0.1:{gateway_port.PORT}"
NO_KEY = "the-gateway-holds-the-key"
HOME = "/tmp"  # a job's own, under bubblewrap
OWN_FOLDER = ".regraft"  # in HOME, for the files that regraft adds
RETRIES = 2  # of a call. A longer outage makes the trial inconclusive, and it is run again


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
