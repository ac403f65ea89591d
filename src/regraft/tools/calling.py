"""Calls a tool by name, and keeps a record of its use."""

import time
from collections.abc import Callable
from functools import lru_cache
from typing import Any

from regraft import canonical
from regraft.broker.calls import Broker
from regraft.broker.failure import Failed, Halted
from regraft.broker.program import Program, within_reach
from regraft.broker.scripts import Order
from regraft.errors import InputError
from regraft.store.store import Store
from regraft.tools import shelf


class Caller:
    def __init__(self, store: Store, broker: Broker) -> None:
        self._store, self._broker = store, broker
        # A component may be tens of megabytes, and each reading checks its digest.
        self._program = lru_cache(8)(lambda version: Program.of(store.versions.get(version)))

    def call(
        self, name: str, arguments: dict[str, Any], turn: str, wanted: Callable[[], bool]
    ) -> tuple[str, Any]:
        """Gives the version and its result. Every version is fixed as the call begins."""
        store, began, failed = self._store, time.monotonic(), False
        with store.db.lock:
            version = shelf.active(store, name)
            program = self._program(version)
            tools = within_reach(store, program)
        try:
            with self._broker.tree(tools, wanted) as tree:
                result = tree.run(program, Order(arguments))
        except Failed as failure:
            failed = not isinstance(failure, Halted)
            raise InputError(f"{name} {failure}") from None
        finally:
            facts = {"input": canonical.digest(arguments)[:16], "failed": failed}
            seconds = round(time.monotonic() - began, 4)
            store.record.append("tool_called", version, turn=turn, seconds=seconds, **facts)
        return version, result
