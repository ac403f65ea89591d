"""Does a step once, so that interrupted work resumes without paying for anything twice.

There is one rule. A step is known by its kind and its key, and the first result that was stored
for them stands. A step that raises, or returns None, stores nothing and is done again next time.
"""

from collections import deque
from collections.abc import Callable
from typing import Any

from regraft import canonical
from regraft.store.store import Store
from regraft.trial import Output

ANSWER = "answer"


class Steps:
    """Keeps each result as an event on the record, with its key among the event's fields."""

    def __init__(
        self,
        store: Store,
        owner: str,
        *,
        shared: bool = False,
        before: Callable[[], None] = lambda: None,
    ) -> None:
        """`owner` is the run, repair or review. If `shared`, other owners' results stand too.

        `before` is called ahead of each step that has to be done, and may raise to prevent it.
        """
        self._store, self.owner, self._shared, self._before = store, owner, shared, before
        self._earlier: dict[str, deque[dict[str, Any]]] = {}

    def once(self, kind: str, key: Any, step: Callable[[], Any]) -> Any:
        """Returns the stored result, or else does the step and stores its result."""
        stored = self.recall(kind, key)
        return self._do(kind, key, step) if stored is None else stored

    def next(self, kind: str, step: Callable[[], Any]) -> Any:
        """Like `once`, for a step whose key is its place among the steps of its kind."""
        if kind not in self._earlier:
            events = self._store.record.events(kind, subject=self.owner)
            self._earlier[kind] = deque(event.body for event in events)
        earlier = self._earlier[kind]
        return earlier.popleft() if earlier else self._do(kind, {}, step)

    def recall(self, kind: str, key: Any) -> Any:
        """Returns the stored result, or None."""
        with self._store.db.lock:
            events = self._store.record.events(kind, subject=None if self._shared else self.owner)
            return next((e.body for e in events if key.items() <= e.body.items()), None)

    def _do(self, kind: str, key: Any, step: Callable[[], Any]) -> Any:
        self._before()
        if (result := step()) is not None:
            self._save(kind, key, result)
        return result

    def _save(self, kind: str, key: Any, result: Any) -> None:
        self._store.record.append(kind, self.owner, **key, **result)


class Answers(Steps):
    """Keeps results among the outputs, where they are indexed and `gc` can trim them.

    It is for models' answers, which are too many for the record. A key is any JSON value.
    """

    def __init__(self, store: Store, owner: str, *, among: list[str] | None) -> None:
        """`among` are the owners whose answers stand, or None for all."""
        super().__init__(store, owner)
        self._among = among

    def recall(self, kind: str, key: Any) -> Any:
        known = (canonical.digest(key), "")
        found = self._store.outputs.ungraded(self._among, ANSWER, kind, known, "")
        return found[1].value if found else None

    def _save(self, kind: str, key: Any, result: Any) -> None:
        output = Output(result, is_json=True)
        self._store.outputs.add(self.owner, ANSWER, kind, canonical.digest(key), output)
