"""The two versions' recorded trials, case by case, as a run saw them."""

from collections import defaultdict
from dataclasses import dataclass

from regraft.cases.case import DEVELOPMENT
from regraft.gates.comparison import Pair
from regraft.report.runs import Summary
from regraft.store.lineage import VERDICT
from regraft.store.record import Event
from regraft.store.store import Store
from regraft.trial import Trial
from regraft.trials import prompts
from regraft.trials.attempts import SEARCH
from regraft.trials.run import Run


@dataclass(frozen=True)
class Measured:
    pairs: list[Pair]  # one for every case; a side that never met it has no trials
    has_candidate: bool
    has_verdict: bool
    test: Event | None  # what began the held-out test


def measured(store: Store, run: Run, summary: Summary) -> Measured:
    test = _test(store, summary)
    # A search reuses earlier runs' trials, unless a Python caller's own function scores them.
    starts = store.record.events("run_started")
    earlier = [e.subject for e in starts if e.seq < summary.started.seq and run.plan.grader]
    judged_in = [test.subject if test else run.id]

    def trials(version: str | None, purpose: str, runs: list[str]) -> dict[str, list[Trial]]:
        if version is None:
            return defaultdict(list)
        return store.trials.scored(runs, purpose, version, run.grader_id)

    sides = (summary.baseline, summary.candidate)
    judged = [trials(version, VERDICT, judged_in) for version in sides]
    searched = [trials(version, SEARCH, [*earlier, run.id]) for version in sides]
    # A case that the candidate holds as an example says nothing of it.
    files = store.versions.get(summary.candidate).files if summary.candidate else {}
    examples = prompts.demonstrated(files, run.cases)
    pairs = []
    for case in run.cases:
        use_search = case.lane == DEVELOPMENT and not all(side[case.digest] for side in judged)
        before, after = (side[case.digest] for side in (searched if use_search else judged))
        pairs.append(Pair(case, before, [] if use_search and case.key in examples else after))
    return Measured(pairs, summary.candidate is not None, summary.verdict is not None, test)


def _test(store: Store, summary: Summary) -> Event | None:
    """A run whose finalist had passed already repeats that verdict, and tests nothing itself."""
    own = store.record.last(VERDICT, subject=summary.id)
    if own is None:
        return None
    same = ("baseline", "candidate", "verdict")
    for event in reversed(list(store.record.events(VERDICT))):
        is_same = event.seq <= own.seq and all(event.body[key] == own.body[key] for key in same)
        if is_same and (test := store.record.last("tested", subject=event.subject)):
            return test
    return None
