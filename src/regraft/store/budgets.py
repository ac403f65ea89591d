"""The limits that reach beyond one run. They are on record, so every process keeps to them.

Which runs belong to which campaign, and how a campaign last stopped.
"""

from typing import Unpack

from regraft.store import events, ledger
from regraft.store.events import Event
from regraft.store.ledger import CAMPAIGN, DAY, RUN, Account, Caps
from regraft.store.lineage import target_of
from regraft.store.record import Record
from regraft.store.store import Store


def newest(record: Record, target: str) -> Event[events.CampaignStarted] | None:
    starts = reversed(list(record.events(events.CAMPAIGN_STARTED)))
    return next((e for e in starts if target_of(e) == target), None)


def start(record: Record, target: str, *, anew: bool) -> Event[events.CampaignStarted]:
    name = f"campaign-{record.count(events.CAMPAIGN_STARTED) + 1}"
    return record.append(events.CAMPAIGN_STARTED, name, anew=anew, target=target)


def join(record: Record, run: str, **body: Unpack[events.Joined]) -> None:
    last = record.last(events.JOINED, subject=run)
    if not last or last.body != body:
        record.append(events.JOINED, run, **body)


def of(record: Record, run: str) -> str:
    """Empty for a run outside any campaign."""
    event = record.last(events.JOINED, subject=run)
    return event.body["campaign"] if event else ""


def members(record: Record, campaign: str) -> list[Event[events.Joined]]:
    """The event by which each run last joined it, oldest run first."""
    joined = {event.subject: event for event in record.events(events.JOINED)}
    return [event for event in joined.values() if event.body["campaign"] == campaign]


def stop(record: Record, campaign: str, **body: Unpack[events.CampaignStopped]) -> None:
    last = stopped(record, campaign)
    if not last or last.body != body:
        record.append(events.CAMPAIGN_STOPPED, campaign, **body)


def stopped(record: Record, campaign: str) -> Event[events.CampaignStopped] | None:
    """None if it has gone on since."""
    event = record.last(events.CAMPAIGN_STOPPED, events.CAMPAIGN_RESUMED, subject=campaign)
    return event if event and events.CAMPAIGN_STOPPED.matches(event) else None


def limit(store: Store, name: str, caps: Caps) -> None:
    """`name` is a campaign's, or `DAY` for every day from now on."""
    with store.transaction():
        if caps != limits(store, name):
            store.record.append(events.LIMITED, name, caps=dict(caps))


def limits(store: Store, name: str) -> Caps:
    event = store.record.last(events.LIMITED, subject=name)
    return event.body["caps"] if event else {}


def account(store: Store, name: str, caps: Caps) -> Account:
    campaign = of(store.record, name)
    scoped = {RUN: caps, CAMPAIGN: limits(store, campaign), DAY: limits(store, DAY)}
    return ledger.Account(store.db, name, scoped, campaign)
