"""The spend of runs that used the user's own code, whose model calls pass no gateway."""

from collections.abc import Container, Mapping
from typing import Any

from regraft.store import events
from regraft.store.events import Event
from regraft.store.ledger import Spend
from regraft.store.store import Store

WHY = "regraft cannot see what your own code spends"


class PartlyMetered(Spend):
    """A spend whose total is unknown. Its fields are the part that regraft saw."""

    @property
    def metered(self) -> Spend:
        return Spend._make(self)

    def money(self) -> str:
        return "unknown cost"

    def brief(self) -> str:
        return self.money()

    def describe(self) -> str:
        seen = f"; it metered {self.metered.describe()}" if self.calls or self.compute_usd else ""
        return f"{self.money()}, since {WHY}{seen}"

    def shown(self) -> dict[str, float | None]:
        """With no metered call, `model_usd` is None, since 0 would read as free."""
        return (
            self.metered.shown() | {"unmetered": True} | ({} if self.calls else {"model_usd": None})
        )


def of_run(store: Store, run: str, spend: Spend) -> Spend:
    """Returns a run's spend, marked if a part of it was out of regraft's sight."""
    started = store.record.last(events.RUN_STARTED, subject=run)
    return PartlyMetered._make(spend) if started and _has_own_code(store, started) else spend


def of_runs(store: Store, spend: Spend, runs: Container[str] | None = None) -> Spend:
    """Like `of_run`, for the sum of these runs, or of all."""
    starts = store.record.events(events.RUN_STARTED)
    is_partial = any(_has_own_code(store, e) for e in starts if runs is None or e.subject in runs)
    return PartlyMetered._make(spend) if is_partial else spend


def is_callback(plan: Mapping[str, Any]) -> bool:
    """Returns whether a stored plan's trials are run by a Python caller's function."""
    return bool(plan["harness"].get("kind") == "callback")


def _has_own_code(store: Store, started: Event[events.RunStarted]) -> bool:
    """Returns whether a Python caller's functions, or a proposer on the host, took part."""
    plan = store.blobs.get_json(started.body["blobs"]["plan"])
    if is_callback(plan):
        return True
    if "command" not in plan["search"]["proposers"]:
        return False
    chosen = store.record.last(events.CHOSEN, subject=started.subject)
    return bool(chosen and chosen.body["outside"] and chosen.body["proposals"])
