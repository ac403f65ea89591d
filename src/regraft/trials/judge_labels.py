"""Checks a judge against the development cases that have an expected answer."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from regraft import canonical
from regraft.cases import answers, likeness
from regraft.cases.case import Case
from regraft.trials.judged_work import Work

Ask = Callable[[str, Case, Work], float]
"""The score of some work on a case, under a rubric."""

MOST_CASES, FEWEST_CASES = 5, 4
NEARLY_ALL = 0.75
# A rubric about style need not tell the answers apart, but any judge can under this one.
SAME_ANSWER = "Does the answer do the task, and say the same as the expected one?"


@dataclass(frozen=True)
class Agreement:
    """How a case's expected answer scored beside another case's. Each field counts cases."""

    cases: int
    above: int
    below: int
    passed_off: int  # the other was taken for right, even under `SAME_ANSWER`

    @property
    def blind(self) -> bool:
        return self._nearly_all(self.passed_off)

    @property
    def backwards(self) -> bool:
        return self._nearly_all(self.below)

    def _nearly_all(self, count: int) -> bool:
        return self.cases >= FEWEST_CASES and count >= NEARLY_ALL * self.cases


def agreement(cases: Sequence[Case], rubric: str, ask: Ask) -> Agreement:
    labelled = [case for case in cases if answers.model_answer(case.expected) is not None]
    pairs = [(c, other) for c in labelled[:MOST_CASES] if (other := unlike(c, labelled))]

    def scores(asked: str, case: Case, other: Case) -> list[float]:
        given = (canonical.as_text(answers.model_answer(one.expected)) for one in (case, other))
        return [ask(asked, case, Work(answer)) for answer in given]

    found = [scores(rubric, *pair) for pair in pairs]
    missed = [pair for pair, (own, other) in zip(pairs, found, strict=True) if own <= other]
    doubtful = Agreement(len(pairs), 0, 0, len(missed)).blind
    # Where `expected` is a note, neither is an answer and both score low, which is no fault.
    again = [scores(SAME_ANSWER, *pair) for pair in missed if doubtful]
    return Agreement(
        cases=len(pairs),
        above=len(pairs) - len(missed),
        below=sum(own < other for own, other in found),
        passed_off=sum(other >= own and other > 0.5 for own, other in again),
    )


def unlike(case: Case, cases: Sequence[Case]) -> Case | None:
    """The next of the cases, in a ring, for which an answer to this one should not do."""
    at, own = cases.index(case), _answers(case)
    others = (*cases[at + 1 :], *cases[:at])
    apart = (other for other in others if not case.group or other.group != case.group)
    return next((other for other in apart if own.isdisjoint(_answers(other))), None)


def _answers(case: Case) -> set[str]:
    given = [] if case.expected is None else answers.alternatives(case.expected)
    return set(map(likeness.untyped, given))
