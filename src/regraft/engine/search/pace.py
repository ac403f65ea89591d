"""How a run's cases and trials are shared between the search and the verdict."""

import math
from typing import Any

from regraft.cases.case import DEVELOPMENT, Case
from regraft.cases.split import draw
from regraft.engine.policies import Policy, policy_for
from regraft.engine.proof import Prospect
from regraft.engine.trials.runner import TrialRunner
from regraft.store import events, exposure
from regraft.store.steps import Steps
from regraft.wording import counted

# The most of a run that a test of open size may claim while the search goes on.
VERDICT_SHARE = 0.4
# The same, where the cases that it would run on could be searched with instead.
SPARE_SHARE = 0.3
# Held-out cases that would prove this gain under usual noise stay sealed, whatever is found.
EVERYDAY = Prospect(effect=0.12, quirks=0.1)
JUDGE_CHECKS = 28  # grades, which take money and time but no trial
WITHIN_REACH, SAFE = 0.8, 0.95
FEWEST_KEPT, FEWEST_OPENED = 32, 8


def is_settled(policy: Policy[Any], trials: float) -> bool:
    """Whether a run with so many trials goes for a proof from the start."""
    return policy.power(EVERYDAY, VERDICT_SHARE * trials) >= WITHIN_REACH


def is_hopeless(policy: Policy[Any], trials: float) -> bool:
    return not policy.power(Prospect(effect=1, noise=0), SPARE_SHARE * trials)


class Pace:
    def __init__(self, runner: TrialRunner, steps: Steps) -> None:
        self._runner, self._steps = runner, steps
        self._policy = policy_for(runner.store, runner.run.plan, runner.run.cases)
        self._whole, self.is_ample = (
            math.inf,
            self._policy.held_out >= FEWEST_KEPT + 2 * FEWEST_OPENED,
        )
        self.sealed = not runner.run.spare  # for good

    def allowance(self, prospect: Prospect, versions: list[str]) -> float:
        """It depends on what has been spent, so a resumed search must read it from the record."""
        paced = self._steps.next(events.PACED, lambda: self._left(prospect, versions))
        self._whole = paced.get("whole") or math.inf
        self.sealed = self.sealed or is_settled(self._policy, self._whole)
        return math.inf if paced["trials"] is None else paced["trials"]

    def may_prove(self, prospect: Prospect | None = None, *, evens: bool = False) -> bool:
        """With no prospect, whether any gain at all could be proven."""
        if prospect is None:
            return not is_hopeless(self._policy, self._whole)
        return self._policy.power(prospect, SPARE_SHARE * self._whole) >= (
            0.5 if evens else WITHIN_REACH
        )

    def surplus(self, prospect: Prospect | None) -> int:
        """How many held-out cases a proof of this gain, or else of a large one, could spare."""
        policy, room = self._policy, SPARE_SHARE * self._whole
        if any(case.slice for case in self._runner.run.cases):  # each needs all of its own
            return 0
        fewer = range(FEWEST_KEPT, policy.held_out - FEWEST_OPENED + 1, 4)
        kept = next(
            (n for n in fewer if not prospect or policy.power(prospect, room, n) >= SAFE),
            policy.held_out,
        )
        return policy.held_out - kept

    def open(self, why: str, most: int | None = None) -> list[Case]:
        """Takes spare cases into the development lane for good, and gives them.

        Which ones is drawn by lot, so those that stay are as fair a sample as all were.
        """
        runner, run = self._runner, self._runner.run
        spare = [case for case in run.cases if case.key in run.spare]
        spare.sort(key=lambda case: draw(case, f"search {run.plan.seed}"))
        chosen = set(list(dict.fromkeys(case.group or case.key for case in spare))[:most])
        opened = [case for case in spare if (case.group or case.key) in chosen]
        keys = {case.key for case in opened}
        with runner.store.transaction():
            self._steps.next(events.CASES_OPENED, lambda: {"keys": sorted(keys)})
            exposure.retire(runner.store, keys, run.id)
        runner.take_in(keys)
        self._policy, self.sealed = (
            policy_for(runner.store, runner.run.plan, runner.run.cases),
            not runner.run.spare,
        )
        taken = counted(len(keys), "held-out case")
        runner.progress.warn(f"{why}, so the search takes in {taken} for good.")
        return [case.moved_to(DEVELOPMENT) for case in opened]

    def _left(self, prospect: Prospect, versions: list[str]) -> events.Paced:
        runner = self._runner
        room = runner.room(versions)
        if room == math.inf:
            return {"trials": None}
        whole = int(room + runner.used)
        share = (VERDICT_SHARE if self.sealed else SPARE_SHARE) * whole
        kept = self._policy.trials_needed(prospect, share)
        by_trials = runner.account.left().get("trials", runner.most_trials - runner.used)
        if runner.run.is_judged and room < by_trials:
            kept += JUDGE_CHECKS
        return {"trials": max(0, int(room - kept)), "whole": whole}
