"""What a finder claims of a file, and what is left once the claims are checked and merged."""

from collections.abc import Iterable
from typing import Literal, get_args

from pydantic import Field

from regraft import canonical
from regraft.settings import Settings

Severity = Literal["critical", "high", "medium", "low", "info"]
SEVERITIES: tuple[Severity, ...] = get_args(Severity)
Status = Literal["confirmed", "unconfirmed", "refuted"]
TITLE_CHARACTERS, ANALYSIS_CHARACTERS = 200, 2000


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
