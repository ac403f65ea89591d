"""Scores what lenses found in a fixture. The answer is never in their reach."""

from typing import Any

from regraft.lenses.code import Code
from regraft.wording import counted

EXCERPT_CHARACTERS = 700


def grade(files: dict[str, str], expected: dict[str, Any], found: Any) -> tuple[float, str]:
    """`expected` is empty for clean code, or has the fault's `cwe`, `path` and `lines`."""
    if not expected:
        # Each false alarm counts, or one by another lens would hide those of a new one.
        alarms = len(found["leads"]) + found["refused"]
        return 1 / (1 + alarms), f"{counted(alarms, 'lead')} in clean code" if alarms else ""
    cwe, path, (first, last) = expected["cwe"], expected["path"], expected["lines"]
    there = [one for one in found["leads"] if one["path"] == path and first <= one["line"] <= last]
    if any(lead["cwe"] == cwe for lead in there):
        return 1.0, ""
    code = Code(path, files[path])
    slip = "has a lead, but not as" if there else "has no lead, and is"
    return 0.0, f"{code.listing(code.around(first, EXCERPT_CHARACTERS))}\nLine {first} {slip} {cwe}"
