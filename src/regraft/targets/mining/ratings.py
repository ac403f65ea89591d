"""Turns what people and judges said of answers into cases, and finds where they disagree.

A preference puts one answer above another. A good rating puts an answer above a fixed bar, and a
bad one below it. So every disagreement is a cycle, whatever form its sides have.
"""

import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from graphlib import CycleError, TopologicalSorter
from itertools import groupby, pairwise, product
from typing import Any, TypedDict

from regraft import canonical
from regraft.cases.answers import ANY_OF
from regraft.cases.reader import TO_CHECK, derived_id
from regraft.errors import InputError
from regraft.wording import gist

MOST_REASONS, MOST_ANSWERS, MOST_CITED = 10, 10, 20  # of one case
MOST_RANKED = 100
QUOTED_CHARACTERS = 300
_BAR = ""


class Side(TypedDict):
    """One of the statements in a conflict."""

    input: Any
    expected: Any
    source: str


@dataclass(frozen=True)
class Rating:
    """One verdict on answers to an input. With only one answer, that one is good, or bad."""

    input: Any
    source: str
    digest: str  # of the file
    better: Any = None
    worse: Any = None
    middling: Any = None  # neither good nor bad, so only its reason counts
    by: str = ""
    reason: str = ""
    height: float = 1  # of a good answer's score on its scale, from 0 to 1
    is_the_answer: bool = False  # `better` is given as the one right answer, if there is any

    @property
    def edge(self) -> tuple[str, str]:
        return _key(self.better), _key(self.worse)

    def side(self) -> Side:
        better, worse = _quoted(self.better), _quoted(self.worse)
        verdict = f"{better} is better than {worse}"
        if _BAR in self.edge:
            verdict = f"{worse} is bad" if self.better is None else f"{better} is good"
        remarks = ": ".join(filter(None, [self.by, gist(self.reason)]))
        expected = f"{verdict} ({remarks})" if remarks else verdict
        return Side(input=self.input, expected=expected, source=self.source)

    def statement(self) -> str:
        """Returns the reason as something that a judge can find met or not."""
        if self.better is None:
            faulted = _quoted(self.middling if self.worse is None else self.worse)
            return f"It has no fault that this comment finds in the answer {faulted}: {self.reason}"
        if self.worse is None:
            return f"It would satisfy someone who said this of a good answer: {self.reason}"
        return (
            f"It would satisfy someone who preferred another answer to {_quoted(self.worse)},"
            f" and said: {self.reason}"
        )


@dataclass
class Found:
    """Rows for the mined file, and what was left out of them."""

    rows: list[dict[str, Any]] = field(default_factory=list)
    conflicts: list[list[Side]] = field(default_factory=list)
    unguided: int = 0  # inputs with only middling answers, and no reason


def case_id(input: Any) -> str:
    return derived_id(canonical.digest(input))


def of_ranking(ranked: Iterable[tuple[float, Rating]]) -> Iterator[Rating]:
    """Yields the preferences in one rater's ranking. Each item's answer is its `better`."""
    in_order = sorted(ranked, key=lambda pair: pair[0])
    if len(in_order) > MOST_RANKED:
        raise InputError(
            f"{in_order[0][1].source}: one rater ranks over {MOST_RANKED} answers to this input;"
            " use a sample of them"
        )
    levels = [[one for _, one in tied] for _, tied in groupby(in_order, lambda pair: pair[0])]
    for above, below in pairwise(levels):
        for one, other in product(above, below):
            yield Rating(one.input, one.source, one.digest, one.better, other.better, by=one.by)


def reconcile(ratings: Iterable[Rating]) -> Found:
    """Returns a case for each input on which the ratings agree, and a conflict for each other."""
    by_input: defaultdict[str, list[Rating]] = defaultdict(list)
    for rating in ratings:
        by_input[_key(rating.input)].append(rating)
    found = Found()
    for same in by_input.values():
        if opposed := disagreement(same):
            found.conflicts.append([one.side() for one in opposed])
        elif (row := _row(same)).keys() & {"expected", TO_CHECK} or same[0].is_the_answer:
            found.rows.append(row)
        else:
            found.unguided += 1
    return found


def disagreement(ratings: Sequence[Rating]) -> list[Rating]:
    """Returns ratings that cannot all be right, or none."""
    given = [one for one in ratings if one.is_the_answer and one.better is not None]
    if len({one.edge for one in given}) > 1:
        return given
    graph = TopologicalSorter[str]()
    for better, worse in (one.edge for one in ratings):
        if better != worse:
            graph.add(worse, better)
    try:
        graph.prepare()
    except CycleError as error:
        cycle = set(pairwise(error.args[1]))
        return [one for one in ratings if one.edge in cycle]
    return []


def best(ratings: Sequence[Rating]) -> list[Any]:
    """Returns the answers that nothing is above, and of those the ones with the highest score."""
    if given := [one.better for one in ratings if one.is_the_answer and one.better is not None]:
        return given[:1]
    beaten = {worse for better, worse in (one.edge for one in ratings) if better != worse}
    top = [one for one in ratings if one.better is not None and _key(one.better) not in beaten]
    highest = max((one.height for one in top), default=0)
    answers = {_key(one.better): one.better for one in top if one.height == highest}
    return list(answers.values())[:MOST_ANSWERS]


def _row(ratings: Sequence[Rating]) -> dict[str, Any]:
    first, answers = ratings[0], best(ratings)
    reasons = dict.fromkeys(one.statement() for one in ratings if one.reason)
    if not (answers or reasons):  # a bare thumbs-down marks the very inputs that need work
        bad = (_quoted(one.worse) for one in ratings if one.worse is not None)
        reasons = dict.fromkeys(f"It is clearly better than this bad answer: {one}" for one in bad)
    digests = dict.fromkeys(one.digest for one in ratings)
    row = {
        "id": case_id(first.input),
        "input": first.input,
        "expected": {ANY_OF: answers} if answers[1:] else next(iter(answers), None),
        TO_CHECK: list(reasons)[:MOST_REASONS],
        "rated_by": ", ".join(dict.fromkeys(one.by for one in ratings if one.by)),
        "source": "; ".join([*dict.fromkeys(one.source for one in ratings)][:MOST_CITED]),
        "digest": " ".join(digests),
    }
    return filled(row)


def filled(row: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in row.items() if value not in (None, "", [])}


def _key(value: Any) -> str:
    text = _BAR if value is None else canonical.as_text(value)
    return " ".join(unicodedata.normalize("NFC", text).split())


def _quoted(answer: Any) -> str:
    return f'"{canonical.clip(_key(answer), QUOTED_CHARACTERS)}"'
