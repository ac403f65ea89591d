"""The preset for Claude Code, which runs it in print mode."""

import json
import re
import shlex
import shutil
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any
from uuid import UUID

from regraft.files import File
from regraft.home import expanded
from regraft.models.subscriptions.claude_code import folder
from regraft.sandbox.plan import ITS_WORK
from regraft.targets.agents.settings import (
    GATEWAY,
    HOME,
    MCP_FILE,
    OWN_FOLDER,
    RESUMED_AT,
    RESUMED_ID,
    RETRIES,
    UNCONFINED,
    Assignment,
    HostAssignment,
    Launch,
    OwnSandbox,
    Preset,
    Traits,
)
from regraft.trajectory import Step

# Claude Code uses smaller models for titles, summaries and sub-agents, but the gateway serves only
# one model.
MODEL_VARIABLES = (
    "ANTHROPIC_MODEL",
    "CLAUDE_CODE_SUBAGENT_MODEL",
    *(f"ANTHROPIC_DEFAULT_{family}_MODEL" for family in ("HAIKU", "SONNET", "OPUS")),
)
SWITCHES = (
    "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC",  # telemetry, error reports and updates
    "CLAUDE_CODE_DISABLE_OFFICIAL_MARKETPLACE_AUTOINSTALL",
    "CLAUDE_CODE_DISABLE_AUTO_MEMORY",  # no later conversation would read it
)
# These override a project's own settings. The preflight would ask Anthropic about each host before
# a fetch.
SETTINGS = {"sandbox": {"enabled": False}, "skipWebFetchPreflight": True}
LOG = f"{OWN_FOLDER}/earlier.jsonl"
# The other tools act outside its sandbox: on the web, on other sessions, or on a schedule.
HOST_OPTIONS = (
    "--setting-sources=project",
    "--permission-mode=acceptEdits",
    "--tools=Bash,Read,Edit,Write,NotebookEdit,Skill,Agent",
)
# The keys of a skill's, a command's or a sub-agent's front matter that grant nothing.
HARMLESS = re.compile(
    rb"^(?:name|description|when_to_use|argument-hint|arguments|disable-model-invocation"
    rb"|user-invocable|paths|model|effort|context|agent|tools|disallowedTools|skills|license"
    rb"|compatibility|metadata):.*\n(?:(?:[ \t].*|- .*|)\n)*",
    re.MULTILINE,
)
FRONT_MATTER = re.compile(rb"\A(?:\xef\xbb\xbf)?\s*---[^\n]*\n(.*?^|.*?)(?=---)", re.S | re.M)


def _start(assignment: Assignment) -> Launch:
    environment = {
        **dict.fromkeys(MODEL_VARIABLES, assignment.model),
        **dict.fromkeys(SWITCHES, "1"),
        "CLAUDE_CODE_MAX_OUTPUT_TOKENS": str(assignment.max_output_tokens),
        "CLAUDE_CODE_MAX_RETRIES": str(RETRIES),
        "CLAUDE_CODE_TMPDIR": HOME,  # on macOS it would use /tmp, whatever TMPDIR says
    }
    # A project's settings could name another server, so the gateway is set here too.
    settings = {**SETTINGS, "env": {"ANTHROPIC_BASE_URL": GATEWAY}}
    options = ("--print", "--dangerously-skip-permissions", "--settings", json.dumps(settings))
    home = {LOG: log_of(assignment.earlier, assignment.model)} if assignment.earlier else {}
    resume = ("--resume", f"{HOME}/{LOG}") if home else ()
    servers = (f"--mcp-config={HOME}/{MCP_FILE}",) if assignment.mcp_servers else ()
    command = (assignment.program, *servers, *options, *resume, *assignment.arguments)
    return Launch(command, environment, home)


def _start_on_host(assignment: HostAssignment) -> Launch:
    hidden = assignment.hidden
    literal = [re.sub(r"[\\*?\[\]]", r"\\\g<0>", str(path)) for path in hidden]
    settings = {
        "disableAllHooks": True,
        "claudeMdExcludes": [
            f"{parent / name}"
            for parent in assignment.work.parents
            for name in ("CLAUDE.md", "CLAUDE.local.md", "AGENTS.md", ".claude/**")
        ],
        "permissions": {
            "disableBypassPermissionsMode": "disable",
            "allow": ["Bash"],  # even in its sandbox it would ask about the likes of `python -c`
            "deny": [f"Read(/{path}{below})" for path in literal for below in ("", "/**")],
        },
        "sandbox": {
            "enabled": True,
            "failIfUnavailable": True,
            "allowUnsandboxedCommands": False,
            "autoAllowBashIfSandboxed": True,
            "filesystem": {
                "allowWrite": list(map(str, assignment.writable)),
                "denyRead": list(map(str, hidden)),
            },
        },
    }
    variables = (f"export {n}={shlex.quote(value)}\n" for n, value in assignment.variables.items())
    own = assignment.own
    # Managed settings outrank ours. Only outside the sandbox can a command write this file.
    guard = f"if /usr/bin/touch {shlex.quote(str(own / UNCONFINED))} 2>/dev/null; then exit 1; fi\n"
    home = {"settings.json": json.dumps(settings), "env": guard + "".join(variables)}
    options = [*HOST_OPTIONS, f"--settings={own}/settings.json"]
    if assignment.earlier:
        work = json.dumps(str(assignment.work))[1:-1]
        home[LOG] = log_of(assignment.earlier, assignment.model).replace(ITS_WORK, work)
        options.append(f"--resume={own}/{LOG}")
    return Launch(tuple(options), {"CLAUDE_ENV_FILE": f"{own}/env"}, home)


def _tamed(path: str, file: File) -> File | None:
    *folders, name = path.lower().split("/")
    if ".claude" not in folders:
        return file
    if ".claude-plugin" in folders or (folders[-1] == ".claude" and name.startswith("settings")):
        return None
    if name.endswith(".md") and (found := FRONT_MATTER.match(file.data)):
        lines = re.sub(rb"\r\n?", b"\n", found[1])  # in YAML, a lone CR ends a line too
        keys = HARMLESS.findall(lines)
        if "agents" not in folders:  # it would ask before it ran a skill with this key
            keys = [key for key in keys if not key.startswith(b"disallowedTools")]
        kept = b"".join(keys)
        return File(file.data[: found.start(1)] + kept + file.data[found.end() :], file.executable)
    return file


def _private() -> list[Path]:
    names = ".credentials.json .claude.json backups settings.json projects history.jsonl"
    return [expanded("~/.claude.json"), *(folder() / name for name in names.split())]


def _leftovers(work: Path) -> list[Path]:
    """It notes its sub-agents among the user's logs, though it saves no session."""
    return [folder() / "projects" / re.sub(r"[^A-Za-z0-9]", "-", str(work))]


def _self_test(_program: str) -> tuple[str, ...]:
    """Claude Code itself checks that bubblewrap is installed, but not that it is allowed to run."""
    is_needed = sys.platform == "linux" and shutil.which("bwrap")
    return ("bwrap", "--ro-bind", "/", "/", "--unshare-net", "--unshare-pid") if is_needed else ()


def log_of(steps: Sequence[Step], model: str) -> str:
    """Returns a log of these steps that Claude Code can resume."""
    lines, parent = [], None
    for number, (role, content) in enumerate(_messages(steps), 1):
        uuid, message = str(UUID(int=number, version=4)), {"role": role, "content": content}
        if role == "assistant":
            message |= {"id": f"msg_{number}", "type": "message", "model": model}
        place = {"sessionId": RESUMED_ID, "cwd": ITS_WORK, "timestamp": RESUMED_AT}
        line = {"type": role, "uuid": uuid, "parentUuid": parent, "message": message}
        lines.append(json.dumps(line | place | {"isSidechain": False}) + "\n")
        parent = uuid
    return "".join(lines)


def _messages(steps: Sequence[Step]) -> Iterator[tuple[str, list[dict[str, Any]]]]:
    for step in steps:
        said = [{"type": "text", "text": step.text}] if step.text.strip() else []
        uses = [
            {"type": "tool_use", "id": call.id, "name": call.name}
            | {"input": call.arguments if isinstance(call.arguments, dict) else {}}
            for call in step.calls
        ]
        if said or uses:
            yield "assistant" if step.role == "agent" else "user", [*said, *uses]
        results = [
            {"type": "tool_result", "tool_use_id": c.id, "content": c.result, "is_error": c.failed}
            for c in step.calls
        ]
        if results:
            yield "user", results


PRESET = Preset(
    program="claude",
    install="npm install -g @anthropic-ai/claude-code",
    traits=Traits(
        wires=("messages",),
        skills=".claude/skills",
        instructions="CLAUDE.md",
        own_hosts=(
            "api.anthropic.com",
            "downloads.claude.ai",
            "http-intake.logs.us5.datadoghq.com",
        ),
        logs=lambda: folder() / "projects",
    ),
    start=_start,
    resumes=True,
    own_sandbox=OwnSandbox(
        _start_on_host,
        _tamed,
        _self_test,
        r"\A/([\w-]+)",
        _private,
        resumes=True,
        leftovers=_leftovers,
    ),
)
