"""The policies that repeat a single task: `remeasure` and `replay`."""

from collections.abc import Callable, Set

from regraft.cases.case import DEVELOPMENT
from regraft.engine.plan import LeadGrader
from regraft.engine.policies.policy import CANARY, Policy, VerdictInputs
from regraft.engine.problem import PROBLEM, score_of, scores_of
from regraft.engine.proof import PilotEstimate
from regraft.engine.trials import replay_feedback
from regraft.engine.trials.pairing import Pairing
from regraft.engine.trials.runner import SEARCH, VERDICT
from regraft.errors import InputError
from regraft.gates import (
    remeasure,
    reproduction,
    untested,
)
from regraft.gates.comparison import Gate, Verdict
from regraft.gates.remeasure import Remeasure
from regraft.gates.reproduction import Reproduction
from regraft.store.versions import Version
from regraft.trial import Trial
from regraft.wording import gist


class RemeasurePolicy(Policy[Remeasure]):
    """Fresh trials of both versions on one problem. They reveal nothing, so no budget is spent."""

    tries_first = holds_out = False

    def judge(self, pairing: Pairing, inputs: VerdictInputs) -> Verdict:
        runner, sides = pairing.runner, (pairing.baseline, pairing.candidate)
        done = sum(len(runner.finished(side.id, VERDICT)[PROBLEM.digest]) for side in sides)
        room = runner.room([side.id for side in sides]) + done - self.canary_trials()
        searched = (runner.finished(side.id, SEARCH)[PROBLEM.digest] for side in sides)
        noisy = not all(remeasure.is_steady(scores_of(runner.raw, own)) for own in searched)
        pairs: list[tuple[float | None, float | None]] = []
        runner.progress.stage("Measuring the best candidate and the baseline again")
        for look in remeasure.looks(int(min(self.rules.max_repeats, room / 2))):
            for repeat in range(len(pairs), look):
                # One at a time, and each first in turn, so that drift favours neither.
                order = sides[:: -1 if repeat % 2 else 1]
                ran = {one.id: runner.trial(one, PROBLEM, VERDICT, repeat) for one in order}
                before, after = (score_of(runner.raw, ran[side.id]) for side in sides)
                pairs.append((before, after))
                if after is None:
                    break
            verdict = remeasure.judge(self.rules, pairs, runner.raw.scale.sign, seen_noise=noisy)
            if remeasure.is_settled(verdict):
                break
        return verdict

    def canary(self, pairing: Pairing) -> Gate:
        trial = pairing.runner.trial(pairing.candidate, PROBLEM, pairing.purpose)
        reason = "it got no score in a last trial" if trial.crashed else "it still gets a score"
        return Gate(name=CANARY, passed=not trial.crashed, reason=reason)

    def canary_trials(self) -> int:
        return 1

    def trials_needed(self, pilot: PilotEstimate, room: float) -> int:
        return 2 * self.rules.max_repeats + self.canary_trials()

    def fewest_trials(self) -> int:
        return 2 * remeasure.FEWEST_PAIRS + self.canary_trials()

    def check_cases(self, spare: Set[str], *, needs_held_out: bool) -> None:
        if [case.key for case in self._cases] != [PROBLEM.key]:
            raise InputError(
                "the remeasure policy is for one problem with no cases; choose another"
            )


class ReplayPolicy(Policy[Reproduction]):
    """One mistake, which the baseline must make again and the candidate must not.

    With no case there is nothing to replay, and the candidate passes as `untested`.
    """

    tries_first = holds_out = False

    def judge(self, pairing: Pairing, inputs: VerdictInputs) -> Verdict:
        if not self._cases:
            return Verdict(gates=(), evidence=untested.LABEL)
        runner, (case,) = pairing.runner, self._cases

        check = case.task and case.task.trace_check

        def ending(trial: Trial) -> str:
            note = runner.store.trials.texts(trial.id)[1]
            return replay_feedback.check_ending(note) or gist(note)

        def errs(trial: Trial) -> bool:
            is_other = trial.crashed or (check and check.misses_mistake(ending(trial)))
            return not (trial.solved or is_other)

        def replayed(version: Version, most: int, expected: Callable[[Trial], bool]) -> list[Trial]:
            trials: list[Trial] = []
            while len(trials) < most and all(map(expected, trials)):
                trials.append(runner.trial(version, case, VERDICT, len(trials)))
            return trials

        runner.progress.stage("Replaying it without the change", self.rules.failures)
        before, after = replayed(pairing.baseline, self.rules.failures, errs), []
        if (mistakes := sum(map(errs, before))) == len(before):
            runner.progress.stage("Replaying it with the change", self.rules.passes)
            after = replayed(
                pairing.candidate, self.rules.passes, lambda t: t.solved and not t.crashed
            )
        last = ending((after or before)[-1])
        return reproduction.judge(before, mistakes, after, last, is_miss=self._is_miss)

    @property
    def _is_miss(self) -> bool:
        """Whether the mistake is a review's, which has its own check."""
        return isinstance(self._plan.grader, LeadGrader)

    def canary(self, pairing: Pairing) -> Gate:
        return Gate(name=CANARY, passed=True, reason="its verdict has already run all that it has")

    def canary_trials(self) -> int:
        return 0

    def trials_needed(self, pilot: PilotEstimate, room: float) -> int:
        return (self.rules.failures + self.rules.passes) * len(self._cases)

    def check_cases(self, spare: Set[str], *, needs_held_out: bool) -> None:
        fits = all((self._is_miss or c.is_checked) and c.lane == DEVELOPMENT for c in self._cases)
        if self._cases[1:] or not fits:
            raise InputError(
                "the replay policy is for one task of an agent, with a check, in the development"
                " lane; choose another"
            )
