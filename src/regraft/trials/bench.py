"""Where every trial of a run happens: once, within the budget, and on the record."""

import math
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Sequence, Set
from concurrent.futures import Future
from contextlib import ExitStack, contextmanager
from functools import cached_property, partial

from regraft.cases.case import Case
from regraft.progress import Progress
from regraft.sandbox.workers import Placement
from regraft.store.store import Store
from regraft.store.versions import Version
from regraft.trial import Trial
from regraft.trials.attempts import ATTEMPTS, Attempts, Evaluate
from regraft.trials.attempts import SEARCH as SEARCH
from regraft.trials.crew import Crew
from regraft.trials.executor import TrialEnv
from regraft.trials.run import Run

Request = tuple[Version, Case, int]
"""A version, a case, and which repeat of it."""

# Trials to come may cost more than those so far.
MARGIN = 1.2
# How far the crew may get ahead of one slow trial.
MOST_AHEAD = 1024
SECONDS_TO_STOP = 2


class Bench:
    def __init__(
        self,
        store: Store,
        run: Run,
        executor: TrialEnv,
        progress: Progress,
        evaluate: Evaluate | None,
    ) -> None:
        self.store, self.run, self.executor, self.progress = store, run, executor, progress
        self.account = executor.account
        self.attempts = Attempts(store, run, executor, evaluate)
        self.grader = self.attempts.grader
        self.has_caller = evaluate is not None
        self._finished: dict[tuple[str, str], defaultdict[str, list[Trial]]] = {}
        self._crew: Crew[Trial] | None = None
        self.most_trials = math.inf  # what a forecast has promised

    @property
    def used(self) -> int:
        return self.attempts.used

    def finished(self, version: str, purpose: str) -> defaultdict[str, list[Trial]]:
        """The trials so far, by case digest. Only a search may reuse those of earlier runs."""
        key = (version, purpose)
        if key not in self._finished:
            # Nothing says that a caller's function is the one that an earlier run was given.
            run = None if purpose == SEARCH and not self.has_caller else self.account.name
            with self.store.db.lock:
                self._finished[key] = self.store.trials.finished(run, purpose, version, self.grader)
        return self._finished[key]

    def trial(self, version: Version, case: Case, purpose: str, repeat: int = 0) -> Trial:
        """That repeat of the case, run only if it is not on record."""
        trial = self._fill(version, case, purpose, repeat)
        self.progress.advance()
        return trial

    def trials(self, requests: Iterable[Request], purpose: str) -> Iterator[Trial]:
        """As `trial` gives them one by one, in that order, though they run side by side.

        What is asked for never depends on how many run at once, so neither does a verdict.
        The caller takes them all, and leaves the store alone meanwhile.
        """
        if self._width == 1:
            yield from (self.trial(version, case, purpose, n) for version, case, n in requests)
            return
        crew = self._crew = self._crew or Crew(self._width)
        pending: deque[tuple[tuple[str, str], Future[Trial]]] = deque()
        latest: dict[tuple[str, str], Future[Trial]] = {}

        def take() -> Trial:
            cell, future = pending.popleft()
            if latest[cell] is future:
                del latest[cell]
            trial = future.result()
            self.progress.advance()
            return trial

        try:
            for version, case, repeat in requests:
                cell = (version.id, case.digest)
                self.finished(version.id, purpose)  # loaded here, so that threads share one copy
                task = partial(self._fill, version, case, purpose, repeat, latest.get(cell))
                latest[cell] = crew.give(task)
                pending.append((cell, latest[cell]))
                if len(pending) >= MOST_AHEAD:
                    yield take()
            while pending:
                yield take()
        except Exception:
            crew.recover()
            raise

    def room(self, like: Sequence[str] = ()) -> float:
        """About how many more trials fit, if each costs what the dearest of these versions do."""
        left, wasted = self.account.left(), self.attempts.wasted
        room = left.get("trials", math.inf) + self.attempts.meter.ahead
        if wasted and room < math.inf:
            # Retries count too, and there will be more of them.
            room = max(0, math.floor(room * (1 - MARGIN * wasted / self.used)) - ATTEMPTS)
        room = min(room, max(0, self.most_trials - self.used))
        for field, each in self._cost_of_a_trial(like).items():
            if each and field in left:
                # The last trial, too, must find room for its whole reservation.
                rest = max(0, left[field] - getattr(self.account.dearest_call, field))
                room = min(room, math.floor(rest / each / MARGIN))
        return room

    def take_in(self, keys: Set[str]) -> None:
        """These held-out cases are development cases from now on."""
        self.run = self.attempts.judge.run = self.run.opening(keys)

    def close(self) -> None:
        if self._crew:
            if self._crew.busy:
                self._crew.dismiss(0)
                self.executor.stop()
            self._crew.dismiss(SECONDS_TO_STOP)
        self.attempts.meter.close()

    @cached_property
    def _width(self) -> int:
        return self.run.plan.target.concurrency(self.executor)

    def _fill(
        self,
        version: Version,
        case: Case,
        purpose: str,
        repeat: int,
        after: Future[Trial] | None = None,
    ) -> Trial:
        # Repeats go in turn. Else the quicker would count as the first, and crashes are quick.
        if after:
            after.result()
        trials = self.finished(version.id, purpose)[case.digest]
        while len(trials) <= repeat:
            trials.append(self.attempts.conclusive(version, case, purpose))
        return trials[repeat]

    def _cost_of_a_trial(self, versions: Sequence[str]) -> dict[str, float]:
        rate = self.run.plan.budget.compute_usd_per_second
        dearest = {"model_usd": 0.0, "compute_usd": 0.0, "tokens": 0.0}
        for version in versions:
            trials = [trial for case in self.finished(version, SEARCH).values() for trial in case]
            sums = {
                "model_usd": sum(trial.model_usd or 0 for trial in trials),
                "compute_usd": rate * sum(trial.seconds for trial in trials),
                "tokens": sum(trial.tokens or 0 for trial in trials),
            }
            dearest = {key: max(dearest[key], sums[key] / (len(trials) or 1)) for key in sums}
        for key, each in self.attempts.judge.cost_of_a_grade().items():
            dearest[key] += each
        # The slowest may have had to start a model or a sandbox.
        usual = sorted(self.attempts.durations)[:-1]
        return dearest | {"seconds": sum(usual) / len(usual) / self._width if usual else 0}


@contextmanager
def open_bench(
    store: Store,
    run: Run,
    progress: Progress,
    evaluate: Evaluate | None = None,
    account: str | None = None,
    placement: Placement | None = None,
) -> Iterator[Bench]:
    """Work that is not part of the run, such as an audit, names an account of its own."""
    executor = TrialEnv(store, run, run.account(store, account), progress, placement or Placement())
    with ExitStack() as stack:
        for last_step in (store.seal, executor.account.close, executor.close):
            stack.callback(last_step)
        bench = Bench(store, run, executor, progress, evaluate)
        stack.callback(bench.close)
        yield bench
