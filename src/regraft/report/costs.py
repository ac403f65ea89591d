"""What a run spent as it went, and what its candidate would cost in use."""

from dataclasses import dataclass
from itertools import accumulate
from statistics import fmean

from regraft.gates.comparison import Pair
from regraft.report.runs import Summary
from regraft.store import ledger
from regraft.store.store import Store

POINTS = 200
PER_TRIAL = {"model_usd": "model cost, USD", "tokens": "tokens", "seconds": "seconds"}


@dataclass(frozen=True)
class Curve:
    unit: str
    seconds: list[float]
    spent: list[float]


def over_time(store: Store, run: Summary) -> Curve | None:
    """In money where that is known and not nothing, else in tokens, else in trials."""
    total = run.spend
    if total.model_usd > 1e-9 and not total.unpriced_calls:
        field, unit = "model_usd", "USD for models"
    else:
        field = unit = "tokens" if total.tokens else "trials"
    if not getattr(total, field):
        return None
    steps = ledger.steps(store.db, run.id, POINTS)
    held = list(accumulate((getattr(step, field) for step in steps), initial=0))
    # A reservation counts until it is settled, but only what was never given back was spent.
    spent = list(accumulate(reversed(held), min))[::-1]
    return Curve(unit, list(accumulate((step.seconds for step in steps), initial=0)), spent)


def per_trial(pairs: list[Pair]) -> list[tuple[str, float, float]]:
    """The baseline's mean and the candidate's, over the cases that both met. None is unknown."""
    both = [two for pair in pairs for two in zip(pair.baseline, pair.candidate, strict=False)]
    rows = []
    for field, name in PER_TRIAL.items():
        before, after = ([getattr(two[side], field) for two in both] for side in (0, 1))
        if None not in before + after and any(before + after):
            rows.append((name, fmean(before), fmean(after)))
    return rows
