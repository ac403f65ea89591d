"""What every step of the service is given: the store, the settings, the clone and the consent."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from regraft.config.repair_form import Service
from regraft.errors import InputError
from regraft.home import DEFAULT_STORE, make_private
from regraft.repair import commits
from regraft.repair.attempt import Result
from regraft.repair.clone import Clone
from regraft.repair.stages import STEP, Repair, repairs, updated
from regraft.search.runs import Watcher
from regraft.store import lineage
from regraft.store.store import Store, open_store


@dataclass(frozen=True)
class Consent:
    """One field for each --allow flag."""

    source: bool = False
    push: bool = False
    merge: bool = False
    release: bool = False
    adopt: bool = False


class Context:
    def __init__(self, store: Store, service: Service, watcher: Watcher, consent: Consent) -> None:
        self.store, self.service, self.watcher = store, service, watcher
        self.consent, self.form = consent, service.form
        self.clone = Clone(service.root, self.form.remote, self.form.base)

    def note(self, repair: Repair, **changes: Any) -> Repair:
        """Records changes to a repair, and flushes: an effect outside the store may follow."""
        event = self.store.record.append(STEP, repair.id, **changes)
        self.store.flush()
        return updated(repair, event.seq, changes)

    def wait(self, repair: Repair, reason: str) -> Repair:
        """Keeps its stage, and records what it waits for."""
        return repair if repair.reason == reason else self.note(repair, reason=reason)

    def close(self, repair: Repair, reason: str) -> Repair:
        return self.note(repair, stage="closed", reason=reason)

    def tested(self, repair: Repair, result: Result, **more: Any) -> Repair:
        fields = {"base": result.base, "head": result.head, "branch": result.branch}
        return self.note(repair, **fields, evidence=result.evidence, **more)

    def tip(self) -> str:
        """What a repair is built on: the remote's base, if that is where it will go."""
        return self.clone.fetch() if self.consent.push else self.clone.tip()

    def catch_up(self, repair: Repair) -> None:
        """Fetches the remote's tags and base: releases are often tagged in another clone."""
        if self.clone.url():
            self.clone.fetch_tags()
        if repair.pull_request:
            self.clone.fetch()

    def rolled_back(self) -> set[str]:
        """The merged commits of the repairs that were rolled back."""
        return {one.merged for one in repairs(self.store) if one.stage == "rolled_back"}

    def rolled_back_in(self, commit: str) -> str | None:
        """An objection, if the commit still has a repair that was rolled back."""
        for one in repairs(self.store):
            if self.awaits_revert(one, commit):
                return f"{one.id}, which was rolled back, is still in {self.form.base}"
        return None

    def awaits_revert(self, repair: Repair, commit: str | None = None) -> bool:
        if repair.stage != "rolled_back" or repair.settled == "drop":
            return False
        commit = commit or self.clone.tip()
        return commits.has_change(self.service.root, commit, repair.base, repair.head)


@contextmanager
def open_context(
    service: Service, watcher: Watcher | None = None, consent: Consent | None = None
) -> Iterator[Context]:
    if service.store.parent.name == DEFAULT_STORE:  # where `evolve` may keep its answers one day
        make_private(service.store.parent)
    with open_store(service.store, create=True) as store:
        version = lineage.active(store.record) or lineage.active(store.record, lineage.SELF)
        if version and store.blobs.get_json(version)["harness"]:
            raise InputError(f"{store.path} is another project's store; set store to a new folder")
        yield Context(store, service, watcher or Watcher(), consent or Consent())
