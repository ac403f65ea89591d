"""Checks a model's cases and ratings against their passage, and finds conflicting answers.

It only compares words, and calls no model.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from regraft.redaction import MASK
from regraft.targets.mining.passages import Passage
from regraft.targets.mining.ratings import Rating

MAX_INPUT, MAX_ANSWER = 500, 300
# A question with this many words stays nearly the same when one more is added.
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
class PassageClaim:
    """A question and its answer, with the quotation that supports them."""

    input: str
    expected: str
    quote: str  # copied from the passage, not from the model's reply
    source: str  # file:first-last
    digest: str  # of the file
    passage: str  # file:first-last of the whole passage
    # For each quoted sentence that has one of the answer's numbers: its other words, and those
    # numbers.
    figures: tuple[tuple[str, str], ...] = ()


@dataclass(frozen=True, slots=True)
class Conflict:
    """Claims whose questions are the same, or nearly so, but whose answers differ."""

    claims: tuple[PassageClaim, ...]


class Unsupported(Exception):
    """The passage does not support the claim."""


def check_claim(passage: Passage, question: str, answer: str, quote: str) -> PassageClaim:
    """Returns the claim, or raises Unsupported if the passage does not support it."""
    if not (0 < len(question) <= MAX_INPUT and 0 < len(answer) <= MAX_ANSWER):
        raise Unsupported("the input or answer is missing or too long")
    if MASK.strip("[]").casefold() in _words(f"{question} {answer}"):
        raise Unsupported("it asks for a secret")
    text = passage.text
    matches, quoted = list(_WORD.finditer(text)), _words(quote)
    words = [place[0].casefold() for place in matches]
    start = next((at for at in range(len(words)) if words[at : at + len(quoted)] == quoted), None)
    if len(quoted) < 2:
        raise Unsupported("the quotation is missing or too short")
    if start is None:
        raise Unsupported("the quotation is not in the passage")
    answer_words = _keywords(answer) - _keywords(question)
    if not answer_words or not answer_words <= set(map(_stem, quoted)):
        raise Unsupported("the quotation does not hold the answer")
    at = start + next(at for at, word in enumerate(quoted) if _stem(word) in answer_words)
    clause = re.split(r"[.,;:|\n]", text[matches[max(0, at - 3)].start() : matches[at].start()])[-1]
    if _has_negation(clause) and not _has_negation(f"{question} {answer}"):
        raise Unsupported("the passage denies the answer")
    subject = _keywords(question) & _keywords(f"{passage.file} {passage.context} {text}")
    if not subject:
        raise Unsupported("the input is about something else")
    begin, end = matches[start].start(), matches[start + len(quoted) - 1].end()
    first, last = (passage.lines[text.count("\n", 0, edge)][0] for edge in (begin, end))
    return PassageClaim(
        input=question,
        expected=answer,
        quote=" ".join(text[begin:end].split()),
        source=f"{passage.file}:{first}-{last}",
        digest=passage.digest,
        passage=f"{passage.file}:{passage.lines[0][0]}-{passage.lines[-1][0]}",
        figures=tuple(_figures(text[begin:end], _numbers(answer) - _numbers(question), subject)),
    )


def check_rating(passage: Passage, fields: Mapping[str, str]) -> Rating:
    """Returns the rating, or raises Unsupported unless its texts are copied from the passage."""
    if "asked" not in fields or fields.get("good") == fields.get("bad"):
        raise Unsupported("the rating lacks its request or its answer")
    text, places = passage.text, list[int]()
    copied: dict[str, str] = {}
    for name, given in fields.items():
        pattern = r"\s+".join(map(re.escape, given.split()))
        if found := re.search(rf"(?i)(?<![a-z\d]){pattern}(?![a-z\d])", text):
            copied[name] = found[0]
            places += found.span()
        elif name not in ("by", "reason"):
            raise Unsupported("the rated text is not in the passage")
    if any(MASK in one for one in copied.values()):
        raise Unsupported("it holds a secret")
    first, last = (passage.lines[text.count("\n", 0, at)][0] for at in (min(places), max(places)))
    source, by = f"{passage.file}:{first}-{last}", copied.get("by", "")
    good, bad, reason = copied.get("good"), copied.get("bad"), copied.get("reason", "")
    return Rating(copied["asked"], source, passage.digest, good, bad, by=by, reason=reason)


def reconcile(claims: Sequence[PassageClaim]) -> tuple[list[PassageClaim], list[Conflict]]:
    """Returns one claim for each question whose answers all agree, and the conflicts."""
    by_keywords: defaultdict[frozenset[str], list[PassageClaim]] = defaultdict(list)
    for claim in claims:
        by_keywords[_keywords(claim.input)].append(claim)
    conflicts: list[Conflict] = []
    for keywords, same in by_keywords.items():
        # A word swapped for another, a number or a negation makes a different question.
        spare = sorted(
            word for word in keywords if word.isalpha() and word[2:] and not _has_negation(word)
        )
        shorter = [keywords - {word} for word in spare if len(keywords) > SHARED_WORDS]
        near = [*same, *(claim for other in shorter for claim in by_keywords.get(other, ()))]
        if len({_keywords(claim.expected) - keywords for claim in near}) > 1:
            conflicts.append(Conflict(tuple(near)))
    disputed = {claim for conflict in conflicts for claim in conflict.claims}
    # A model may ask about one sentence in two ways, so the quotations are compared as well.
    by_sentence: defaultdict[str, dict[PassageClaim, str]] = defaultdict(dict)
    for claim in claims:
        for sentence, numbers in claim.figures:
            by_sentence[sentence][claim] = numbers
    for numbers_by_claim in by_sentence.values():
        if len(set(numbers_by_claim.values())) > 1 and not disputed.issuperset(numbers_by_claim):
            conflicts.append(Conflict(tuple(numbers_by_claim)))
            disputed.update(numbers_by_claim)
    return [same[0] for same in by_keywords.values() if disputed.isdisjoint(same)], conflicts


def _figures(
    quote: str, numbers: frozenset[str], subject: frozenset[str]
) -> Iterator[tuple[str, str]]:
    """Yields the words and the numbers of each quoted sentence that has one of `numbers`.

    The question's subject is added to the words, since one sentence may be true of two things.
    """
    for sentence in re.split(r"[.!?]\s", quote):
        own, rest = _numbers(sentence) & numbers, (_keywords(sentence) | subject) - numbers
        if own and len(rest) >= SHARED_WORDS:
            yield " ".join(sorted(rest)), " ".join(sorted(own))


def _words(text: str) -> list[str]:
    return [word.casefold() for word in _WORD.findall(text)]


def _stem(word: str) -> str:
    return word.removesuffix("s") if len(word) > 3 else word


def _keywords(text: str) -> frozenset[str]:
    """Returns the stems of the words that matter. A capital A is kept, as in `plan A`."""
    found = enumerate(_WORD.findall(text))
    kept = (w for at, w in found if w.casefold() not in _FILLERS or (at and w == "A"))
    return frozenset(_stem(word.casefold()) for word in kept)


def _numbers(text: str) -> frozenset[str]:
    return frozenset(word for word in _words(text) if word[-1].isdigit())


def _has_negation(text: str) -> bool:
    return any(map(_NEGATION.fullmatch, _words(text)))
