"""Finds cases that are near-duplicates: the same case, typed or worded a little differently."""

import math
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from regraft import canonical
from regraft.cases.case import Case

# A new case replaces an earlier one if it has this share of the earlier one's distinctive words.
LEAST_SHARED = 0.75
MOST_COMPARED = 50
FEWEST_WORDS, FEWEST_LETTERS = 3, 8  # the least that counts as prose

_ACCENTS = re.compile("[\u0300-\u036f\u00ad\u200b-\u200f\u2060\ufe0e\ufe0f\ufeff]")
_MARKS = frozenset("()[]{}+=<>^|")
_LABEL = re.compile(r"(?:\w+_)?(?:id|uuid|timestamp)", re.IGNORECASE)
_COURTESY = re.compile(
    r"\A\W{0,8}(?:hi|hello|hey|please|pls)\b|\b(?:please|pls|thanks|thank you)\W{0,8}\Z"
)
_WORD = re.compile(r"[^\W_]+")
# Punctuation matters in a number or a formula, and is ignored elsewhere.
_MEANING = re.compile(
    r"[^\W_]+|[()\[\]{}+=<>^|]|(?<=\d)(?:[.,:]| +)(?=\d)|(?<![^\W\d_])-(?=[\d(])"
    r"|(?<=[\d)]) *[-*/%\u00d7\u00f7]+ *(?=[\d(-])|[\u0900-\u0eff]"
)


def folded(text: str) -> str:
    """Returns the text without letter case, accents, invisible characters and variant forms."""
    if text.isascii():
        return text.lower()
    return _ACCENTS.sub("", unicodedata.normalize("NFKD", text).casefold())


def words(text: str) -> list[str]:
    return _WORD.findall(folded(text))


def leaves(value: Any, *, keys: bool = False) -> Iterator[str]:
    """Yields the scalars in a JSON value as text, in order. With `keys`, also the objects' keys."""
    if isinstance(value, dict):
        for key, item in value.items():
            if keys:
                yield key
            yield from leaves(item, keys=keys)
    elif isinstance(value, list | tuple):
        for item in value:
            yield from leaves(item, keys=keys)
    else:
        yield canonical.as_text(value)


def normalized(value: Any) -> str:
    """Returns a text that is equal for values that differ only in case, punctuation or spacing."""
    if isinstance(value, dict):
        kept = {key: item for key, item in value.items() if not _LABEL.fullmatch(key)}
        is_labelled = sum(len(words(text)) for text in leaves(kept)) >= FEWEST_WORDS
        items = sorted(
            f"{normalized(key)}:{normalized(item)}"
            for key, item in (kept if is_labelled else value).items()
        )
        return "{" + ";".join(items) + "}"
    if isinstance(value, list | tuple):
        return "[" + ";".join(map(normalized, value)) + "]"
    text = folded(canonical.as_text(value))
    if not _WORD.search(text):
        return text.strip()
    pieces = _MEANING.findall(_COURTESY.sub("", text)) or _MEANING.findall(text)
    if sum(map(len, filter(str.isalpha, pieces))) >= FEWEST_LETTERS:
        pieces = [
            piece
            for before, piece, after in zip(["", *pieces], pieces, [*pieces[1:], ""], strict=False)
            if piece not in _MARKS or (before[-1:].isdigit() and after[:1].isdigit())
        ]
    return "".join(piece.strip() or " " for piece in pieces)


def _input_key(case: Case) -> tuple[str, str]:
    """Returns a key that is equal for cases whose inputs are near-duplicates."""
    task = case.task
    return normalized(case.input), task.workspace.fingerprint if task and task.shares_input else ""


def grouped(cases: Sequence[Case]) -> list[Case]:
    """Puts near-duplicates that have the same answer in one group, merging their earlier groups."""
    alike: defaultdict[tuple[str, str], list[Case]] = defaultdict(list)
    for case in cases:
        alike[_input_key(case)].append(case)
    joined: dict[str, str] = {}

    def root(name: str) -> str:
        while (above := joined.get(name, name)) != name:
            joined[name] = name = joined.get(above, above)
        return name

    for same in (same for same in alike.values() if len(same) > 1):
        first: dict[str, Case] = {}
        for case in same:
            other = first.setdefault(normalized(case.expected), case)
            if other is not case:
                low, high = sorted(root(one.group or one.key) for one in (case, other))
                joined[low] = joined[high] = low
    return [
        case.in_group(root(name)) if (name := case.group or case.key) in joined else case
        for case in cases
    ]


def match_earlier(
    new: Sequence[Case], earlier: Sequence[Case], present: set[str]
) -> dict[str, list[str]]:
    """Returns, for each new case's key, the keys of the earlier cases that it duplicates.

    An earlier case that is no longer `present` also matches if it has been reworded a little, or
    has gained a prefix or another column.
    """
    known: defaultdict[tuple[str, str], list[str]] = defaultdict(list)
    for case in earlier:
        known[_input_key(case)].append(case.key)
    found = {case.key: keys for case in new if (keys := known.get(_input_key(case)))}
    rest = [case for case in new if case.key not in found]
    return found | _reworded(rest, earlier, present)


def _reworded(
    new: Sequence[Case], earlier: Sequence[Case], present: set[str]
) -> dict[str, list[str]]:
    if not new or all(case.key in present for case in earlier):
        return {}
    own = {case.key: _vocabulary(case) for case in earlier}
    counts = Counter(word for vocabulary in own.values() for word in vocabulary)
    # Words that every case has, as those of a template do, weigh nothing.
    weight = {word: math.log(len(own) / count) for word, count in counts.items()}
    by_word: defaultdict[tuple[str, str], list[str]] = defaultdict(list)
    for case in (case for case in earlier if case.key not in present):
        for word in sorted(own[case.key], key=lambda word: (counts[word], word))[:3]:
            by_word[
                "" if len(own[case.key]) > FEWEST_WORDS else _last_word_of_answer(case), word
            ].append(case.key)

    def shared_weight(vocabulary: set[str], key: str) -> float:
        # A number alone does not identify a case: the seventh of one set is not the seventh of
        # another.
        is_numbered = all(counts[word] > 2 or not word.isalpha() for word in own[key])
        whole = sum(weight[word] for word in own[key])
        if not whole or (is_numbered and not own[key] <= vocabulary):
            return 0
        return sum(weight[word] for word in own[key] & vocabulary) / whole

    found = {}
    for case in new:
        answer, vocabulary = _last_word_of_answer(case), _vocabulary(case)
        buckets = (by_word.get((one, word), ()) for word in vocabulary for one in {answer, ""})
        near = {key for keys in buckets if len(keys) <= MOST_COMPARED for key in keys}
        shares = {
            key: (round(shared_weight(vocabulary, key), 6), len(own[key] & vocabulary))
            for key in near
        }
        if (best := max(shares.values(), default=(0, 0)))[0] >= LEAST_SHARED:
            found[case.key] = sorted(key for key in near if shares[key] == best)
    return found


def _last_word_of_answer(case: Case) -> str:
    """Returns the answer's last word, which stays however the answer is wrapped or labelled."""
    return "".join(words(" ".join(leaves(case.expected)))[-1:])


def _vocabulary(case: Case) -> set[str]:
    return {word for text in leaves(case.input) for word in words(text)}
