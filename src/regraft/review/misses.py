"""A fault that a review missed, as a person reports it. That is an observation, not yet a truth."""

import re
from pathlib import Path
from typing import Annotated

from pydantic import AliasChoices, Field

from regraft.errors import InputError
from regraft.home import expanded
from regraft.lenses import lens
from regraft.lenses.code import MAX_BYTES, Code, Unreadable
from regraft.redaction import Redactor
from regraft.review.fixtures import Corpus, either
from regraft.settings import Settings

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


class Curated(Settings):
    """Misses together with their fixtures."""

    misses: tuple[Observation, ...] = Field(max_length=1000)
    corpus: Corpus


class Miss(Settings):
    path: str
    line: int
    cwe: str | None
    description: str
    excerpt: str
    content: str  # the file's fingerprint
    origin: dict[str, str]


def witnessed(observation: Observation, folder: Path) -> Miss:
    """The code must be there to be seen. A relative path starts from `folder`."""
    cited = re.fullmatch(r"(.+?):(\d{1,9})(?::\d+)?", observation.place.strip())
    if not cited:
        raise InputError(f"{observation.place!r} names no line; write it like app/db.py:12")
    file, line, redactor = (folder / expanded(cited[1])).resolve(), int(cited[2]), Redactor()
    if not file.is_file():
        raise InputError(f"there is no file {file}; name the code that was missed")
    try:
        with file.open("rb") as opened:
            code = Code.of(file.name, opened.read(MAX_BYTES + 1)).masked(redactor)
    except Unreadable as why:
        raise InputError(f"{file} is {why}, so no review reads it") from None
    if line not in code.whole:
        raise InputError(f"{file} has {len(code.lines)} lines, and so no line {line}")
    kind = str(observation.kind)
    named = re.search(r"CWE-\d+", kind, re.IGNORECASE)
    cwe = lens.cwe_of(named[0] if named else kind)
    said = (kind if not kind.isdigit() else "", observation.sink_pattern, observation.why)
    description = redactor.text(" ".join(" ".join(said).split()))
    if not (cwe or description):
        raise InputError("say what was missed there, with --cwe and --why")
    origin = observation.model_dump(include={"source", "scan_id", "revision"})
    return Miss(
        path=str(file),
        line=line,
        cwe=cwe,
        description=description,
        excerpt=code.listing(code.around(line, EXCERPT_CHARACTERS))[: 2 * EXCERPT_CHARACTERS],
        content=code.fingerprint,
        origin={key: redactor.text(value) for key, value in origin.items() if value},
    )
