"""What failures of one cause have in common, with the particulars of each left out."""

from collections.abc import Container, Iterator

import re2

from regraft.canonical import clip

LONGEST = 160
SILENT = "no message"

_PYTHON_FRAME = re2.compile(r'(?m)^[ |]*File "([^"\n]+)", line \d+, in (\S+)')
# As Node, Java and .NET print one: `at total (src/cart.js:3:9)`, or with no function.
_OTHER_FRAME = re2.compile(r"(?m)^\s+at (?:(?:async |new )?([^\s(]+) ?\()?([^\s()]+?):\d+")
_RAISED = re2.compile(r"(?m)^(?: *\| )?([A-Za-z_][\w.]*)(?::.*)?$")
_NAMED = re2.compile(r"(?m)^(?:.*Exception in thread \S+ )?([\w.$]*(?:Error|Exception))\b")
_COMPLAINT = re2.compile(r"(?im)^.*\b(?:error|fatal|panic|panicked)\b.*$")
_PARTICULARS = re2.compile(r"""\B'[^']*'|"[^"]*"|`[^`]*`|\S*[/\\@\d]\S*""")
# Python 3.12 gives these no frame, and one fault should have one signature in every version.
_INLINED = ("<listcomp>", "<dictcomp>", "<setcomp>")
_COLOURS = re2.compile(r"\x1b\[[\d;]*m")


def uncoloured(text: str) -> str:
    return str(_COLOURS.sub("", text))


def one_line(text: str) -> str:
    return " ".join("".join(c if c.isprintable() else " " for c in text).split())


def signature(error: str, top: Container[str] = ()) -> str:
    """The exception and where it was raised, or else the line that complains.

    `top` has the names in the repository's top folder.
    """
    found = raised(error, top)
    if found is None:
        lines = _COMPLAINT.findall(error) or error.strip().splitlines() or [""]
        found = _PARTICULARS.sub("_", lines[-1])
    return clip(one_line(found) or SILENT, LONGEST)


def raised(error: str, top: Container[str] = ()) -> str | None:
    """Such as `KeyError in shop/cart.py:total`, for an error with a stack trace."""
    if frames := list(_PYTHON_FRAME.finditer(error)):
        kind = _RAISED.search(error[frames[-1].end() :].partition("\n")[2])
        places = [(frame[1], frame[2]) for frame in reversed(frames) if frame[2] not in _INLINED]
    else:
        kind = _NAMED.search(error)
        places = [(frame[2], frame[1] or "") for frame in _OTHER_FRAME.finditer(error)]
    if not (kind and places):
        return None
    path, function = next(_own(places), places[0])
    # An installed copy lies somewhere else on each machine.
    steps = path.replace("\\", "/").split("/")
    path = steps[-1] if steps[-1] in top else "/".join(steps[-2:])
    return f"{kind[1]} in {path}:{function}".removesuffix(":")


def _own(places: list[tuple[str, str]]) -> Iterator[tuple[str, str]]:
    """Different faults end in one function of a library, so the project's own frames count."""
    foreign = ("/lib/python", "site-packages/", "node_modules/", "node:", "<")
    return (
        (path, function)
        for path, function in places
        if not any(part in path for part in foreign) and not function.startswith("java.")
    )
