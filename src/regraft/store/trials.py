"""Trials, in series: one series is one version under one grader, for one purpose of one run."""

import json
from collections import defaultdict
from collections.abc import Sequence

from regraft import canonical
from regraft.store import texts
from regraft.store.database import Database
from regraft.trial import Result, Trial


class Trials:
    def __init__(self, db: Database) -> None:
        self._db = db

    def start_series(self, run: str, purpose: str, version: str, grader: str) -> int:
        query = "INSERT INTO series VALUES (NULL, ?, ?, ?, ?)"
        return self._db.execute(query, (run, purpose, version, grader)).lastrowid or 0

    def add(self, series: int, case: str, result: Result) -> int:
        # JSON can carry half a surrogate pair, which SQLite cannot.
        feedback = (
            canonical.clip(result.feedback, texts.SHOWN).encode(errors="backslashreplace").decode()
        )
        row = (
            *(series, case, result.score, result.crashed, result.seconds),
            *(result.model_usd, result.tokens, result.output, result.regraded),
            *(texts.digest(feedback), feedback),
        )
        query = "INSERT INTO trials VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)"
        return self._db.execute(query, row).lastrowid or 0

    def finished(
        self, run: str | None, purpose: str, version: str, grader: str
    ) -> defaultdict[str, list[Trial]]:
        """Conclusive trials by case digest, oldest first; of every run when `run` is None.

        One that has lost its text to `gc` could teach a proposer nothing, and is left out.
        """
        where = "run = coalesce(?, run) AND text IS NOT NULL"
        return self._by_case(where, run, purpose, version, grader)

    def scored(
        self, runs: Sequence[str], purpose: str, version: str, grader: str
    ) -> defaultdict[str, list[Trial]]:
        """As `finished`, but of several runs, and with those whose text `gc` has taken."""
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
        """The output and the feedback."""
        output, feedback = self._db.execute(
            "SELECT outputs.text, trials.text FROM trials"
            " LEFT JOIN outputs ON outputs.id = trials.output WHERE trials.id = ?",
            (trial,),
        ).fetchone()
        return texts.shown(output), feedback or ""

    def newest_scored(self) -> int:
        query = "SELECT id FROM trials WHERE score IS NOT NULL ORDER BY id DESC LIMIT 1"
        return int(next(self._db.execute(query), [0])[0])

    def count(self, run: str | None = None, *, regraded: bool = False) -> int:
        """Those that ran a version or, with `regraded`, those that only graded an output again."""
        if run is None:
            query = "SELECT count(*) FROM trials WHERE regraded = ?"
            return int(self._db.execute(query, (regraded,)).fetchone()[0])
        query = (
            "SELECT count(*) FROM series JOIN trials ON trials.series = series.id"
            " WHERE run = ? AND regraded = ?"
        )
        return int(self._db.execute(query, (run, regraded)).fetchone()[0])
