"""The tables of trials and of outputs.

Trials come in series: one series is one version under one grader, for one purpose of one run. An
output is stored before it is graded, so that grading it again needs no new run.

The bulky part of each row is its text. A row is sealed with that text's digest, so `gc` can drop
the text.
"""

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import astuple

from regraft import canonical
from regraft.store.database import Database
from regraft.trial import Output, Replay, Trial, TrialResult

TABLES = ("trials", "outputs")  # the last two columns of each are `digest` and `text`
SHOWN = 64_000  # characters of an output or of feedback
LONGEST_KEPT_WHOLE = 2**20  # characters; a longer output is cut short, and cannot be graded again


def digest(text: str) -> str:
    return text and canonical.sha256(text.encode())[:32]


def shown(output: str | None) -> str:
    """Returns a stored output as text, or both ends of a long one."""
    text = canonical.as_text(json.loads(output.partition("\n")[0])) if output else ""
    return canonical.clip(text, SHOWN).encode(errors="backslashreplace").decode()


class Trials:
    def __init__(self, db: Database) -> None:
        self._db = db

    def start_series(self, run: str, purpose: str, version: str, grader: str) -> int:
        query = "INSERT INTO series VALUES (NULL, ?, ?, ?, ?)"
        return self._db.execute(query, (run, purpose, version, grader)).lastrowid or 0

    def add(self, series: int, case: str, result: TrialResult) -> int:
        # JSON can carry half a surrogate pair, which SQLite cannot.
        feedback = canonical.clip(result.feedback, SHOWN).encode(errors="backslashreplace").decode()
        row = (
            series,
            case,
            result.score,
            result.crashed,
            result.seconds,
            result.model_usd,
            result.tokens,
            result.output,
            result.regraded,
            digest(feedback),
            feedback,
        )
        query = "INSERT INTO trials VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)"
        return self._db.execute(query, row).lastrowid or 0

    def finished(
        self, run: str | None, purpose: str, version: str, grader: str, *, trimmed: bool = False
    ) -> defaultdict[str, list[Trial]]:
        """Returns scored trials by case digest, oldest first; of every run if `run` is None.

        One whose text was dropped is of no use to a proposer, and is left out unless `trimmed`.
        """
        where = "run = coalesce(?, run)" + ("" if trimmed else " AND text IS NOT NULL")
        return self._by_case(where, run, purpose, version, grader)

    def scored(
        self, runs: Sequence[str], purpose: str, version: str, grader: str
    ) -> defaultdict[str, list[Trial]]:
        """Like `finished`, but for several runs, and including trials whose text was dropped."""
        where = "run IN (SELECT value FROM json_each(?))"
        return self._by_case(where, json.dumps(runs), purpose, version, grader)

    def _by_case(
        self, where: str, runs: str | None, purpose: str, version: str, grader: str
    ) -> defaultdict[str, list[Trial]]:
        rows = self._db.execute(
            "SELECT case_digest, trials.id, score, crashed, seconds, model_usd, tokens"
            " FROM series JOIN trials ON trials.series = series.id"
            f" WHERE version = ? AND grader = ? AND purpose = ? AND {where}"
            " AND score IS NOT NULL ORDER BY trials.id",
            (version, grader, purpose, runs),
        )
        found = defaultdict(list)
        for case, trial, score, crashed, *cost in rows:
            found[case].append(Trial(trial, version, grader, score, bool(crashed), *cost))
        return found

    def lowest(self, run: str, purpose: str, version: str, case: str) -> float | None:
        query = (
            "SELECT min(score) FROM series JOIN trials ON trials.series = series.id"
            " WHERE run = ? AND purpose = ? AND version = ? AND case_digest = ?"
        )
        score: float | None = self._db.execute(query, (run, purpose, version, case)).fetchone()[0]
        return score

    def texts(self, trial: int) -> tuple[str, str]:
        """Returns a trial's output and its feedback."""
        output, feedback = self._db.execute(
            "SELECT outputs.text, trials.text FROM trials"
            " LEFT JOIN outputs ON outputs.id = trials.output WHERE trials.id = ?",
            (trial,),
        ).fetchone()
        return shown(output), feedback or ""

    def newest_scored(self) -> int:
        """Returns the id of the newest trial that has a score, or 0."""
        query = "SELECT id FROM trials WHERE score IS NOT NULL ORDER BY id DESC LIMIT 1"
        return int(next(self._db.execute(query), [0])[0])

    def count(self, run: str | None = None, *, regraded: bool = False) -> int:
        """Counts the trials that ran a version or, with `regraded`, that only graded again."""
        if run is None:
            query = "SELECT count(*) FROM trials WHERE regraded = ?"
            return int(self._db.execute(query, (regraded,)).fetchone()[0])
        query = (
            "SELECT count(*) FROM series JOIN trials ON trials.series = series.id"
            " WHERE run = ? AND regraded = ?"
        )
        return int(self._db.execute(query, (run, regraded)).fetchone()[0])


class Outputs:
    def __init__(self, db: Database) -> None:
        self._db = db

    def add(self, run: str, purpose: str, version: str, case_key: str, output: Output) -> int:
        text = json.dumps(output.value)
        # No grader reads what a failed version printed.
        whole = len(text) <= LONGEST_KEPT_WHOLE or bool(output.failure)
        if not whole or output.failure:
            text = json.dumps(canonical.as_text(output.value)[:SHOWN])
        about: list[object] = [
            output.is_json,
            output.failure,
            output.seconds,
            output.model_usd,
            output.tokens,
        ]
        if output.replay:
            about.append(astuple(output.replay))
            text += f"\n{json.dumps(output.detail)}"
        row = (run, purpose, version, case_key, whole, json.dumps(about), digest(text), text)
        with self._db.lock:
            query = "INSERT INTO outputs VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?)"
            return self._db.execute(query, row).lastrowid or 0

    def ungraded(
        self, runs: list[str] | None, purpose: str, version: str, case: tuple[str, str], grader: str
    ) -> tuple[int, Output, bool] | None:
        """Finds the oldest output, of these runs or of any, that this grader has not scored.

        `case` is the case's setup and its digest. Returns the output's id, the output, and whether
        any trial has used it; or None.
        """
        asked = {"purpose": purpose, "version": version, "key": case[0], "digest": case[1]}
        asked |= {"grader": grader, "runs": json.dumps(runs)}
        with self._db.lock:
            rows = self._db.execute(
                "SELECT id, text, about, EXISTS (SELECT 1 FROM trials WHERE output = outputs.id)"
                " FROM outputs WHERE version = :version AND case_key = :key AND purpose = :purpose"
                " AND whole AND text IS NOT NULL AND NOT EXISTS ("
                "  SELECT 1 FROM trials JOIN series ON series.id = trials.series"
                "  WHERE output = outputs.id AND case_digest = :digest AND grader = :grader"
                "  AND score IS NOT NULL"
                " ) AND (:runs = 'null' OR run IN (SELECT value FROM json_each(:runs)))"
                " ORDER BY id LIMIT 1",
                asked,
            ).fetchall()
        for number, text, about, tried in rows:
            return number, _output(text, about), bool(tried)
        return None

    def replays(self, trials: Iterable[int]) -> dict[int, Replay]:
        """Returns each trial's `Replay`, or an empty one for a trial with no output."""
        wanted = list(trials)
        rows = self._db.execute(
            "SELECT trials.id, about FROM trials JOIN outputs ON outputs.id = output"
            " WHERE trials.id IN (SELECT value FROM json_each(?))",
            (json.dumps(wanted),),
        )
        found = {trial: _output("null", about).replay for trial, about in rows}
        return {trial: found.get(trial) or Replay(None, (), None) for trial in wanted}

    def of_trial(self, trial: int) -> Output | None:
        """Returns a trial's output, or None if it has none or its text was dropped."""
        query = (
            "SELECT outputs.text, about FROM trials JOIN outputs ON outputs.id = output"
            " WHERE trials.id = ? AND outputs.text != ''"
        )
        row = self._db.execute(query, (trial,)).fetchone()
        return _output(*row) if row else None

    def of_run(self, run: str) -> Iterator[tuple[int, str, str, Output]]:
        """Yields (id, version, case's setup, output) for each output that still has its text."""
        query = (
            "SELECT id, version, case_key, text, about FROM outputs WHERE run = ? AND text != ''"
        )
        for number, version, setup, text, about in self._db.execute(query, (run,)):
            yield number, version, setup, _output(text, about)


def _output(text: str, about: str) -> Output:
    value, *detail = map(json.loads, text.split("\n"))
    fields = json.loads(about)
    for read, unrecorded, verified in fields[5:]:
        fields[5] = Replay(read, tuple(unrecorded), verified)
    return Output(value, *fields, *detail)
