"""Decides which arms get trials, and which one leads.

The posterior over the edits' effects comes from `effects.py`. It is used in one of two ways:

- Merging, for small edits that combine. This is Thompson sampling over combinations: draw the
  effects from the posterior, and run the merge that is best under that draw.
- Hill climbing, for rewrites that exclude each other. Each new arm is run against the leader until
  one is clearly ahead. At the end, the leader is run against the rivals with the highest value of
  information.
"""

import math
from collections.abc import Sequence, Set
from dataclasses import dataclass, replace

import numpy as np

from regraft.engine.edits import edit_set
from regraft.engine.edits.edit_set import Values
from regraft.engine.search import effects
from regraft.engine.search.effects import (
    CLIMBING,
    MERGING,
    SAVING,
    Effects,
    Floats,
    Likelihood,
    one_thread,
)
from regraft.engine.search.scoreboard import Arm, Scoreboard
from regraft.gates import expense
from regraft.gates.likely import Belief
from regraft.gates.statistics import NORMAL, lift

BATCH = 16
# Thompson sampling widens the posterior by this factor, so that an edit whose first trials were
# unlucky is still tried.
EXPLORATION = 1.3
# An edit joins the best merge if its effect is above this share of the largest effect, which keeps
# useless lines out. That margin is kept between these two numbers of standard errors.
WORTH_KEEPING, LEAST_MARGIN, MOST_MARGIN = 0.2, 0.5, 1.5
# The usual difference between an arm's gain and the sum of its edits' effects. An arm that falls
# short by more than `SURPRISE` standard errors is ranked by its own trials alone.
RESIDUAL_SD, SURPRISE = 0.04, 2.5
# An effect known this closely, or this far from zero in standard errors, needs no more trials.
KNOWN_WITHIN, CLEAR = 0.01, 4.0
# A challenger is dropped once it is behind by this share of the lead that it needs to win, since
# the next one may be as good.
LOSING_SHARE = 0.6
NEGLIGIBLE = 0.0005  # a value of information that is not worth a trial
MOST_CONTENDERS = 6
# To lead a search for savings, a version must be this likely to be good enough.
GOOD_ENOUGH = 0.7


@dataclass(frozen=True)
class ArmEstimate:
    """An arm's estimated gain over the base. For the best of many arms, it is biased upwards."""

    arm: Arm
    gain: float
    error: float  # the gain's standard error
    meets_goal: bool
    lost: tuple[int, ...] = ()  # the cases that it must keep solving, and does not


class Bandit:
    """Allocates trials among the arms of one search round, and tracks the leader."""

    def __init__(self, board: Scoreboard, seed: Sequence[int], barred: Set[str]) -> None:
        self.board, self._plan = board, board.runner.run.plan
        self._barred = barred  # versions that may not lead
        self._rng = np.random.default_rng(seed)
        self.climbing = False  # whether it is hill climbing, rather than merging
        self._likelihood = Likelihood()
        self._effects: Effects | None = None
        self._fitted_at = (0, 0, 0, False)
        self._design: Floats = np.zeros((0, 0))  # the design matrix: each arm's edits and pairs
        self._banned: dict[int, int] = {}  # maps an edit to a case that it loses on its own
        self._losses_checked: set[Arm] = set()
        self.leader: ArmEstimate | None = None
        self.winner: Arm | None = None  # of a direct comparison, which counts before the model

    @property
    def ahead(self) -> ArmEstimate | None:
        """The leader, if it meets the goal and loses no case that must be kept."""
        leader = self.leader
        return leader if leader and leader.meets_goal and not leader.lost else None

    @property
    def leading(self) -> Arm:
        """The leader's arm if it is `ahead`, or else the base."""
        return self.ahead.arm if self.ahead else self.board.base

    @property
    def effects(self) -> Effects:
        """The posterior of the effects. It is fitted again after any new trial, arm or edit."""
        board = self.board
        state = (board.spent, len(board.arms), len(board.edit_set.edits), self.climbing)
        if self._effects is None or state != self._fitted_at:
            prior = CLIMBING if self.climbing else MERGING
            if self._plan.goal != "score":
                prior = SAVING
            with one_thread():
                self._likelihood.update(board.tally(), noisy=board.noisy)
                covariates, pairs = board.covariates(), self._effects.pairs if self._effects else []
                self._effects = effects.fit(covariates, self._likelihood, prior, pairs)
            self._fitted_at = state
            self._design = effects.features(covariates.has, self._effects.pairs)
        return self._effects

    def variances(self, arm: Arm) -> tuple[float, float]:
        """Returns two variances of the arm's difference from the base on one case.

        The first is noise, which repeats average away. The second is interaction, which they do
        not.
        """
        _ = self.effects  # brings the variances up to date
        variances = self._likelihood.variances
        noise = min(0.5, 2 * variances.noise) if self.board.noisy else 0.0
        return noise, variances.interaction(len(arm.edits))

    def belief(self, arm: Arm) -> Belief:
        """Returns the posterior of the arm's gain on new cases, from its unseen cases alone."""
        board, trials = self.board, Likelihood()
        unseen = board.unseen(arm)
        # The cases of one group are not independent, so each group counts as one case.
        if not (cases := len({board.cases[at].group or at for at in unseen})):
            return Belief()
        with one_thread():
            trials.update(board.unseen_tally(), noisy=board.noisy)
            trials.precision *= cases / len(unseen)
            trials.weighted *= cases / len(unseen)
            found = effects.belief(board.covariates(), trials, self.effects.pairs, arm.row)
        # On a handful of cases that error is itself mostly noise, so it may put the gain's size in
        # doubt, but not its sign.
        least = min(self._sampling_error(arm, unseen, cases, found.mean), abs(found.mean) / 2)
        return replace(found, cases=cases, spread=max(found.spread, least))

    def _sampling_error(self, arm: Arm, unseen: Set[int], cases: int, gain: float) -> float:
        """Returns the error in a gain that comes from which cases were drawn.

        The model pools that variance over all arms, so many that are alike make it too small.
        """
        pairs = [pair for at, pair in self.board.pairs(arm).items() if at in unseen]
        if len(pairs) < 2 or not (seen := lift(pairs)):
            return 0.0
        variance = float(np.var([pair.difference for pair in pairs], ddof=1))
        if self.board.noisy:
            shares = [1 / len(pair.baseline) + 1 / len(pair.candidate) for pair in pairs]
            variance -= self._likelihood.variances.noise * float(np.mean(shares))
        # A prior that shrinks the mean by some factor shrinks its variance by the same.
        return math.sqrt(max(0.0, variance) / cases * min(1.0, max(0.0, gain / seen)))

    def difference(self, one: Arm, other: Arm) -> tuple[float, float]:
        """Returns the first arm's estimated gain over the other, and its standard error."""
        fitted = self.effects
        contrast = self._design[one.row] - self._design[other.row]
        variance = max(contrast @ fitted.covariance @ contrast, 1e-12)
        return float(contrast @ fitted.mean), math.sqrt(variance)

    def duel(self, one: Arm, other: Arm, batch: int, trials: int, clear: float) -> None:
        """Runs both arms until the first is clearly ahead or behind, or `trials` are spent.

        It is ahead at `clear` standard errors. If the goal is a saving, the lead is measured from
        the largest loss of score that is allowed.
        """
        board = self.board
        stop = board.spent + trials
        while board.run_pair(one, other, min(batch, stop - board.spent)) and not one.always_crashes:
            gain, error = self.difference(one, other)
            lead = (gain + self._plan.allowed_loss) / error
            # An optimistic prior can give a lead to an arm that has won no case. That is no reason
            # to stop.
            won = self._plan.goal != "score" or any(change > 0 for change in one.differences(other))
            if lead <= -LOSING_SHARE * clear or (lead >= clear and won):
                break

    def rival(self, leader: Arm, done: Set[Arm]) -> Arm | None:
        """Returns the arm that is most worth comparing with the leader, or None if none is."""
        board, fitted = self.board, self.effects
        contrast = self._design - self._design[leader.row]
        errors = np.sqrt(np.maximum(((contrast @ fitted.covariance) * contrast).sum(axis=1), 1e-12))
        information_values = [
            # The value of information: the expected gain from learning which arm is better.
            error * (NORMAL.pdf(z := -abs(gain) / error) + z * NORMAL.cdf(z))
            for gain, error in zip((contrast @ fitted.mean).tolist(), errors.tolist(), strict=True)
        ]
        others = [e for e in board.arms if e is not leader and e.trial_count and e not in done]
        best = max(others, key=lambda arm: information_values[arm.row], default=None)
        return best if best and information_values[best.row] > NEGLIGIBLE else None

    def explore(self, trials: int) -> bool:
        """Spends about `trials` on Thompson sampling. Returns False if none was worth running."""
        fitted = self.effects
        if trials < 1 or np.all(
            (fitted.error < KNOWN_WITHIN) | (np.abs(fitted.mean) > CLEAR * fitted.error)
        ):
            return False
        # On a small budget, many combinations teach more than many trials of each.
        batch = max(1, min(BATCH, len(self.board.cases), trials // 4))
        noise = self._rng.standard_normal((trials // batch, len(fitted.mean)))
        with one_thread():
            draws = fitted.mean + EXPLORATION * noise @ np.linalg.cholesky(fitted.covariance).T
        with self.board.runner.store.transaction():
            arms = [self._merge(Values(draw, fitted.pairs)) for draw in draws.tolist()]
        return sum(self.board.run_some(arm, batch) for arm in arms) > 0

    def update_leader(self, confirming: int = 0, trials: int = 0) -> None:
        """Sets `leader` to the best arm that has had enough trials.

        First it spends up to about `trials` on confirming the top arms, with `confirming` trials
        each.
        """
        board = self.board
        stop = board.spent + trials
        confirmed: set[Arm] = set()
        for _ in range(MOST_CONTENDERS if trials else 0):
            self.best_merge()
            best = next((estimate.arm for estimate in self.ranking()), None)
            if best is None or best in confirmed or board.spent >= stop:
                break
            confirmed.add(best)
            # When merging under noise, the best arm may be first by luck, so the trials that put it
            # there do not count.
            had = best.trial_count if self.climbing or not board.noisy else 0
            self.run_arm(best, min(confirming - had, stop - board.spent))
            self._check_losses(best, stop)
        ranked = [estimate for estimate in self.ranking() if estimate.arm.trial_count]
        most = max((estimate.arm.trial_count for estimate in ranked), default=0)
        enough = min(max(confirming, 1 if self.climbing else BATCH), BATCH, most)
        self.leader = next(
            (s for s in ranked if s.arm.trial_count >= enough or board.covered(s.arm)), None
        )

    def best_merge(self) -> Arm:
        """Returns the merge with the highest posterior mean, leaving out doubtful edits."""
        fitted = self.effects
        return self._merge(Values((fitted.mean - self._margins()).tolist(), fitted.pairs))

    def run_arm(self, arm: Arm, trials: int) -> None:
        """Runs the arm on up to `trials` cases. Guards and cases that edits lost come first."""
        board = self.board
        first = sorted(
            {*board.guards, *self._banned.values()} - arm.trials.keys() - arm.example_cases
        )
        board.run_all([(arm, case) for case in first[: max(0, trials)]])
        board.run_some(arm, max(0, trials - len(first)))

    def without(self, arm: Arm, edit: int) -> Arm | None:
        """Returns the arm less this edit and those that need it, or None if no edit is left."""
        board = self.board
        edits = frozenset(e for e in arm.edits if edit not in board.edit_set.edits[e].needs)
        return board.arm_for(edits) if edits and board.within_bounds(edits) else None

    def alternative(self, leader: Arm) -> Arm | None:
        """Returns the best arm that solves a case which the leader fails, or None."""
        failed = {case for case, trials in leader.trials.items() if not trials[-1].solved}
        for estimate in self.ranking():
            trials = estimate.arm.trials
            if any(trials[case][-1].solved for case in failed & trials.keys()):
                return estimate.arm
        return None

    def _merge(self, values: Values) -> Arm:
        """Returns the arm for the best allowed combination of edits under these values."""
        board = self.board
        edits = edit_set.best(board.edit_set, values, self._banned)
        while len(edits) > 1 and not board.within_bounds(edits):
            worst = min(edits, key=values.alone.__getitem__)
            edits = frozenset(e for e in edits if worst not in board.edit_set.edits[e].needs)
        return board.arm_for(edits)

    @one_thread()
    def ranking(self) -> list[ArmEstimate]:
        """Returns an estimate for every arm but the base, best first.

        Arms that meet the goal come first, and among them those that lose no case.
        """
        board = self.board
        if not board.arms[1:]:  # as when the budget ends during the base's own trials
            return []
        fitted, design = self.effects, self._design
        # An arm's gain is the regression's prediction plus its own shrunken residual.
        shrinkage = 1 - 1 / (1 + fitted.information * RESIDUAL_SD**2)
        if self.climbing:
            shrinkage[[arm.row for arm in board.proposed]] = 0
        shrinkage[fitted.residual * np.sqrt(fitted.information) < -SURPRISE] = 1
        gains = design @ fitted.mean + shrinkage * fitted.residual
        errors = np.sqrt(np.maximum(((design @ fitted.covariance) * design).sum(axis=1), 1e-12))
        cautious = gains - design @ self._margins()
        keyed = []
        for arm in board.arms[1:]:
            if arm.version.id in self._barred:
                continue
            gain, error, merit = gains[arm.row], errors[arm.row], cautious[arm.row]
            if self._is_exact(arm):
                pairs = list(board.pairs(arm).values())
                gain = merit = lift(pairs) if pairs else 0.0
            meets = gain > 0 and not arm.always_crashes
            if self._plan.goal != "score":
                merit = expense.saved(board.amounts(arm))
                good = NORMAL.cdf((gain + self._plan.allowed_loss) / error) >= GOOD_ENOUGH
                meets = good and merit >= expense.SMALLEST_SAVING and not arm.always_crashes
            lost = self._lost(arm)
            key = (meets and not lost, meets, arm is self.winner, merit, -len(arm.edits))
            keyed.append((key, ArmEstimate(arm, float(gain), float(error), bool(meets), lost)))
        ranked = [estimate for _, estimate in sorted(keyed, key=lambda r: r[0], reverse=True)]
        return ranked if board.noisy or self._plan.goal != "score" else self._break_tie(ranked)

    def _is_exact(self, arm: Arm) -> bool:
        """Returns whether the arm's gain over the base is known exactly from its trials."""
        board = self.board
        if board.noisy or not arm.trial_count:
            return False
        if arm.unranked == arm.example_cases and board.covered(arm) and board.covered(board.base):
            return True
        return self._ties(arm, board.base)

    def _ties(self, one: Arm, other: Arm) -> bool:
        """Returns whether both arms were run on every case that ranks them, and scored the same."""
        before, unranked = other.trials, one.unranked | other.unranked
        return min(len(one.trials), len(before)) >= len(self.board.cases) - len(unranked) and all(
            case in one.trials
            and case in before
            and one.trials[case][0].score == before[case][0].score
            for case in range(len(self.board.cases))
            if case not in unranked
        )

    def _break_tie(self, ranked: list[ArmEstimate]) -> list[ArmEstimate]:
        """Breaks a tie for first place: by the cases that proposers saw, then by fewer edits."""
        if not ranked or ranked[0].lost or ranked[0].arm is self.winner:
            return ranked
        top = ranked[0].arm
        tied = [s for s in ranked if s.arm.trial_count and not s.lost and self._ties(s.arm, top)]

        def merit(estimate: ArmEstimate) -> tuple[float, int]:
            pairs = self.board.pairs(estimate.arm, top).values()
            return round(sum(pair.difference for pair in pairs), 9), -len(estimate.arm.edits)

        best = max(tied, key=merit, default=ranked[0])
        return [best, *(estimate for estimate in ranked if estimate is not best)]

    def _margins(self) -> Floats:
        """Returns the least effect for which each edit or pair is worth including in a merge."""
        fitted = self.effects
        error = fitted.error
        if self.climbing:
            return np.zeros(len(error))
        worth = WORTH_KEEPING * float(fitted.mean.max())
        return np.minimum(np.maximum(worth, LEAST_MARGIN * error), MOST_MARGIN * error)

    def _lost(self, arm: Arm) -> tuple[int, ...]:
        """Returns the cases that the arm loses, among those that must be kept.

        Until it is run on a case that one of its edits loses alone, it is assumed to lose that too.
        """
        guards_only = self.board.noisy or not self._plan.keeps_solved
        inherited = {self._banned[edit] for edit in self._banned.keys() & arm.edits}
        untried = sorted(inherited - arm.trials.keys())
        return (*self.board.lost(arm, guards_only=guards_only), *untried)

    def _check_losses(self, arm: Arm, stop: int) -> None:
        """Finds the edits that lose a case on their own, and bans them from later merges."""
        board = self.board
        if arm in self._losses_checked:
            return
        for case in [case for case in self._lost(arm) if case in arm.trials][:3]:
            if board.spent + 2 + len(arm.edits) > stop:
                return
            self._losses_checked.add(arm)
            # The loss may be noise that has not shown before, so both are run again.
            board.run(board.base, case)
            board.run(arm, case)
            if case not in self._lost(arm):
                continue
            for edit in sorted(arm.edits - self._banned.keys()):
                alone = board.arm_for(board.edit_set.edits[edit].needs)
                trial = alone.trials[case][-1] if case in alone.trials else board.run(alone, case)
                if not trial.solved:
                    self._banned[edit] = case
