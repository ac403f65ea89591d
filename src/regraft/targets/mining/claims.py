"""Checks what a model says a passage holds, and finds where passages disagree. All by words."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from regraft.redaction import MASK
from regraft.targets.mining.passages import Passage

MAX_INPUT, MAX_ANSWER = 500, 300
# From so many words on, one word more leaves a question nearly the same.
SHARED_WORDS = 4

# A number is one word with its sign and separators. So is each character of unspaced scripts.
_WORD = re.compile(
    r"(?:(?<![\w-])-)?\d+(?:[.,:]\d+)*|[\u3040-\u9fff]|(?:[^\W\d_\u3040-\u9fff]|['\u2019](?=t\b))+"
)
_FILLERS = frozenset(
    {"a", "an", "the", "is", "are", "was", "be", "it", "its", "they", "s", "do", "does", "of"}
    | {"in", "on", "at", "for", "to", "by", "what", "which", "that", "i", "we", "you", "our", "my"}
)
_NEGATION = re.compile(r"no|not|never|cannot|without|\w+n['\u2019]t")


@dataclass(frozen=True, slots=True)
class Claim:
    input: str
    expected: str
    quote: str  # as the passage has it
    source: str  # file:first-last
    digest: str
    passage: str  # the same for claims from one passage
    # For each quoted sentence with a number of the answer: its other words, and its numbers.
    figures: tuple[tuple[str, str], ...] = ()


@dataclass(frozen=True, slots=True)
class Conflict:
    """Claims that ask the same, or nearly, and do not all give one answer."""

    claims: tuple[Claim, ...]


class Unsupported(Exception):
    """The passage does not bear the claim out."""


def checked(passage: Passage, question: str, answer: str, quote: str) -> Claim:
    if not (0 < len(question) <= MAX_INPUT and 0 < len(answer) <= MAX_ANSWER):
        raise Unsupported("the input or answer is missing or too long")
    if MASK.strip("[]").casefold() in _words(f"{question} {answer}"):
        raise Unsupported("it asks for a secret")
    text = passage.text
    places, quoted = list(_WORD.finditer(text)), _words(quote)
    words = [place[0].casefold() for place in places]
    start = next((at for at in range(len(words)) if words[at : at + len(quoted)] == quoted), None)
    if len(quoted) < 2:
        raise Unsupported("the quotation is missing or too short")
    if start is None:
        raise Unsupported("the quotation is not in the passage")
    own = _gist(answer) - _gist(question)
    if not own or not own <= set(map(_stem, quoted)):
        raise Unsupported("the quotation does not hold the answer")
    at = start + next(at for at, word in enumerate(quoted) if _stem(word) in own)
    clause = re.split(r"[.,;:|\n]", text[places[max(0, at - 3)].start() : places[at].start()])[-1]
    if _denies(clause) and not _denies(f"{question} {answer}"):
        raise Unsupported("the passage denies the answer")
    subject = _gist(question) & _gist(f"{passage.file} {passage.context} {text}")
    if not subject:
        raise Unsupported("the input is about something else")
    begin, end = places[start].start(), places[start + len(quoted) - 1].end()
    first, last = (passage.lines[text.count("\n", 0, edge)][0] for edge in (begin, end))
    return Claim(
        input=question,
        expected=answer,
        quote=" ".join(text[begin:end].split()),
        source=f"{passage.file}:{first}-{last}",
        digest=passage.digest,
        passage=f"{passage.file}:{passage.lines[0][0]}-{passage.lines[-1][0]}",
        figures=tuple(_figures(text[begin:end], _numbers(answer) - _numbers(question), subject)),
    )


def reconciled(claims: Sequence[Claim]) -> tuple[list[Claim], list[Conflict]]:
    """One claim for each input on which all agree, and the conflicts."""
    by_gist: defaultdict[frozenset[str], list[Claim]] = defaultdict(list)
    for claim in claims:
        by_gist[_gist(claim.input)].append(claim)
    conflicts: list[Conflict] = []
    for gist, same in by_gist.items():
        # A word swapped for another, a number or a negation makes a different question.
        spare = sorted(word for word in gist if word.isalpha() and word[2:] and not _denies(word))
        shorter = [gist - {word} for word in spare if len(gist) > SHARED_WORDS]
        near = [*same, *(claim for other in shorter for claim in by_gist.get(other, ()))]
        if len({_gist(claim.expected) - gist for claim in near}) > 1:
            conflicts.append(Conflict(tuple(near)))
    disputed = {claim for conflict in conflicts for claim in conflict.claims}
    # A model may ask of one sentence in two ways, so the quotations are compared as well.
    by_sentence: defaultdict[str, dict[Claim, str]] = defaultdict(dict)
    for claim in claims:
        for sentence, numbers in claim.figures:
            by_sentence[sentence][claim] = numbers
    for said in by_sentence.values():
        if len(set(said.values())) > 1 and not disputed.issuperset(said):
            conflicts.append(Conflict(tuple(said)))
            disputed.update(said)
    return [same[0] for same in by_gist.values() if disputed.isdisjoint(same)], conflicts


def _figures(
    quote: str, numbers: frozenset[str], subject: frozenset[str]
) -> Iterator[tuple[str, str]]:
    """The question's subject counts among the words, as one sentence may be true of two things."""
    for sentence in re.split(r"[.!?]\s", quote):
        own, rest = _numbers(sentence) & numbers, (_gist(sentence) | subject) - numbers
        if own and len(rest) >= SHARED_WORDS:
            yield " ".join(sorted(rest)), " ".join(sorted(own))


def _words(text: str) -> list[str]:
    return [word.casefold() for word in _WORD.findall(text)]


def _stem(word: str) -> str:
    return word.removesuffix("s") if len(word) > 3 else word


def _gist(text: str) -> frozenset[str]:
    """The words that matter. A capital A after the first word is a name, as in `plan A`."""
    found = enumerate(_WORD.findall(text))
    kept = (w for at, w in found if w.casefold() not in _FILLERS or (at and w == "A"))
    return frozenset(_stem(word.casefold()) for word in kept)


def _numbers(text: str) -> frozenset[str]:
    return frozenset(word for word in _words(text) if word[-1].isdigit())


def _denies(text: str) -> bool:
    return any(map(_NEGATION.fullmatch, _words(text)))
