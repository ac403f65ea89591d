"""Reads ratings and cases from tables whose columns are plain, or named in a manifest.

It calls no model. Only the columns with a role are read, so a row cannot set a lane or a command.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from regraft import canonical
from regraft.cases import answers, extra_columns
from regraft.cases.columns import INPUT_NAMES, SYNONYMS
from regraft.cases.reader import MAX_CASES as MAX_ROWS
from regraft.cases.rows import Row, Table, column_name, shown
from regraft.cases.table import read_table
from regraft.errors import InputError
from regraft.redaction import redact_value
from regraft.targets.mining import ratings
from regraft.targets.mining.manifest import Manifest, Role
from regraft.targets.mining.passages import MAX_FILE_BYTES, ROW_SUFFIXES, FileOutcome
from regraft.targets.mining.ratings import Rating
from regraft.wording import counted

GOOD, BAD = 0.75, 0.4  # of the way from the worst score to the best

_SCORES = ("score", "rating", "grade", "verdict", "stars", "thumbs", "vote")
_REASONS = ("reason", "reasons", "comment", "comments", "rationale", "reasoning", "explanation")
_REASONS_TOO = ("critique", "feedback", "feedback_text", "user_comment", "why", "note", "notes")
_NO_REASON = re.compile(r"(?i)\W*(n/?a|null|none|nan)?\W*")
_ANSWERS = ("answer", "response", "output", "completion", "reply")
_ASKED = [f"user_{name}" for name in ("message", "question", "query", "prompt", "request")]
_ANSWERED = [f"{who}_{name}" for who in ("model", "bot", "assistant", "ai") for name in _ANSWERS]
# These hold scores only if their cells are such.
_MAYBE_SCORES = ("feedback", "user_feedback", "helpful", "liked", "thumbs_up", "is_correct")
_NAMES: dict[Role, Sequence[str]] = {
    "input": ("input", "prompt", "question", "instruction", *sorted(INPUT_NAMES), *_ASKED, "task"),
    "expected": ("expected", "expected_output", "expected_answer", "reference", "ground_truth"),
    "chosen": ("chosen", "preferred", "preferred_output", "chosen_response", "better"),
    "rejected": ("rejected", "non_preferred_output", "rejected_response", "worse"),
    "answer": (*_ANSWERS, *_ANSWERED, "actual_output", "assistant_message"),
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
# Remarks that may say that an answer is wrong.
_JUDGING = {*_SCORES, *_NAMES["reason"], "status", "approved", "verified", "reviewed"}
_GOOD_WORDS = "good|pass(ed)?|yes|true|correct|(thumbs?_?)?up(vote)?|liked?|positive|helpful"
_BAD_WORDS = (
    "bad|fail(ed)?|no|false|incorrect|wrong|(thumbs?_?)?down(vote)?|disliked?|negative"
    "|(not_|un)helpful"
)
# An emoji may have a skin tone or a variation selector.
_WORD = re.compile(rf"({_GOOD_WORDS}|👍\W?)|{_BAD_WORDS}|👎\W?")
_ROLES = ("system", "developer", "user", "human", "assistant", "tool")
_SPEAKER = re.compile(r"(?:\A\s*|\n\n)(Human|Assistant): ?")
_NUMBER = re.compile(
    r"([-+]?\d{1,6}(?:[.,]\d+)?) ?(?:(%)|(?:/|of|out of) ?([1-9]\d{0,2}))?(?: stars?)?"
)
_WINNER = re.compile(rf"(?:(?:model|{'|'.join(_ANSWERS)})_?)?([ab12])")


class _Skip(Exception):
    """A row cannot be used, for this reason."""


@dataclass
class Tabled:
    """What the tables gave. A file with no outcome is left for a model to read."""

    ratings: list[Rating] = field(default_factory=list)
    outcomes: list[FileOutcome] = field(default_factory=list)
    unknown: dict[str, str] = field(default_factory=dict)  # how to have each other table read


def read(files: Mapping[str, Path], manifest: Manifest, variables: Sequence[str] = ()) -> Tabled:
    """Reads the tables. Columns that are named like the prompt's `variables` fill them."""
    found, tables = Tabled(), dict[str, Table]()
    known = {*(n for names in _NAMES.values() for n in names), *manifest.columns.values()}
    for name, path in files.items():
        try:
            if path.suffix.lower() in ROW_SUFFIXES:
                tables[name] = read_table(path, known, max_rows=MAX_ROWS)
        except InputError as error:
            if manifest.columns or _is_only_a_table(path):
                problem = str(error).removeprefix(str(path)).lstrip(",: ")
                found.outcomes.append(FileOutcome(name, "not read", problem))
    found.outcomes += [FileOutcome(name, "joined") for name in _join(tables, manifest)]
    every = (_TableReader(name, table, manifest, variables) for name, table in tables.items())
    readers = [reader for reader in every if reader.form]
    for name in sorted(tables.keys() - {reader.name for reader in readers}):
        found.unknown[name] = (
            f"say which of its columns ({', '.join(tables[name].columns[:20])}) is which, in a file"
            " regraft-source.yaml beside it, as `columns: {input: A, answer: B, score: C}` or"
            " `columns: {input: A, expected: B}`"
        )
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


def rates_its_answers(table: Table) -> bool:
    """Returns whether some of the table's answers may be ones that were rated bad."""
    reader = _TableReader(table.path.name, table, Manifest(), ())
    return reader.form not in (None, "expected") and set(_NAMES["expected"]).isdisjoint(
        table.columns
    )


def _is_only_a_table(path: Path) -> bool:
    """Returns whether a file that is no valid table has ratings, or is nothing for a model."""
    try:
        if path.suffix.lower() == ".xlsx" or path.stat().st_size > MAX_FILE_BYTES:
            return True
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

    def __init__(
        self, name: str, table: Table, manifest: Manifest, variables: Sequence[str]
    ) -> None:
        self.name, self._table, self._manifest = name, table, manifest
        self._digest = canonical.sha256(table.path.read_bytes())
        named = {role: c for role, c in manifest.columns.items() if self._has(c)}
        self.has_every_column, self.rows = named == manifest.columns, len(table.rows)
        self._columns = dict(named)
        if "input" in named and "expected" in manifest.columns:  # so that a lack of it is reported
            self._columns["expected"] = manifest.columns["expected"]
        scores = [name for name in _MAYBE_SCORES if self._holds_scores(name)]
        # As in a data set for KTO. Beside other columns, a label is as often a class.
        scores += ["label"] * ("completion" in table.columns and self._holds_scores("label"))
        if scores and set(_SCORES).isdisjoint(table.columns):
            self._columns.setdefault("score", scores[0])
        taken = {*scores, *map(column_name, self._columns.values())}
        for role, names in _NAMES.items():
            if plain := next((n for n in names if n in table.columns and n not in taken), None):
                self._columns.setdefault(role, plain)
        # The rater of each column of scores, where the column's name says.
        self._scores = {m[0]: m[1] for m in map(_OWN_SCORE.fullmatch, table.columns) if m}
        if "score" in self._columns:
            self._scores.setdefault(self._columns["score"], "")
        self._variables = self._columns_for(variables)
        self._parts = [*self._variables.values()] or self._parts_of_input()
        # Without a verdict beside it, or as a link, a reference is where the answer came from.
        if self._columns.get("expected") == "reference" and "expected" not in named:
            is_rated = self._scores or self._columns.keys() & {"rank", "chosen", "winner"}
            if not is_rated or extra_columns.is_remark(table, "reference"):
                del self._columns["expected"]
        if plain := self._plain_answers():
            self._columns["expected"] = plain
        self._scales: dict[str, tuple[float, float]] = {}
        self._skipped: defaultdict[str, list[str]] = defaultdict(list)

    def _holds_scores(self, column: str) -> bool:
        cells = [*filter(None, (_text(row.cells.get(column)) for row in self._table.rows))]
        scores = sum(_word(one) is not None or bool(_NUMBER.fullmatch(one)) for one in cells)
        return 2 * scores > len(cells)

    def _columns_for(self, variables: Sequence[str]) -> dict[str, str]:
        """Returns the column for each field of the input, if the prompt takes more than a text."""
        main = self._columns.get("input")
        taken = {column_name(c) for role, c in self._columns.items() if role != "input"}
        found = {name: name for name in variables if name in {*self._table.columns} - taken}
        asked = next((n for n in variables if n in INPUT_NAMES and n != "instruction"), "input")
        if found.keys() <= {asked, main} & INPUT_NAMES:
            return {}
        return found if not main or main in found else found | {asked: found.get(asked, main)}

    def _parts_of_input(self) -> list[str]:
        """Returns the input's column, with others that an answer depends on, such as `context`."""
        if "input" in self._manifest.columns or not (main := self._columns.get("input")):
            return []
        taken = set(map(column_name, self._columns.values()))
        # The system message is what is being improved.
        rest = [c for c in self._table.columns if c not in taken and not c.startswith("system")]
        return extra_columns.parts_of_input(rest, main)

    def _plain_answers(self) -> str | None:
        """Returns the column of right answers, in a table that has nothing like a verdict."""
        table = self._table
        rest = [
            name
            for name in table.columns
            if name not in self._parts and not extra_columns.is_bookkeeping(table, name)
            if name in self._scores or not extra_columns.is_remark(table, name) or name in _JUDGING
        ]
        is_plain = len(rest) == 1 and rest[0] in SYNONYMS["expected"] and not self._manifest.columns
        return rest[0] if is_plain else None

    @cached_property
    def form(self) -> str | None:
        """How the rows give their verdicts, or None if this is no table of ratings or cases."""
        named = self._manifest.columns
        has = self._columns.keys()
        forms = {
            "winner": has >= {"answer_a", "answer_b", "winner"},
            "chosen": has >= {"chosen", "rejected"},
            "score": "answer" in has and self._scores,
            "rank": has >= {"answer", "rank"},
            "expected": "expected" in has,
            "input": self.has_every_column and named.keys() == {"input"},
        }
        form = next((form for form, fits in forms.items() if fits), None)
        # A conversation holds its own input.
        chosen = _cell(self._table.rows[0], self.name, self._columns.get("chosen"))
        has_input = "input" in has or self._variables
        return form if has_input or (form == "chosen" and _messages(chosen)) else None

    def _has(self, column: str) -> bool:
        return any(_cell(row, self.name, column) is not None for row in self._table.rows)

    def read(self) -> list[Rating]:
        found, form = list[Rating](), self.form
        if form == "winner":
            self._check_winners()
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
            first, *others = sorted({rank for rank, _ in ranking})
            found += [
                one if others and rank == first else replace(one, better=None, middling=one.better)
                for rank, one in ranking
                if one.reason or not others
            ]
        return found

    @property
    def unused(self) -> int:
        return sum(map(len, self._skipped.values()))

    def outcome(self) -> FileOutcome:
        used = self.rows - self.unused
        details = [counted(used, "row")]
        details += [f"{c} read as {s[0]:g} to {s[1]:g} (best)" for c, s in self._scales.items()]
        if self.form == "expected":
            details.append(f"{self._columns['expected']} taken as the right answer")
        if self._parts[1:]:
            details.append(f"the input is {', '.join(self._parts)}")
        details += [
            f"{len(places)} skipped as {reason} ({', '.join(places[:3])})"
            for reason, places in self._skipped.items()
        ]
        return FileOutcome(self.name, "rows read" if used else "nothing found", "; ".join(details))

    def _get(self, row: Row, role: Role) -> Any:
        return _cell(row, self.name, self._columns.get(role))

    def _needed(self, row: Row, role: Role) -> Any:
        if (value := self._get(row, role)) is None:
            raise _Skip(f"{self._columns[role]} is blank")
        return value

    def _answer(self, row: Row, role: Role) -> Any:
        value = self._needed(row, role)
        if not (turns := _messages(value)):
            return value
        if turns[-1]["role"] != "assistant" or not (text := _content(turns[-1])):
            raise _Skip(f"{self._columns[role]} does not end with an answer in text")
        return text

    def _input(self, row: Row) -> Any:
        if self._variables:
            cells = {name: _cell(row, self.name, c) for name, c in self._variables.items()}
            return {name: "" if cell is None else cell for name, cell in cells.items()}
        turns = _messages(self._get(row, "chosen"))[:-1]
        if not turns:
            if self._parts[1:] and (joined := extra_columns.joined(row, self._parts, ())):
                if _messages(self._get(row, "input")):
                    raise _Skip("it has both a conversation and other input")
                return joined
            value = self._needed(row, "input") if "input" in self._columns else None
            turns = _messages(value.get("messages") if isinstance(value, dict) else value)
            if value is not None and not turns:
                return value
        asked = [_content(turn) for turn in turns if turn["role"] not in ("system", "developer")]
        if len(asked) != 1 or not asked[0]:
            raise _Skip("it is not one request and its answer")
        return asked[0]

    def _ratings(self, row: Row, form: str | None) -> Iterator[Rating]:
        by, reason = (_text(self._get(row, role)) for role in ("by", "reason"))
        source = f"{self.name}, {row.place}"
        base = Rating(self._input(row), source, self._digest, by=by, reason=_reason(reason))
        is_given = form == "expected" or self._get(row, "expected") is not None
        try:
            yield from list(self._verdicts(row, form, base))
        except _Skip:
            if not is_given or form == "rank":
                raise
        if is_given or form == "input":
            answer = self._answer(row, "expected") if is_given else None
            yield Rating(base.input, source, self._digest, answer, is_the_answer=True)

    def _verdicts(self, row: Row, form: str | None, base: Rating) -> Iterator[Rating]:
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

    def _check_winners(self) -> None:
        """Raises InputError unless 1 surely means the first answer. From 0, it is the second."""
        cells = {_text(self._get(row, "winner")) for row in self._table.rows}
        numbers = {_number(cell)[0] for cell in cells if _NUMBER.fullmatch(cell)}
        is_numbered = 2 in numbers or self._columns["answer_a"].endswith("1")
        if numbers - {1, 2} or (numbers and not is_numbered):
            raise InputError(
                f"{self.name}: the numbers under {shown(self._columns['winner'])} do not show"
                " which answer won; write A, B or tie in their place"
            )

    def _scored(self, row: Row, base: Rating) -> Iterator[Rating]:
        answer = self._answer(row, "answer")
        given = {c: s for c in self._scores if (s := _cell(row, self.name, c)) is not None}
        if not given:
            raise _Skip("it has no score")
        for column, score in given.items():
            one, height = base, self._height(column, score)
            if rater := self._scores[column]:
                own = (row.cells.get(f"{rater}_{name}") for name in _NAMES["reason"])
                reason = _reason(_text(next(filter(None, own), None)))
                is_first = column == next(iter(given))
                one = replace(base, by=rater, reason=reason or (base.reason if is_first else ""))
            if height >= GOOD:
                yield replace(one, better=answer, height=height)
            else:
                yield replace(one, worse=answer) if height <= BAD else replace(one, middling=answer)

    def _height(self, column: str, score: Any) -> float:
        """Returns where a score lies between the worst, 0, and the best, 1."""
        if (word := _word(_text(score))) is not None:
            return word
        number, most = _number(score)
        if most and (named := self._manifest.scale) and most in named:
            scale = named
        elif most:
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
        cells = (_NUMBER.fullmatch(_text(_cell(r, self.name, column))) for r in self._table.rows)
        numbers = [_number(m[0])[0] for m in cells if m and not (m[2] or m[3])]
        low, high = min(numbers), max(numbers)
        if low < 1 and low >= -1 and high <= 1:
            return (-1 if low < 0 else 0), 1
        # Some score must be near the top, or these may be the poor ones of a longer scale.
        for least, top in ((4, 5), (8, 10), (75, 100)):
            if low >= 0 and least < high <= top:
                return int(top == 5 and low >= 1), top
        raise InputError(
            f"{self.name}: the scores under {shown(column)} run from {low:g} to {high:g}, which"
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


def _word(text: str) -> float | None:
    """Returns 1 for a word of praise, 0 for one of blame, and None for any other text."""
    return float(bool(found[1])) if (found := _WORD.fullmatch(column_name(text))) else None


def _reason(text: str) -> str:
    return "" if _NO_REASON.fullmatch(text) else text


def _messages(cell: Any) -> list[dict[str, Any]]:
    """Returns the turns of a conversation, or none for any other value.

    It may be messages, their JSON in a cell, or a transcript of `Human:` and `Assistant:`.
    """
    if isinstance(cell, str) and (start := _SPEAKER.match(cell)) and start[1] == "Human":
        _, *said = _SPEAKER.split(cell)
        pairs = zip(said[::2], said[1::2], strict=True)
        return [{"role": who.lower(), "content": text.strip()} for who, text in pairs]
    value = answers.structure(cell) if isinstance(cell, str) and "role" in cell else cell
    turns: list[Any] = value if isinstance(value, list) else [value]
    is_chat = all(isinstance(one, dict) and one.get("role") in _ROLES for one in turns)
    return turns if is_chat else []


def _content(turn: dict[str, Any]) -> str | None:
    """Returns a message's text, or None if it has more than text, such as an image."""
    parts = content if isinstance(content := turn.get("content"), list) else [content]
    texts = [part.get("text") if isinstance(part, dict) else part for part in parts]
    return "\n".join(map(str, texts)) if all(isinstance(text, str) for text in texts) else None
