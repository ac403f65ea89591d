"""Records which lane each case was used in, so that a case that was seen is never held out.

A case is known by its key, a digest of its content. A case that was respelt has a new key, and its
earlier keys are its aliases.
"""

from collections.abc import Iterable, Mapping, Sequence

from regraft.store import events
from regraft.store.store import Store

OPEN = "development"


def lanes(store: Store) -> dict[str, str]:
    """Returns the lane that each case was last used in, by key. A development case stays one."""
    known: dict[str, str] = {}
    for event in store.record.events(events.LANES):
        known |= store.blobs.get_json(event.body["blobs"]["lanes"])
    return known


def remember(store: Store, used: Mapping[str, str], why: str) -> None:
    """Records these cases' lanes. `why` is the run or the reason."""
    with store.transaction():
        known = lanes(store)
        news = {key: lane for key, lane in used.items() if known.get(key) not in (lane, OPEN)}
        if news:
            blobs = {"lanes": store.blobs.put_json(news)}
            store.record.append(events.LANES, why, cases=len(news), blobs=blobs)


def retire(store: Store, keys: Iterable[str], why: str) -> None:
    """Makes these development cases, because someone saw them or their individual results."""
    remember(store, dict.fromkeys(keys, OPEN), why)


def opened(store: Store, run: str | None = None) -> set[str]:
    """Returns the keys of the held-out cases that this run's search took, or any run's."""
    return {
        key
        for event in store.record.events(events.CASES_OPENED, subject=run)
        for key in event.body["keys"]
    }


def marked(store: Store) -> set[str]:
    """Returns the keys and groups of the cases that a user has ever put in the held-out lane."""
    marks = store.record.events(events.MARKED)
    return {name for event in marks for name in store.blobs.get_json(event.body["blobs"]["names"])}


def remember_marked(store: Store, names: set[str]) -> None:
    if new := sorted(names - marked(store)):
        store.record.append(events.MARKED, "cases", blobs={"names": store.blobs.put_json(new)})


def with_aliases(keys: set[str], aliases: list[tuple[str, list[str]]]) -> set[str]:
    """Adds every other key that these cases have had to `keys`, and returns it."""
    for key, earlier in aliases:
        if key in keys or not keys.isdisjoint(earlier):
            keys.update((key, *earlier))
    return keys


def remember_aliases(store: Store, earlier: Mapping[str, Sequence[str]]) -> None:
    """Records, for each new key, the keys that the same case has had before."""
    if earlier:
        blobs = {"keys": store.blobs.put_json(earlier)}
        store.record.append(events.RETYPED, "cases", cases=len(earlier), blobs=blobs)


def aliases(store: Store) -> list[tuple[str, list[str]]]:
    """Returns each respelt case's key with its earlier ones, oldest first."""
    return [
        pair
        for event in store.record.events(events.RETYPED)
        for pair in store.blobs.get_json(event.body["blobs"]["keys"]).items()
    ]
