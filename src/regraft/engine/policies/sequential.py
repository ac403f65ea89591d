"""The `proven` policy, whose test runs only as many held-out cases as it needs."""

import math
from collections.abc import Set
from functools import cached_property

from regraft.cases.case import HELD_OUT, Case
from regraft.cases.split import in_lane, one_of_each_group
from regraft.engine import error_budget, proof
from regraft.engine.policies.policy import Policy, TooFewCases, VerdictInputs
from regraft.engine.proof import PilotEstimate
from regraft.engine.trials.pairing import Pairing
from regraft.gates import (
    betting,
)
from regraft.gates.comparison import Verdict
from regraft.gates.proven import Proven


class ProvenPolicy(Policy[Proven]):
    """A sequential paired test on held-out cases."""

    def judge(self, pairing: Pairing, inputs: VerdictInputs) -> Verdict:
        return proof.prove(pairing, self.rules, inputs.pilot, inputs.belief)

    def trials_needed(self, pilot: PilotEstimate, room: float) -> int:
        if self._plan.target.needs_caller and not self.held_out:  # so no canary will run
            return self._trials_aside(pilot) - proof.CANARY_CASES
        planned = proof.design(self.rules, self.held_out, self.level, pilot, room)
        test = 2 * planned.cases * planned.repeats
        if self.rules.keep_solved and not pilot.noise:
            test = int(max(test, min(room, 2 * len(self._cases))))
        return test + self._trials_aside(pilot)

    def most_trials(self) -> int:
        """Allows for the smallest gain under the most noise, and for a scan of every case."""
        rules, held_out = self.rules, len(in_lane(self._cases, HELD_OUT))
        hardest = proof.design(rules, held_out, rules.error_budget / 2, proof.HARDEST, math.inf)
        scan = len(self._cases) * (rules.repeats or 1)
        if any(case.slice for case in self._cases):
            scan = max(scan, held_out * proof.HARDEST.repeats(rules))
        longest = 2 * max(hardest.cases * hardest.repeats, scan)
        return longest + self._trials_aside(proof.HARDEST) + proof.CONFIRMING

    def fewest_trials(self) -> int:
        return self._trials_aside(PilotEstimate())

    def check_cases(self, spare: Set[str], *, needs_held_out: bool) -> None:
        super().check_cases(spare, needs_held_out=needs_held_out)
        if self.rules.only_untested and not self._testable:
            raise TooFewCases(
                "every held-out case has been tested; add cases, or unset only_untested"
            )

    @property
    def can_recommend(self) -> bool:
        return not self.rules.only_untested

    @cached_property
    def held_out(self) -> int:
        return len(one_of_each_group(self._testable))

    @cached_property
    def level(self) -> float:
        keys = [case.key for case in self._testable]
        return error_budget.remaining(self._store, keys, self.rules.error_budget).level

    def power(self, pilot: PilotEstimate, room: float, cases: int | None = None) -> float:
        return proof.power(self.rules, cases or self.held_out, self.level, pilot, room)

    def smallest_gain(self, noise: float, room: float) -> float | None:
        if not self.level:
            return None
        planned = proof.design(
            self.rules, self.held_out, self.level, PilotEstimate(0.01, noise), room
        )
        return betting.smallest_gain(planned.cases, noise / planned.repeats, self.level)

    @cached_property
    def _testable(self) -> list[Case]:
        return proof.held_out(self._store, self.rules, self._cases)

    @cached_property
    def _checks(self) -> list[Case]:
        return proof.checks(self._cases)

    def _trials_aside(self, pilot: PilotEstimate) -> int:
        aside = proof.trials_aside(self.rules, self._checks, pilot.repeats(self.rules))
        return self._plan.contract.trials + aside
