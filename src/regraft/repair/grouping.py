"""Groups failures by their signature, and finds the groups that are worth a repair."""

from collections import defaultdict
from collections.abc import Iterator

from regraft.repair.attempt import FailureGroup
from regraft.repair.context import Context
from regraft.repair.signatures import SILENT
from regraft.repair.stages import UNDER_WAY, Repair, repairs
from regraft.repair.uses import FAILED, Use, recorded

FEWEST_RUNS, EXAMPLES = 2, 3


def untried(context: Context) -> list[FailureGroup]:
    """The groups that a repair may start on, the largest first."""
    groups: defaultdict[str, list[Use]] = defaultdict(list)
    rolled_back = context.rolled_back()
    for use in recorded(context.store, (FAILED,)):
        # What only a version that was rolled back shows is that version's own fault.
        is_gone = rolled_back and use.version and context.clone.version(use.version) in rolled_back
        if use.failure and use.failure != SILENT and not is_gone:
            groups[use.failure].append(use)
    history: defaultdict[str, list[Repair]] = defaultdict(list)
    for repair in repairs(context.store):
        history[repair.signature].append(repair)
    found = []
    for signature, group in groups.items():
        evidence = list(_unanswered(context, group, history[signature]))
        runs = len({use.run for use in evidence})
        if runs >= _needed(history[signature]):
            newest = list(dict.fromkeys(use.example for use in reversed(evidence)))[:EXAMPLES]
            texts = (context.store.blobs.get(blob).decode() for blob in newest if blob)
            found.append(FailureGroup(signature, runs, tuple(texts)))
    return sorted(found, key=lambda failure: -failure.runs)


def _needed(history: list[Repair]) -> float:
    """How many runs must show a failure for a repair to start, after these earlier ones."""
    last = history[-1] if history else None
    if last is None or last.settled == "retry":
        return FEWEST_RUNS
    if last.stage in (*UNDER_WAY, "rolled_back") or last.settled:
        return float("inf")
    if last.merged:
        return FEWEST_RUNS
    # Doubling keeps a failure that cannot be repaired from costing money at every pass.
    return float("inf") if last.stage == "closed" else 2 * last.runs


def _unanswered(context: Context, group: list[Use], history: list[Repair]) -> Iterator[Use]:
    """Once a repair is merged, only failures in spite of it say anything new."""
    fix = next((r for r in reversed(history) if r.merged and r.stage != "rolled_back"), None)
    for use in group:
        commit = fix and use.version and context.clone.version(use.version)
        if not fix or (context.clone.holds(commit, fix.merged) if commit else use.seq > fix.seq):
            yield use
