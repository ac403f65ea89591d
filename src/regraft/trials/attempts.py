"""Gets one conclusive trial on record, whatever fails on the way."""

import time
from collections import deque
from collections.abc import Callable, Collection

from regraft.cases.case import DEVELOPMENT, Case
from regraft.config.plan import CommandGrader, JudgeGrader
from regraft.errors import BudgetExhausted, DayExhausted, Fault, Outage, Unexplained
from regraft.sandbox.job import Exit, Job
from regraft.store import exposure
from regraft.store.lineage import VERDICT
from regraft.store.store import Store
from regraft.store.versions import Version
from regraft.trial import Output, Result, Trial
from regraft.trials import graders, replay_feedback
from regraft.trials.executor import TrialEnv
from regraft.trials.judge import Judge
from regraft.trials.meter import Meter
from regraft.trials.run import Run
from regraft.trials.target import Target

Evaluate = Callable[[Version, Case], Result]

SEARCH = "search"
ATTEMPTS = 5


class Attempts:
    """Threads share it, each on another version or case."""

    def __init__(
        self, store: Store, run: Run, executor: TrialEnv, evaluate: Evaluate | None
    ) -> None:
        self._store, self._run, self._executor, self._evaluate = store, run, executor, evaluate
        self._name = executor.account.name
        self.meter = Meter(executor.account)
        self.grader = run.grader_id
        self.judge = Judge(store, run, executor.gateway)
        self.used = store.trials.count(self._name)
        self.wasted = 0  # trials that scored no candidate
        self.durations: deque[float] = deque(maxlen=64)
        # Earlier runs that judged the same two versions, whose outputs a verdict may grade anew.
        self.same_pair: Collection[str] = ()
        self._crashes: set[tuple[str, str]] = set()
        self._series: dict[tuple[str, str], int] = {}

    def conclusive(self, version: Version, case: Case, purpose: str) -> Trial:
        result = self._persist(version, case, purpose)
        assert result.score is not None
        return Trial(
            self._record(version, case, purpose, result),
            *(version.id, self.grader, result.score, result.crashed),
            *(result.seconds, result.model_usd, result.tokens),
        )

    def grade(self, case: Case, output: Output) -> graders.Grade:
        plan = self._run.plan
        assert plan.grader, "a plan without a grader has its own `evaluate`"
        delegate = self.judge.grade if isinstance(plan.grader, JudgeGrader) else plan.target.grade
        score, said = graders.grade(plan.grader, case, output, self._run_grader, delegate)
        if output.cut_off and score < 1:
            said = f"{said}\nthe reply was cut off at {output.cut_off.limit:,} tokens".strip()
        return score, replay_feedback.feedback(output, said) if output.replay else said

    def _persist(self, version: Version, case: Case, purpose: str) -> Result:
        """Try until there is a score. A failure that lasts while the baseline runs is a crash."""
        attempt, baseline_ran = 0, False
        while True:
            attempt += 1
            result, fault = self._attempt(version, case, purpose)
            if fault is None:
                return result
            if self._executor.stopped:
                raise fault
            crash = (version.id, str(fault))
            if baseline_ran or (attempt > 1 and crash in self._crashes):
                self._crashes.add(crash)
                return Result(0.0, str(fault), crashed=True)
            self._waste(version, case, purpose, result)
            if not isinstance(fault, Outage) or attempt == ATTEMPTS:
                self._disclose(case, fault)
                raise fault
            if isinstance(fault, Unexplained) and attempt == ATTEMPTS - 1:
                baseline_ran = version.id != self._run.baseline and self._baseline_runs(case)

    def _attempt(self, version: Version, case: Case, purpose: str) -> tuple[Result, Fault | None]:
        result, started = Result(None), time.monotonic()
        try:
            if self._evaluate:
                self.meter.begin_trial()
                result = self._evaluate(version, case)
            else:
                number, output, again = self._output(version, case, purpose)
                cost = (output.seconds, output.model_usd, output.tokens)
                result = Result(None, "", output.failure is not None, *cost, number, again)
                result.score, result.feedback = self.grade(case, output)
        except Fault as fault:
            result.feedback = str(fault)
            return result, fault
        self.durations.append(time.monotonic() - started)
        return result, None

    def _output(self, version: Version, case: Case, purpose: str) -> tuple[int, Output, bool]:
        outputs = self._store.outputs
        if self._run.plan.only_judges(case):
            self.judge.check_health()
        runs = [self._name, *(self.same_pair if purpose == VERDICT else ())]
        anywhere = purpose == SEARCH
        known = (case.setup, case.digest)
        kept = outputs.ungraded(None if anywhere else runs, purpose, version.id, known, self.grader)
        if kept and (not kept[2] or self._still_stands(version, case, kept[1])):
            return kept
        self.meter.begin_trial()
        try:
            output = self._executor.execute(version, case.input, case.task)
        except (BudgetExhausted, DayExhausted):
            self.meter.refund_trial()
            raise
        if version.id == self._run.baseline:
            self._check_room(case, output)
        return outputs.add(self._name, purpose, version.id, case.setup, output), output, False

    def _still_stands(self, version: Version, case: Case, kept: Output) -> bool:
        """Earlier releases kept an agent's output without the files that a judge reads."""
        if kept.replay and self._run.plan.only_judges(case) and "files" not in (kept.detail or {}):
            return False
        return Target.load(version.harness).can_reuse(version, case.input, kept)

    def _check_room(self, case: Case, output: Output) -> None:
        """A 0 that the baseline owes to the limit would pass for a candidate's gain.

        A candidate that needs more room than the baseline keeps its score.
        """
        cut = output.cut_off
        if cut and cut.remedy and graders.is_unfinished(self._run.plan.grader, case, output):
            raise Outage(
                f"the baseline's reply was cut off at {cut.limit:,} tokens, before its answer was"
                f" complete, so it has no score; {cut.remedy}"
            )

    def _baseline_runs(self, case: Case) -> bool:
        with self._store.db.lock:
            baseline = self._store.versions.get(self._run.baseline)
        result, fault = self._attempt(baseline, case, "control")
        self._waste(baseline, case, "control", result)
        return fault is None

    def _waste(self, version: Version, case: Case, purpose: str, result: Result) -> None:
        with self._store.db.lock:
            self._record(version, case, purpose, result)
            self.wasted += not result.regraded

    def _record(self, version: Version, case: Case, purpose: str, result: Result) -> int:
        key, trials = (version.id, purpose), self._store.trials
        with self._store.db.lock:
            if key not in self._series:
                self._series[key] = trials.start_series(
                    self._name, purpose, version.id, self.grader
                )
            self.used += not result.regraded
            return trials.add(self._series[key], case.digest, result)

    def _disclose(self, case: Case, fault: Fault) -> None:
        # The error may quote the case, and a person is about to read it.
        if isinstance(fault, graders.CaseFault) and case.lane != DEVELOPMENT:
            exposure.retire(self._store, [case.key], "an error showed it")

    def _run_grader(self, grader: CommandGrader, question: bytes) -> Exit:
        job = Job(self._run.grader_files, grader.command, question, grader.limits)
        return self._executor.sandboxed(self._run.plan.target.isolation, job, local=True)
