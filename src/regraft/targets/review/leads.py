"""The data of a review: a file's code, a finder's claims about it, and the leads they become."""

import json
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, get_args

from pydantic import Field

from regraft import canonical
from regraft.redaction import Redactor
from regraft.settings import Settings

Severity = Literal["critical", "high", "medium", "low", "info"]
SEVERITIES: tuple[Severity, ...] = get_args(Severity)
LeadStatus = Literal["confirmed", "unconfirmed", "refuted"]
TITLE_CHARACTERS, ANALYSIS_CHARACTERS = 200, 2000

MAX_BYTES = 2**20


class Claim(Settings):
    """A fault that a finder reports. A finder can set neither the file nor the status."""

    title: str = Field(min_length=1)
    severity: Severity
    line: int
    analysis: str
    cwe: str | None = None


class LensResult(Settings):
    """The result of applying one lens to one file."""

    claims: tuple[Claim, ...] = ()
    refused: tuple[Claim, ...] = ()  # they cite a line that the finder was not shown
    failure: str | None = None
    # The cause of a failure. After `size` or `time`, any other lens would fail on the file too.
    cause: Literal["size", "time", "answer"] = "answer"

    @staticmethod
    def citing(claims: Iterable[Claim], shown: range) -> "LensResult":
        """Returns a result in which claims about lines outside `shown` are refused."""
        brief = [claim.model_copy(update=_clipped_fields(claim)) for claim in claims]
        return LensResult(
            claims=tuple(claim for claim in brief if claim.line in shown),
            refused=tuple(claim for claim in brief if claim.line not in shown),
        )


class Lead(Claim):
    """A fault that the review reports: the merged claims about one line, and their status."""

    path: str
    lenses: tuple[str, ...]
    code: str = ""  # the cited line
    status: LeadStatus = "unconfirmed"
    verification: str | None = None  # the verifier's reason, or why it gave none


def merge(path: str, claims: Iterable[tuple[str, Claim]]) -> list[Lead]:
    """Merges claims of one kind on one line into one lead, worded as the most severe of them."""
    alike: dict[tuple[int, str], list[tuple[str, Claim]]] = {}
    for lens, claim in claims:
        kind = claim.cwe or claim.title.casefold()
        alike.setdefault((claim.line, kind), []).append((lens, claim))
    return [
        Lead(
            **min((claim for _, claim in group), key=by_severity).model_dump(),
            path=path,
            lenses=tuple(dict.fromkeys(lens for lens, _ in group)),
        )
        for _, group in sorted(alike.items())
    ]


def by_severity(claim: Claim) -> int:
    """A sort key that puts the most severe first."""
    return SEVERITIES.index(claim.severity)


def _clipped_fields(claim: Claim) -> dict[str, str]:
    return {
        "title": " ".join(claim.title.split())[:TITLE_CHARACTERS] or "Untitled",
        "analysis": canonical.clip(claim.analysis.strip(), ANALYSIS_CHARACTERS),
    }


class Unreadable(Exception):
    """A file cannot be reviewed. The message says why."""


@dataclass(frozen=True)
class Code:
    """The text of one file under review."""

    path: str
    text: str

    @staticmethod
    def of(path: str, data: bytes) -> "Code":
        """Decodes a file, or raises Unreadable if it is too large or binary."""
        if len(data) > MAX_BYTES:
            raise Unreadable("too large: over 1 MiB")
        if b"\0" in data:
            raise Unreadable("binary, or text in UTF-16")
        return Code(path, data.decode("utf-8-sig", errors="replace"))

    @cached_property
    def lines(self) -> list[str]:
        """The lines as editors and git count them: only a line feed ends one."""
        lines = self.text.removesuffix("\n").split("\n") if self.text else []
        return [line.removesuffix("\r") for line in lines]

    @property
    def whole(self) -> range:
        """The numbers of all the lines, from 1."""
        return range(1, len(self.lines) + 1)

    @property
    def fingerprint(self) -> str:
        """A digest of the code that ignores all whitespace."""
        return canonical.sha256("".join(self.text.split()).encode())

    def masked(self, redactor: Redactor) -> "Code":
        """Returns a copy with its secrets masked and its line numbers unchanged."""
        # Every line gets a line feed, or a last line that is masked whole would disappear.
        ended = "".join(f"{line}\n" for line in self.lines)
        return Code(self.path, redactor.text(ended, keep_lines=True))

    def around(self, line: int, characters: int) -> range:
        """Returns a range of lines centred on `line` that fits in `characters`."""
        first = last = line
        characters -= len(self.lines[line - 1])
        while first > 1 or last < len(self.lines):
            up = first > 1 and (line - first <= last - line or last == len(self.lines))
            characters -= len(self.lines[first - 2 if up else last]) + len("9999 | \n")
            if characters < 0:
                break
            if up:
                first -= 1
            else:
                last += 1
        return range(first, last + 1)

    def listing(self, part: range) -> str:
        """Returns the file's name and these lines, numbered, as a model is shown them."""
        which = "" if part == self.whole else f", lines {part[0]} to {part[-1]}"
        numbered = "\n".join(f"{number} | {self.lines[number - 1]}" for number in part)
        return f"File {json.dumps(self.path, ensure_ascii=False)}{which}:\n{numbered}"
