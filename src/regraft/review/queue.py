"""Misses on their way to a lens: pending, approved, claimed, processed. All of it is on record."""

import secrets
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from regraft.cases.case import DEVELOPMENT, HELD_OUT, Case
from regraft.errors import InputError
from regraft.lenses.code import Code
from regraft.review import overlay, reviewing
from regraft.review.misses import Miss
from regraft.store import exposure, lineage
from regraft.store.store import Store
from regraft.trials import stored_cases

CAPTURED, APPROVED, CLAIMED = "miss_captured", "miss_approved", "miss_claimed"
RELEASED, PROCESSED, DISMISSED = "miss_released", "miss_processed", "miss_dismissed"
STATES = {
    CAPTURED: "pending",
    APPROVED: "approved",
    CLAIMED: "claimed",
    RELEASED: "approved",
    PROCESSED: "processed",
    DISMISSED: "dismissed",
}
LEARNER = "learner"


@dataclass
class Entry:
    id: str
    miss: Miss
    state: str = "pending"
    lens: str | None = None
    cases: str | None = None  # their blob
    claim: str | None = None
    result: dict[str, Any] = field(default_factory=dict)

    def as_json(self) -> dict[str, Any]:
        told = self.miss.model_dump(exclude={"excerpt", "content"})
        standing = {"state": self.state, "lens": self.lens, "claim_token": self.claim}
        return {"id": self.id, **told, **standing, "result": self.result or None}


def entries(store: Store) -> dict[str, Entry]:
    found: dict[str, Entry] = {}
    for event in store.record.events(*STATES):
        if event.kind == CAPTURED:
            found[event.subject] = Entry(event.subject, Miss.model_validate(event.body))
        entry = found[event.subject]
        entry.state, entry.claim = STATES[event.kind], event.body.get("token")
        entry.result = event.body if event.kind == PROCESSED else {}
        if event.kind == APPROVED:
            entry.lens, entry.cases = event.body["lens"], event.body["blobs"]["cases"]
    for entry in found.values():
        entry.result |= _since(store, entry) if entry.result else {}
    return found


def find(store: Store, name: str) -> Entry:
    """By its id, its number, or the name of its lens."""
    name, known = name.strip().lower(), entries(store)
    named = (entry for entry in reversed(known.values()) if entry.lens == name)
    if entry := known.get(name) or known.get(f"miss-{name}") or next(named, None):
        return entry
    raise InputError(f"there is no miss {name!r}; `regraft lens status` lists them")


def capture(store: Store, miss: Miss) -> Entry:
    """The same fault in the same code is one miss, however often it is reported."""
    with store.transaction():
        known = entries(store)
        for entry in known.values():
            seen = entry.miss
            if (seen.content, seen.line, seen.cwe) == (miss.content, miss.line, miss.cwe):
                return entry
        miss = miss.model_copy(update={"origin": miss.origin | _last_review(store, miss)})
        event = store.record.append(CAPTURED, f"miss-{len(known) + 1}", **miss.model_dump())
    return Entry(event.subject, miss)


def approve(store: Store, name: str, cases: Sequence[Case], lens: str | None = None) -> Entry:
    """A processed miss goes back in the queue."""
    with store.transaction():
        entry = _unclaimed(store, name)
        _check_unseen(store, entry, cases)
        number = entry.id.removeprefix("miss-")
        lens = lens or entry.lens or f"{cases[0].expected['cwe'].lower()}-{number}"
        if lens == entry.lens and any(one.name == lens for one in overlay.own(store)):
            raise InputError(f"{entry.id} has become the lens {lens}; to try again, roll that back")
        overlay.check_free(store, lens)
        if other := next(
            (e for e in entries(store).values() if e.lens == lens and e != entry), None
        ):
            raise InputError(f"the name {lens} is kept for {other.id}; choose another --name")
        blobs = {"cases": stored_cases.put(store, cases, entry.id)}
        store.record.append(APPROVED, entry.id, lens=lens, blobs=blobs)
    return find(store, entry.id)


def dismiss(store: Store, name: str) -> Entry:
    with store.transaction():
        store.record.append(DISMISSED, (entry := _unclaimed(store, name)).id)
    return find(store, entry.id)


def release(store: Store, name: str, token: str | None) -> Entry:
    """Gives back the claim of a learner that has died. A live one's is never taken."""
    with store.transaction():
        entry = _unclaimed(store, name)
        if entry.state != "claimed":
            raise InputError(f"{entry.id} is {entry.state}, so it has no claim to release")
        if token not in (None, entry.claim):
            raise InputError(f"that is not the token of the claim on {entry.id}; look again")
        store.record.append(RELEASED, entry.id)
    return find(store, entry.id)


def waiting(store: Store) -> Entry | None:
    return next((e for e in entries(store).values() if e.state in ("approved", "claimed")), None)


@contextmanager
def claim(store: Store) -> Iterator[Entry | None]:
    """The oldest that waits. Unless it is `processed` meanwhile, it goes back in the queue.

    The lock dies with its holder, so whoever has it knows that any other claim is a dead one's.
    """
    with store.lock(LEARNER, wait=True):
        with store.transaction():
            if entry := waiting(store):
                store.record.append(CLAIMED, entry.id, token=secrets.token_hex(8))
        try:
            yield entry
        finally:
            if entry and find(store, entry.id).state == "claimed":
                store.record.append(RELEASED, entry.id)


def processed(store: Store, entry: Entry, **result: Any) -> None:
    store.record.append(PROCESSED, entry.id, **result)


def _since(store: Store, entry: Entry) -> dict[str, str]:
    """What has become of its lens after the run."""
    change = store.record.last(*lineage.CHANGES, subject=f"{lineage.LENS}{entry.lens}")
    if change and change.body.get("retired", "") == entry.result.get("candidate"):
        return {"outcome": "rolled_back", "reason": change.body["reason"]}
    if canary := store.record.last(lineage.CANARY, subject=entry.result.get("run", "")):
        outcome = "promoted" if canary.body["passed"] else "rejected"
        return {"outcome": outcome, "reason": canary.body["reason"]}
    return {}


def _unclaimed(store: Store, name: str) -> Entry:
    entry = find(store, name)
    if entry.state == "claimed" and store.is_locked(LEARNER):
        raise InputError(f"a live `lens learn` is working on {entry.id}; wait for it, or stop it")
    return entry


def _check_unseen(store: Store, entry: Entry, cases: Sequence[Case]) -> None:
    lanes = exposure.lanes(store)
    for case in (case for case in cases if case.lane == HELD_OUT):
        same = Code(case.id, case.input[case.expected["path"]]).fingerprint == entry.miss.content
        if same or lanes.get(case.key) == DEVELOPMENT:
            which = "is the code that was missed" if same else "has been a positive"
            raise InputError(f"{case.id} {which}, which a lens's writer sees; hold out other code")


def _last_review(store: Store, miss: Miss) -> dict[str, str]:
    """Of the file as it stands. What that review reported, even if refuted, was not missed."""
    file = Path(miss.path)
    for started in reversed(list(store.record.events(reviewing.STARTED))):
        place = Path(started.body["place"])
        finished = store.record.last(reviewing.FINISHED, subject=started.subject)
        if not finished or not file.is_relative_to(place):
            continue
        leads = store.blobs.get_json(finished.body["blobs"]["leads"])
        for content, line, cwe, status in leads:
            if (content, line) == (miss.content, miss.line) and miss.cwe in (None, cwe):
                raise InputError(
                    f"{started.subject} has a lead there ({cwe or 'no CWE'}, {status}), so no lens"
                    " missed it; capture only what has none"
                )
        return {"review": started.subject, "version": started.body["version"]}
    return {}
