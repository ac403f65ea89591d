"""The limits that reach beyond one run. They are on record, so every process keeps to them.

Which runs belong to which campaign, and how a campaign last stopped.
"""

from typing import Any

from regraft.store import ledger
from regraft.store.ledger import CAMPAIGN, DAY, RUN, Account, Caps
from regraft.store.lineage import target_of
from regraft.store.record import Event, Record
from regraft.store.store import Store

STARTED, STOPPED, RESUMED = "campaign_started", "campaign_stopped", "campaign_resumed"
JOINED = "joined"

LIMITED = "limited"


def newest(record: Record, target: str) -> Event | None:
    return next((e for e in reversed(list(record.events(STARTED))) if target_of(e) == target), None)


def start(record: Record, target: str, *, anew: bool) -> Event:
    return record.append(STARTED, f"campaign-{record.count(STARTED) + 1}", anew=anew, target=target)


def join(record: Record, run: str, campaign: str, **about: Any) -> None:
    body, last = {"campaign": campaign, **about}, record.last(JOINED, subject=run)
    if not last or last.body != body:
        record.append(JOINED, run, **body)


def of(record: Record, run: str) -> str:
    """Empty for a run outside any campaign."""
    event = record.last(JOINED, subject=run)
    return event.body["campaign"] if event else ""


def members(record: Record, campaign: str) -> list[Event]:
    """The event by which each run last joined it, oldest run first."""
    joined = {event.subject: event for event in record.events(JOINED)}
    return [event for event in joined.values() if event.body["campaign"] == campaign]


def stop(record: Record, campaign: str, **body: Any) -> None:
    last = stopped(record, campaign)
    if not last or last.body != body:
        record.append(STOPPED, campaign, **body)


def stopped(record: Record, campaign: str) -> Event | None:
    """None if it has gone on since."""
    event = record.last(STOPPED, RESUMED, subject=campaign)
    return event if event and event.kind == STOPPED else None


def limit(store: Store, name: str, caps: Caps) -> None:
    """`name` is a campaign's, or `DAY` for every day from now on."""
    with store.transaction():
        if caps != limits(store, name):
            store.record.append(LIMITED, name, caps=dict(caps))


def limits(store: Store, name: str) -> Caps:
    event = store.record.last(LIMITED, subject=name)
    return event.body["caps"] if event else {}


def account(store: Store, name: str, caps: Caps) -> Account:
    campaign = of(store.record, name)
    scoped = {RUN: caps, CAMPAIGN: limits(store, campaign), DAY: limits(store, DAY)}
    return ledger.Account(store.db, name, scoped, campaign)
