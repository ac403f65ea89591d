"""One task with its answer."""

import copy
from dataclasses import dataclass, field
from typing import Any, Literal

from regraft import canonical
from regraft.cases.task import Task
from regraft.errors import InputError

Lane = Literal["development", "held-out", "negative-control"]
DEVELOPMENT: Lane = "development"
HELD_OUT: Lane = "held-out"
NEGATIVE_CONTROL: Lane = "negative-control"
LANES = (DEVELOPMENT, HELD_OUT, NEGATIVE_CONTROL)


@dataclass(frozen=True, slots=True)
class Case:
    id: str
    input: Any
    expected: Any = None
    lane: Lane | None = None
    # A guard must never be lost, however noisy the target is.
    guard: bool = False
    # A group of cases that must not get worse as a whole.
    slice: str | None = None
    # Follow-ups and near-duplicates share one. They stay in one lane, and prove as one case.
    group: str | None = None
    task: Task | None = field(default=None, repr=False)
    # Who the case is, whatever it is called and wherever it stands: the digest of its input.
    key: str = field(init=False, repr=False, compare=False)
    # What a trial measured: the input and the answer. A corrected answer makes old trials stale.
    digest: str = field(init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        if self.lane is not None and self.lane not in LANES:
            raise InputError(f"case {self.id}: lane {self.lane!r} is not one of {', '.join(LANES)}")
        try:
            key = canonical.digest(self.input)
            answer = canonical.dumps(self.expected)
        except ValueError as error:
            raise InputError(f"case {self.id}: {error}; give plain JSON values") from None
        if self.task and self.task.shares_input:
            key = canonical.digest([key, self.task.workspace.fingerprint])
        object.__setattr__(self, "key", key)
        object.__setattr__(self, "digest", canonical.sha256((self.setup + answer).encode()))

    @property
    def setup(self) -> str:
        """The digest of all that an output depends on."""
        return canonical.digest([self.key, self.task.digest]) if self.task else self.key

    @property
    def verify(self) -> str | None:
        return self.task.verify if self.task else None

    def moved_to(self, lane: Lane) -> "Case":
        return self._with("lane", lane)

    def in_group(self, group: str) -> "Case":
        return self._with("group", group)

    def _with(self, name: str, value: str) -> "Case":
        changed = copy.copy(self)  # not `replace`, which would work out the digests again
        object.__setattr__(changed, name, value)
        return changed
