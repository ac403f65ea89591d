"""Reads a logged command line far enough to say what it ran. Nothing here runs it."""

import re
import shlex
from itertools import dropwhile, groupby, takewhile

LONGEST = 4000  # a longer line is a script or a file being written
_BETWEEN = frozenset({"&&", "||", "|", "|&", ";", "&", "(", ")"})
_ASSIGNMENT = re.compile(r"[A-Za-z_]\w*=")
_WRAPPERS = frozenset({"sudo", "time", "env", "exec", "npx", "timeout"})
_RUNNERS = frozenset({"uv", "poetry", "pipenv", "pdm"})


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


def bare(words: list[str]) -> list[str]:
    """From the program on, without what only starts it or picks its environment."""

    def leads(word: str) -> bool:
        return word in _WRAPPERS or bool(_ASSIGNMENT.match(word)) or word.rstrip("sm").isdigit()

    words = list(dropwhile(leads, words))
    if words[1:2] == ["run"] and words[0] in _RUNNERS:
        words = list(dropwhile(lambda word: word.startswith("-"), words[2:]))
    if words and "venv/bin/" in words[0]:
        words[0] = words[0].rpartition("/")[2]
    return words
