import os
import re
import signal
import subprocess
from collections.abc import Iterator
from contextlib import suppress
from fnmatch import fnmatchcase
from pathlib import Path

from .. import files
from ..step import Step

SECONDS = 20
SKIPPED = {".git", ".venv", "node_modules", "__pycache__"}


class OutOfTime(Exception):
    pass


def run(step: Step, pattern: str = "", path: str = ".", glob: str = "*") -> str:
    """Find the lines that match a regex. With no pattern, list files."""
    regex, top = re.compile(pattern), files.resolve(path)
    if not top.exists():
        raise FileNotFoundError(f"there is no {path}")
    text = ""
    signal.signal(signal.SIGALRM, _give_up)  # only a signal can stop a regex that has run away
    signal.alarm(SECONDS)
    try:
        for name in _names(top):
            shown = Path(path, name)
            if not any(_fits(each, glob) for each in (str(shown), name, shown.name)):
                continue
            for found in _matches(top / name, regex) if pattern else [""]:
                line = f"{shown}{found}\n"
                if len(text) + len(line) > step.most - 100:
                    return f"{text}[There is more: narrow the search]"
                text += line
    except OutOfTime:
        return f"{text}[Stopped after {SECONDS} s: narrow the search]"
    finally:
        signal.alarm(0)
    return text or "Nothing found."


def _give_up(*_: object) -> None:
    raise OutOfTime


def _fits(name: str, glob: str) -> bool:
    return fnmatchcase(name, glob) or fnmatchcase(name, glob.replace("**/", ""))


def _names(top: Path) -> Iterator[str]:
    if not top.is_dir():
        yield ""
        return
    listed = b""
    with suppress(FileNotFoundError):  # there may be no git
        command = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
        listed = subprocess.run(command, cwd=top, capture_output=True).stdout
    if listed:
        names = sorted(set(os.fsdecode(listed).split("\0")[:-1]))
        yield from (name for name in names if os.path.lexists(top / name))
        return
    for folder, folders, names in os.walk(top):
        folders[:] = sorted(set(folders) - SKIPPED)
        yield from (str(Path(folder, name).relative_to(top)) for name in sorted(names))


def _matches(path: Path, regex: re.Pattern[str]) -> Iterator[str]:
    with suppress(OSError):
        if path.is_symlink() or not path.is_file():
            return
        with path.open(encoding="utf-8", errors="replace", newline="\n") as file:
            number = 1
            while (line := file.readline(2**20)) and "\0" not in line:
                if found := regex.search(line.rstrip("\r\n")):
                    yield f":{number}:{line[max(0, found.start() - 200) :][:300].rstrip()}"
                number += line.endswith("\n")
