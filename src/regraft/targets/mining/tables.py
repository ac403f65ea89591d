"""Reads ratings and cases from tables whose columns are plain, or named in a manifest.

It calls no model. Only the columns with a role are read, so a row cannot set a lane or a command.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from regraft import canonical
from regraft.cases.columns import INPUT_NAMES
from regraft.cases.rows import Row, Table, column_name, shown
from regraft.cases.table import read_table
from regraft.errors import InputError
from regraft.redaction import redact_value
from regraft.targets.mining import ratings
from regraft.targets.mining.manifest import Manifest, Role
from regraft.targets.mining.passages import FileOutcome
from regraft.targets.mining.ratings import Rating
from regraft.wording import counted

SUFFIXES = (".csv", ".tsv", ".xlsx", ".json", ".jsonl", ".ndjson")
MAX_ROWS = 10_000
GOOD, BAD = 0.75, 0.4  # of the way from the worst score to the best

_SCORES = ("score", "rating", "grade", "verdict", "stars", "thumbs", "vote")
_REASONS = ("reason", "reasons", "comment", "comments", "rationale", "reasoning", "explanation")
_REASONS_TOO = ("critique", "feedback", "why", "note", "notes")
_ANSWERS = ("answer", "response", "output", "completion", "reply")
_NAMES: dict[Role, Sequence[str]] = {
    "input": ("input", "prompt", "question", "instruction", *sorted(INPUT_NAMES), "task"),
    "expected": ("expected", "expected_output", "expected_answer", "reference", "ground_truth"),
    "chosen": ("chosen", "preferred", "preferred_output", "chosen_response", "better"),
    "rejected": ("rejected", "non_preferred_output", "rejected_response", "worse"),
    "answer": (*_ANSWERS, *(f"model_{name}" for name in _ANSWERS), "actual_output"),
    "answer_a": [f"{name}{end}" for name in _ANSWERS for end in ("_a", "_1", "1")],
    "answer_b": [f"{name}{end}" for name in _ANSWERS for end in ("_b", "_2", "2")],
    "winner": ("winner", "preference", "preferred", "chosen", "choice", "better", "label"),
    "score": _SCORES,
    "rank": ("rank", "ranking"),
    "reason": (*_REASONS, *_REASONS_TOO),
    "by": ("rater", "annotator", "reviewer", "judge", "evaluator", "labeler", "rated_by", "by"),
}
# A column with one rater's scores. Others, such as `tone_score`, rate something else.
_OWN_SCORE = re.compile(
    rf"((?:human|user|expert|rater|annotator|reviewer|judge|llm|llm_judge|auto)_?\d*)"
    rf"_(?:{'|'.join(_SCORES)})"
)
_WORDS = {
    **dict.fromkeys(("good", "pass", "passed", "yes", "true", "correct", "up", "thumbs_up"), 1.0),
    **dict.fromkeys(("bad", "fail", "failed", "no", "false", "incorrect", "wrong"), 0.0),
    "down": 0.0,
    "thumbs_down": 0.0,
    "👍": 1.0,
    "👎": 0.0,
}
_NUMBER = re.compile(r"([-+]?\d{1,6}(?:[.,]\d+)?) ?(?:(%)|(?:/|of|out of) ?([1-9]\d{0,2}))?")
_WINNER = re.compile(rf"(?:(?:model|{'|'.join(_ANSWERS)})_?)?([ab12])")


class _Skip(Exception):
    """A row cannot be used, for this reason."""


@dataclass
class Tabled:
    """What the tables gave. A file with no outcome is left for a model to read."""

    ratings: list[Rating] = field(default_factory=list)
    outcomes: list[FileOutcome] = field(default_factory=list)


def read(files: Mapping[str, Path], manifest: Manifest) -> Tabled:
    found, tables = Tabled(), dict[str, Table]()
    known = {*(n for names in _NAMES.values() for n in names), *manifest.columns.values()}
    for name, path in files.items():
        try:
            if path.suffix.lower() in SUFFIXES:
                tables[name] = read_table(path, known, max_rows=MAX_ROWS)
        except InputError as error:
            if manifest.columns or _looks_rated(path):
                problem = str(error).removeprefix(str(path)).lstrip(",: ")
                found.outcomes.append(FileOutcome(name, "not read", problem))
    found.outcomes += [FileOutcome(name, "joined") for name in _join(tables, manifest)]
    readers = [
        r for name, table in tables.items() if (r := _TableReader(name, table, manifest)).form
    ]
    for reader in readers:
        found.ratings += reader.read()
        found.outcomes.append(reader.outcome())
    if sum(one.unused for one in readers) > manifest.most_skipped * sum(r.rows for r in readers):
        first = next(reader.outcome() for reader in readers if reader.unused)
        raise InputError(
            f"more rows are unusable than the manifest allows, as in {first.file}:"
            f" {first.detail}; correct them"
        )
    is_followed = not manifest.columns or any(reader.has_every_column for reader in readers)
    if not is_followed and (tables or found.outcomes):
        seen = [f"{name} has {', '.join(table.columns[:20])}" for name, table in tables.items()]
        seen += [f"{one.file}: {one.detail}" for one in found.outcomes if one.kind == "not read"]
        raise InputError(
            f"no table has the manifest's columns ({', '.join(manifest.columns.values())}) with an"
            f" input and a verdict or an expected answer; {'; '.join(seen[:3])}"
        )
    return found


def _looks_rated(path: Path) -> bool:
    """Returns whether a file that is no valid table was meant as one of ratings."""
    try:
        words = set(re.findall("[a-z]+", path.read_bytes()[:2000].decode("latin-1").lower()))
    except OSError:
        return False
    is_rated = {"chosen", "rejected"} <= words or (words & set(_ANSWERS) and words & set(_SCORES))
    return bool(is_rated and words & INPUT_NAMES)


def _join(tables: dict[str, Table], manifest: Manifest) -> Iterator[str]:
    """Moves the rows of each join's right side into those of its left. Yields the files moved."""
    for join in manifest.joins:
        folder, _, key = join.right.partition(".")
        by_key: defaultdict[str, list[Row]] = defaultdict(list)
        for name in [name for name in tables if name.startswith(f"{folder}/")]:
            for row in tables.pop(name).rows:
                if (value := _cell(row, name, key)) is not None:
                    by_key[canonical.as_text(value)].append(row)
            yield name
        for name, table in tables.items():
            rows = []
            for row in table.rows:
                others = by_key.get(canonical.as_text(_cell(row, name, join.left)), [])
                rows += [Row(row.place, row.cells | {folder: o.cells}) for o in others] or [row]
                if len(rows) > MAX_ROWS:
                    raise InputError(
                        f"{name}: the join gives over {MAX_ROWS:,} rows; check its keys"
                    )
            tables[name] = replace(table, rows=rows)


def _cell(row: Row, file: str, column: str | None) -> Any:
    """Returns a cell, or None if it is blank. `a.b` is the field `b` of the column `a`.

    The name may begin with `record.`, or with the folder that the file is in.
    """
    if column is None:
        return None
    value = row.cells.get(column_name(column))
    if value is None and "." in column:
        steps, value = column.split("."), row.cells
        for step in steps[steps[0] in ("record", "source", file.partition("/")[0]) :]:
            fields = value if isinstance(value, dict) else {}
            value = fields.get(step, fields.get(column_name(step)))
    return None if isinstance(value, str) and not value.strip() else value


class _TableReader:
    """Reads one table's rows as ratings. An expected answer is one that is rated good."""

    def __init__(self, name: str, table: Table, manifest: Manifest) -> None:
        self._name, self._table, self._manifest = name, table, manifest
        self._digest = canonical.sha256(table.path.read_bytes())
        named = {role: c for role, c in manifest.columns.items() if self._has(c)}
        self.has_every_column, self.rows = named == manifest.columns, len(table.rows)
        self._columns = dict(named)
        if "input" in named and "expected" in manifest.columns:  # so that a lack of it is reported
            self._columns["expected"] = manifest.columns["expected"]
        taken = set(map(column_name, self._columns.values()))
        for role, names in _NAMES.items():
            if plain := next((n for n in names if n in table.columns and n not in taken), None):
                self._columns.setdefault(role, plain)
        # The rater of each column of scores, where the column's name says.
        self._scores = {m[0]: m[1] for m in map(_OWN_SCORE.fullmatch, table.columns) if m}
        if "score" in self._columns:
            self._scores.setdefault(self._columns["score"], "")
        self._scales: dict[str, tuple[float, float]] = {}
        self._skipped: defaultdict[str, list[str]] = defaultdict(list)

    @property
    def form(self) -> str | None:
        """How the rows give their verdicts, or None if this is no table of ratings or cases."""
        named = self._manifest.columns
        has = self._columns.keys()
        forms = {
            "winner": has >= {"answer_a", "answer_b", "winner"},
            "chosen": has >= {"chosen", "rejected"},
            "score": "answer" in has and self._scores,
            "rank": has >= {"answer", "rank"},
            "expected": "expected" in named and "expected" in has,
            "input": self.has_every_column and named.keys() == {"input"},
        }
        form = next((form for form, fits in forms.items() if fits), None)
        # A conversation holds its own input.
        chosen = _cell(self._table.rows[0], self._name, self._columns.get("chosen"))
        return form if "input" in has or (form == "chosen" and _messages(chosen)) else None

    def _has(self, column: str) -> bool:
        return any(_cell(row, self._name, column) is not None for row in self._table.rows)

    def read(self) -> list[Rating]:
        found, form = list[Rating](), self.form
        ranked: defaultdict[str, list[tuple[float, Rating]]] = defaultdict(list)
        for row in self._table.rows:
            try:
                own = list(self._ratings(row, form))
                if any(redact_value(texts := list(vars(one).values())) != texts for one in own):
                    raise _Skip("it holds a secret")
                if form == "rank":
                    rank = _number(self._needed(row, "rank"))[0]
                    placed = own.pop(0)
                    ranked[canonical.dumps([placed.input, placed.by])].append((rank, placed))
                found += own
            except _Skip as reason:
                self._skipped[str(reason)].append(row.place)
        for ranking in ranked.values():
            found += ratings.of_ranking(ranking)
            first = min(rank for rank, _ in ranking)
            found += [
                one if rank == first else replace(one, better=None, middling=one.better)
                for rank, one in ranking
                if one.reason
            ]
        return found

    @property
    def unused(self) -> int:
        return sum(map(len, self._skipped.values()))

    def outcome(self) -> FileOutcome:
        used = self.rows - self.unused
        details = [counted(used, "row")]
        details += [f"{c} read as {s[0]:g} to {s[1]:g}" for c, s in self._scales.items()]
        details += [
            f"{len(places)} skipped as {reason} ({', '.join(places[:3])})"
            for reason, places in self._skipped.items()
        ]
        return FileOutcome(self._name, "rows read" if used else "nothing found", "; ".join(details))

    def _get(self, row: Row, role: Role) -> Any:
        return _cell(row, self._name, self._columns.get(role))

    def _needed(self, row: Row, role: Role) -> Any:
        if (value := self._get(row, role)) is None:
            raise _Skip(f"{self._columns[role]} is blank")
        return value

    def _answer(self, row: Row, role: Role) -> Any:
        value = self._needed(row, role)
        if (turns := _messages(value)) and not (value := turns[-1].get("content")):
            raise _Skip(f"{self._columns[role]} has no text")
        return value

    def _input(self, row: Row) -> Any:
        turns = _messages(self._get(row, "chosen"))[:-1]
        if not turns:
            value = self._needed(row, "input") if "input" in self._columns else None
            turns = _messages(value.get("messages") if isinstance(value, dict) else value)
            if value is not None and not turns:
                return value
        asked = [turn.get("content") for turn in turns if turn["role"] != "system"]
        if len(asked) != 1 or not asked[0]:
            raise _Skip("it is not one request and its answer")
        return asked[0]

    def _ratings(self, row: Row, form: str | None) -> Iterator[Rating]:
        by, reason = (_text(self._get(row, role)) for role in ("by", "reason"))
        source = f"{self._name}, {row.place}"
        base = Rating(self._input(row), source, self._digest, by=by, reason=reason)
        if form == "rank":
            yield replace(base, better=self._answer(row, "answer"))
        elif form == "score":
            yield from self._scored(row, base)
        elif form in ("chosen", "winner"):
            roles: list[Role] = ["chosen", "rejected"]
            if form == "winner":
                if not (won := _WINNER.fullmatch(column_name(_text(self._needed(row, "winner"))))):
                    raise _Skip("the winner is neither A nor B")
                roles = ["answer_a", "answer_b"] if won[1] in "a1" else ["answer_b", "answer_a"]
            better, worse = (self._answer(row, role) for role in roles)
            if len(set((rating := replace(base, better=better, worse=worse)).edge)) == 1:
                raise _Skip("its two answers are the same")
            yield rating
        is_given = form == "expected" or self._get(row, "expected") is not None
        if is_given or form == "input":
            answer = self._answer(row, "expected") if is_given else None
            yield Rating(base.input, source, self._digest, answer, is_the_answer=True)

    def _scored(self, row: Row, base: Rating) -> Iterator[Rating]:
        answer = self._answer(row, "answer")
        given = {c: s for c in self._scores if (s := _cell(row, self._name, c)) is not None}
        if not given:
            raise _Skip("it has no score")
        for column, score in given.items():
            one, height = base, self._height(column, score)
            if rater := self._scores[column]:
                own = (row.cells.get(f"{rater}_{name}") for name in _NAMES["reason"])
                reason = _text(next(filter(None, own), None))
                is_first = column == next(iter(given))
                one = replace(base, by=rater, reason=reason or (base.reason if is_first else ""))
            if height >= GOOD:
                yield replace(one, better=answer, height=height)
            else:
                yield replace(one, worse=answer) if height <= BAD else replace(one, middling=answer)

    def _height(self, column: str, score: Any) -> float:
        """Returns where a score lies between the worst, 0, and the best, 1."""
        if (word := _WORDS.get(column_name(_text(score)))) is not None:
            return word
        number, most = _number(score)
        if most:
            scale = (1.0 if most == 5 and number else 0.0, most)
        else:
            if column not in self._scales:
                self._scales[column] = self._manifest.scale or self._scale(column)
            scale = self._scales[column]
        height = (number - scale[0]) / (scale[1] - scale[0])
        if not 0 <= height <= 1:
            raise _Skip(f"{column} is off its scale")
        return height

    def _scale(self, column: str) -> tuple[float, float]:
        """Returns the usual scale that a column's numbers fit, or raises InputError."""
        cells = (_NUMBER.fullmatch(_text(_cell(r, self._name, column))) for r in self._table.rows)
        numbers = [_number(m[0])[0] for m in cells if m and not (m[2] or m[3])]
        low, high = min(numbers), max(numbers)
        if low < 1 and low >= -1 and high <= 1:
            return (-1 if low < 0 else 0), 1
        for least, top in ((3, 5), (5, 10), (20, 100)):
            if low >= 0 and least < high <= top:
                return int(top == 5 and low >= 1), top
        raise InputError(
            f"{self._name}: the scores under {shown(column)} run from {low:g} to {high:g}, which"
            " does not show their scale; write `scale: [WORST, BEST]` in a file"
            " regraft-source.yaml beside it"
        )


def _number(cell: Any) -> tuple[float, float]:
    """Returns a cell's number, and the most that it is out of, or else 0."""
    if not (found := _NUMBER.fullmatch(_text(cell))):
        raise _Skip("its score is not a number, nor a word such as good or bad")
    return float(found[1].replace(",", ".")), 100 if found[2] else float(found[3] or 0)


def _text(cell: Any) -> str:
    return "" if cell is None else " ".join(canonical.as_text(cell).split())


def _messages(cell: Any) -> list[dict[str, Any]]:
    """Returns the turns of a conversation, or none for any other value."""
    turns = cell if isinstance(cell, list) else []
    return turns if all(isinstance(turn, dict) and "role" in turn for turn in turns) else []
