"""What a review found, and what it could not look at."""

from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from regraft.lenses.leads import Lead
from regraft.store.ledger import Spend

NO_LENS = "no lens is for it (none is for prose, data or minified code, unless it says so)"


@dataclass(frozen=True, slots=True)
class Gap:
    path: str
    reason: str
    lens: str | None = None  # None if no lens got through it


@dataclass(frozen=True, slots=True)
class Refusal:
    path: str
    line: int
    title: str
    lens: str
    reason: str


@dataclass
class Findings:
    leads: list[Lead] = field(default_factory=list)
    refused: list[Refusal] = field(default_factory=list)
    not_covered: list[Gap] = field(default_factory=list)
    contents: dict[str, str] = field(default_factory=dict)  # fingerprints of files with leads
    looks: int = 0  # of one lens at one file, that gave an answer
    failures: int = 0  # that gave none
    exhausted: str | None = None

    def add(self, other: "Findings") -> None:
        self.leads += other.leads
        self.refused += other.refused
        self.not_covered += other.not_covered
        self.contents |= other.contents
        self.looks += other.looks
        self.failures += other.failures
        self.exhausted = self.exhausted or other.exhausted


@dataclass(frozen=True)
class Report:
    review: str
    version: str
    root: Path
    lenses: dict[str, str]  # the digest of each, by name
    files: int
    found: Findings
    verifier: str | None
    spend: Spend
    rolled_back: str | None = None  # the reason, if the finder was rolled back

    @property
    def covered(self) -> int:
        return self.files - len({gap.path for gap in self.found.not_covered})

    @property
    def failed(self) -> bool:
        """The finder never answered, so that no leads means nothing."""
        return bool((self.found.failures or self.found.exhausted) and not self.found.looks)

    def as_json(self) -> dict[str, Any]:
        return {
            "review": self.review,
            "version": self.version,
            "lenses": self.lenses,
            "verifier": self.verifier,
            "files": self.files,
            "covered": self.covered,
            "leads": [lead.model_dump(mode="json") for lead in self.found.leads],
            "refused": list(map(asdict, self.found.refused)),
            "not_covered": list(map(asdict, self.found.not_covered)),
            "budget_exhausted": self.found.exhausted,
            "rolled_back": self.rolled_back,
            "spend": self.spend.shown(),
        }
