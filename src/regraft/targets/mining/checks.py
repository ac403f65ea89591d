"""Parses an agent's logged commands, without running them.

It finds the command that checked the agent's work, the files that this check uses, and what the
agent needed from outside its workspace.
"""

import posixpath
import re
import shlex
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import dropwhile, groupby, takewhile

from regraft import canonical
from regraft.files import Tree, within
from regraft.trajectory import ToolCall

MAX_LINE_CHARACTERS = 4000  # a longer line is a script or a file being written
_SEPARATORS = frozenset({"&&", "||", "|", "|&", ";", "&", "(", ")"})
_ASSIGNMENT = re.compile(r"[A-Za-z_]\w*=")
_WRAPPERS = frozenset({"sudo", "time", "env", "exec", "npx", "timeout"})
_RUNNERS = frozenset({"uv", "poetry", "pipenv", "pdm"})


_CHECK = re.compile(
    r"(python[\d.]* -m (pytest|unittest)|pytest|tox|nox|jest|vitest|mocha|rspec|phpunit|bats|ctest"
    r"|(npm|pnpm|yarn|bun)( run)? (test|check)(:\S+)?|(cargo|go|dotnet|mvn|gradle|swift|mix) test"
    r"|node --test|make( -\S+)* (test|check|verify)\S*"
    r"|((ba)?sh |python[\d.]* |node |(?=\S*/))"
    r"(\S*[/_-])?(tests?|checks?|verify|validate)([_.-][\w.-]*)?)( |$)"
)
_TEST_FILE = re.compile(
    r"(.*?/)??(tests?|__tests__|spec)(?=/)|(.*/)?(test_.*|.*[_.](test|spec)\.\w+)$"
)
# The settings files of each test runner. The agent may see them, but the check gets the originals.
_RUNNER_SETTINGS = {
    "make": ("Makefile", "makefile", "GNUmakefile"),
    "pytest": ("conftest.py", "pytest.ini", "pytest.py"),
    **dict.fromkeys(("npm", "pnpm", "yarn", "bun"), ("package.json",)),
}

_URL = re.compile(r"https?://[^\s\"'<>\\]{1,500}")
_FETCHERS = frozenset({"curl", "wget", "http", "xh"})
_REMOTE = re.compile(
    r"(ssh|scp|gh|aws|gcloud|az|kubectl|helm|docker|podman|psql|mysql|redis-cli|mongosh"
    r"|git (push|pull|fetch|clone)|(pip3?|npm|pnpm|yarn|apt|apt-get|brew|uv) (install|add|ci))( |$)"
)


def split_commands(line: str) -> list[list[str]]:
    """Splits a shell line into its simple commands, as lists of words without redirections."""
    if len(line) > MAX_LINE_CHARACTERS:
        return []
    # What follows << is a here-document, not commands.
    line = line.partition("<<")[0].replace("\\\n", " ").replace("\n", " ; ")
    lexer = shlex.shlex(re.sub(r"\s\d>", " >", line), posix=True, punctuation_chars=True)
    lexer.whitespace_split, lexer.commenters = True, ""
    try:
        runs = [list(run) for gap, run in groupby(lexer, _SEPARATORS.__contains__) if not gap]
    except ValueError:
        return []
    plain = (list(takewhile(lambda word: word.strip("<>&") or not word, run)) for run in runs)
    return list(filter(None, plain))


def assignments(words: list[str]) -> list[str]:
    """Returns the NAME=value words at the start of a command."""
    return list(takewhile(_ASSIGNMENT.match, words))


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


@dataclass(frozen=True)
class CheckFiles:
    """The files of a workspace that a check depends on."""

    checks: list[str]  # hidden from the agent
    frozen: list[str]  # shown to the agent, and restored for the check


def find_check(line: str, folder: str | None) -> str | None:
    """Returns the last check in a shell line, or None if the line has none.

    The check is rewritten to run from the top of a copy of `folder`. Whatever followed it is
    dropped, since a pipe or `|| true` would hide its exit code.
    """
    place, found = ".", None
    for words in split_commands(relative_to(line, folder)):
        if words[0] == "cd" and len(words) == 2:
            place = posixpath.normpath(posixpath.join(place, words[1]))
        elif _CHECK.match(" ".join(bare := without_wrappers(words))[:300]):
            assigned = (word.split("=", 1) for word in assignments(words))
            command = " ".join([*(f"{k}={shlex.quote(v)}" for k, v in assigned), shlex.join(bare)])
            found = command if place == "." else f"cd {shlex.quote(place)} && {command}"
            if place.startswith(("/", "..", "~")):
                found = None
    return found


def relative_to(text: str, folder: str | None) -> str:
    """Replaces the folder's path in the text with ".", since a replay runs somewhere else."""
    if not folder or not (folder := folder.rstrip("/")):
        return text
    return re.sub(rf"{re.escape(folder)}(?![\w-]|\.\w)", ".", text)


def files_of_check(command: str, request: str, workspace: Tree) -> CheckFiles | None:
    """Returns the files that a check uses.

    Returns None if the workspace lacks them, as it does when the agent wrote its own check.
    """
    *moves, words = split_commands(command)
    place, words = moves[0][1] if moves else ".", without_wrappers(words)

    def located(word: str) -> str:
        return posixpath.normpath(posixpath.join(place, word.partition("::")[0]))

    def exists(path: str) -> bool:
        return any(within(name, [path]) for name in workspace)

    named = [path for path in map(located, words) if path != place]
    tests = {found[0] for path in workspace if (found := _TEST_FILE.match(path))}
    # Only the script itself counts: its arguments are the files that the agent should change.
    script = next((p for p in named[:2] if p in workspace and _CHECK.match(f"./{p}")), None)
    wanted = [path for path in named if _TEST_FILE.match(path) or path == script]
    if not all(map(exists, wanted)) or not (script or tests):
        return None
    checking = sorted({*tests, *([script] if script and not within(script, tests) else [])})
    # If the request names a test, reading that test is part of the task.
    shown = [path for path in workspace if _mentions(request, path) and within(path, checking)]
    settings = [located(name) for word in words[:3] for name in _RUNNER_SETTINGS.get(word, ())]
    return CheckFiles([path for path in checking if path not in shown], [*shown, *settings])


def _mentions(request: str, path: str) -> bool:
    """Returns whether the request names this whole path.

    `web/tests/a.py` and `tests/a.pyi` do not name `tests/a.py`.
    """
    return path in request and bool(
        re.search(rf"(?<![\w-])(?<![\w-]/){re.escape(path)}(?![\w-]|\.\w)", request)
    )


def outside_needs(call: ToolCall, command: str | None) -> Iterator[str]:
    """Yields what a tool call needed from outside its workspace.

    Each is a URL, or a kind and a name: `program:ssh`, `mcp:linear`, `tool:web-search`.
    """
    name = call.name.lower().replace("_", "")
    if command:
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
    for words in filter(None, map(without_wrappers, split_commands(command))):
        if words[0] in _FETCHERS:
            yield from (word for word in words if _URL.fullmatch(word))
        elif remote := _REMOTE.match(" ".join(words[:2])):
            yield f"program:{remote[1]}"
