"""What a finder claims of a file, and what is left once the claims are checked and merged.

One file under review, and the numbered parts of it that a model is shown.
"""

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
Status = Literal["confirmed", "unconfirmed", "refuted"]
TITLE_CHARACTERS, ANALYSIS_CHARACTERS = 200, 2000

MAX_BYTES = 2**20


class Claim(Settings):
    """All that a finder has a say in. The file and the status are never its to give."""

    title: str = Field(min_length=1)
    severity: Severity
    line: int
    analysis: str
    cwe: str | None = None


class Look(Settings):
    """One lens on one file."""

    claims: tuple[Claim, ...] = ()
    refused: tuple[Claim, ...] = ()  # they cite a line that the finder was not shown
    failure: str | None = None
    # Of a failure. After `size` or `time`, any other lens would fail on the file too.
    cause: Literal["size", "time", "answer"] = "answer"

    @staticmethod
    def citing(claims: Iterable[Claim], shown: range) -> "Look":
        brief = [claim.model_copy(update=_brief(claim)) for claim in claims]
        return Look(
            claims=tuple(claim for claim in brief if claim.line in shown),
            refused=tuple(claim for claim in brief if claim.line not in shown),
        )


class Lead(Claim):
    path: str
    lenses: tuple[str, ...]
    code: str = ""  # the cited line
    status: Status = "unconfirmed"
    verification: str | None = None  # the verifier's reason, or why it gave none


def merge(path: str, claims: Iterable[tuple[str, Claim]]) -> list[Lead]:
    """Claims of one kind on one line are one lead, in the words of the most severe."""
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
    """Sorts the most severe first."""
    return SEVERITIES.index(claim.severity)


def _brief(claim: Claim) -> dict[str, str]:
    return {
        "title": " ".join(claim.title.split())[:TITLE_CHARACTERS] or "Untitled",
        "analysis": canonical.clip(claim.analysis.strip(), ANALYSIS_CHARACTERS),
    }


class Unreadable(Exception):
    """Why a file cannot be reviewed."""


@dataclass(frozen=True)
class Code:
    path: str
    text: str

    @staticmethod
    def of(path: str, data: bytes) -> "Code":
        if len(data) > MAX_BYTES:
            raise Unreadable("too large: over 1 MiB")
        if b"\0" in data:
            raise Unreadable("binary, or text in UTF-16")
        return Code(path, data.decode("utf-8-sig", errors="replace"))

    @cached_property
    def lines(self) -> list[str]:
        """As editors and git count them: only a line feed ends one, and a last one adds none."""
        lines = self.text.removesuffix("\n").split("\n") if self.text else []
        return [line.removesuffix("\r") for line in lines]

    @property
    def whole(self) -> range:
        return range(1, len(self.lines) + 1)

    @property
    def fingerprint(self) -> str:
        """Of the code, however it is spaced or its lines end."""
        return canonical.sha256("".join(self.text.split()).encode())

    def masked(self, redactor: Redactor) -> "Code":
        # Ended, since a last line that is masked whole would else be no line.
        ended = "".join(f"{line}\n" for line in self.lines)
        return Code(self.path, redactor.text(ended, keep_lines=True))

    def around(self, line: int, characters: int) -> range:
        """That line, and as many on both sides as fit."""
        first = last = line
        characters -= len(self.lines[line - 1])
        while first > 1 or last < len(self.lines):
            up = first > 1 and (line - first <= last - line or last == len(self.lines))
            characters -= len(self.lines[first - 2 if up else last]) + len("9999 | \n")
            if characters < 0:
                break
            first, last = first - up, last + (not up)
        return range(first, last + 1)

    def listing(self, part: range) -> str:
        which = "" if part == self.whole else f", lines {part[0]} to {part[-1]}"
        numbered = "\n".join(f"{number} | {self.lines[number - 1]}" for number in part)
        return f"File {json.dumps(self.path, ensure_ascii=False)}{which}:\n{numbered}"
