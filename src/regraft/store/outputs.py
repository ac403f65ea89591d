"""What versions gave, kept before it is graded, so that grading again runs nothing again."""

import json
from collections.abc import Iterable, Iterator
from dataclasses import astuple

from regraft import canonical
from regraft.store import texts
from regraft.store.database import Database
from regraft.trial import Output, Replay

LONGEST_KEPT_WHOLE = 2**20


class Outputs:
    def __init__(self, db: Database) -> None:
        self._db = db

    def add(self, run: str, purpose: str, version: str, case_key: str, output: Output) -> int:
        text = json.dumps(output.value)
        # No grader reads what a failed version printed.
        whole = len(text) <= LONGEST_KEPT_WHOLE or bool(output.failure)
        if not whole or output.failure:
            text = json.dumps(canonical.as_text(output.value)[: texts.SHOWN])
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
        row = (run, purpose, version, case_key, whole, json.dumps(about), texts.digest(text), text)
        with self._db.lock:
            query = "INSERT INTO outputs VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?)"
            return self._db.execute(query, row).lastrowid or 0

    def ungraded(
        self, runs: list[str] | None, purpose: str, version: str, case: tuple[str, str], grader: str
    ) -> tuple[int, Output, bool] | None:
        """The oldest output, of these runs or of any, that this grader has not scored.

        `case` is its setup and its digest. Gives its id, itself, and whether any trial has it yet.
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
        """By trial. One that never gave an output saw nothing."""
        wanted = list(trials)
        rows = self._db.execute(
            "SELECT trials.id, about FROM trials JOIN outputs ON outputs.id = output"
            " WHERE trials.id IN (SELECT value FROM json_each(?))",
            (json.dumps(wanted),),
        )
        found = {trial: _output("null", about).replay for trial, about in rows}
        return {trial: found.get(trial) or Replay(None, (), None) for trial in wanted}

    def of_trial(self, trial: int) -> Output | None:
        """None if it has none, or has lost its text."""
        query = (
            "SELECT outputs.text, about FROM trials JOIN outputs ON outputs.id = output"
            " WHERE trials.id = ? AND outputs.text != ''"
        )
        row = self._db.execute(query, (trial,)).fetchone()
        return _output(*row) if row else None

    def of_run(self, run: str) -> Iterator[tuple[int, str, str, Output]]:
        """Those that still have their text, each after its id, its version and its case's setup."""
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
