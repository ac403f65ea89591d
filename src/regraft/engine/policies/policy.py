"""`Policy`: which trials decide whether a candidate is promoted, and what they will cost."""

from abc import ABC, abstractmethod
from collections.abc import Sequence, Set
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import ClassVar, Generic, TypeVar

from regraft.cases.case import DEVELOPMENT, HELD_OUT, Case, Lane
from regraft.cases.split import in_lane
from regraft.engine import error_budget, proof
from regraft.engine.plan import Plan
from regraft.engine.proof import PilotEstimate
from regraft.engine.trials.pairing import Pairing
from regraft.engine.trials.runner import SEARCH, VERDICT
from regraft.errors import InputError
from regraft.gates import (
    schedule,
)
from regraft.gates.comparison import Comparison, Gate, Verdict
from regraft.gates.likely import Belief
from regraft.gates.policy import PolicySettings
from regraft.store import events
from regraft.store.store import Store

CANARY = "canary"  # the name of its gate, and the purpose of its trials

Rules = TypeVar("Rules", bound=PolicySettings)


class TooFewCases(InputError):
    """More cases would let the run start."""


@dataclass(frozen=True)
class VerdictInputs:
    """What is known about a candidate before its verdict."""

    pilot: PilotEstimate  # sizes the test
    belief: Belief  # affects the chance of a gain, and never a proof
    results: tuple[Path, Path] | None  # another runner's files, for the baseline and the candidate


class Policy(ABC, Generic[Rules]):
    """A policy's settings, applied to one set of cases. Build one with `policy_for`."""

    # Whether it judges another runner's result files in place of trials.
    needs_results: ClassVar[bool] = False
    # Whether a candidate made outside regraft is first tried on development cases.
    tries_first: ClassVar[bool] = True
    # Whether its evidence rests on cases that the candidate's maker has not seen.
    holds_out: ClassVar[bool] = True

    def __init__(self, rules: Rules, store: Store, plan: Plan, cases: Sequence[Case]) -> None:
        self.rules, self._store, self._plan, self._cases = rules, store, plan, cases

    @abstractmethod
    def judge(self, pairing: Pairing, inputs: VerdictInputs) -> Verdict:
        """Runs the trials that it needs, and applies its gates."""

    def canary(self, pairing: Pairing) -> Gate:
        """Checks that the candidate still runs and keeps its guards. It uses no held-out case."""
        runner, candidate = pairing.runner, pairing.candidate
        # A rollback can make a finalist promotable again after its run was trimmed.
        searched = runner.stored(candidate.id, SEARCH, trimmed=True)
        judged = runner.stored(candidate.id, VERDICT, trimmed=True)
        guards = [
            case
            for case in runner.run.cases
            if case.guard and case.lane != HELD_OUT
            if (known := judged[case.digest] or searched[case.digest])
            if all(trial.solved for trial in known)
        ]
        ran_well = [
            case
            for case in runner.run.cases
            if case.lane == DEVELOPMENT
            and not case.guard
            and searched[case.digest]
            and not any(trial.crashed for trial in searched[case.digest])
        ][: proof.CANARY_CASES]
        runner.progress.stage("Running a few last trials", len(guards) + len(ran_well))
        requests = [(candidate, case, 0) for case in (*guards, *ran_well)]
        trials = list(runner.trials(requests, pairing.purpose))
        lost = sum(not trial.solved for trial in trials[: len(guards)])
        crashes = sum(trial.crashed for trial in trials[len(guards) :])
        return Gate(
            name=CANARY,
            passed=not lost and 2 * crashes <= len(ran_well),
            reason=f"crashed on {crashes} of {len(ran_well)} development cases"
            + (f", and lost {lost} of {len(guards)} guards" if guards else ""),
        )

    def canary_trials(self) -> int:
        """Returns the most trials that `canary` takes."""
        return proof.CANARY_CASES + sum(c.guard and c.lane != HELD_OUT for c in self._cases)

    def trials_needed(self, pilot: PilotEstimate, room: float) -> int:
        """Returns the trials to keep for the verdict and the canary.

        A test whose size is not fixed takes no more than `room`.
        """
        return self._plan.contract.trials + self.canary_trials()

    def most_trials(self) -> int:
        """Returns the most that `trials_needed` could be. It is the same when a run resumes."""
        return self.trials_needed(PilotEstimate(), 0)

    def fewest_trials(self) -> int:
        """Returns the trials without which no candidate could pass or be recommended."""
        return self.trials_needed(PilotEstimate(), 0)

    def check_cases(self, spare: Set[str], *, needs_held_out: bool) -> None:
        """Raises TooFewCases if no verdict is possible. A search may use the `spare` cases."""
        if not spare:
            self._require(DEVELOPMENT)
        if needs_held_out or not self.can_recommend:
            self._require(HELD_OUT)

    @property
    def can_recommend(self) -> bool:
        """Whether a run can end in a `likely` version with nothing held out."""
        return False

    @property
    def is_strict(self) -> bool:
        """Whether it allows for no noise, and so judges every finalist in full."""
        return False

    @cached_property
    def held_out(self) -> int:
        """How many held-out cases a verdict can use."""
        return len(in_lane(self._cases, HELD_OUT))

    @cached_property
    def level(self) -> float | None:
        """The next test's significance level, or None for a policy that proves nothing."""
        return None

    def power(self, pilot: PilotEstimate, room: float, cases: int | None = None) -> float:
        """Returns the chance of a proof within `room` trials, on `cases` held-out cases or all."""
        return 0.0

    def smallest_gain(self, noise: float, room: float) -> float | None:
        """Returns the gain that it would prove four times in five, or None if there is none."""
        return None

    def _require(self, lane: Lane) -> None:
        if in_lane(self._cases, lane):
            return
        why = ""
        if lane == HELD_OUT and self._store.record.last(events.RUN_STARTED):
            why = "; a case that a search has used is never held out"
        raise TooFewCases(
            f"none of the {len(self._cases)} cases is in the {lane} lane{why};"
            " add cases, or give each its lane"
        )

    def _spend_error_budget(self, pairing: Pairing) -> None:
        """Charges a verdict that is no test, since it too reveals something of held-out cases."""
        store, run = self._store, pairing.runner.run
        if not store.record.last(events.TESTED, subject=run.id):
            keys = [case.key for case in in_lane(run.cases, HELD_OUT)]
            budget = error_budget.remaining(store, keys, schedule.DEFAULT_ERROR_BUDGET)
            error_budget.charge(store, run.id, keys, budget, None)

    def _compare_all(self, pairing: Pairing, repeats: int, title: str) -> Comparison:
        cases = pairing.fair(pairing.runner.run.cases)
        pairing.runner.progress.stage(title, 2 * repeats * len(cases))
        pairing.measure(cases, repeats)
        return pairing.comparison(cases, repeats)
