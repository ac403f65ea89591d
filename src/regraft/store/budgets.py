"""Keeps campaigns, and the spending limits that reach beyond one run, in the record.

Every process reads them from there, so all obey the same limits.
"""

from typing import Unpack

from regraft.store import events, ledger
from regraft.store.events import Event
from regraft.store.ledger import CAMPAIGN, DAY, RUN, Account, Caps
from regraft.store.lineage import target_of
from regraft.store.record import Record
from regraft.store.store import Store


def newest(record: Record, target: str) -> Event[events.CampaignStarted] | None:
    """Returns the event that started the target's newest campaign, or None."""
    starts = reversed(list(record.events(events.CAMPAIGN_STARTED)))
    return next((e for e in starts if target_of(e) == target), None)


def start(record: Record, target: str, *, anew: bool) -> Event[events.CampaignStarted]:
    """Starts a campaign. `anew` is whether the user asked for a new one."""
    name = f"campaign-{record.count(events.CAMPAIGN_STARTED) + 1}"
    return record.append(events.CAMPAIGN_STARTED, name, anew=anew, target=target)


def join(record: Record, run: str, **body: Unpack[events.Joined]) -> None:
    """Records that a run belongs to a campaign, unless that is already recorded."""
    last = record.last(events.JOINED, subject=run)
    if not last or last.body != body:
        record.append(events.JOINED, run, **body)


def of(record: Record, run: str) -> str:
    """Returns the run's campaign, or "" if it has none."""
    event = record.last(events.JOINED, subject=run)
    return event.body["campaign"] if event else ""


def members(record: Record, campaign: str) -> list[Event[events.Joined]]:
    """Returns the event by which each run last joined the campaign, oldest run first."""
    joined = {event.subject: event for event in record.events(events.JOINED)}
    return [event for event in joined.values() if event.body["campaign"] == campaign]


def stop(record: Record, campaign: str, **body: Unpack[events.CampaignStopped]) -> None:
    """Records why a campaign stopped, unless that is already recorded."""
    last = stopped(record, campaign)
    if not last or last.body != body:
        record.append(events.CAMPAIGN_STOPPED, campaign, **body)


def stopped(record: Record, campaign: str) -> Event[events.CampaignStopped] | None:
    """Returns the event that stopped the campaign, or None if it has not stopped or has resumed."""
    event = record.last(events.CAMPAIGN_STOPPED, events.CAMPAIGN_RESUMED, subject=campaign)
    return event if event and events.CAMPAIGN_STOPPED.matches(event) else None


def limit(store: Store, name: str, caps: Caps) -> None:
    """Sets the limits of a campaign, or with the name `DAY`, of every day from now on."""
    with store.transaction():
        if caps != limits(store, name):
            store.record.append(events.LIMITED, name, caps=dict(caps))


def limits(store: Store, name: str) -> Caps:
    event = store.record.last(events.LIMITED, subject=name)
    return event.body["caps"] if event else {}


def account(store: Store, name: str, caps: Caps) -> Account:
    """Returns an account under `caps`, and under its campaign's and the day's limits."""
    campaign = of(store.record, name)
    scoped = {RUN: caps, CAMPAIGN: limits(store, campaign), DAY: limits(store, DAY)}
    return ledger.Account(store.db, name, scoped, campaign)
