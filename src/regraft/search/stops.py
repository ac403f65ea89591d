"""Whether a campaign goes on, from what its runs gave. Only progress earns another run."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from regraft.gates.statistics import points

# A smaller step on development cases is not worth the error budget that its test would take.
MATERIAL_GAIN = 0.02
ANOTHER = "--new-campaign starts another, with a new budget"


@dataclass(frozen=True)
class Stop:
    name: str
    reason: str
    next_step: str


@dataclass(frozen=True)
class Pass:
    """A finished run of a campaign."""

    result: dict[str, Any]  # its outcome, as `evolve --json` gave it
    gain: float  # on development cases; 0 where the lead could well be luck
    solved: bool
    limits: str

    @property
    def outcome(self) -> str:
        return str(self.result["outcome"])


def decide(passes: Sequence[Pass], limits: str, *, provable: bool, most: int) -> Stop | None:
    """`limits` tells today's budgets from those that a pass had."""
    if not passes:
        return None
    if passes[-1].outcome == "budget_exhausted" and passes[-1].limits == limits:
        reason = passes[-1].result["reason"].removesuffix("; raise the budget")
        return Stop("budget_exhausted", reason, "Raise that budget, and give the same command")
    whole = [one for one in passes if one.outcome != "budget_exhausted"]
    if whole and (stop := _on_its_merits(whole, provable)):
        return stop
    if len(whole) >= most:
        reason = f"it has made {len(whole)} of {most} runs, and was still making progress"
        return Stop("max_passes", reason, "Raise --max-passes to go on")
    return None


def _on_its_merits(passes: Sequence[Pass], provable: bool) -> Stop | None:
    *earlier, last = passes
    if last.outcome == "awaiting_approval":
        step = "Promote it and give the same command; with --auto-promote a campaign does not wait"
        if last.result["warnings"]:
            step = "Read its warnings, then promote it and give the same command"
        return Stop("awaiting_approval", "a candidate passed every gate", step)
    if last.solved and last.outcome != "promoted":
        reason = "the active version solves every development case"
        return Stop("solved", reason, "Add cases that it fails")
    if not provable:
        reason = "no gain could be proven on these held-out cases with the error budget they have"
        return Stop("needs_cases", reason, "Add cases, and give --only-untested")
    rivals = [one.gain for one in earlier if one.result["baseline"] == last.result["baseline"]]
    best = max([0.0, *rivals])
    if last.outcome == "promoted" or last.gain >= best + MATERIAL_GAIN:
        return None
    if last.result["cases_needed"] and last.gain:
        return Stop(
            "needs_cases",
            "the best candidate leads, but these held-out cases are too few to prove it",
            f"Add about {last.result['cases_needed']} held-out cases, and give --only-untested",
        )
    found = f"nothing better than {points(best)}" if best else "no clear gain"
    return Stop(
        "stalled",
        f"{last.result['run']} found {found} on development cases",
        f"Try a stronger model, a clearer objective or more editable files; or {ANOTHER}",
    )
