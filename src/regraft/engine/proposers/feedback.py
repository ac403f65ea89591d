"""All that a proposer is told. It is bounded, and comes from the development lane alone."""

from dataclasses import dataclass
from typing import Any

from regraft import canonical
from regraft.canonical import clip
from regraft.cases.case import Case

FIELD_CHARACTERS = 64_000
USUAL_CHARACTERS = 48_000  # of the whole, as text
CHANGE_CHARACTERS = 1500  # or old diffs would crowd out the failures
BRIEF_FAILURES, BRIEF_CHARACTERS = 3, 1000


@dataclass(frozen=True, slots=True)
class Observation:
    id: str
    input: Any
    expected: Any
    output: str
    score: float
    feedback: str
    regressed: bool = False  # an ancestor did better on it
    again: bool = False  # an earlier proposal was shown it too

    def __str__(self) -> str:
        return self.told(FIELD_CHARACTERS)

    @property
    def fields(self) -> dict[str, str]:
        given = {"Input": self.input, "Expected": self.expected, "Got": self.output}
        notes = [self.feedback, "(this did better before)" * self.regressed]
        notes.append("(an earlier change was made with this case in view)" * self.again)
        given["Note"] = " ".join(filter(None, notes))
        return {name: canonical.as_text(v) for name, v in given.items() if v not in (None, "")}

    def told(self, each: int) -> str:
        lines = [f"{name}: {clip(text, each)}" for name, text in self.fields.items()]
        return "\n".join([*lines, *[f"Score: {self.score:.0%}"] * (0 < self.score < 1)])


@dataclass(frozen=True, slots=True)
class Lesson:
    """Failures that look alike."""

    cause: str
    count: int


@dataclass(frozen=True, slots=True)
class Attempt:
    change: str
    result: str
    # Won and lost are beside its parent. An earlier run's attempt has only the words.
    score: float | None = None
    won: int = 0
    lost: int = 0

    def told(self, each: int) -> str:
        return f"{self.lines(each)}\nResult: {self.result}"

    def lines(self, each: int) -> str:
        """Of the change, as many whole ones as fit."""
        lines, room = [], each
        for line in (every := self.change.split("\n")):
            if (room := room - len(line) - 1) < 0:
                break
            lines.append(line)
        lines = lines or [clip(every[0], each)]
        if left := len(every) - len(lines):
            lines.append(f"[{left:,} more lines]")
        return "\n".join(lines)


@dataclass(frozen=True, slots=True)
class Feedback:
    objective: str
    score: float
    failures: tuple[Observation, ...]
    successes: tuple[Observation, ...]
    lessons: tuple[Lesson, ...]
    attempts: tuple[Attempt, ...]
    standing: str = ""  # how these files have done

    def brief(self) -> str:
        """For a small model, which loses its way in more."""
        failures = [one.told(BRIEF_CHARACTERS) for one in self.failures[:BRIEF_FAILURES]]
        return _sections({"Cases it gets wrong": failures, "Objective": [self.objective]})

    def __str__(self) -> str:
        return self.told(self.longest(USUAL_CHARACTERS))

    def longest(self, characters: int) -> int:
        """How long each text may be for all to fit. Short ones leave their room to the rest."""
        sizes = [len(t) for one in (*self.failures, *self.successes) for t in one.fields.values()]
        sizes += [min(len(attempt.change), CHANGE_CHARACTERS) for attempt in self.attempts]
        return max(100, canonical.fair_share(sizes, characters))

    def told(self, each: int) -> str:
        def titled(cases: tuple[Observation, ...]) -> list[str]:
            return [f"### Case {self.number(one)}\n{one.told(each)}" for one in cases]

        attempts, part = enumerate(self.attempts, 1), min(each, CHANGE_CHARACTERS)
        # What matters most comes last, where a small model heeds it.
        return _sections(
            {
                "How it does": [self.standing],
                "Cases it gets right": titled(self.successes),
                "The last changes tried": [f"### Change {n}\n{a.told(part)}" for n, a in attempts],
                "Failures that recur": [
                    f"{one.count} like this: {one.cause}" for one in self.lessons
                ],
                "Cases it gets wrong": titled(self.failures),
                "Objective": [self.objective],
            }
        )

    def number(self, case: Observation) -> int:
        """Not its id, which a candidate may not hold."""
        return (*self.failures, *self.successes).index(case) + 1


def observe(case: Case, output: str, score: float, feedback: str, regressed: bool) -> Observation:
    def bounded(value: Any) -> Any:
        if value is None or isinstance(value, int | float):
            return value
        text = canonical.as_text(value)
        return value if len(text) <= FIELD_CHARACTERS else clip(text, FIELD_CHARACTERS)

    given = bounded(case.input), bounded(case.expected), bounded(output)
    return Observation(case.id, *given, score, bounded(feedback), regressed)


def _sections(sections: dict[str, list[str]]) -> str:
    return "\n\n".join(
        f"## {title}\n" + "\n\n".join(parts) for title, parts in sections.items() if any(parts)
    )
