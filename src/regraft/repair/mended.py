"""What a repair starts from, and what comes of it."""

from dataclasses import dataclass
from typing import Literal

from regraft.gates.comparison import Gate

Ending = Literal["repaired", "rejected", "not_reproduced", "budget_exhausted", "conflict"]


@dataclass(frozen=True)
class Trouble:
    """One group of redacted failures."""

    signature: str
    runs: int
    examples: tuple[str, ...]


@dataclass(frozen=True)
class Mended:
    outcome: Ending
    reason: str
    base: str
    head: str | None = None
    branch: str | None = None
    gates: tuple[Gate, ...] = ()
    evidence: str = ""  # Markdown, for the commit and the pull request
