"""Interprets tool calls, whichever agent made them."""

import json
import re
import shlex
from contextlib import suppress
from typing import Any

from regraft.logs.lines import as_json, as_name
from regraft.trajectory import ToolCall

LONGEST_LINE = 4000  # a longer one is a script or a file being written
_SHELLS = frozenset(
    {"bash", "shell", "shell_command", "exec_command", "local_shell", "container.exec"}
    | {"execute_bash", "bash_command", "terminal", "run_shell_command", "execute_command"}
)
_STRING = re.compile(r""""(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])*'|`(?:\\.|[^`\\])*`""", re.DOTALL)
_COMMAND_KEY = re.compile(rf"""\b(?:cmd|command)["']?\s*:\s*({_STRING.pattern})""", re.DOTALL)
_WRAPPER = re.compile(r"(?:/[\w/]*/)?(?:ba|z|da)?sh -l?c(?: |\Z)")

# Where agents' shell tools put an exit code, which is never among the command's own output.
_CODE_FIRST = re.compile(
    r"(?:(?:Chunk ID|Wall time|Command): .*\n){0,3}"
    r"(?:Exit code:? |Process exited with code |<returncode>|\{\s*\"returncode\": )(-?\d+)"
)
_CODE_LAST = re.compile(
    r"(?:\"metadata\": ?\{\"exit_code\": ?|\[Command finished with exit code )(-?\d+)"
    r"(?:[^{}]*\}\}|\])\s*\Z"
)
_REFUSALS = (
    "apply_patch verification failed",
    "failed to parse function arguments",
    "exec_command failed",
    "exec command rejected",
    "execution error:",
    "failed in sandbox",
    "patch rejected",
    "unsupported call:",
    "aborted by user",
    "Script failed",
)


def command_of(call: ToolCall) -> str | None:
    """Returns the command line that a shell tool ran, without `bash -lc`, or else None."""
    if _name(call) not in _SHELLS:
        return None
    command = _argument(call, "command", "cmd", "keystrokes")
    if isinstance(command, list) and all(isinstance(word, str) for word in command):
        command = shlex.join(command) if not _is_wrapped(command) else command[2]
    elif isinstance(command, str) and _WRAPPER.match(command):
        command = _unwrapped(command)
    return as_name(command.strip()) if isinstance(command, str) else None


def commands_in(call: ToolCall) -> list[str]:
    """Returns the command line of a shell tool, or those that a script of Codex spells out."""
    if command := command_of(call):
        return [command]
    return list(map(_unquoted, _COMMAND_KEY.findall(_script(call))))


def simple_commands(line: str) -> list[list[str]]:
    """Splits a shell line into its simple commands. What follows << is a here-document."""
    commands: list[list[str]] = [[]]
    line = line.partition("<<")[0].replace("\\\n", " ")
    line = re.sub(r"(?m)^\s*#.*", "", line).replace("\n", " ; ")
    lexer = shlex.shlex(line, posix=True, punctuation_chars=True)
    lexer.whitespace_split, lexer.commenters = True, ""
    with suppress(ValueError):
        for word in lexer if len(line) <= LONGEST_LINE else ():
            if word and not word.strip(";&|("):
                commands.append([])
            else:
                commands[-1].append(word)
    return commands


def strings_in_script(call: ToolCall) -> list[str]:
    """Returns the string literals of a script through which Codex calls its tools."""
    return list(map(_unquoted, _STRING.findall(_script(call))))


def _script(call: ToolCall) -> str:
    return call.arguments if _name(call) == "exec" and isinstance(call.arguments, str) else ""


def _unquoted(literal: str) -> str:
    with suppress(ValueError):
        return str(json.loads(literal))
    return re.sub(
        r"\\(.)", lambda found: {"n": "\n", "t": "\t"}.get(found[1], found[1]), literal[1:-1]
    )


def qualified(namespace: Any, name: Any) -> Any:
    """Returns a tool's name, with its MCP server's if the Responses API gave that apart."""
    return f"{namespace.removesuffix('__')}__{name}" if str(namespace).startswith("mcp__") else name


def reports_failure(result: str) -> bool:
    """Returns whether a result has an exit code other than 0, or is a refusal.

    This is for the formats that have no flag for a failed call.
    """
    found = _CODE_FIRST.match(result[:500])
    if not found and "exit" in (end := result[-120:]):
        found = _CODE_LAST.search(end)
    return found[1] != "0" if found else result.startswith(_REFUSALS)


def _name(call: ToolCall) -> str:
    return call.name.rpartition("__")[2].lower()  # without an MCP server's prefix


def _argument(call: ToolCall, *keys: str) -> Any:
    arguments = as_json(call.arguments)
    if not isinstance(arguments, dict):
        return call.arguments
    return next((arguments[key] for key in keys if key in arguments), None)


def _is_wrapped(words: list[str]) -> bool:
    return len(words) == 3 and bool(_WRAPPER.fullmatch(" ".join(words[:2])))


def _unwrapped(command: str) -> str:
    try:
        words = shlex.split(command)
    except ValueError:
        return command
    return words[2] if _is_wrapped(words) else command
