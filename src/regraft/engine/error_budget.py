"""Reads and spends the error budget of held-out cases, in the store."""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import replace
from typing import TYPE_CHECKING, cast

from regraft.gates import schedule
from regraft.gates.schedule import ErrorBudget
from regraft.store import events, exposure
from regraft.store.events import Event
from regraft.store.store import Store

if TYPE_CHECKING:  # `status` reads the budget, and has no time to load numpy
    from regraft.gates.betting import Design


def histories(store: Store, keys: Collection[str]) -> list[list[Event[events.Tested]]]:
    """Returns the earlier tests that affect these cases. Tests that share a case are grouped."""
    found: list[tuple[set[str], list[Event[events.Tested]]]] = []
    by_lane: defaultdict[str, list[Event[events.Tested]]] = defaultdict(list)
    for test in store.record.events(events.TESTED):
        by_lane[test.body["blobs"]["cases"]].append(test)
    aliases = exposure.aliases(store)
    for lane, tests in by_lane.items():
        cases = exposure.with_aliases(set(store.blobs.get_json(lane)), aliases)
        for joined in [history for history in found if not cases.isdisjoint(history[0])]:
            found.remove(joined)
            cases, tests = cases | joined[0], joined[1] + tests
        found.append((cases, tests))
    return [
        sorted(tests, key=lambda test: test.seq)
        for cases, tests in found
        if not cases.isdisjoint(keys)
    ]


def used(store: Store) -> set[str]:
    """Returns the keys of the cases that any verdict has had in its held-out lane."""
    lanes = {event.body["blobs"]["cases"] for event in store.record.events(events.TESTED)}
    keys = {key for lane in lanes for key in store.blobs.get_json(lane)}
    return exposure.with_aliases(keys, exposure.aliases(store))


def remaining(store: Store, keys: Collection[str], whole: float) -> ErrorBudget:
    """Returns what is left of these cases' error budget, which began as `whole`."""

    def left_after(test: Event[events.Tested]) -> ErrorBudget:
        before = ErrorBudget(**test.body["budget"])
        # A test that never reached its verdict is a miss.
        verdict = store.record.last(events.VERDICT, subject=test.subject)
        passed = bool(verdict and verdict.body["passed"])
        design, aside = test.body["design"], test.body.get("for_likely", 0)
        if verdict and verdict.body["verdict"].get("likely"):
            return before.after(aside, passed=True)
        before = replace(before, left=before.left - aside)
        if not test.body["charged"]:
            return before
        after = before.after(design["level"] if design else before.level, passed=passed)
        # Canaries under `thresholds` run the held-out cases again, which reveals one more result.
        return after.after(after.level, passed=True) if passed and not design else after

    return schedule.remaining(whole, (left_after(tests[-1]) for tests in histories(store, keys)))


def charge(
    store: Store, run: str, keys: Collection[str], budget: ErrorBudget, design: "Design | None"
) -> None:
    """Records a test before its first held-out trial, so that killing the test refunds nothing.

    A `thresholds` verdict has no design. It is charged like a test, since its outcome reveals as
    much about the cases to later candidates.
    """
    with store.transaction():
        store.record.append(
            events.TESTED,
            run,
            budget={"whole": budget.whole, "left": budget.left, "misses": budget.misses},
            charged=design is None or design.level > 0,
            design=cast("events.StoredDesign", design.model_dump()) if design else None,
            for_likely=schedule.LIKELY_SHARE * (design.level or budget.level) if design else 0,
            blobs={"cases": store.blobs.put_json(sorted(keys))},
        )
    store.flush()
