"""Finds, in what an agent ran, the command that checks its work and the files that do so.

What a logged tool call needed from outside its workspace.

Reads a logged command line far enough to say what it ran. Nothing here runs it.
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

LONGEST = 4000  # a longer line is a script or a file being written
_BETWEEN = frozenset({"&&", "||", "|", "|&", ";", "&", "(", ")"})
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
# What a runner reads besides its tests. An agent may see these, and `verify` gets them unchanged.
_SETTINGS = {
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


def commands(line: str) -> list[list[str]]:
    """The words of each simple command, without its redirections."""
    if len(line) > LONGEST:
        return []
    # What follows << is a here-document, not commands.
    line = line.partition("<<")[0].replace("\\\n", " ").replace("\n", " ; ")
    lexer = shlex.shlex(re.sub(r"\s\d>", " >", line), posix=True, punctuation_chars=True)
    lexer.whitespace_split, lexer.commenters = True, ""
    try:
        runs = [list(run) for gap, run in groupby(lexer, _BETWEEN.__contains__) if not gap]
    except ValueError:
        return []
    plain = (list(takewhile(lambda word: word.strip("<>&") or not word, run)) for run in runs)
    return list(filter(None, plain))


def assignments(words: list[str]) -> list[str]:
    return list(takewhile(_ASSIGNMENT.match, words))


def bare_words(words: list[str]) -> list[str]:
    """From the program on, without what only starts it or picks its environment."""

    def leads(word: str) -> bool:
        return word in _WRAPPERS or bool(_ASSIGNMENT.match(word)) or word.rstrip("sm").isdigit()

    words = list(dropwhile(leads, words))
    if words[1:2] == ["run"] and words[0] in _RUNNERS:
        words = list(dropwhile(lambda word: word.startswith("-"), words[2:]))
    if words and "venv/bin/" in words[0]:
        words[0] = words[0].rpartition("/")[2]
    return words


@dataclass(frozen=True)
class CheckingFiles:
    checks: list[str]  # hidden from the agent
    frozen: list[str]  # shown to it, and restored for the check


def command_in(line: str, folder: str | None) -> str | None:
    """The check alone, as it would run from the top of a copy of the folder.

    Whatever followed it is dropped, since a pipe or `|| true` would hide its exit code.
    """
    place, found = ".", None
    for words in commands(relative_to(line, folder)):
        if words[0] == "cd" and len(words) == 2:
            place = posixpath.normpath(posixpath.join(place, words[1]))
        elif _CHECK.match(" ".join(bare := bare_words(words))[:300]):
            assigned = (word.split("=", 1) for word in assignments(words))
            said = " ".join([*(f"{k}={shlex.quote(v)}" for k, v in assigned), shlex.join(bare)])
            found = said if place == "." else f"cd {shlex.quote(place)} && {said}"
            if place.startswith(("/", "..", "~")):
                found = None
    return found


def relative_to(text: str, folder: str | None) -> str:
    """A replay works in another place than the log did."""
    if not folder or not (folder := folder.rstrip("/")):
        return text
    return re.sub(rf"{re.escape(folder)}(?![\w-]|\.\w)", ".", text)


def files_of(command: str, request: str, workspace: Tree) -> CheckingFiles | None:
    """None if the workspace lacks them, as it does when the agent wrote its own check."""
    *moves, words = commands(command)
    place, words = moves[0][1] if moves else ".", bare_words(words)

    def located(word: str) -> str:
        return posixpath.normpath(posixpath.join(place, word.partition("::")[0]))

    def exists(path: str) -> bool:
        return any(within(name, [path]) for name in workspace)

    named = [path for path in map(located, words) if path != place]
    tests = {found[0] for path in workspace if (found := _TEST_FILE.match(path))}
    # A script checks what it is given, and that is the agent's to change.
    script = next((p for p in named[:2] if p in workspace and _CHECK.match(f"./{p}")), None)
    wanted = [path for path in named if _TEST_FILE.match(path) or path == script]
    if not all(map(exists, wanted)) or not (script or tests):
        return None
    checking = sorted({*tests, *([script] if script and not within(script, tests) else [])})
    # Where the person pointed at a test, reading it is part of the task.
    shown = [path for path in workspace if _names(request, path) and within(path, checking)]
    settings = [located(name) for word in words[:3] for name in _SETTINGS.get(word, ())]
    return CheckingFiles([path for path in checking if path not in shown], [*shown, *settings])


def _names(request: str, path: str) -> bool:
    """As a whole path: `web/tests/a.py` and `tests/a.pyi` do not name `tests/a.py`."""
    return path in request and bool(
        re.search(rf"(?<![\w-])(?<![\w-]/){re.escape(path)}(?![\w-]|\.\w)", request)
    )


def of(call: ToolCall, command: str | None) -> Iterator[str]:
    """Each is an address, or a kind and a name: `program:ssh`, `mcp:linear`, `tool:web-search`."""
    name = call.name.lower().replace("_", "")
    if command:
        yield from _of_command(command)
    elif call.name.startswith("mcp__"):
        yield f"mcp:{call.name.split('__')[1]}"
    elif "websearch" in name:
        yield "tool:web-search"
    elif "browser" in name:
        yield "tool:browser"
    elif "fetch" in name:
        yield from _URL.findall(canonical.as_text(call.arguments))[:1]


def _of_command(command: str) -> Iterator[str]:
    for words in filter(None, map(bare_words, commands(command))):
        if words[0] in _FETCHERS:
            yield from (word for word in words if _URL.fullmatch(word))
        elif remote := _REMOTE.match(" ".join(words[:2])):
            yield f"program:{remote[1]}"
