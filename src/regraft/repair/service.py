"""One pass of the service: read the uses, watch, advance each repair, and start one more."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Literal

from regraft import canonical
from regraft.config.repair_form import Service
from regraft.errors import DayExhausted, Fault, InputError, RegraftError
from regraft.home import expanded
from regraft.repair import adoption, delivery, uses
from regraft.repair.clone import Clone
from regraft.repair.mended import Trouble
from regraft.repair.mending import mend
from regraft.repair.stages import UNDER_WAY, Desk, Repair, repairs
from regraft.repair.troubles import untried
from regraft.repair.watching import watch

Settlement = Literal["released", "retry", "drop"]


@dataclass
class Pass:
    held: str | None = None  # why no new repair was started, where there is a failure for one
    errors: list[RegraftError] = field(default_factory=list)

    @contextmanager
    def surviving(self, subject: str = "") -> Iterator[None]:
        """One step's trouble keeps no other from its turn, least of all a rollback."""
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
class Standing:
    active: str | None
    uses: int
    repairs: list[Repair]
    troubles: list[Trouble]
    unreverted: set[str]  # repairs that were rolled back, and that the base still has


def standing(desk: Desk) -> Standing:
    count = sum(map(desk.store.record.count, uses.USES))
    made = repairs(desk.store)
    unreverted = {one.id for one in made if desk.awaits_revert(one)}
    return Standing(adoption.active(desk.store), count, made, untried(desk), unreverted)


def terms(service: Service) -> str:
    """Stands for all that consent was given to. A `git pull` could change any of it."""
    form = service.form
    url = Clone(service.root, form.remote, form.base).url()
    return canonical.digest([form.model_dump(mode="json", exclude_unset=True), url])[:16]


def run_once(desk: Desk) -> Pass:
    done, folder = Pass(), desk.service.path.parent
    with desk.store.lock("controller"):
        intake = uses.Intake(desk.store, desk.service.root, desk.watcher)
        for name in desk.form.failures:
            with done.surviving():
                intake.read_file(folder / expanded(name))
        with done.surviving():
            intake.read_logs([folder / expanded(name) for name in desk.form.logs])
        watch(desk)
        for repair in repairs(desk.store):
            with done.surviving(repair.id):
                _advance(desk, repair)
        with done.surviving():
            if troubles := untried(desk):
                done.held = _start(desk, troubles[0], done)
    return done


def settle(desk: Desk, name: str, how: Settlement) -> Repair:
    """The owner's word on a repair that the service will not decide alone."""
    with desk.store.lock("controller"):
        repair = next((one for one in repairs(desk.store) if one.id == name.lower()), None)
        if repair is None:
            raise InputError(f"there is no repair {name!r}; `regraft repair status` lists them")
        if how == "released" and repair.stage in ("merged", "releasing"):
            return desk.note(repair, stage="released")
        if how == "retry" and repair.stage == "releasing":
            return desk.note(repair, stage="merged")
        if how == "drop" and repair.stage in UNDER_WAY:
            return desk.close(repair, "the owner dropped it")
        if how != "released" and repair.stage not in (*UNDER_WAY, "adopted", "survived"):
            return desk.note(repair, settled=how)
        raise InputError(f"{repair.id} is {repair.stage}, where {how} means nothing")


def _start(desk: Desk, trouble: Trouble, done: Pass) -> str | None:
    made = repairs(desk.store)
    if not desk.consent.source:
        return "add --allow-source-access to let a model see the source and the failures"
    if unfinished := next((one for one in made if one.stage == "opened"), None):
        return f"{unfinished.id} has to be finished first"
    base = desk.tip()
    if held := desk.undone_in(base):
        return f"{held}; merge its revert branch"
    fields = {"signature": trouble.signature, "runs": trouble.runs, "examples": trouble.examples}
    repair = desk.note(Repair(f"repair-{len(made) + 1}"), stage="opened", base=base, **fields)
    with done.surviving(repair.id):
        _advance(desk, repair)
    return None


def _mend(desk: Desk, repair: Repair) -> Repair:
    if not desk.consent.source:
        return desk.wait(repair, "add --allow-source-access to go on")
    trouble = Trouble(repair.signature, repair.runs, repair.examples)
    # What stopped it may have been a suite that did not run, which a later commit has mended.
    base = desk.tip() if repair.reason else repair.base
    mended = mend(desk.store, desk.service, repair.id, trouble, base, desk.watcher)
    if mended.outcome == "repaired":
        return desk.tested(repair, mended, stage="repaired")
    return desk.note(repair, stage=mended.outcome, base=mended.base, reason=mended.reason)


_STEPS: dict[str, Callable[[Desk, Repair], Repair]] = {
    "opened": _mend,
    "repaired": delivery.propose,
    "proposed": delivery.merge,
    "merged": adoption.release,
    "released": adoption.adopt,
}


def _advance(desk: Desk, repair: Repair) -> None:
    """As far as it goes. A step that gives a reason, or keeps the stage, ends its turn."""
    while step := _STEPS.get(stage := repair.stage):
        try:
            repair = step(desk, repair)
        except RegraftError as error:
            desk.wait(next(r for r in repairs(desk.store) if r.id == repair.id), str(error))
            if isinstance(error, DayExhausted):
                return
            raise
        if repair.reason or repair.stage == stage:
            return
