"""Builds the sandbox job in which an agent does one task."""

import json
import socket
from collections.abc import Callable
from pathlib import Path

from regraft.canonical import encodable
from regraft.cases.checkpoints import Checkpoint
from regraft.files import File, Tree
from regraft.logs.exchanges import Served
from regraft.models.profile import ModelProfile, split_name
from regraft.sandbox.job import Job, Limits
from regraft.sandbox.programs import PYTHON
from regraft.targets.agents import presets, resuming, stand_ins
from regraft.targets.agents.settings import (
    GATEWAY,
    HOME,
    MCP_FILE,
    NO_KEY,
    OWN_FOLDER,
    Agent,
    Assignment,
    script_source,
)

DEFAULT_LIMITS = Limits(
    timeout_seconds=900, memory_mb=2048, processes=512, disk_mb=1024, output_bytes=16 * 2**20
)
# The sandbox puts the folder of a job's program first on PATH. Starting the agent through a shell
# keeps the agent's own Python from becoming the one that its tasks use.
VIA_SHELL = ("/bin/sh", "-c", 'exec "$@"', "sh")
CERTIFICATE_VARIABLES = (
    "SSL_CERT_FILE",
    "CURL_CA_BUNDLE",
    "REQUESTS_CA_BUNDLE",
    "NODE_EXTRA_CA_CERTS",
    "GIT_SSL_CAINFO",
    "PIP_CERT",
)


def job_for(
    agent: Agent,
    *,
    task: str,
    files: Tree,
    model: ModelProfile,
    limits: Limits,
    secret: tuple[Path, ...],
    gateway: Callable[[socket.socket], None],
    certificate: bytes,
    checkpoint: Checkpoint | None = None,
    served: Served | None = None,
) -> Job:
    """Returns the job that runs the agent on a task, from its start or from a checkpoint.

    The job's stdout is the agent's last answer, and its files are the workspace as the agent left
    it.
    """
    presets.check(agent)
    preset = presets.PRESETS[agent.preset]
    name, *arguments = presets.command_of(agent)
    served = served or Served()
    servers, services = (
        stand_ins.mcp_servers(served),
        [*agent.services, *stand_ins.services(served)],
    )
    arguments = [word.replace(stand_ins.MCP_CONFIG, f"{HOME}/{MCP_FILE}") for word in arguments]
    program = _path(name)
    provider, model_name = split_name(model)
    task = encodable(task)
    earlier, task = resuming.opening(checkpoint, task, agent.preset, resumes=preset.resumes)
    cap = model.max_output_tokens
    start = preset.start(
        Assignment(
            program=program,
            arguments=tuple(arguments),
            task=task,
            files=files,
            model=model_name,
            is_anthropic=provider == "anthropic",
            max_output_tokens=cap,
            earlier=earlier,
            mcp_servers=servers,
        )
    )
    # zsh ignores TMPDIR, and only bubblewrap gives a job a /tmp.
    environment = job_environment(model_name, cap) | {"TMPPREFIX": f"{HOME}/zsh"}
    home = {path: File(text.encode()) for path, text in start.home.items()}
    home |= stand_ins.home_files(served)
    if stand_ins.loads_mcp(agent):
        home[MCP_FILE] = File(stand_ins.mcp_config(servers).encode())
    if certificate:
        home[f"{OWN_FOLDER}/gateway.crt"] = File(certificate)
        environment |= dict.fromkeys(CERTIFICATE_VARIABLES, f"{HOME}/{OWN_FOLDER}/gateway.crt")
    tools = [str(PYTHON), program]
    prepare: tuple[str, ...] = ()
    if services:
        listed = [
            {**each.model_dump(), "command": [_path(each.command[0]), *each.command[1:]]}
            for each in services
        ]
        tools += [_path(each.command[0]) for each in agent.services]
        home[f"{OWN_FOLDER}/services.py"] = File(script_source("services.py").encode())
        home[f"{OWN_FOLDER}/services.json"] = File(json.dumps(listed).encode())
        prepare = (str(PYTHON), "-I", "-S", f"{HOME}/{OWN_FOLDER}/services.py")
    return Job(
        files=files,
        command=(*VIA_SHELL, *start.command) if preset.program else start.command,
        stdin=task.encode(),
        limits=limits,
        secret=secret,
        keep_workspace=True,
        environment={**environment, **start.environment, **agent.environment},
        home=home,
        programs=programs_for(agent),
        tools=tuple(filter(presets.locate, tools)),
        first_on_path=(f"{HOME}/{stand_ins.PROGRAMS}",) if served.names("program") else (),
        prepare=prepare,
        ports=tuple(each.port for each in services),
        gateway=gateway,
    )


def programs_for(agent: Agent) -> tuple[str, ...]:
    """Returns `Job.programs` for a job that needs the same programs as the agent's tasks."""
    return tuple(map(_path, agent.programs))


def _path(program: str) -> str:
    """Returns the program's path on this machine, or its name if it is a workspace file."""
    return str(presets.locate(program) or program)


def job_environment(model: str, max_output_tokens: int) -> dict[str, str]:
    """Returns the variables that send an agent's model calls and HTTP requests to the gateway."""
    proxies = {"HTTP_PROXY": GATEWAY, "HTTPS_PROXY": GATEWAY, "NO_PROXY": "127.0.0.1,localhost,::1"}
    return {
        **proxies,
        **{name.lower(): value for name, value in proxies.items()},
        "NODE_USE_ENV_PROXY": "1",
        "OPENAI_BASE_URL": f"{GATEWAY}/v1",
        "OPENAI_API_BASE": f"{GATEWAY}/v1",
        "OPENAI_API_KEY": NO_KEY,
        "ANTHROPIC_BASE_URL": GATEWAY,
        "ANTHROPIC_API_KEY": NO_KEY,
        "REGRAFT_MODEL": model,
        "REGRAFT_MAX_OUTPUT_TOKENS": str(max_output_tokens),
    }
