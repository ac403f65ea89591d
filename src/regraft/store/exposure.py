"""What has been learned about each case, by whom. Cases are known by their content."""

from collections.abc import Iterable, Mapping, Sequence

from regraft.store import events
from regraft.store.store import Store

OPEN = "development"


def lanes(store: Store) -> dict[str, str]:
    """The lane that each case was last used in, by key. A case that was once open stays open."""
    known: dict[str, str] = {}
    for event in store.record.events(events.LANES):
        known |= store.blobs.get_json(event.body["blobs"]["lanes"])
    return known


def remember(store: Store, used: Mapping[str, str], why: str) -> None:
    with store.transaction():
        known = lanes(store)
        news = {key: lane for key, lane in used.items() if known.get(key) not in (lane, OPEN)}
        if news:
            blobs = {"lanes": store.blobs.put_json(news)}
            store.record.append(events.LANES, why, cases=len(news), blobs=blobs)


def retire(store: Store, keys: Iterable[str], why: str) -> None:
    """Someone saw these cases or their own results, so they can no longer be held out."""
    remember(store, dict.fromkeys(keys, OPEN), why)


def opened(store: Store, run: str | None = None) -> set[str]:
    """The cases that a search took back from the held-out lane."""
    return {
        key
        for event in store.record.events(events.CASES_OPENED, subject=run)
        for key in event.body["keys"]
    }


def marked(store: Store) -> set[str]:
    """The keys and groups of the cases that a user has ever put in the held-out lane."""
    marks = store.record.events(events.MARKED)
    return {name for event in marks for name in store.blobs.get_json(event.body["blobs"]["names"])}


def remember_marked(store: Store, names: set[str]) -> None:
    if new := sorted(names - marked(store)):
        store.record.append(events.MARKED, "cases", blobs={"names": store.blobs.put_json(new)})


def as_typed_since(keys: set[str], retypings: list[tuple[str, list[str]]]) -> set[str]:
    for key, earlier in retypings:
        if key in keys or not keys.isdisjoint(earlier):
            keys.update((key, *earlier))
    return keys


def remember_retyped(store: Store, earlier: Mapping[str, Sequence[str]]) -> None:
    """`earlier` gives, for each new key, the keys that the same case has had."""
    if earlier:
        blobs = {"keys": store.blobs.put_json(earlier)}
        store.record.append(events.RETYPED, "cases", cases=len(earlier), blobs=blobs)


def retypings(store: Store) -> list[tuple[str, list[str]]]:
    """Each retyped case's key with its earlier ones, oldest first."""
    return [
        pair
        for event in store.record.events(events.RETYPED)
        for pair in store.blobs.get_json(event.body["blobs"]["keys"]).items()
    ]
