"""Finds, in what an agent ran, the command that checks its work and the files that do so."""

import posixpath
import re
import shlex
from dataclasses import dataclass

from regraft.files import Tree, within
from regraft.learn import shell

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


@dataclass(frozen=True)
class CheckingFiles:
    checks: list[str]  # hidden from the agent
    frozen: list[str]  # shown to it, and restored for the check


def command_in(line: str, folder: str | None) -> str | None:
    """The check alone, as it would run from the top of a copy of the folder.

    Whatever followed it is dropped, since a pipe or `|| true` would hide its exit code.
    """
    place, found = ".", None
    for words in shell.commands(relative_to(line, folder)):
        if words[0] == "cd" and len(words) == 2:
            place = posixpath.normpath(posixpath.join(place, words[1]))
        elif _CHECK.match(" ".join(bare := shell.bare(words))[:300]):
            assigned = (word.split("=", 1) for word in shell.assignments(words))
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
    *moves, words = shell.commands(command)
    place, words = moves[0][1] if moves else ".", shell.bare(words)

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
