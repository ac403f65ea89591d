"""Answers that were paid for outside any trial, so that nothing asks for them twice."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from regraft import canonical
from regraft.store.outputs import Outputs
from regraft.trial import Output

PURPOSE = "answer"


@dataclass(frozen=True)
class Answers:
    outputs: Outputs
    owner: str  # a run or a review; `gc` trims its answers with it
    among: list[str] | None  # the owners whose answers will do; None for any

    def once(self, asked: str, about: Any, answer: Callable[[], Any]) -> Any:
        """`answer` gives JSON. None is no answer, and is not kept."""
        key = canonical.digest(about)
        if kept := self.outputs.ungraded(self.among, PURPOSE, asked, (key, ""), ""):
            return kept[1].value
        if (value := answer()) is not None:
            self.outputs.add(self.owner, PURPOSE, asked, key, Output(value, is_json=True))
        return value
