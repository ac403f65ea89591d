"""The target for files that a Python caller's own `evaluate` function runs and scores."""

from typing import TYPE_CHECKING, Any, ClassVar, Literal

from regraft.cases.case import Task
from regraft.engine.target import Target
from regraft.errors import InputError
from regraft.store.versions import Version, short
from regraft.trial import Output

if TYPE_CHECKING:
    from regraft.engine.trials.env import TrialEnv


class CallbackTarget(Target):
    """The target of `regraft.evolve`. Nothing else can run it, so `run` always raises."""

    kind: Literal["callback"] = "callback"

    keeps_solved: ClassVar[bool] = False
    needs_caller: ClassVar[bool] = True

    def run(self, version: Version, value: Any, task: Task | None, env: "TrialEnv") -> Output:
        raise InputError(
            f"version {short(version.id)} is run by a Python program's own `evaluate`;"
            " only regraft.evolve can try it"
        )
