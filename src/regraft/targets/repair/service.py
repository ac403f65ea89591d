"""One pass of the repair service, and the owner's commands that act on its repairs.

A pass reads new uses, watches adopted repairs, advances each repair as far as it can, and starts at
most one more.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Literal

from regraft import canonical
from regraft.errors import DayExhausted, Fault, InputError, RegraftError
from regraft.home import expanded
from regraft.store import target_events
from regraft.targets.repair import adoption, delivery, uses
from regraft.targets.repair.attempt import FailureGroup
from regraft.targets.repair.clone import Clone
from regraft.targets.repair.config import RepairConfig
from regraft.targets.repair.context import UNDER_WAY, Repair, RepairContext, repairs
from regraft.targets.repair.repairing import make_repair
from regraft.targets.repair.uses import NO_MESSAGE, RecordedUse, recorded
from regraft.targets.repair.watching import follow_rollbacks, watch

MIN_RUNS, MAX_EXAMPLES = 2, 3

Settlement = Literal["released", "retry", "drop"]


def failures_to_repair(context: RepairContext) -> list[FailureGroup]:
    """Groups failures by signature, and returns the groups worth a new repair, largest first."""
    groups: defaultdict[str, list[RecordedUse]] = defaultdict(list)
    rolled_back = context.rolled_back_commits()
    for use in recorded(context.store, (target_events.REPAIR_FAILURE,)):
        # A failure of a version that was rolled back is that version's own fault.
        is_gone = (
            rolled_back
            and use.version
            and context.clone.commit_of_version(use.version) in rolled_back
        )
        if use.failure and use.failure != NO_MESSAGE and not is_gone:
            groups[use.failure].append(use)
    history: defaultdict[str, list[Repair]] = defaultdict(list)
    for repair in repairs(context.store):
        history[repair.signature].append(repair)
    found = []
    for signature, group in groups.items():
        evidence = list(_unaddressed(context, group, history[signature]))
        runs = len({use.run for use in evidence})
        if runs >= _runs_needed(history[signature]):
            newest = list(dict.fromkeys(use.example for use in reversed(evidence)))[:MAX_EXAMPLES]
            texts = (context.store.blobs.get(blob).decode() for blob in newest if blob)
            found.append(FailureGroup(signature, runs, tuple(texts)))
    return sorted(found, key=lambda failure: -failure.runs)


def _runs_needed(history: list[Repair]) -> float:
    """Returns how many runs must show a failure to start a repair, given its earlier repairs."""
    last = history[-1] if history else None
    if last is None or last.settled == "retry":
        return MIN_RUNS
    if last.stage in (*UNDER_WAY, "rolled_back") or last.settled:
        return float("inf")
    if last.merged:
        return MIN_RUNS
    # Doubling keeps a failure that cannot be repaired from costing money at every pass.
    return float("inf") if last.stage == "closed" else 2 * last.runs


def _unaddressed(
    context: RepairContext, group: list[RecordedUse], history: list[Repair]
) -> Iterator[RecordedUse]:
    """Yields the uses that no merged repair has addressed.

    Once a repair is merged, only failures that happen in spite of it are new evidence.
    """
    fix = next((r for r in reversed(history) if r.merged and r.stage != "rolled_back"), None)
    for use in group:
        commit = fix and use.version and context.clone.commit_of_version(use.version)
        if not fix or (context.clone.contains(commit, fix.merged) if commit else use.seq > fix.seq):
            yield use


@dataclass
class PassResult:
    """What one pass could not do."""

    held: str | None = None  # why no repair was started, although a failure is due for one
    errors: list[RegraftError] = field(default_factory=list)

    @contextmanager
    def collecting_errors(self, subject: str = "") -> Iterator[None]:
        """Saves a step's error for the end of the pass, so that the other steps still run."""
        try:
            yield
        except RegraftError as error:
            error.args = (f"{subject}: {error}".removeprefix(": "),)
            self.errors.append(error)
        except OSError as error:
            self.errors.append(
                Fault(f"{error}; check the path, its permissions and the free space")
            )


@dataclass(frozen=True)
class ServiceStatus:
    """The state of the repair service."""

    active: str | None
    uses: int
    repairs: list[Repair]
    failures: list[FailureGroup]
    unreverted: set[str]  # repairs that were rolled back, but are still in the base branch


def status(context: RepairContext) -> ServiceStatus:
    count = sum(map(context.store.record.count, uses.USES))
    all_repairs = repairs(context.store)
    unreverted = {one.id for one in all_repairs if context.awaits_revert(one)}
    return ServiceStatus(
        adoption.active(context.store), count, all_repairs, failures_to_repair(context), unreverted
    )


def consent_digest(service: RepairConfig) -> str:
    """Returns a digest of the settings and remote that a timer's consent applies to.

    A `git pull` could change them, and the consent then lapses.
    """
    form = service.form
    url = Clone(service.root, form.remote, form.base).url()
    return canonical.digest([form.model_dump(mode="json", exclude_unset=True), url])[:16]


def run_once(context: RepairContext) -> PassResult:
    """Makes one pass. The errors of its steps are returned, not raised."""
    done, folder = PassResult(), context.service.path.parent
    with context.store.lock("controller"):
        recorder = uses.UseRecorder(context.store, context.service.root, context.watcher)
        for name in context.form.failures:
            with done.collecting_errors():
                recorder.read_file(folder / expanded(name))
        with done.collecting_errors():
            recorder.read_logs([folder / expanded(name) for name in context.form.logs])
        watch(context)
        for repair in repairs(context.store):
            with done.collecting_errors(repair.id):
                _advance(context, repair)
        with done.collecting_errors():
            if failures := failures_to_repair(context):
                done.held = _start(context, failures[0], done)
    return done


def promote(context: RepairContext) -> None:
    """Adopts the repairs that wait only for that consent. Nothing is pushed or released."""
    ready = ("released",) if context.form.release else ("merged", "released")
    with context.store.lock("controller"):
        follow_rollbacks(context)
        if not (waiting := [one for one in repairs(context.store) if one.stage in ready]):
            raise InputError(
                "no repair is ready to be adopted; `regraft repair status` says what each waits"
                " for, and `regraft repair adopt` takes a commit of your own"
            )
        for repair in waiting:
            _advance(context, repair)


def settle(context: RepairContext, name: str, how: Settlement) -> Repair:
    """Records the owner's decision on a repair that the service will not decide alone."""
    with context.store.lock("controller"):
        repair = next((one for one in repairs(context.store) if one.id == name.lower()), None)
        if repair is None:
            raise InputError(f"there is no repair {name!r}; `regraft repair status` lists them")
        if how == "released" and repair.stage in ("merged", "releasing"):
            return context.update(repair, stage="released")
        if how == "retry" and repair.stage == "releasing":
            return context.update(repair, stage="merged")
        if how == "drop" and repair.stage in UNDER_WAY:
            return context.close(repair, "the owner dropped it")
        if how != "released" and repair.stage not in (*UNDER_WAY, "adopted", "survived"):
            return context.update(repair, settled=how)
        raise InputError(f"{repair.id} is {repair.stage}, where {how} means nothing")


def _start(context: RepairContext, failure: FailureGroup, done: PassResult) -> str | None:
    """Opens a repair and advances it. Returns the reason if it cannot be opened."""
    all_repairs = repairs(context.store)
    if not context.consent.source:
        return "add --allow-source-access to let a model see the source and the failures"
    if unfinished := next((one for one in all_repairs if one.stage == "opened"), None):
        return f"{unfinished.id} has to be finished first"
    base = context.tip()
    if held := context.rolled_back_in(base):
        return f"{held}; merge its revert branch"
    repair = context.update(
        Repair(f"repair-{len(all_repairs) + 1}"),
        stage="opened",
        base=base,
        signature=failure.signature,
        runs=failure.runs,
        examples=failure.examples,
    )
    with done.collecting_errors(repair.id):
        _advance(context, repair)
    return None


def _repair(context: RepairContext, repair: Repair) -> Repair:
    """Moves a repair from `opened` to `repaired`, or to the stage at which it failed."""
    if not context.consent.source:
        return context.wait(repair, "add --allow-source-access to go on")
    failure = FailureGroup(repair.signature, repair.runs, repair.examples)
    # A repair that was stopped takes the newest base, since a later commit may have fixed its
    # suite.
    base = context.tip() if repair.reason else repair.base
    result = make_repair(context.store, context.service, repair.id, failure, base, context.watcher)
    if result.outcome == "repaired":
        return context.record_passed(repair, result, stage="repaired")
    return context.update(repair, stage=result.outcome, base=result.base, reason=result.reason)


_STEPS: dict[str, Callable[[RepairContext, Repair], Repair]] = {
    "opened": _repair,
    "repaired": delivery.propose,
    "proposed": delivery.merge,
    "merged": adoption.release,
    "released": adoption.adopt,
}


def _advance(context: RepairContext, repair: Repair) -> None:
    """Runs the repair's steps until one records a reason to wait or keeps the same stage."""
    while step := _STEPS.get(stage := repair.stage):
        try:
            repair = step(context, repair)
        except RegraftError as error:
            context.wait(next(r for r in repairs(context.store) if r.id == repair.id), str(error))
            if isinstance(error, DayExhausted):
                return
            raise
        if repair.reason or repair.stage == stage:
            return
