"""The state of each repair, as read from the record, and the context that every step is given."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, Literal, Unpack

from regraft.engine.evolve import Watcher
from regraft.errors import InputError
from regraft.home import DEFAULT_STORE, make_private
from regraft.store import lineage, target_events
from regraft.store.store import Store, open_store
from regraft.store.target_events import RepairUpdate, Stage
from regraft.targets.repair import clone
from regraft.targets.repair.attempt import AttemptResult
from regraft.targets.repair.clone import Clone
from regraft.targets.repair.config import RepairConfig

UNDER_WAY = ("opened", "repaired", "proposed", "merged", "releasing", "released")


@dataclass(frozen=True)
class Repair:
    """The current state of one repair. Each of its events sets some of these fields."""

    id: str
    seq: int = 0  # of the event that began its stage
    stage: Stage = "opened"
    reason: str = ""  # why it ended, or what it waits for
    signature: str = ""
    runs: int = 0
    examples: tuple[str, ...] = ()
    base: str = ""
    head: str = ""  # the tested commit
    branch: str = ""
    evidence: str = ""
    pushed: tuple[str, ...] = ()  # each head, recorded just before it is pushed
    day: str = ""  # of its pull request, recorded just before that is opened
    pull_request: str = ""
    queued: str = ""  # the head that waits in a merge queue
    merged: str = ""
    version: str = ""  # once adopted
    revert: str = ""  # the branch that undoes it
    settled: Literal["", "retry", "drop"] = ""  # the owner's decision, from `repair settle`


def repairs(store: Store) -> list[Repair]:
    """Returns every repair in the store, oldest first."""
    found: dict[str, Repair] = {}
    for event in store.record.events(target_events.REPAIR):
        before = found.get(event.subject) or Repair(event.subject)
        found[event.subject] = updated(before, event.seq, event.body)
    return list(found.values())


def updated(repair: Repair, seq: int, changes: RepairUpdate) -> Repair:
    """Returns the repair with one event's changes applied. A new stage clears the old reason."""
    fields: dict[str, Any] = {"seq": seq, "reason": ""} if "stage" in changes else {}
    fields |= {name: tuple(v) if isinstance(v, list) else v for name, v in changes.items()}
    return replace(repair, **fields)


@dataclass(frozen=True)
class RepairConsent:
    """What the owner has allowed: one field for each --allow flag."""

    source: bool = False
    push: bool = False
    merge: bool = False
    release: bool = False
    adopt: bool = False


class RepairContext:
    """The store, settings, repository and consent that the service's steps work with."""

    def __init__(
        self, store: Store, service: RepairConfig, watcher: Watcher, consent: RepairConsent
    ) -> None:
        self.store, self.service, self.watcher = store, service, watcher
        self.consent, self.form = consent, service.form
        self.clone = Clone(service.root, self.form.remote, self.form.base)

    def update(self, repair: Repair, **changes: Unpack[RepairUpdate]) -> Repair:
        """Records changes to a repair, and flushes, since an outside effect may follow."""
        event = self.store.record.append(target_events.REPAIR, repair.id, **changes)
        self.store.flush()
        return updated(repair, event.seq, changes)

    def wait(self, repair: Repair, reason: str) -> Repair:
        """Records what the repair is waiting for, without changing its stage."""
        return repair if repair.reason == reason else self.update(repair, reason=reason)

    def close(self, repair: Repair, reason: str) -> Repair:
        return self.update(repair, stage="closed", reason=reason)

    def record_passed(
        self, repair: Repair, result: AttemptResult, stage: Stage | None = None
    ) -> Repair:
        """Records the commit, branch and evidence of an attempt that passed."""
        assert result.head and result.branch, "a repair that passed has both"
        changes = RepairUpdate(
            base=result.base, head=result.head, branch=result.branch, evidence=result.evidence
        )
        if stage:
            changes["stage"] = stage
        return self.update(repair, **changes)

    def tip(self) -> str:
        """Returns the commit to build a repair on: the remote's base, if pushing is allowed."""
        return self.clone.fetch() if self.consent.push else self.clone.tip()

    def fetch_tags_and_base(self, repair: Repair) -> None:
        """Fetches the remote's tags and base, since releases are often tagged in another clone."""
        if self.clone.url():
            self.clone.fetch_tags()
        if repair.pull_request:
            self.clone.fetch()

    def rolled_back_commits(self) -> set[str]:
        """Returns the merged commits of the repairs that were rolled back."""
        return {one.merged for one in repairs(self.store) if one.stage == "rolled_back"}

    def rolled_back_in(self, commit: str) -> str | None:
        """Returns an objection if the commit still has a repair that was rolled back."""
        for one in repairs(self.store):
            if self.awaits_revert(one, commit):
                return f"{one.id}, which was rolled back, is still in {self.form.base}"
        return None

    def awaits_revert(self, repair: Repair, commit: str | None = None) -> bool:
        """Returns whether the repair was rolled back but is still in the commit, or the base."""
        if repair.stage != "rolled_back" or repair.settled == "drop":
            return False
        commit = commit or self.clone.tip()
        return clone.has_change(self.service.root, commit, repair.base, repair.head)


@contextmanager
def open_context(
    service: RepairConfig, watcher: Watcher | None = None, consent: RepairConsent | None = None
) -> Iterator[RepairContext]:
    """Opens the repair store, creating it if needed, and yields the context."""
    if service.store.parent.name == DEFAULT_STORE:  # `evolve` may later store its cases there
        make_private(service.store.parent)
    with open_store(service.store, create=True) as store:
        version = lineage.active(store.record) or lineage.active(store.record, lineage.SELF)
        if version and store.blobs.get_json(version)["harness"]:
            raise InputError(f"{store.path} is another project's store; set store to a new folder")
        yield RepairContext(store, service, watcher or Watcher(), consent or RepairConsent())
