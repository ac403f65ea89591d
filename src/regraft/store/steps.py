"""Does a step once, so that interrupted work resumes without paying for anything twice.

There is one rule. A step is known by its kind and its key, and the first result that was stored for
them is reused. A step that raises, or returns None, stores nothing and is done again next time.
"""

from collections import deque
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from regraft import canonical
from regraft.store.events import B, EventKind
from regraft.store.store import Store
from regraft.trial import Output

ANSWER = "answer"

T = TypeVar("T")


def _once(stored: T | None, step: Callable[[], T], save: Callable[[T], object]) -> T:
    if stored is not None:
        return stored
    if (result := step()) is not None:
        save(result)
    return result


class Steps:
    """Keeps each result as the body of an event. A key is some of that body's fields."""

    def __init__(
        self,
        store: Store,
        owner: str,
        *,
        shared: bool = False,
        before: Callable[[], None] = lambda: None,
    ) -> None:
        """`owner` is the run or repair. If `shared`, other owners' results are reused too.

        `before` is called ahead of each step that has to be done, and may raise to prevent it.
        """
        self._store, self.owner, self._shared, self._before = store, owner, shared, before
        self._earlier: dict[str, deque[Any]] = {}

    def once(self, kind: EventKind[..., B], key: Mapping[str, str], step: Callable[[], B]) -> B:
        """Returns the stored result, or else does the step and stores its result."""
        return self._settle(kind, self.recall(kind, key), step)

    def next(self, kind: EventKind[..., B], step: Callable[[], B]) -> B:
        """Like `once`, for a step whose key is its place among the steps of its kind."""
        if kind not in self._earlier:
            events = self._store.record.events(kind, subject=self.owner)
            self._earlier[kind] = deque(event.body for event in events)
        earlier: deque[B] = self._earlier[kind]
        return self._settle(kind, earlier.popleft() if earlier else None, step)

    def recall(self, kind: EventKind[..., B], key: Mapping[str, str]) -> B | None:
        """Returns the stored result, or None."""
        with self._store.db.lock:
            events = self._store.record.events(kind, subject=None if self._shared else self.owner)
            return next((e.body for e in events if key.items() <= e.body.items()), None)

    def _settle(self, kind: EventKind[..., B], stored: B | None, step: Callable[[], B]) -> B:
        if stored is None:
            self._before()
        return _once(stored, step, lambda body: self._store.record.append(kind, self.owner, **body))


class Answers:
    """Keeps results among the outputs, where they are indexed and `gc` can trim them.

    It is for models' answers, which are too many for the record. A key is any JSON value.
    """

    def __init__(self, store: Store, owner: str, *, among: list[str] | None) -> None:
        """`owner` is the run or review. `among` lists whose answers are reused; None is all."""
        self._outputs, self.owner, self._among = store.outputs, owner, among

    def once(self, kind: str, key: Any, step: Callable[[], Any]) -> Any:
        """Returns the stored result, or else does the step and stores its result."""
        digest = canonical.digest(key)

        def save(result: Any) -> None:
            self._outputs.add(self.owner, ANSWER, kind, digest, Output(result, is_json=True))

        found = self._outputs.ungraded(self._among, ANSWER, kind, (digest, ""), "")
        return _once(found[1].value if found else None, step, save)
