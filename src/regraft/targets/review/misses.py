"""Misses: faults that a review did not find, as a person reports them.

A report is checked against the file that it cites, but nothing here shows that the fault is real.
"""

import re
from pathlib import Path
from typing import Annotated

from pydantic import AliasChoices, Field

from regraft.errors import InputError
from regraft.home import expanded
from regraft.redaction import Redactor
from regraft.settings import Settings
from regraft.targets.review import lens
from regraft.targets.review.fixtures import key_aliases
from regraft.targets.review.leads import Unreadable
from regraft.targets.review.workload import ReviewFiles, real_path
from regraft.wording import counted

EXCERPT_CHARACTERS = 1500
ShortText = Annotated[str, Field(max_length=2000)]


class ReportedMiss(Settings):
    """A person's report of a miss, not yet checked against its file."""

    place: str = Field(validation_alias=AliasChoices("place", "exampleFileLine"))
    why: ShortText = Field(default="", validation_alias=AliasChoices("why", "whyMissed"))
    kind: ShortText | int = Field(default="", validation_alias=AliasChoices("cwe", "classHint"))
    sink_pattern: ShortText = Field(default="", validation_alias=key_aliases("sink_pattern"))
    # Where the report came from. These are stored, but not interpreted.
    source: ShortText = ""
    scan_id: ShortText = Field(default="", validation_alias=key_aliases("scan_id"))
    revision: ShortText = Field(
        default="", validation_alias=AliasChoices("revision", "sourceRevisionDigest")
    )

    @property
    def cwe(self) -> str | None:
        named = re.search(r"CWE-\d+", str(self.kind), re.IGNORECASE)
        return lens.cwe_of(named[0] if named else self.kind)

    def cited(self, folder: Path) -> tuple[Path, int, int]:
        """Returns the cited file, resolved from `folder`, and its first and last line."""
        if not (found := re.fullmatch(r"(.+?):(\d{1,9})(?::\d+|-(\d{1,9}))?", self.place.strip())):
            raise InputError(f"{self.place!r} names no line; write it like app/db.py:12")
        return real_path(folder / expanded(found[1])), int(found[2]), int(found[3] or found[2])


class Miss(Settings):
    """A reported miss that has been checked against its file. Its fields are stored."""

    path: str
    line: int
    last_line: int
    cwe: str | None
    description: str
    excerpt: str
    content: str  # the file's fingerprint
    origin: dict[str, str]


def check_miss(reported: ReportedMiss, folder: Path) -> tuple[Miss, str]:
    """Checks a report against its file. Returns the miss, and the file's masked text."""
    (file, line, last), redactor = reported.cited(folder), Redactor()
    if not file.is_file():
        raise InputError(f"there is no file {file}; name the code that was missed")
    try:
        code = ReviewFiles(file.parent, ()).read(file.name).masked(redactor)
    except Unreadable as why:
        raise InputError(f"no review reads {file} ({why}), so none missed it") from None
    if not lens.is_code(file.name):
        raise InputError(f"a learned lens reads only code; for {file}, use `regraft lens add`")
    if not 1 <= line <= last <= len(code.lines):
        length = counted(len(code.lines), "line")
        raise InputError(f"{file} has {length}; cite one of those, or first-last")
    kind, cwe = str(reported.kind), reported.cwe
    parts = (kind if not kind.isdigit() else "", reported.sink_pattern, reported.why)
    description = redactor.text(" ".join(" ".join(parts).split()))
    if not (cwe or description):
        raise InputError("say what was missed there, with --cwe and --why")
    origin = reported.model_dump(include={"source", "scan_id", "revision"})
    miss = Miss(
        path=str(file),
        line=line,
        last_line=last,
        cwe=cwe,
        description=description,
        excerpt=code.listing(code.around(line, EXCERPT_CHARACTERS))[: 2 * EXCERPT_CHARACTERS],
        content=code.fingerprint,
        origin={key: redactor.text(value) for key, value in origin.items() if value},
    )
    return miss, code.text
