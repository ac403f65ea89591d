"""Tries one of the agent's own tools through the broker, as it would be called in use."""

import time
from functools import partial
from typing import Any, Literal

from regraft.broker.calls import Broker, Reach
from regraft.broker.failure import Failed, Halted
from regraft.broker.program import Program, Programs
from regraft.broker.scripts import Order
from regraft.cases.task import Task
from regraft.config.tool import ToolLimits, ToolSpec
from regraft.errors import Fault
from regraft.store.versions import Version
from regraft.trial import Output
from regraft.trials.executor import TrialEnv
from regraft.trials.target import Target


class ToolTarget(ToolSpec, Target):
    kind: Literal["tool"] = "tool"

    def run(self, version: Version, value: Any, task: Task | None, env: TrialEnv) -> Output:
        return env.shared(_Trials).run(Program.of(version), self.limits, value)


class _Trials:
    """The broker that all of a run's trials share."""

    def __init__(self, env: TrialEnv) -> None:
        self._env = env
        self._broker: Broker | None = None
        self._others: dict[str, Program] = {}  # the same for both sides of every pair

    def run(self, program: Program, limits: ToolLimits, arguments: dict[str, Any]) -> Output:
        env, model = self._env, self._env.run.plan.model
        if self._broker is None:
            self._others = Programs(env.store).minable(program)
            ask = partial(env.gateway.call, model, purpose="trial") if model else None
            self._broker = Broker(limits, Reach(ask, secret=env.run.secret))
        started, tools = time.monotonic(), self._others | {program.name: program}
        value, failure = "", None
        try:
            with self._broker.tree(tools, lambda: not env.stopped) as tree:
                value = tree.run(program, Order(arguments))
        except Halted:
            raise Fault("the trial was stopped") from None
        except Failed as failed:
            failure = str(failed)
        seconds = time.monotonic() - started
        return Output(value, not failure, failure, seconds, tree.model_usd, tree.tokens)

    def stop(self) -> None:
        if self._broker:
            self._broker.stop()
