"""How a run ended: all that the command line and the Python call report."""

from dataclasses import asdict, dataclass
from typing import Any, Literal

from regraft.gates.comparison import Gate, Verdict
from regraft.release.canary import CanaryForecast
from regraft.search.search import Choice
from regraft.store.ledger import Spend
from regraft.store.versions import Version

Name = Literal["promoted", "awaiting_approval", "rejected", "inconclusive", "budget_exhausted"]


@dataclass(frozen=True)
class Outcome:
    name: Name
    reason: str
    run: str
    policy: str
    baseline: Version
    active: str
    candidate: Version | None
    verdict: Verdict | None
    canary: Gate | None
    choice: Choice
    trials: int
    regraded: int  # earlier outputs that were graded anew, and cost no trial
    spend: Spend
    warnings: tuple[str, ...]
    failure: str | None  # a development case that is still failed, when nothing passed
    disclosed: str | None
    examined: str | None = None  # what was seen of a baseline that scores 0 everywhere
    canary_forecast: CanaryForecast | None = None  # while it awaits approval
    paused: bool = False  # by the day's budget; the same command goes on with this run

    @property
    def gates(self) -> tuple[Gate, ...]:
        judged = self.verdict.gates if self.verdict else ()
        return (*judged, self.canary) if self.canary else judged

    @property
    def evidence(self) -> str | None:
        passed = self.verdict and self.name in ("promoted", "awaiting_approval")
        return self.verdict.evidence if self.verdict and passed else None

    def as_json(self) -> dict[str, Any]:
        verdict = self.verdict.model_dump(mode="json") if self.verdict else {}
        return {
            "outcome": self.name,
            "reason": self.reason,
            "paused": self.paused,
            "run": self.run,
            "policy": self.policy,
            "baseline": self.baseline.id,
            "candidate": self.candidate and self.candidate.id,
            "active": self.active,
            "evidence": self.evidence,
            "trials": self.trials,
            "regraded": self.regraded,
            "gates": [gate.model_dump() for gate in self.gates],
            "lanes": verdict.get("lanes", []),
            "estimate": verdict.get("estimate"),
            "cases_needed": verdict.get("cases_needed"),
            "measurement": verdict.get("measurement"),
            "search": {
                "proposals": self.choice.proposals,
                "tried": self.choice.tried,
                "development_gain": self.choice.gain if self.choice.tried else None,
                "refusals": self.choice.refusals,
                "rationales": self.choice.rationales,
            },
            "spend": self.spend.shown(),
            "warnings": list(self.warnings),
            "failure": self.failure,
            "examined": self.examined,
            "disclosed": self.disclosed,
            "canary_forecast": self.canary_forecast and asdict(self.canary_forecast),
        }
