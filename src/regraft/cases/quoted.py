"""Finds the cases that a file quotes, in whatever format it writes them."""

import gzip
import io
import re
import zipfile
import zlib
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Literal

from regraft.cases.answers import alternatives
from regraft.cases.case import Case
from regraft.cases.likeness import leaves, words

Words = tuple[str, ...]
Kind = Literal["whole", "part", "test", "id"]

# An input of this size does not appear by chance. A smaller one needs its answer beside it.
PROSE_WORDS, PROSE_LETTERS = 4, 15
FEWEST_INPUT_LETTERS, FEWEST_PAIR_LETTERS = 4, 9
NEAR, IN_ONE_ROW = 6, 40  # words between an input and its answer
FEWEST_IN_A_LIST = 3
INDEXED_WORDS = 8
MOST_UNPACKED = 64 * 2**20

_ESCAPE = re.compile(r"\\(?:u([0-9a-fA-F]{4})|[nrt])")
_TEST = re.compile(r"(?:^|::|[\s.])(test_\w+)(?:\[.*\])?$")
# Where an input that was joined from several columns has a column's heading or an option's label.
_HEADING = re.compile(r"(?:\A|\n\n)[A-Z][a-z0-9 ]{1,30}:\s|\n(?:\w\.|-) ")


@dataclass(frozen=True, slots=True)
class QuotedCases:
    """The keys of the cases that a file quotes."""

    surely: set[str]
    possibly: set[str]  # also those too short to be sure of one by one, such as small numbers

    def keys(self, at_least: float) -> set[str]:
        """Returns the sure keys, or all the possible ones if there are `at_least` of them.

        Small numbers appear side by side in any program, but not those of many cases at once.
        """
        is_a_list = len(self.possibly) >= max(FEWEST_IN_A_LIST, at_least)
        return self.possibly if is_a_list else self.surely


@dataclass(frozen=True, slots=True)
class _Probe:
    """One word sequence by which a file may quote a case."""

    key: str
    words: Words
    offset: int  # where the indexed words start in `words`
    answer: Words
    kind: Kind


def find_quoted(cases: Sequence[Case], files: Iterable[bytes]) -> dict[bytes, QuotedCases]:
    """Returns the cases that each file quotes, by the file's contents."""
    contents = set(files)
    # Most cases have a word that no file has, and need no index.
    known = {word for data in contents for word in words(_text(data))}

    def may_appear(text: str) -> bool:
        return known.issuperset(words(text)) or "test_" in text

    finder = _Finder(
        [case for case in cases if any(map(may_appear, (case.id, *_parts(case))))], cases
    )
    return {data: finder.find(data) for data in contents}


class _Finder:
    def __init__(self, sought: Sequence[Case], every: Sequence[Case]) -> None:
        self._index: defaultdict[Words, list[_Probe]] = defaultdict(list)
        self._lengths: defaultdict[str, set[int]] = defaultdict(set)
        self._own_parts: dict[str, set[Words]] = {}
        # A part that several cases share, such as a document or an operation, identifies none of
        # them.
        owners = Counter(part for case in every if sought for part in set(_parts(case)))
        spellings = [dict(_spellings(case, owners)) for case in sought]
        frequency = Counter(word for own in spellings for sequence in own for word in set(sequence))
        for case, own in zip(sought, spellings, strict=True):
            given = alternatives(case.expected)[0]
            answer = () if given is None else _joined(leaves(given))[:3]
            self._own_parts[case.key] = {
                sequence for sequence, kind in own.items() if kind == "part"
            }
            for sequence in filter(None, own):
                rarest = min(range(len(sequence)), key=lambda at: frequency[sequence[at]])
                at = max(0, min(rarest, len(sequence) - INDEXED_WORDS))
                indexed = sequence[at : at + INDEXED_WORDS]
                self._index[indexed].append(_Probe(case.key, sequence, at, answer, own[sequence]))
                self._lengths[indexed[0]].add(len(indexed))

    def find(self, data: bytes) -> QuotedCases:
        text = tuple(words(_text(data)))
        surely, possibly = set[str](), set[str]()
        parts: defaultdict[str, set[Words]] = defaultdict(set)
        for start, probe in self._matches(text):
            if probe.key in surely:
                continue
            if probe.kind == "part":
                parts[probe.key].add(probe.words)
            if _is_conclusive(text, start, probe):
                surely.add(probe.key)
            elif _has_answer_near(text, start, probe, IN_ONE_ROW if _is_worded(probe) else NEAR):
                possibly.add(probe.key)
        for key, found in parts.items():
            if found == self._own_parts[key] and any(map(_is_prose, found)):
                surely.add(key)
        return QuotedCases(surely, surely | possibly)

    def _matches(self, text: Words) -> Iterator[tuple[int, _Probe]]:
        for at, word in enumerate(text):
            for length in self._lengths.get(word, ()):
                for probe in self._index.get(text[at : at + length], ()):
                    start = at - probe.offset
                    if start >= 0 and text[start : start + len(probe.words)] == probe.words:
                        yield start, probe


def _parts(case: Case) -> list[str]:
    texts = leaves(case.input)
    return [
        part
        for text in texts
        for part in (_HEADING.split(text) if "\n" in text else [text])
        if part
    ]


def _spellings(case: Case, owners: Counter[str]) -> Iterator[tuple[Words, Kind]]:
    """Yields the word sequences by which a file may quote or name the case."""
    parts = _parts(case)
    if any(map(str.isalpha, case.id)) and any(map(str.isdigit, case.id)):
        yield tuple(words(case.id)), "id"
    own = (tuple(words(part)) for part in parts if owners[part] == 1)
    yield from ((part, "part") for part in own if _letters(part) >= FEWEST_INPUT_LETTERS)
    for whole in (_joined(iter(parts)), _joined(leaves(case.input, keys=True))):
        yield whole, "whole"
    # Where the input names a test, that test's code is the answer.
    for test in filter(None, (_TEST.search(part[-300:]) for part in parts)):
        yield ("def", *words(test[1])), "test"


def _is_conclusive(text: Words, start: int, probe: _Probe) -> bool:
    """Returns whether this match alone shows that the file quotes the case."""
    if probe.kind == "test" or (probe.kind == "whole" and _is_prose(probe.words)):
        return True
    size = _letters(probe.words)
    long_enough = (
        size >= FEWEST_INPUT_LETTERS and size + _letters(probe.answer) >= FEWEST_PAIR_LETTERS
    )
    return (
        long_enough
        and probe.kind != "id"
        and not _is_echo(probe)
        and _has_answer_near(text, start, probe, NEAR)
    )


def _is_prose(sequence: Words) -> bool:
    enough = sum(not word.isdigit() for word in sequence) >= PROSE_WORDS
    return enough and _letters(sequence) >= PROSE_LETTERS


def _is_worded(probe: _Probe) -> bool:
    return _letters(probe.words) >= FEWEST_INPUT_LETTERS and not _is_echo(probe)


def _is_echo(probe: _Probe) -> bool:
    """Returns whether the input is one word that is also the answer. Any code repeats words."""
    return probe.answer == probe.words and len(probe.words) == 1 and probe.words[0].isalpha()


def _has_answer_near(text: Words, start: int, probe: _Probe, after: int) -> bool:
    """Returns whether the case's answer is just before the match, or within `after` words after."""
    size, end = len(probe.answer), start + len(probe.words)
    places = (*range(end, end + after), *range(max(0, start - NEAR - size), start - size + 1))
    return bool(size) and any(text[at : at + size] == probe.answer for at in places)


def _joined(texts: Iterator[str]) -> Words:
    return tuple(word for text in texts for word in words(text))


def _letters(sequence: Words) -> int:
    return sum(map(len, sequence))


def _text(data: bytes) -> str:
    # Removing the NULs makes Latin text in UTF-16 readable.
    text = _unpacked(data).replace(b"\0", b"").decode(errors="replace")
    return _ESCAPE.sub(lambda found: chr(int(found[1], 16)) if found[1] else " ", text)


def _unpacked(data: bytes) -> bytes:
    """Unpacks gzip data, or a zip file such as a workbook. Returns other data unchanged."""
    with suppress(OSError, EOFError, ValueError, RuntimeError, zipfile.BadZipFile, zlib.error):
        if data.startswith(b"\x1f\x8b"):
            return gzip.GzipFile(fileobj=io.BytesIO(data)).read(MOST_UNPACKED)
        if data.startswith(b"PK\x03\x04"):
            whole = bytearray()
            with zipfile.ZipFile(io.BytesIO(data)) as archive:
                for member in archive.infolist():
                    with archive.open(member) as file:
                        part = file.read(max(0, MOST_UNPACKED - len(whole)))
                    whole += re.sub(rb"<[^<>]*>", b" ", part) + b" "
            return bytes(whole)
    return data
