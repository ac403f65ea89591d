"""Runs every trial of a run: once, within the budget, and into the store.

`TrialRunner` reuses finished trials and runs the others in parallel. For each of those,
`TrialExecutor` runs the version, grades its output and retries after outages, and `TrialMeter`
first reserves the trial in the ledger.
"""

import math
import time
from collections import defaultdict, deque
from collections.abc import Collection, Iterable, Iterator, Sequence, Set
from concurrent.futures import Future
from contextlib import ExitStack, contextmanager
from functools import cached_property, partial
from itertools import starmap
from typing import Any

from regraft.cases.case import DEVELOPMENT, Case
from regraft.engine.grading.resources import Grade, Resources
from regraft.engine.run import Run
from regraft.engine.target import Target
from regraft.engine.trials import graders, refusals, replay_feedback
from regraft.engine.trials.caller import CallerTrials
from regraft.engine.trials.caller import Evaluate as Evaluate
from regraft.engine.trials.env import TrialEnv
from regraft.engine.trials.judge import Judge
from regraft.engine.trials.meter import TrialMeter
from regraft.engine.trials.raw_scores import RawScores
from regraft.engine.trials.threads import ThreadPool
from regraft.engine.trials.time_limit import TimeLimit
from regraft.errors import BudgetExhausted, DayExhausted, Fault, Outage, Unexplained
from regraft.progress import Progress
from regraft.sandbox.job import Exit, Job
from regraft.sandbox.workers import Placement
from regraft.store import exposure
from regraft.store.store import Store
from regraft.store.versions import Version
from regraft.trial import Output, Trial, TrialResult

SEARCH, VERDICT, CONTROL = "search", "verdict", "control"  # the purposes of trials
ATTEMPTS = 5

Request = tuple[Version, Case, int]
"""A version, a case, and which repeat of it."""

# Trials to come may cost more than those so far.
MARGIN = 1.2
# A case that raises is retried only when it is new, so an early one says little of retries to come.
SMOOTHING_TRIALS = 48
# How far the pool may get ahead of one slow trial.
MOST_AHEAD = 1024
SECONDS_TO_STOP = 2


@contextmanager
def open_runner(
    store: Store,
    run: Run,
    progress: Progress,
    evaluate: Evaluate | None = None,
    account: str | None = None,
    placement: Placement | None = None,
) -> Iterator["TrialRunner"]:
    """Yields a run's `TrialRunner`. Other work, such as an audit, names an account of its own."""
    env = TrialEnv(store, run, run.account(store, account), progress, placement or Placement())
    with ExitStack() as stack:
        for last_step in (store.seal, env.account.close, env.close):
            stack.callback(last_step)
        runner = TrialRunner(store, run, env, progress, evaluate or run.plan.target.scorer(env))
        stack.callback(runner.close)
        yield runner


class TrialRunner:
    """Runs the trials of one run. Get one from `open_runner`."""

    def __init__(
        self,
        store: Store,
        run: Run,
        env: TrialEnv,
        progress: Progress,
        evaluate: Evaluate | None,
    ) -> None:
        self.store, self.run, self.env, self.progress = store, run, env, progress
        self.account = env.account
        self.executor = TrialExecutor(store, run, env, evaluate)
        self.grader = self.executor.grader
        self.has_caller = evaluate is not None
        self.raw = self.executor.raw
        self.time = evaluate.time if evaluate else TimeLimit()
        self._finished: dict[tuple[str, str], defaultdict[str, list[Trial]]] = {}
        self._pool: ThreadPool[Any] | None = None
        self.most_trials = math.inf  # what a forecast has promised

    @property
    def used(self) -> int:
        return self.executor.used

    def finished(self, version: str, purpose: str) -> defaultdict[str, list[Trial]]:
        """Returns the trials so far, by case digest. Only a search reuses those of earlier runs."""
        key = (version, purpose)
        if key not in self._finished:
            self._finished[key] = self.stored(version, purpose, trimmed=False)
        return self._finished[key]

    def stored(self, version: str, purpose: str, *, trimmed: bool) -> defaultdict[str, list[Trial]]:
        """Reads `finished` from the store, with the trials that lost their text if `trimmed`."""
        # Nothing says that a caller's function is the one that an earlier run was given.
        run = None if purpose == SEARCH and not self.has_caller else self.account.name
        with self.store.db.lock:
            return self.store.trials.finished(run, purpose, version, self.grader, trimmed=trimmed)

    def trial(self, version: Version, case: Case, purpose: str, repeat: int = 0) -> Trial:
        """Returns that repeat of the case, and runs it only if it is not in the store."""
        trial = self._fill(version, case, purpose, repeat)
        self.progress.advance()
        return trial

    def trials(self, requests: Iterable[Request], purpose: str) -> Iterator[Trial]:
        """Yields the trials in the order requested, though they run in parallel.

        What is requested never depends on how many run at once, so neither does a verdict. The
        caller must take them all, and not use the store meanwhile.
        """
        if self._width == 1:
            yield from (self.trial(version, case, purpose, n) for version, case, n in requests)
            return
        pool = self._pool = self._pool or ThreadPool(self._width)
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
                latest[cell] = pool.give(task)
                pending.append((cell, latest[cell]))
                if len(pending) >= MOST_AHEAD:
                    yield take()
            while pending:
                yield take()
        except Exception:
            pool.recover()
            raise

    def fit_scale(self, baseline: Version, cases: Sequence[Case]) -> None:
        """Fits the scale of a caller's scores to the baseline's first ones, if it is still open.

        Their results wait until the search asks for them, so it goes as it would without this.
        """
        if not (caller := self.executor.caller):
            return
        tasks = [partial(caller.run_ahead, baseline, case) for case in cases[: caller.sample_size]]
        if self._width > 1:
            pool = self._pool = self._pool or ThreadPool(self._width)
            tasks = [partial(pool.give(task).result) for task in tasks]
        self.executor.durations.extend(filter(None, [task() for task in tasks]))
        caller.fit_scale()

    def room(self, like: Sequence[str] = ()) -> float:
        """Estimates how many more trials fit the budget, at these versions' highest cost."""
        left, wasted = self.account.left(), self.executor.wasted
        room = left.get("trials", math.inf) + self.executor.meter.ahead
        caller, used = self.executor.caller, self.used
        room += len(caller.ahead) if caller else 0
        if caller and caller.raising:
            used += SMOOTHING_TRIALS
        if wasted and room < math.inf:
            # Retries count too, and there will be more of them.
            room = max(0, math.floor(room * (1 - MARGIN * wasted / used)) - ATTEMPTS)
        room = min(room, max(0, self.most_trials - self.used))
        cost = self._cost_of_a_trial(like)
        for field, each in cost.items():
            if each and field in left:
                # The last trial, too, must find room for its whole reservation.
                rest = max(0, left[field] - getattr(self.account.largest_call, field))
                room = min(room, math.floor(rest / each / MARGIN))
        return self.time.limit(room, cost["seconds"] * MARGIN)

    def use_for_development(self, keys: Set[str]) -> None:
        """Treats these held-out cases as development cases from now on."""
        self.run = self.executor.judge.run = self.run.with_development(keys)

    def close(self) -> None:
        if self._pool:
            if self._pool.busy:
                self._pool.dismiss(0)
                self.env.stop()
            self._pool.dismiss(SECONDS_TO_STOP)
        self.executor.close()

    @cached_property
    def _width(self) -> int:
        return self.run.plan.target.concurrency(self.env)

    def _fill(
        self,
        version: Version,
        case: Case,
        purpose: str,
        repeat: int,
        after: Future[Trial] | None = None,
    ) -> Trial:
        # Repeats run in order. Otherwise the quicker would count as the first, and crashes are
        # quick.
        if after:
            after.result()
        trials = self.finished(version.id, purpose)[case.digest]
        while len(trials) <= repeat:
            trials.append(self.executor.run_trial(version, case, purpose))
        return trials[repeat]

    def _cost_of_a_trial(self, versions: Sequence[str]) -> dict[str, float]:
        rate = self.run.plan.budget.compute_usd_per_second
        costliest = {"model_usd": 0.0, "compute_usd": 0.0, "tokens": 0.0}
        for version in versions:
            trials = [trial for case in self.finished(version, SEARCH).values() for trial in case]
            sums = {
                "model_usd": sum(trial.model_usd or 0 for trial in trials),
                "compute_usd": rate * sum(trial.seconds for trial in trials),
                "tokens": sum(trial.tokens or 0 for trial in trials),
            }
            costliest = {key: max(costliest[key], sums[key] / (len(trials) or 1)) for key in sums}
        for key, each in self.executor.judge.cost_of_a_grade().items():
            costliest[key] += each
        if (spent := self.account.spent()).unpriced_calls and spent.tokens:
            # No trial has its cost, but the limit counts the price of a similar model.
            costliest["model_usd"] = costliest["tokens"] * spent.model_usd / spent.tokens
        # The slowest may have had to start a model or a sandbox.
        usual = sorted(self.executor.durations)[:-1]
        return costliest | {"seconds": sum(usual) / len(usual) / self._width if usual else 0}


class TrialExecutor:
    """Runs and grades single trials. Threads share it, each on another version or case."""

    def __init__(self, store: Store, run: Run, env: TrialEnv, evaluate: Evaluate | None) -> None:
        self._store, self._run, self._env = store, run, env
        self._name = env.account.name
        self.meter = TrialMeter(env.account)
        self.raw = RawScores(store, self._name)
        self.caller = None
        if evaluate:
            self.caller = CallerTrials(store, run, evaluate, self.raw, self.meter.begin_trial)
        self.grader = run.grader_id
        self.judge = Judge(store, run, env.gateway)
        self.used = store.trials.count(self._name)
        self.wasted = 0  # trials that scored no candidate
        self.durations: deque[float] = deque(maxlen=64)
        # Earlier runs that judged the same two versions, whose outputs a verdict may grade again.
        self.same_pair: Collection[str] = ()
        self._notices = refusals.Notices(env.progress)
        self._crashes: set[tuple[str, str]] = set()
        self._series: dict[tuple[str, str], int] = {}

    def run_trial(self, version: Version, case: Case, purpose: str) -> Trial:
        """Runs one trial until it has a score, and stores it."""
        result = self._retry_until_scored(version, case, purpose)
        assert result.score is not None
        return Trial(
            id=self._record(version, case, purpose, result),
            version=version.id,
            grader=self.grader,
            score=result.score,
            crashed=result.crashed,
            seconds=result.seconds,
            model_usd=result.model_usd,
            tokens=result.tokens,
        )

    def close(self) -> None:
        """Stores the baseline's results that no search asked for, since they were paid for."""
        if self.caller and self.caller.ahead:
            baseline = self._store.versions.get(self._run.baseline)
            for case in (case for case in self._run.cases if case.key in self.caller.ahead):
                self._waste(baseline, case, CONTROL, TrialResult(None))
        self.meter.close()

    def grade(self, version: Version, case: Case, output: Output) -> Grade:
        plan = self._run.plan
        assert plan.grader, "a plan without a grader has its own `evaluate`"
        resources = Resources(
            files=self._run.grader_files,
            labels=self._run.labels,
            folder=self._run.source.root if self._run.source else None,
            in_image=plan.target.isolation.image is not None,
            prompt=partial(plan.target.filled_prompt, version.files, case.input),
            run=self._run_grader,
            judge=self.judge.grade,
            grade_by_target=plan.target.grade,
        )
        score, note = graders.grade(plan.grader, case, output, resources)
        if output.note and score < 1:
            note = f"{output.note}\n{note or 'the last reply is wrong'}"
        if output.cut_off and score < 1:
            note = f"{note}\nthe reply was cut off at {output.cut_off.limit:,} tokens".strip()
        return score, replay_feedback.feedback(output, note) if output.replay else note

    def _retry_until_scored(self, version: Version, case: Case, purpose: str) -> TrialResult:
        """Retries until there is a score. A lasting failure is a crash if the baseline runs.

        A caller's function may raise for the baseline too. That is a crash if other cases run.
        """
        attempt, baseline_ran, others_ran, caller = 0, False, False, self.caller
        while True:
            attempt += 1
            result, fault = self._attempt(version, case, purpose)
            if fault is None:
                if caller:
                    caller.scored()
                return result
            if self._env.stopped:
                raise fault
            if caller and (others_ran or caller.is_known(case, fault)):
                return caller.crash(case, fault)
            crash = (version.id, str(fault))
            if baseline_ran or (attempt > 1 and crash in self._crashes):
                self._crashes.add(crash)
                return TrialResult(0.0, str(fault), crashed=True)
            self._waste(version, case, purpose, result)
            if not isinstance(fault, Outage) or attempt == ATTEMPTS:
                self._retire_if_quoted(case, fault)
                raise fault
            if isinstance(fault, Unexplained) and attempt == ATTEMPTS - 1:
                baseline_ran = version.id != self._run.baseline and self.baseline_runs(case)
                controls = caller.controls(case) if caller and not baseline_ran else []
                others_ran = any(starmap(self._runs, controls))

    def _attempt(
        self, version: Version, case: Case, purpose: str
    ) -> tuple[TrialResult, Fault | None]:
        result, started = TrialResult(None), time.monotonic()
        try:
            if self.caller:
                result = self.caller.attempt(version, case, purpose)
            else:
                number, output, again = self._output(version, case, purpose)
                result = TrialResult(
                    score=None,
                    crashed=output.failure is not None,
                    seconds=output.seconds,
                    model_usd=output.model_usd,
                    tokens=output.tokens,
                    output=number,
                    regraded=again,
                )
                result.score, result.feedback = self.grade(version, case, output)
                result.crashed &= not result.score  # a refusal may be what the case asks for
                self._notices.tell(case, result.feedback)
        except Fault as fault:
            result.feedback = str(fault)
            return result, fault
        # A caller's result may have been run ahead.
        self.durations.append(max(time.monotonic() - started, result.seconds if self.caller else 0))
        return result, None

    def _output(self, version: Version, case: Case, purpose: str) -> tuple[int, Output, bool]:
        """Returns an output's id, the output, and whether an earlier trial has used it.

        It runs the version only if the store has no output that this grader has yet to grade.
        """
        outputs = self._store.outputs
        if self._run.plan.uses_judge(case):
            self.judge.check_health()
        runs = [self._name, *(self.same_pair if purpose == VERDICT else ())]
        anywhere = purpose == SEARCH
        known = (case.setup, case.digest)
        kept = outputs.ungraded(None if anywhere else runs, purpose, version.id, known, self.grader)
        if kept:
            _, output, was_graded = kept
            if not was_graded or self._can_reuse(version, case, output):
                return kept
        self.meter.begin_trial()
        try:
            output = self._env.execute(version, case.input, case.task)
        except (BudgetExhausted, DayExhausted):
            self.meter.refund_trial()
            raise
        if version.id == self._run.baseline:
            self._check_not_cut_off(case, output)
        return outputs.add(self._name, purpose, version.id, case.setup, output), output, False

    def _can_reuse(self, version: Version, case: Case, kept: Output) -> bool:
        """Returns whether an earlier trial's output can be graded again."""
        # Earlier releases kept an agent's output without the trace that a judge reads.
        if kept.replay and self._run.plan.uses_judge(case) and "trace" not in (kept.detail or {}):
            return False
        return Target.load(version.harness).can_reuse(version, case.input, kept)

    def _check_not_cut_off(self, case: Case, output: Output) -> None:
        """Raises Outage if the token limit cut off the baseline's answer.

        A 0 for that would look like a candidate's gain. A candidate that is cut off keeps its
        score.
        """
        cut = output.cut_off
        if cut and cut.remedy and graders.is_unfinished(self._run.plan.grader, case, output):
            raise Outage(
                f"the baseline's reply was cut off at {cut.limit:,} tokens, before its answer was"
                f" complete, so it has no score; {cut.remedy}"
            )

    def baseline_runs(self, case: Case) -> bool:
        """Returns whether the baseline gets a score on the case, in a trial that counts nowhere."""
        with self._store.db.lock:
            baseline = self._store.versions.get(self._run.baseline)
        return self._runs(baseline, case)

    def _runs(self, version: Version, case: Case) -> bool:
        result, fault = self._attempt(version, case, CONTROL)
        self._waste(version, case, CONTROL, result)
        return fault is None

    def _waste(self, version: Version, case: Case, purpose: str, result: TrialResult) -> None:
        """Stores an attempt that scored no candidate."""
        with self._store.db.lock:
            self._record(version, case, purpose, result)
            self.wasted += not result.regraded

    def _record(self, version: Version, case: Case, purpose: str, result: TrialResult) -> int:
        key, trials = (version.id, purpose), self._store.trials
        with self._store.db.lock:
            if key not in self._series:
                self._series[key] = trials.start_series(
                    self._name, purpose, version.id, self.grader
                )
            self.used += not result.regraded
            if result.raw_score is None:
                return trials.add(self._series[key], case.digest, result)
            with self._store.transaction():
                trial = trials.add(self._series[key], case.digest, result)
                self.raw.keep(trial, result.raw_score)
            return trial

    def _retire_if_quoted(self, case: Case, fault: Fault) -> None:
        # The error may quote the case, and a person is about to read it.
        if isinstance(fault, graders.CaseFault) and case.lane != DEVELOPMENT:
            exposure.retire(self._store, [case.key], "an error showed it")

    def _run_grader(self, job: Job) -> Exit:
        return self._env.sandboxed(self._run.plan.target.isolation, job, local=True)
