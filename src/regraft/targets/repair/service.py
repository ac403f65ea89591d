"""One pass of the service: read the uses, watch, advance each repair, and start one more.

Groups failures by their signature, and finds the groups that are worth a repair.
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
from regraft.targets.repair.config import Service
from regraft.targets.repair.context import UNDER_WAY, Context, Repair, repairs
from regraft.targets.repair.repairing import make_repair
from regraft.targets.repair.uses import SILENT, Use, recorded
from regraft.targets.repair.watching import follow_rollbacks, watch

FEWEST_RUNS, EXAMPLES = 2, 3

Settlement = Literal["released", "retry", "drop"]


def untried(context: Context) -> list[FailureGroup]:
    """The groups that a repair may start on, the largest first."""
    groups: defaultdict[str, list[Use]] = defaultdict(list)
    rolled_back = context.rolled_back()
    for use in recorded(context.store, (target_events.REPAIR_FAILURE,)):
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


@dataclass
class Pass:
    held: str | None = None  # why no new repair was started, where there is a failure for one
    errors: list[RegraftError] = field(default_factory=list)

    @contextmanager
    def keeping_errors(self, subject: str = "") -> Iterator[None]:
        """Keeps a step's error for the end, so that the other steps still run."""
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
class Status:
    active: str | None
    uses: int
    repairs: list[Repair]
    failures: list[FailureGroup]
    unreverted: set[str]  # repairs that were rolled back, and that the base still has


def status(context: Context) -> Status:
    count = sum(map(context.store.record.count, uses.USES))
    made = repairs(context.store)
    unreverted = {one.id for one in made if context.awaits_revert(one)}
    return Status(adoption.active(context.store), count, made, untried(context), unreverted)


def terms(service: Service) -> str:
    """A digest of all that a timer's consent was given to, which a `git pull` could change."""
    form = service.form
    url = Clone(service.root, form.remote, form.base).url()
    return canonical.digest([form.model_dump(mode="json", exclude_unset=True), url])[:16]


def run_once(context: Context) -> Pass:
    done, folder = Pass(), context.service.path.parent
    with context.store.lock("controller"):
        recorder = uses.UseRecorder(context.store, context.service.root, context.watcher)
        for name in context.form.failures:
            with done.keeping_errors():
                recorder.read_file(folder / expanded(name))
        with done.keeping_errors():
            recorder.read_logs([folder / expanded(name) for name in context.form.logs])
        watch(context)
        for repair in repairs(context.store):
            with done.keeping_errors(repair.id):
                _advance(context, repair)
        with done.keeping_errors():
            if failures := untried(context):
                done.held = _start(context, failures[0], done)
    return done


def promote(context: Context) -> None:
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


def settle(context: Context, name: str, how: Settlement) -> Repair:
    """Records the owner's decision on a repair that the service will not decide alone."""
    with context.store.lock("controller"):
        repair = next((one for one in repairs(context.store) if one.id == name.lower()), None)
        if repair is None:
            raise InputError(f"there is no repair {name!r}; `regraft repair status` lists them")
        if how == "released" and repair.stage in ("merged", "releasing"):
            return context.note(repair, stage="released")
        if how == "retry" and repair.stage == "releasing":
            return context.note(repair, stage="merged")
        if how == "drop" and repair.stage in UNDER_WAY:
            return context.close(repair, "the owner dropped it")
        if how != "released" and repair.stage not in (*UNDER_WAY, "adopted", "survived"):
            return context.note(repair, settled=how)
        raise InputError(f"{repair.id} is {repair.stage}, where {how} means nothing")


def _start(context: Context, failure: FailureGroup, done: Pass) -> str | None:
    """Opens a repair and advances it, or gives the reason why it cannot."""
    made = repairs(context.store)
    if not context.consent.source:
        return "add --allow-source-access to let a model see the source and the failures"
    if unfinished := next((one for one in made if one.stage == "opened"), None):
        return f"{unfinished.id} has to be finished first"
    base = context.tip()
    if held := context.rolled_back_in(base):
        return f"{held}; merge its revert branch"
    repair = context.note(
        Repair(f"repair-{len(made) + 1}"),
        stage="opened",
        base=base,
        signature=failure.signature,
        runs=failure.runs,
        examples=failure.examples,
    )
    with done.keeping_errors(repair.id):
        _advance(context, repair)
    return None


def _repair(context: Context, repair: Repair) -> Repair:
    if not context.consent.source:
        return context.wait(repair, "add --allow-source-access to go on")
    failure = FailureGroup(repair.signature, repair.runs, repair.examples)
    # What stopped it may have been a suite that did not run, which a later commit has mended.
    base = context.tip() if repair.reason else repair.base
    result = make_repair(context.store, context.service, repair.id, failure, base, context.watcher)
    if result.outcome == "repaired":
        return context.tested(repair, result, stage="repaired")
    return context.note(repair, stage=result.outcome, base=result.base, reason=result.reason)


_STEPS: dict[str, Callable[[Context, Repair], Repair]] = {
    "opened": _repair,
    "repaired": delivery.propose,
    "proposed": delivery.merge,
    "merged": adoption.release,
    "released": adoption.adopt,
}


def _advance(context: Context, repair: Repair) -> None:
    """Takes step after step, until one gives a reason to wait or leaves the stage as it is."""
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
