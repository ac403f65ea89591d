"""Finds the cases that a file holds, in whatever format it writes them."""

import gzip
import io
import re
import zipfile
import zlib
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass

from regraft.cases.answers import alternatives
from regraft.cases.case import Case
from regraft.cases.likeness import leaves, words

Words = tuple[str, ...]

# An input of this size does not turn up by chance. A smaller one needs its answer beside it.
TELLING_WORDS, TELLING_LETTERS = 4, 15
TELLING_INPUT, TELLING_PAIR = 4, 9
NEAR = 6
INDEXED_WORDS = 8
MOST_UNPACKED = 64 * 2**20

_ESCAPE = re.compile(r"\\(?:u([0-9a-fA-F]{4})|[nrt])")
_TEST = re.compile(r"(?:^|::|[\s.])(test_\w+)(?:\[.*\])?$")


@dataclass(frozen=True, slots=True)
class _Probe:
    key: str
    words: Words
    offset: int  # of the indexed words
    answer: Words
    alone: bool  # it tells without the answer


def held(cases: Sequence[Case], files: Iterable[bytes]) -> dict[bytes, set[str]]:
    """For each of the files' contents, the keys of the cases that it holds."""
    contents = set(files)
    # Most cases have a word that no file has, and need no index.
    known = {word for data in contents for word in words(_text(data))}

    def may_stand(text: str) -> bool:
        return known.issuperset(words(text)) or "test_" in text

    finder = _Finder([c for c in cases if any(map(may_stand, leaves(c.input)))], len(cases))
    return {data: finder.held(data) for data in contents}


class _Finder:
    def __init__(self, cases: Sequence[Case], count: int) -> None:
        self._count = count
        self._index: defaultdict[Words, list[_Probe]] = defaultdict(list)
        self._lengths: defaultdict[str, set[int]] = defaultdict(set)
        spellings = [dict(_spellings(case)) for case in cases]
        owners = Counter(spelt for own in spellings for spelt in own)
        frequency = Counter(word for spelt in owners for word in set(spelt))
        for case, own in zip(cases, spellings, strict=True):
            answer = (
                () if case.expected is None else _joined(leaves(alternatives(case.expected)[0]))[:3]
            )
            for spelt, alone in own.items():
                # A part that cases share, such as a document or an operation, is the task's.
                if spelt and (alone or owners[spelt] == 1):
                    rarest = min(range(len(spelt)), key=lambda at: frequency[spelt[at]])
                    at = max(0, min(rarest, len(spelt) - INDEXED_WORDS))
                    indexed = spelt[at : at + INDEXED_WORDS]
                    self._index[indexed].append(_Probe(case.key, spelt, at, answer, alone))
                    self._lengths[indexed[0]].add(len(indexed))

    def held(self, data: bytes) -> set[str]:
        text = tuple(words(_text(data)))
        sure, possible = set[str](), set[str]()
        for start, probe in self._matches(text):
            if probe.alone:
                sure.add(probe.key)
            elif _is_answered(text, start, probe):
                size = _letters(probe.words)
                telling = size >= TELLING_INPUT and size + _letters(probe.answer) >= TELLING_PAIR
                # Code repeats its words, so one word that is its own answer tells little.
                echo = probe.answer == probe.words and len(probe.words) == 1
                telling &= not (echo and probe.words[0].isalpha())
                (sure if telling else possible).add(probe.key)
        # Small numbers stand side by side in any program, but not those of half the cases.
        both = sure | possible
        return both if len(both) >= max(3, self._count / 2) else sure

    def _matches(self, text: Words) -> Iterator[tuple[int, _Probe]]:
        for at, word in enumerate(text):
            for length in self._lengths.get(word, ()):
                for probe in self._index.get(text[at : at + length], ()):
                    start = at - probe.offset
                    if start >= 0 and text[start : start + len(probe.words)] == probe.words:
                        yield start, probe


def _spellings(case: Case) -> Iterator[tuple[Words, bool]]:
    """The ways in which a file may write the input, each with whether it tells by itself."""
    texts = list(leaves(case.input))
    parts = [tuple(words(text)) for text in texts]
    yield from ((part, False) for part in parts if _letters(part) >= TELLING_INPUT)
    for whole in (_joined(iter(texts)), _joined(leaves(case.input, keys=True))):
        prose = sum(not word.isdigit() for word in whole) >= TELLING_WORDS
        yield whole, prose and _letters(whole) >= TELLING_LETTERS
    # Where the input names a test, that test's code is the answer.
    for test in filter(None, (_TEST.search(text[-300:]) for text in texts)):
        yield ("def", *words(test[1])), True


def _is_answered(text: Words, start: int, probe: _Probe) -> bool:
    size, end = len(probe.answer), start + len(probe.words)
    places = (*range(end, end + NEAR), *range(max(0, start - NEAR - size), start - size + 1))
    return bool(size) and any(text[at : at + size] == probe.answer for at in places)


def _joined(texts: Iterator[str]) -> Words:
    return tuple(word for text in texts for word in words(text))


def _letters(spelt: Words) -> int:
    return sum(map(len, spelt))


def _text(data: bytes) -> str:
    # Without its NULs, the Latin text of UTF-16 reads as it should.
    text = _unpacked(data).replace(b"\0", b"").decode(errors="replace")
    return _ESCAPE.sub(lambda found: chr(int(found[1], 16)) if found[1] else " ", text)


def _unpacked(data: bytes) -> bytes:
    """A workbook is a zip file. What does not unpack is taken as it is."""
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
