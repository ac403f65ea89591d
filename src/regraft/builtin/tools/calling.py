"""Calls a tool by name, and keeps a record of its use."""

import time
from collections.abc import Callable
from typing import Any

from regraft import canonical
from regraft.broker.calls import Broker
from regraft.broker.failure import Failed, Halted
from regraft.broker.program import Programs
from regraft.broker.scripts import Order
from regraft.builtin.tools import catalogue
from regraft.errors import InputError
from regraft.store.store import Store


class Caller:
    def __init__(self, store: Store, broker: Broker) -> None:
        self._store, self._broker = store, broker
        self._programs = Programs(store)

    def call(
        self, name: str, arguments: dict[str, Any], turn: str, wanted: Callable[[], bool]
    ) -> tuple[str, Any]:
        """Gives the version and its result. Every version is fixed as the call begins."""
        store, began, failed = self._store, time.monotonic(), False
        with store.db.lock:
            version = catalogue.active(store, name)
            program = self._programs.get(version)
            assert program, "an active tool has files"
            tools = self._programs.minable(program)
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
