from .. import files
from ..step import Step


def run(step: Step, path: str, start: int = 1, lines: int = 2000) -> str:
    """Read a text file, from line `start`."""
    if start < 1 or lines < 1:
        raise ValueError("start and lines must be 1 or more")
    most, text, number = step.most - 100, "", 0
    with files.existing(path).open(encoding="utf-8", errors="replace", newline="\n") as file:
        while line := file.readline(most):
            number += 1
            if "\0" in line:
                raise ValueError(f"{path} is not text")
            rest = line
            while not rest.endswith("\n") and (rest := file.readline(2**16)):
                line = f"{line[: most - 30]}[the line goes on]\n"
            if number >= start + lines or (text and len(text) + len(line) > most):
                return f"{text}[There is more: read on with start={number}]"
            if number >= start:
                text += line
    return text or f"[{path} has {number} lines]"
