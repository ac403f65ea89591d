"""Finds the search trials that a run had when it ended: its own, and those that it reused."""

import json
from collections import defaultdict
from dataclasses import dataclass

from regraft.engine.run import Run
from regraft.engine.trials.runner import SEARCH
from regraft.store import events
from regraft.store.store import Store
from regraft.trial import Trial

_OF_SERIES = "FROM series JOIN trials ON trials.series = series.id"


@dataclass(frozen=True)
class SearchTrials:
    """A run's search trials, whatever was run or trimmed since."""

    store: Store
    run: Run
    newest: int  # the id of the last trial that was stored before the run ended
    lost: frozenset[int]  # trials whose text was gone by then, which no search reuses

    def of(self, version: str) -> defaultdict[str, list[Trial]]:
        """Returns the version's trials by case digest, oldest first."""
        plan = self.run.plan
        # A caller's function or an evaluator scores only for the run that it was given to.
        only = None if plan.grader and not plan.is_one_problem else self.run.id
        stored = self.store.trials.finished(only, SEARCH, version, self.run.grader_id, trimmed=True)
        found: defaultdict[str, list[Trial]] = defaultdict(list)
        for case, trials in stored.items():
            if had := [one for one in trials if one.id <= self.newest and one.id not in self.lost]:
                found[case] = had
        return found


def search_trials(store: Store, run: Run) -> SearchTrials:
    """Works out what the run had. One that is unfinished has what it had when it last worked."""
    marks = (events.RUN_STARTED, events.CHOSEN, events.VERDICT, events.RUN_FINISHED)
    last = store.record.last(*marks, subject=run.id)
    assert last, "only the record names runs"
    # Trials have no time, but every run and `eval` seals its own as it ends.
    seals = store.record.events(events.SEALED, subject="trials")
    sealed = max((seal.body["last"] for seal in seals if seal.seq < last.seq), default=0)
    query = f"SELECT coalesce(max(trials.id), 0) {_OF_SERIES} WHERE run = ? AND purpose = ?"
    (own,) = store.db.execute(query, (run.id, SEARCH)).fetchone()
    return SearchTrials(store, run, max(sealed, own), _lost_before(store, last.seq, run.id))


def _lost_before(store: Store, seq: int, run: str) -> frozenset[int]:
    """Returns the search trials of other runs that had lost their text before this event."""
    trims = [event.body for event in store.record.events(events.TRIMMED) if event.seq < seq]
    series = [number for trim in trims for number in trim.get("series", ())]
    # Earlier releases recorded only the runs.
    runs = [name for trim in trims if "series" not in trim for name in trim["runs"]]
    rows = store.db.execute(
        f"SELECT trials.id {_OF_SERIES} WHERE text IS NULL AND purpose = ? AND run != ?"
        " AND (series.id IN (SELECT value FROM json_each(?))"
        " OR run IN (SELECT value FROM json_each(?)))",
        (SEARCH, run, json.dumps(series), json.dumps(runs)),
    )
    return frozenset(trial for (trial,) in rows)
