"""A fault that a review missed, as a person reports it. That is an observation, not yet a truth."""

import re
from pathlib import Path
from typing import Annotated

from pydantic import AliasChoices, Field

from regraft.errors import InputError
from regraft.home import expanded
from regraft.redaction import Redactor
from regraft.settings import Settings
from regraft.targets.review import lens
from regraft.targets.review.fixtures import either
from regraft.targets.review.leads import Unreadable
from regraft.targets.review.workload import Sources, real
from regraft.wording import counted

EXCERPT_CHARACTERS = 1500
Words = Annotated[str, Field(max_length=2000)]


class Observation(Settings):
    place: str = Field(validation_alias=AliasChoices("place", "exampleFileLine"))
    why: Words = Field(default="", validation_alias=AliasChoices("why", "whyMissed"))
    kind: Words | int = Field(default="", validation_alias=AliasChoices("cwe", "classHint"))
    sink_pattern: Words = Field(default="", validation_alias=either("sink_pattern"))
    # Where it came from, kept as it is said.
    source: Words = ""
    scan_id: Words = Field(default="", validation_alias=either("scan_id"))
    revision: Words = Field(
        default="", validation_alias=AliasChoices("revision", "sourceRevisionDigest")
    )

    @property
    def cwe(self) -> str | None:
        named = re.search(r"CWE-\d+", str(self.kind), re.IGNORECASE)
        return lens.cwe_of(named[0] if named else self.kind)

    def cited(self, folder: Path) -> tuple[Path, int, int]:
        """The file, from `folder`, and the first and the last line."""
        if not (found := re.fullmatch(r"(.+?):(\d{1,9})(?::\d+|-(\d{1,9}))?", self.place.strip())):
            raise InputError(f"{self.place!r} names no line; write it like app/db.py:12")
        return real(folder / expanded(found[1])), int(found[2]), int(found[3] or found[2])


class Miss(Settings):
    path: str
    line: int
    last_line: int
    cwe: str | None
    description: str
    excerpt: str
    content: str  # the file's fingerprint
    origin: dict[str, str]


def observed(observation: Observation, folder: Path) -> tuple[Miss, str]:
    """Checks the observation against its file. Gives the miss, and the file's masked text."""
    (file, line, last), redactor = observation.cited(folder), Redactor()
    if not file.is_file():
        raise InputError(f"there is no file {file}; name the code that was missed")
    try:
        code = Sources(file.parent, ()).read(file.name).masked(redactor)
    except Unreadable as why:
        raise InputError(f"no review reads {file} ({why}), so none missed it") from None
    if not lens.is_code(file.name):
        raise InputError(f"a learned lens reads only code; for {file}, use `regraft lens add`")
    if not 1 <= line <= last <= len(code.lines):
        length = counted(len(code.lines), "line")
        raise InputError(f"{file} has {length}; cite one of those, or first-last")
    kind, cwe = str(observation.kind), observation.cwe
    said = (kind if not kind.isdigit() else "", observation.sink_pattern, observation.why)
    description = redactor.text(" ".join(" ".join(said).split()))
    if not (cwe or description):
        raise InputError("say what was missed there, with --cwe and --why")
    origin = observation.model_dump(include={"source", "scan_id", "revision"})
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
