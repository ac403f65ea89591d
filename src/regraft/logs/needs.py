"""Finds what a logged tool call needed from outside its workspace, without running it."""

import re
from collections.abc import Iterator
from itertools import dropwhile

from regraft import canonical
from regraft.logs.tools import commands_in, simple_commands
from regraft.trajectory import ToolCall

_ASSIGNMENT = re.compile(r"[A-Za-z_]\w*=")
_WRAPPERS = frozenset({"sudo", "time", "env", "exec", "npx", "timeout"})
_RUNNERS = frozenset({"uv", "poetry", "pipenv", "pdm"})

_URL = re.compile(r"https?://[^\s\"'<>\\]{1,500}")
_FETCHERS = frozenset({"curl", "wget", "http", "xh"})
# All that these do is remote.
PROGRAMS = frozenset(
    {"ssh", "scp", "gh", "aws", "gcloud", "az", "kubectl", "helm", "docker", "podman"}
    | {"psql", "mysql", "redis-cli", "mongosh"}
)
_REMOTE = re.compile(
    rf"({'|'.join(sorted(PROGRAMS))}|nc|ncat|websocat"
    r"|git (push|pull|fetch|clone)|(pip3?|npm|pnpm|yarn|apt|apt-get|brew|uv) (install|add|ci))( |$)"
)


def without_wrappers(words: list[str]) -> list[str]:
    """Returns a command from its real program on, without wrappers such as `env` or `uv run`."""

    def is_prefix(word: str) -> bool:
        return word in _WRAPPERS or bool(_ASSIGNMENT.match(word)) or word.rstrip("sm").isdigit()

    words = list(dropwhile(is_prefix, words))
    if words[1:2] == ["run"] and words[0] in _RUNNERS:
        words = list(dropwhile(lambda word: word.startswith("-"), words[2:]))
    if words and "venv/bin/" in words[0]:
        words[0] = words[0].rpartition("/")[2]
    return words


def outside_needs(call: ToolCall) -> Iterator[str]:
    """Yields what a tool call needed from outside its workspace.

    Each is a URL, or a kind and a name: `program:ssh`, `mcp:linear`, `tool:web-search`.
    """
    name = call.name.lower().replace("_", "")
    if commands := commands_in(call):
        for command in commands:
            yield from _command_needs(command)
    elif call.name.startswith("mcp__"):
        yield f"mcp:{call.name.split('__')[1]}"
    elif "websearch" in name:
        yield "tool:web-search"
    elif "browser" in name:
        yield "tool:browser"
    elif "fetch" in name:
        yield from _URL.findall(canonical.as_text(call.arguments))[:1]


def _command_needs(command: str) -> Iterator[str]:
    for words in filter(None, map(without_wrappers, simple_commands(command))):
        if words[0] in _FETCHERS:
            yield from (word for word in words if _URL.fullmatch(word))
        elif remote := _REMOTE.match(" ".join(words[:2])):
            yield f"program:{remote[1]}"
