"""The preset for Codex, which runs it through `codex exec`."""

import json
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from regraft import canonical
from regraft.errors import InputError
from regraft.files import File
from regraft.models.subscriptions.codex import folder, options
from regraft.sandbox.job import exports
from regraft.sandbox.plan import ITS_WORK
from regraft.targets.agents.settings import (
    GATEWAY,
    HOME,
    RESUMED_AT,
    RESUMED_ID,
    RETRIES,
    Assignment,
    HostAssignment,
    Launch,
    OwnSandbox,
    Preset,
    Traits,
)
from regraft.trajectory import Step

CONFIG = f"""\
model_provider = "regraft"
check_for_update_on_startup = false
web_search = "disabled"
allow_login_shell = false  # a profile would reset PATH

[model_providers.regraft]
name = "regraft"
base_url = "{GATEWAY}/v1"
env_key = "OPENAI_API_KEY"
wire_api = "responses"
request_max_retries = {RETRIES}
stream_max_retries = {RETRIES}

[analytics]
enabled = false

[feedback]
enabled = false

[features]
apps = false
plugins = false
daemon_auto_start = false
unbounded_connection_retries = false

[projects."{ITS_WORK}"]
trust_level = "trusted"  # or it would pass over the project's own settings
"""
OPTIONS = ("--skip-git-repo-check", "--dangerously-bypass-approvals-and-sandbox")
LOG = f".codex/sessions/2026/01/01/rollout-2026-01-01T00-00-00-{RESUMED_ID}.jsonl"


def _start(assignment: Assignment) -> Launch:
    log = {LOG: log_of(assignment.earlier)} if assignment.earlier else {}
    # Unless a server is required, the first call of the model does not wait for its tools.
    servers = "".join(
        f'\n[mcp_servers.{name}]\nurl = "{url}"\nrequired = true\n'
        for name, url in assignment.mcp_servers.items()
    )
    return Launch(
        (
            assignment.program,
            "exec",
            *OPTIONS,
            f"--model={assignment.model}",
            *assignment.arguments,
            *(("resume", RESUMED_ID) if log else ()),
            "--",
            "-",
        ),
        # Codex does not set up `apply_patch` if its home is inside the temporary folder.
        environment={"TMPDIR": f"{HOME}/tmp"},
        home={".codex/config.toml": CONFIG + servers, "tmp/.keep": "", **log},
    )


def _start_on_host(assignment: HostAssignment) -> Launch:
    _check_shell()
    hidden, own = assignment.hidden, assignment.own
    access = {
        ":root": "read",
        ":workspace_roots": "write",
        **{str(path): "write" for path in assignment.writable},
        # Its sandbox cannot hide a path within one that is hidden already.
        **{str(path): "deny" for path in hidden if set(path.parents).isdisjoint(hidden)},
    }
    settings = {
        "default_permissions": "regraft",
        "permissions.regraft": {"filesystem": access},
        "allow_login_shell": False,
        "shell_environment_policy.set": {
            "BASH_ENV": f"{own}/.zshenv",
            "ZDOTDIR": str(own),
            "SHLVL": "1",  # or bash takes the sandbox for a remote login, and reads ~/.bashrc
        },
    }
    # Codex gives a command's variables to the programs that start its sandbox too, and finds those
    # on that PATH. So the shell sets them, once it is inside.
    start = f"unset BASH_ENV ZDOTDIR\n_own=$PATH\n{exports(assignment.variables)}\n"
    start += "PATH=$PATH:$_own\n"  # which has its own tools, such as apply_patch
    return Launch((*options(settings), "-"), home={".zshenv": start})


def _check_shell() -> None:
    """Raises InputError if Codex would run commands in a shell that reads no start-up file."""
    import pwd  # not on Windows

    with suppress(KeyError):
        if (name := Path(pwd.getpwuid(os.getuid()).pw_shell).name) in ("sh", "pwsh"):
            raise InputError(
                f"Codex runs commands in your login shell, and {name} cannot be given a trial's"
                " variables; run `chsh -s /bin/bash`, or name a model with an API under"
                " [target.model]"
            )


def _private() -> list[Path]:
    names = "auth.json .credentials.json .env config.toml sessions archived_sessions history.jsonl"
    return [folder() / name for name in names.split()]


def _tamed(path: str, file: File) -> File | None:
    parts = path.lower().split("/")
    return None if ".codex" in parts and "skills" not in parts else file


def _self_test(program: str) -> tuple[str, ...]:
    return (program, "sandbox", *options({"default_permissions": ":read-only"}), "--")


def log_of(steps: Sequence[Step]) -> str:
    """Returns a log of these steps that Codex can resume."""
    about = {"id": RESUMED_ID, "timestamp": RESUMED_AT, "cwd": ITS_WORK, "source": "exec"}
    about |= {"originator": "codex_exec", "cli_version": "0.0.0", "model_provider": "regraft"}
    lines = [("session_meta", about), *(("response_item", item) for item in _items(steps))]
    return "".join(
        json.dumps({"timestamp": RESUMED_AT, "type": kind, "payload": payload}) + "\n"
        for kind, payload in lines
    )


def _items(steps: Sequence[Step]) -> Iterator[dict[str, Any]]:
    for step in steps:
        role, part = (
            ("assistant", "output_text") if step.role == "agent" else ("user", "input_text")
        )
        if step.text.strip():
            yield {"type": "message", "role": role, "content": [{"type": part, "text": step.text}]}
        for call in step.calls:
            is_free = isinstance(call.arguments, str)
            kind, key = ("custom_tool_call", "input") if is_free else ("function_call", "arguments")
            given = canonical.as_text(call.arguments)
            named = {"name": call.name}
            if found := re.fullmatch(r"(mcp__.+?)__(.+)", call.name):
                named = {"namespace": found[1], "name": found[2]}
            yield {"type": kind, "call_id": call.id, **named, key: given}
            yield {"type": f"{kind}_output", "call_id": call.id, "output": call.result}


PRESET = Preset(
    program="codex",
    install="npm install -g @openai/codex",
    traits=Traits(
        wires=("responses",),
        skills=".agents/skills",
        instructions="AGENTS.md",
        own_hosts=("chatgpt.com", "auth.openai.com"),
        logs=lambda: folder() / "sessions",
        lists_descriptions=False,
    ),
    start=_start,
    resumes=True,
    own_sandbox=OwnSandbox(
        _start_on_host, _tamed, _self_test, r"\$([\w-]+)", _private, resumes=False
    ),
)
