"""The record of reviews: which can be taken up again, and what they found."""

from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from regraft.errors import InputError
from regraft.store import target_events
from regraft.store.events import Event
from regraft.store.store import Store
from regraft.store.target_events import ReviewFinished, ReviewStarted
from regraft.targets.review import own_lenses
from regraft.targets.review.misses import Miss
from regraft.targets.review.report import Findings

RECALLED = 20


def start(store: Store, about: ReviewStarted) -> tuple[str, list[str]]:
    """Gives this review's id, and those of the folder's unfinished ones, which it may resume."""
    with store.transaction():
        every, left = list(store.record.events(target_events.REVIEW_STARTED)), []
        for event in (one for one in reversed(every) if one.body["place"] == about["place"]):
            if store.record.last(target_events.REVIEW_FINISHED, subject=event.subject):
                break
            left.append(event)
        same = next((event for event in left if event.body == about), None)
        review = same or store.record.append(
            target_events.REVIEW_STARTED, f"review-{len(every) + 1}", **about
        )
    return review.subject, [event.subject for event in left]


def finish(store: Store, review: str, found: Findings) -> None:
    cited = [[found.contents[one.path], one.line, one.cwe, one.status] for one in found.leads]
    with store.transaction():
        blobs = {"leads": store.blobs.put_json(cited)}
        store.record.append(target_events.REVIEW_FINISHED, review, leads=len(cited), blobs=blobs)


def missed_by(store: Store, miss: Miss) -> dict[str, str]:
    """The last review of the miss's file. Refuses a miss for which a lens in force had a lead."""
    lenses, last = own_lenses.digests(own_lenses.in_force(store)).items(), None
    for started, finished in islice(_reviews_of(store, Path(miss.path)), RECALLED):
        last = last or started
        if not started.body["lenses"].items() <= lenses:
            continue
        for content, line, cwe, status in store.blobs.get_json(finished.body["blobs"]["leads"]):
            if (
                content == miss.content
                and miss.line <= line <= miss.last_line
                and miss.cwe in (None, cwe)
            ):
                raise InputError(
                    f"{started.subject} has a lead there ({cwe or 'no CWE'}, {status}), so no lens"
                    " missed it; capture only what has none"
                )
    return {"review": last.subject, "version": last.body["version"]} if last else {}


def _reviews_of(
    store: Store, file: Path
) -> Iterator[tuple[Event[ReviewStarted], Event[ReviewFinished]]]:
    for started in reversed(list(store.record.events(target_events.REVIEW_STARTED))):
        if file.is_relative_to(started.body["place"]) and (
            finished := store.record.last(target_events.REVIEW_FINISHED, subject=started.subject)
        ):
            yield started, finished
