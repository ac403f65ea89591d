"""Tries one of the agent's own tools through the broker, as it would be called in use."""

import time
from functools import partial
from typing import Any

from regraft.broker.calls import Broker, Reach
from regraft.broker.failure import Failed, Halted
from regraft.broker.program import Program, Programs
from regraft.broker.scripts import Order
from regraft.config.tool import ToolHarness
from regraft.errors import Fault
from regraft.models.gateway import Gateway
from regraft.store.store import Store
from regraft.store.versions import Version
from regraft.trial import Output
from regraft.trials.run import Run


class ToolTrials:
    def __init__(self, store: Store, run: Run, gateway: Gateway) -> None:
        self._store, self._run, self._gateway = store, run, gateway
        self._broker: Broker | None = None
        self._others: dict[str, Program] = {}  # the same for both sides of every pair
        self._stopped = False

    def run(self, version: Version, harness: ToolHarness, arguments: dict[str, Any]) -> Output:
        program, model = Program.of(version), self._run.plan.model
        if self._broker is None:
            self._others = Programs(self._store).minable(program)
            ask = partial(self._gateway.call, model, purpose="trial") if model else None
            self._broker = Broker(harness.limits, Reach(ask, secret=self._run.secret))
        started, tools = time.monotonic(), self._others | {program.name: program}
        value, failure = "", None
        try:
            with self._broker.tree(tools, lambda: not self._stopped) as tree:
                value = tree.run(program, Order(arguments))
        except Halted:
            raise Fault("the trial was stopped") from None
        except Failed as failed:
            failure = str(failed)
        seconds = time.monotonic() - started
        return Output(value, not failure, failure, seconds, tree.model_usd, tree.tokens)

    def stop(self) -> None:
        self._stopped = True
        if self._broker:
            self._broker.stop()
