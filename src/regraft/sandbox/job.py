"""What a sandbox is asked to run, and how that ended.

How a job's ending is told.
"""

import re
import shlex
import socket
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from pydantic import Field

from regraft.errors import InputError
from regraft.files import Tree
from regraft.redaction import redact
from regraft.sandbox.plan import Share
from regraft.settings import Settings

MOST_ENVIRONMENT_BYTES = 64_000  # it travels in one argument, of which Linux allows 128 KiB


SHOWN_STDERR, SEARCHED_STDERR = 1500, 20_000


class Limits(Settings):
    timeout_seconds: float = Field(default=60, ge=0.1, le=86_400)
    memory_mb: int = Field(default=1024, ge=32, le=1_048_576)
    processes: int = Field(default=64, ge=1, le=65_536)
    disk_mb: int = Field(default=256, ge=1, le=1_048_576)
    output_bytes: int = Field(default=65_536, ge=1, le=64 * 2**20)
    cpus: float = Field(default=1, gt=0, le=1024)


@dataclass(frozen=True)
class Isolation:
    """What confines a version's jobs. It keeps the one that it was measured in."""

    backend: str = "auto"
    image: str | None = None  # only for the container backends
    runtime: str | None = None  # likewise, such as "runsc" for gVisor


@dataclass(frozen=True)
class Link:
    """For a job that talks to its controller while it runs."""

    line: socket.socket  # carries their messages, as the job's descriptor 3
    stop_socket: socket.socket  # the job is ended when the other end of this closes


class Batch:
    """Jobs that are stopped together, while the other jobs of the process go on."""

    stopped = False


@dataclass(frozen=True)
class Job:
    files: Tree  # a private, writable copy becomes the working folder
    command: tuple[str, ...]
    stdin: bytes
    limits: Limits
    build: tuple[str, ...] = ()  # runs first; what it prints goes to stderr
    # Host paths that the job must not be able to read, wherever they lie: cases, the store.
    secret: tuple[Path, ...] = ()
    keep: bool = False  # give back the working folder, as `Exit.files`
    # Give back its plain files however the job ends, without tools' own folders.
    keep_workspace: bool = False
    environment: Mapping[str, str] = field(default_factory=dict)
    home: Tree = field(default_factory=dict)  # files in the job's own $HOME
    programs: tuple[str, ...] = ()  # of the host, by name or absolute path: shown, and on PATH
    tools: tuple[str, ...] = ()  # likewise, but kept off PATH, where their neighbours would be too
    folders: tuple[str, ...] = ()  # of the host, by absolute path: shown whole
    # Runs before all else, and may leave processes. If it fails, its stdout is the job's failure.
    prepare: tuple[str, ...] = ()
    loopback: bool = False  # a network of its own, where the backend can make one
    # Serves `gateway_port.PORT` of the job's loopback. It is given the listening socket to keep,
    # before the command starts, and must not wait for a connection.
    gateway: Callable[[socket.socket], None] | None = None
    link: Link | None = None
    share: Share | None = None
    batch: Batch | None = None

    @property
    def local_only(self) -> bool:
        """Whether it asks for something that only this machine's own backends give."""
        return self._uses_host or self.link is not None

    @property
    def forkable(self) -> bool:
        """Whether it needs no more than its files, its command and perhaps a link."""
        return not (self._uses_host or self.environment or self.loopback or self.gateway)

    @property
    def _uses_host(self) -> bool:
        shown = self.home or self.programs or self.tools or self.folders or self.share
        return bool(shown or self.keep_workspace or self.prepare)


def exports(environment: Mapping[str, str]) -> str:
    """Shell that sets the variables. Set any sooner, LD_PRELOAD would reach outside the sandbox."""
    for name, value in environment.items():
        if not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII) or "\0" in value:
            raise InputError(
                f"{name!r} cannot be set in a job's environment. Use a name of letters, digits and"
                " underscores, and a value without a null character."
            )
    lines = "\n".join(f"export {name}={shlex.quote(value)}" for name, value in environment.items())
    if len(lines.encode()) > MOST_ENVIRONMENT_BYTES:
        raise InputError(
            f"A job's environment is over {MOST_ENVIRONMENT_BYTES:,} bytes. Put long values in"
            " files."
        )
    return lines


def check_command(command: tuple[str, ...]) -> None:
    if not command or not command[0] or any("\0" in word for word in command):
        raise InputError(f"{list(command)} is not a command. Give a program and its arguments.")


def refuse_gateway(job: Job, where: str, remedy: str) -> None:
    if job.gateway:
        raise InputError(
            "An agent needs a network of its own with a port for the gateway, which only bubblewrap"
            f" on this machine gives, not {where}. {remedy}"
        )


@dataclass(frozen=True)
class Exit:
    """How the job itself ended. A sandbox that could not run it raises instead."""

    # None after a clean exit; else a phrase such as "timed out after 2 s" or "exited with code 1".
    failure: str | None
    stdout: bytes
    stderr: bytes
    seconds: float
    # For a job with `keep` that ended cleanly, where plain files are all that it left. With
    # `keep_workspace`, None only where they were too many, and then the job has failed.
    files: Tree | None = None
    build_seconds: float = 0.0  # of a build that this job made for later ones too


class Sandbox(Protocol):
    name: str

    def run(self, job: Job) -> Exit: ...


def explain(ended: Exit) -> str:
    """A job's failure, with the end of what it said."""
    # Masked first, since a cut could take away what a secret is known by.
    said = redact(ended.stderr.decode(errors="replace").strip()[-SEARCHED_STDERR:])[-SHOWN_STDERR:]
    return f"{ended.failure}: {said}" if said else str(ended.failure)
