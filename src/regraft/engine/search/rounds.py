"""One search round: proposes edits of a base version, and spends trials to find the best arm.

A round has three phases:

1. `SearchRound.probe` runs the base, which finds failures and shows whether scores are noisy.
2. Edits are proposed, each on top of the leader so far. Edits that can merge come in batches and
   are measured together. A rewrite excludes every other, so it is compared with the leader at once,
   and the next is built on the winner.
3. The remaining trials go to `merge` or `duel`, to settle which arm leads, and then to `confirm`,
   which compares that arm with the base. Between them, `prune` drops long edits that add nothing.
   These are in `last_phase.py`.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

from regraft.engine.proof import PilotEstimate
from regraft.engine.search import briefing
from regraft.engine.search.bandit import BATCH, ArmEstimate, Bandit
from regraft.engine.search.last_phase import confirm, duel, merge, prune
from regraft.engine.search.proposer_pool import ProposerPool
from regraft.engine.search.round_budget import FEWEST_TRIALS, RoundBudget
from regraft.engine.search.scoreboard import FIRST_CASES, Arm, won_and_lost
from regraft.engine.search.verdict_reserve import VerdictReserve
from regraft.errors import BudgetExhausted
from regraft.gates import expense
from regraft.store import exposure
from regraft.store.versions import Version, short
from regraft.wording import counted

FEWEST_CASES, FEWEST_FAILURES, MOST_CASES = 3, 5, 400
FEWEST_TO_SEARCH = 8  # trials
BATCHES = 4  # of proposals in a round
FIRST_BATCH_SIZE = 4
ALTERNATIVE_EVERY = 4  # every fourth edit builds on an arm that solves what the leader fails
# The share of an edit's trials that is spent at the end of its own batch.
EARLY_SHARE = 0.3
# With fewer trials for each edit, or a larger share of edits that exclude others, merges teach too
# little, and the round climbs instead.
FEWEST_TO_MERGE, MOST_RIVALS = 16, 1 / 3
REWRITE = 0.5  # an edit that replaces this share of its files' text is a rewrite
# When to reconsider the held-out cases: a number of proposals, then three shares of all of them.
FIRST_PROPOSALS, FIRST_PART, MIDDLE, LAST_PART = 3, 0.2, 0.6, 0.8
# Without `max_candidates`, the budget sets the number of proposals. They also end after `PATIENCE`
# in a row that do not lead, or `MOST_REFUSED` in a row that cannot be tried.
TRIALS_A_PROPOSAL, FEWEST_PROPOSALS = 10, 2
PATIENCE, MOST_REFUSED = 15, 4


class SearchRound:
    """Proposes and compares edits of one base version. Call `probe`, and then `run`."""

    def __init__(
        self,
        bandit: Bandit,
        reserve: VerdictReserve,
        pool: ProposerPool,
        size: int,
        share: float,
        earlier: float,
    ) -> None:
        """Sets up a round of at most `size` proposals.

        `share` is its share of the trials that are left. `earlier` is its base's gain over the
        baseline, from earlier rounds.
        """
        self.bandit, self.board = bandit, bandit.board
        self._plan, self._progress = bandit.board.runner.run.plan, bandit.board.runner.progress
        self._reserve, self._pool = reserve, pool
        self._size, self._earlier_gain = size, earlier
        self._budget = RoundBudget(bandit.board, size, share)
        self._proposals_made = 0
        self._waiting: list[Arm] = []  # the current batch
        self.perfect = False  # whether the leading arm solves every case

    def pilot_estimate(self, discount: float = 0.6) -> PilotEstimate:
        """Returns the estimate that sizes the verdict's test.

        The best of many arms looks better than it is, so its gain is multiplied by `discount`.
        """
        if not self.board.spent:
            return PilotEstimate()
        leader = self.bandit.leader
        noise, interaction = self.bandit.variances(leader.arm if leader else self.board.base)
        gain = self._earlier_gain + (leader.gain - leader.error if leader else 0)
        return PilotEstimate(
            min(0.98, max(0.03, discount * gain + self._plan.allowed_loss)), noise, interaction
        )

    def probe(self, known: int) -> None:
        """Runs the base, twice on some cases to detect noise. `known` counts the archived edits."""
        board, base, budget = self.board, self.board.base, self._budget
        budget.edits += known
        if len(board.cases) < FEWEST_CASES and not self._reserve.sealed:
            self._take_held_out(
                "Too few cases are left to search with", FEWEST_CASES - len(board.cases)
            )
        self._progress.stage("Trying the baseline")
        board.runner.fit_scale(base.version, board.cases)
        board.run(base, 0)
        self._replan()
        if not self._reserve.sealed and not self._reserve.may_prove():
            self._take_held_out("No gain could be proven with these cases and trials")
        if self._size and budget.total < FEWEST_TO_SEARCH:
            raise BudgetExhausted("too little of the budget is left for a search")
        # A loss can be seen only on a case that the base was run on.
        strict = self._plan.keeps_solved or board.guards
        first = min(max(budget.total // 12, 8), budget.total // 3)
        first = max(1, min(FIRST_CASES, len(board.cases), first))
        again = max(1, min(first, budget.total // (8 if strict else 40)))
        board.run_all([(base, case) for case in (*range(1, first), *range(again))])
        self._replan()
        if strict and not board.noisy:
            board.run_some(base, budget.total // 6)
        guards = sorted(board.guards - base.trials.keys())
        room = max(0, budget.left - budget.total // 2)
        board.run_all([(base, case) for case in guards[:room]])
        self._report(base)
        if self._size and self._plan.search.max_candidates is None:
            # Only now is it known how many trials a limit in money or time comes to.
            self._size = max(FEWEST_PROPOSALS, min(self._size, budget.total // TRIALS_A_PROPOSAL))
            budget.edits = self._size + known

    def run(self, known: Sequence[Version]) -> None:
        """Proposes edits and settles the leader. `known` versions join as edits of the base."""
        for version in known:
            if not self.board.has(version.id):
                self._try(self.board.add_proposal(self.board.base, version))
        self._end_batch()
        self._propose()
        self._end_batch()
        if not self.board.edit_set.edits:
            return
        self._reconsider_held_out(over=True)
        self._progress.stage("Choosing the best")
        if self.bandit.climbing:
            duel(self.bandit, self._budget)
        elif not self.perfect:
            merge(self.bandit, self._budget, self._replan)
        if self._plan.goal == "score":
            prune(self.bandit, self._budget, self._replan)
        confirm(self.bandit, self._budget)

    def _propose(self) -> None:
        batch_size = min(FIRST_BATCH_SIZE, math.ceil(self._size / BATCHES))
        crashed = None
        while self._proposals_made < self._size and self._goes_on():
            parent = crashed.parent if crashed and crashed.parent else self._parent()
            self._recheck(parent)
            if arm := self._pool.next(self.board, parent, crashed):
                self._try(arm)
            self._proposals_made += 1
            # A candidate that crashes is sent back once, unless its parent crashes too.
            sent_back = arm and arm.always_crashes and not (crashed or parent.always_crashes)
            crashed = arm if sent_back else None
            # End the batch early if this proposal was refused, or may solve every case.
            enough = not arm or not (arm.failed or self.board.noisy)
            if self._waiting and (enough or len(self._waiting) >= batch_size):
                batch_size = math.ceil(self._size / BATCHES)
                self._end_batch()
            self._replan()
            early = self._proposals_made < max(FIRST_PROPOSALS, FIRST_PART * self._size)
            if self.bandit.climbing and not early:
                self._reconsider_held_out()

    def _goes_on(self) -> bool:
        """Returns whether another proposal is worth asking for."""
        if self._budget.spare < FEWEST_TRIALS or not self.board.runner.time.allows_proposal():
            return False
        if self._plan.search.max_candidates is None:
            idle = len(self.board.proposed) - max(self.bandit.leading.edits, default=-1) > PATIENCE
            if idle or self._pool.refused_in_a_row >= MOST_REFUSED:
                return False
        if self._plan.goal != "score" or self._has_failure():
            return True
        if self.perfect:
            self._reconsider_held_out()
        return not self.perfect and self._has_failure()

    def _try(self, arm: Arm) -> None:
        """Gives a new arm its first trials, and decides between merging and hill climbing."""
        bandit, edits, budget = self.bandit, self.board.edit_set.edits, self._budget
        rivals = sum(edit.rewritten >= REWRITE or bool(edit.clashes) for edit in edits)
        bandit.climbing = bool(self._size) and (
            rivals > MOST_RIVALS * len(edits)
            or budget.total < FEWEST_TO_MERGE * budget.edits
            or self._plan.goal != "score"
        )
        self._progress.stage("Comparing candidates")
        if bandit.climbing:
            self._end_batch()
            self._challenge(arm)
        else:
            each = max(FEWEST_TRIALS, min(BATCH, budget.total // (6 * budget.edits)))
            bandit.run_arm(arm, min(each, budget.left))
            self._waiting.append(arm)
        self._report(arm)

    def _challenge(self, arm: Arm) -> None:
        """Compares a new arm with the leader. The larger the budget, the clearer a win must be."""
        board, bandit, budget, each = self.board, self.bandit, self._budget, self._each()
        other = bandit.leading if self._plan.goal == "score" else board.base
        batch, clear = max(3, min(BATCH, each // 3)), min(2.5, 0.3 + each / 50)
        targeted = [at for at in arm.targeted if at not in arm.example_cases]
        board.run_all([(arm, at) for at in targeted[: min(max(2, each // 8), budget.left)]])
        bandit.duel(arm, other, batch, min(2 * each, budget.left), clear)
        # Its losses must be known before the next edit is built on it.
        confirming = budget.confirming if self._plan.keeps_solved and not board.noisy else 0
        bandit.update_leader(confirming, min(2 * (confirming or len(board.guards)), budget.left))

    def _end_batch(self) -> None:
        """Tries merges of the edits so far, and updates the leader for the next batch."""
        if not (arms := self._waiting):
            return
        self._waiting, budget = [], self._budget
        share = EARLY_SHARE if self._proposals_made < self._size else 0
        trials = int(share * len(arms) * budget.total / budget.edits)
        trials -= sum(arm.trial_count for arm in arms)
        self.bandit.explore(min(trials, budget.left - budget.confirming))
        confirming = min(budget.confirming, BATCH)
        self.bandit.update_leader(confirming, min(2 * confirming, budget.left))
        self._replan()

    def _parent(self) -> Arm:
        """Returns the arm that the next edit should build on."""
        bandit, turn = self.bandit, self._pool.count
        if bandit.leader and bandit.leader.lost and self._fixes_something(bandit.leader):
            # The leader fixes some cases but loses others, which its feedback shows. So every other
            # proposal is asked to repair it.
            return bandit.leader.arm if turn % 2 else bandit.leading
        if bandit.leader and not bandit.climbing and (turn + 1) % ALTERNATIVE_EVERY == 0:
            other = bandit.alternative(bandit.leading)
            return other if other and other.failed else bandit.leading
        return bandit.leading

    def _fixes_something(self, estimate: ArmEstimate) -> bool:
        return estimate.meets_goal or any(m > 0 for m in estimate.arm.differences(self.board.base))

    def _recheck(self, parent: Arm) -> None:
        """Looks for the parent's failures among the cases already shown.

        It does so once few new cases may be shown, and few of its known failures have been.
        """
        board, few = self.board, briefing.MOST_NEW_LATER
        if briefing.room(board) >= few or len(parent.failed & board.exposed) >= few:
            return
        untried = board.exposed - parent.trials.keys() - parent.example_cases
        fails = {at: at in e.failed for e in board.arms for at in untried & e.trials.keys()}
        likeliest = sorted(untried, key=lambda at: (not fails.get(at), at))
        wanted = min(self._each() // 5, self._budget.left)
        board.run_all([(parent, at) for at in likeliest[:wanted]])

    def _has_failure(self) -> bool:
        """Runs the leading arm until it fails a case, since a proposer needs something to fix."""
        board, arm = self.board, self.bandit.leading
        while not arm.failed:
            repeats = 2 if board.noisy else 1
            if board.covered(arm) and arm.trial_count >= repeats * len(arm.trials):
                self.perfect = True
                return False
            batch = min(BATCH, self._each() // 2, self._budget.spare)
            untried = [at for at in range(len(board.cases)) if at not in arm.trials]
            wanted = [(arm, at) for at in untried if at not in arm.example_cases][:batch]
            if not (board.run_all(wanted) or board.run_some(arm, batch)):
                return False
        return True

    def _reconsider_held_out(self, *, over: bool = False) -> None:
        """Gives the search the held-out cases that no proof is going to need."""
        bandit, reserve = self.bandit, self._reserve
        if reserve.sealed or (self.perfect and self._solves_the_spare_cases()):
            return
        done = 1 if over or self.perfect else self._proposals_made / (self._size or 1)
        goes_on = self._proposals_made >= FIRST_PROPOSALS and done < LAST_PART
        self._measure_the_lead()
        # Once the proposals are over, more cases would add little, so an even chance will do.
        pilot = self.pilot_estimate(discount=1) if bandit.ahead else None
        if pilot and reserve.may_prove(pilot, even_odds=not goes_on):
            if goes_on or (not over and self._has_more_to_find()):
                self._take_held_out("A proof would need fewer cases", reserve.surplus(pilot))
        elif reserve.is_ample and goes_on and done < MIDDLE:  # a large gain may yet come
            self._take_held_out("Only a large gain could be proven", reserve.surplus(None))
        elif self.perfect or bandit.ahead or (not reserve.is_ample and self._needs_cases(done)):
            self._take_held_out("No proof seems within reach")

    def _solves_the_spare_cases(self) -> bool:
        """Returns whether a caller's baseline leaves nothing to learn from the held-out cases.

        They then stay sealed for another call, since a score of 1 may not be the best after all.
        """
        runner, run = self.board.runner, self.board.runner.run
        # A resumed search that has opened cases must open them again, whatever new trials show.
        if self._pool.count or exposure.opened(runner.store, run.id):
            return False
        spare = [case for case in run.cases if case.key in run.spare]
        caller, most = runner.executor.caller, int(min(len(spare), runner.room()))
        return bool(caller and caller.baseline_solves(spare[:most]))

    def _measure_the_lead(self) -> None:
        """Runs a few more trials if they might show a provable gain, before cases are given up."""
        board, ahead = self.board, self.bandit.ahead
        if not ahead or self._reserve.may_prove(now := self.pilot_estimate(discount=1)):
            return
        hoped = replace(now, effect=min(1.0, now.effect + 2 * ahead.error))
        compared = len(ahead.arm.differences(board.base))
        if compared < min(FIRST_CASES, len(board.cases)) / 2 and self._reserve.may_prove(hoped):
            board.run_pair(ahead.arm, board.base, min(FIRST_CASES, self._budget.spare // 8))
            self.bandit.update_leader()

    def _has_more_to_find(self) -> bool:
        """Returns whether a leader that solves every case may still fail on new ones.

        One that needed several edits may only have exhausted the cases at hand.
        """
        several = len(self.bandit.leading.edits) >= FIRST_PROPOSALS
        return self.perfect and several and self._proposals_made < LAST_PART * self._size

    def _needs_cases(self, done: float) -> bool:
        """Returns whether more development cases would help.

        They do if edits change scores, or if the base has few failures that edits could fix.
        """
        base = self.board.base
        moved = any(any(arm.differences(base)) for arm in self.board.proposed)
        return moved or (done >= MIDDLE and len(base.failed) < FEWEST_FAILURES)

    def _take_held_out(self, why: str, most: int | None = None) -> None:
        if most == 0:
            return
        self.board.extend(self._reserve.open(why, most)[: MOST_CASES - len(self.board.cases)])
        self.perfect = False
        self._replan()

    def _report(self, arm: Arm) -> None:
        """Reports an arm's first results to the user."""
        board, goal, name = self.board, self._plan.goal, short(arm.version.id)
        if arm.version.id == board.runner.run.baseline:
            name = "The baseline"
        cases = counted(len(arm.trials), "case")
        text = f"{name} scores {board.describe(arm)} on its first {cases}"
        if arm.always_crashes:
            text += ", crashing on each"
        elif arm.parent and (changes := arm.differences(arm.parent)):
            won, lost = won_and_lost(changes)
            text += f"; it won {won} and lost {lost} against the version that it was built on"
            if goal != "score":
                before, after = expense.means(board.amounts(arm))
                text += f", and goes from {expense.describe_change(goal, before, after)}"
            if self.bandit.leading is arm:
                text += ". It leads for now"
        if arm.trial_count:
            self._progress.scored(f"{text}.")

    def _each(self) -> int:
        return self._budget.each(self._size - self._proposals_made)

    def _replan(self) -> None:
        leader = self.bandit.leader
        costliest = [self.board.base.version.id, *([leader.arm.version.id] if leader else [])]
        self._budget.replan(self._reserve.search_trials(self.pilot_estimate(), costliest))
