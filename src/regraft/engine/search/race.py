"""Decides which combinations of edits get trials, and which one leads."""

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
from regraft.engine.search.track import Entry, Track
from regraft.gates import expense
from regraft.gates.likely import Belief
from regraft.gates.statistics import NORMAL, lift

BATCH = 16
# Drawing from more than the real doubt keeps an edit that began unluckily in play.
BOLDNESS = 1.3
# An edit joins the leader if its effect is above a part of the best edit's, which keeps idle lines
# out. That margin is held within so many standard errors.
WORTH_KEEPING, LEAST_DOUBT, MOST_DOUBT = 0.2, 0.5, 1.5
# How far a combination usually is from the sum of its parts, and the letdown that overrules this.
ODDNESS, SURPRISE = 0.04, 2.5
# An effect known this closely, or this far from zero in standard errors, needs no more trials.
KNOWN_WITHIN, CLEAR = 0.01, 4.0
# A challenger is dropped on less than it takes to lead, since the next may be as good.
TO_LOSE = 0.6
NEGLIGIBLE = 0.0005  # to be gained from telling two versions apart
MOST_CONTENDERS = 6
# To lead a search for savings, a version must be this likely to be good enough.
GOOD_ENOUGH = 0.7


@dataclass(frozen=True)
class Standing:
    """A combination's gain over the root. The best of many flatters itself."""

    entry: Entry
    gain: float
    error: float
    meets_goal: bool
    lost: tuple[int, ...] = ()


class Race:
    def __init__(self, track: Track, seed: Sequence[int], barred: Set[str]) -> None:
        self.track, self._plan = track, track.runner.run.plan
        self._barred = barred  # versions that may not lead
        self._rng = np.random.default_rng(seed)
        self.climbing = False  # edits are tried one by one against the leader, not in merges
        self._trials = Likelihood()
        self._effects: Effects | None = None
        self._fitted_at = (0, 0, 0, False)
        self._held: Floats = np.zeros((0, 0))  # by entry: the edits and pairs that it has
        self._banned: dict[int, int] = {}  # an edit, and a case that it loses by itself
        self._blamed: set[Entry] = set()
        self.leader: Standing | None = None

    @property
    def ahead(self) -> Standing | None:
        leader = self.leader
        return leader if leader and leader.meets_goal and not leader.lost else None

    @property
    def leading(self) -> Entry:
        """The leader if it is ahead, or else the root."""
        return self.ahead.entry if self.ahead else self.track.root

    @property
    def effects(self) -> Effects:
        track = self.track
        state = (track.spent, len(track.entries), len(track.edit_set.edits), self.climbing)
        if self._effects is None or state != self._fitted_at:
            prior = CLIMBING if self.climbing else MERGING
            if self._plan.goal != "score":
                prior = SAVING
            with one_thread():
                self._trials.update(track.tally(), noisy=track.noisy)
                family, pairs = track.family(), self._effects.pairs if self._effects else []
                self._effects = effects.fit(family, self._trials, prior, pairs)
            self._fitted_at, self._held = state, effects.features(family.has, self._effects.pairs)
        return self._effects

    def spreads(self, entry: Entry) -> tuple[float, float]:
        """Of its difference from the root on a case: what repeats average away, and what not."""
        _ = self.effects
        variances = self._trials.variances
        luck = min(0.5, 2 * variances.luck) if self.track.noisy else 0.0
        return luck, variances.quirks(len(entry.edits))

    def belief(self, entry: Entry) -> Belief:
        """Of its gain on new cases."""
        track, trials = self.track, Likelihood()
        unseen = track.unseen(entry)
        # Cases of one group stand or fall together.
        if not (cases := len({track.cases[at].group or at for at in unseen})):
            return Belief()
        with one_thread():
            trials.update(track.unseen_tally(), noisy=track.noisy)
            trials.precision *= cases / len(unseen)
            trials.weighted *= cases / len(unseen)
            found = effects.belief(track.family(), trials, self.effects.pairs, entry.row)
        return replace(found, cases=cases)

    def difference(self, one: Entry, other: Entry) -> tuple[float, float]:
        """How much better the first is, give or take."""
        fitted = self.effects
        apart = self._held[one.row] - self._held[other.row]
        return float(apart @ fitted.mean), math.sqrt(max(apart @ fitted.covariance @ apart, 1e-12))

    def duel(self, one: Entry, other: Entry, batch: int, trials: int, clear: float) -> None:
        """Runs both until the first is `clear` standard errors ahead, or behind, or out of trials.

        Where the goal is to save, level means as far behind as is allowed.
        """
        track = self.track
        stop = track.spent + trials
        while track.run_pair(one, other, min(batch, stop - track.spent)) and not one.crash:
            gain, error = self.difference(one, other)
            lead = (gain + self._plan.allowed_loss) / error
            # A tie on a few cases is no reason to stop, however promising edits have been.
            won = self._plan.goal != "score" or any(move > 0 for move in one.beside(other))
            if lead <= -TO_LOSE * clear or (lead >= clear and won):
                break

    def rival(self, leader: Entry, done: Set[Entry]) -> Entry | None:
        """The one that more trials might best put in its place. None if there is no doubt."""
        track, fitted = self.track, self.effects
        apart = self._held - self._held[leader.row]
        errors = np.sqrt(np.maximum(((apart @ fitted.covariance) * apart).sum(axis=1), 1e-12))
        regrets = [
            # The gain to be expected from learning which of the two is the better.
            error * (NORMAL.pdf(z := -abs(gain) / error) + z * NORMAL.cdf(z))
            for gain, error in zip((apart @ fitted.mean).tolist(), errors.tolist(), strict=True)
        ]
        others = [e for e in track.entries if e is not leader and e.count and e not in done]
        best = max(others, key=lambda entry: regrets[entry.row], default=None)
        return best if best and regrets[best.row] > NEGLIGIBLE else None

    def explore(self, trials: int) -> bool:
        """Spend about so many trials on combinations that could be best. False if none is left."""
        fitted = self.effects
        if trials < 1 or np.all(
            (fitted.error < KNOWN_WITHIN) | (np.abs(fitted.mean) > CLEAR * fitted.error)
        ):
            return False
        # A small race needs many combinations more than it needs many trials of each.
        batch = max(1, min(BATCH, len(self.track.cases), trials // 4))
        noise = self._rng.standard_normal((trials // batch, len(fitted.mean)))
        with one_thread():
            draws = fitted.mean + BOLDNESS * noise @ np.linalg.cholesky(fitted.covariance).T
        with self.track.runner.store.transaction():
            entries = [self._merge(Values(draw, fitted.pairs)) for draw in draws.tolist()]
        return sum(self.track.run_some(entry, batch) for entry in entries) > 0

    def lead(self, whole: int = 0, trials: int = 0) -> None:
        """Finds the best combination that has had `whole` trials, spending about `trials`."""
        track = self.track
        stop = track.spent + trials
        confirmed: set[Entry] = set()
        for _ in range(MOST_CONTENDERS if trials else 0):
            self.best_merge()
            best = next((standing.entry for standing in self.standings()), None)
            if best is None or best in confirmed or track.spent >= stop:
                break
            confirmed.add(best)
            # Under noise it may lead by luck, so the trials that put it there do not count.
            had = best.count * (self.climbing or not track.noisy)
            self.try_whole(best, min(whole - had, stop - track.spent))
            self._check_losses(best, stop)
        ranked = [standing for standing in self.standings() if standing.entry.count]
        most = max((standing.entry.count for standing in ranked), default=0)
        enough = min(max(whole, 1 if self.climbing else BATCH), BATCH, most)
        self.leader = next(
            (s for s in ranked if s.entry.count >= enough or track.covered(s.entry)), None
        )

    def best_merge(self) -> Entry:
        fitted = self.effects
        return self._merge(Values((fitted.mean - self._margins()).tolist(), fitted.pairs))

    def try_whole(self, entry: Entry, trials: int) -> None:
        """Guards first, and the cases that other edits have lost."""
        track = self.track
        first = sorted({*track.guards, *self._banned.values()} - entry.trials.keys() - entry.shown)
        track.run_all([(entry, case) for case in first[: max(0, trials)]])
        track.run_some(entry, max(0, trials - len(first)))

    def alternative(self, leader: Entry) -> Entry | None:
        """The best other combination that solves a case which the leader fails."""
        failed = {case for case, trials in leader.trials.items() if not trials[-1].solved}
        for standing in self.standings():
            trials = standing.entry.trials
            if any(trials[case][-1].solved for case in failed & trials.keys()):
                return standing.entry
        return None

    def _merge(self, values: Values) -> Entry:
        track = self.track
        edits = edit_set.best(track.edit_set, values, self._banned)
        while len(edits) > 1 and not track.within_bounds(edits):
            worst = min(edits, key=values.alone.__getitem__)
            edits = frozenset(e for e in edits if worst not in track.edit_set.edits[e].needs)
        return track.enter(edits)

    @one_thread()
    def standings(self) -> list[Standing]:
        """Every combination but the root, best first. One that loses a case comes after a gain."""
        track = self.track
        if not track.entries[1:]:  # as when a budget ends during the root's own trials
            return []
        fitted, held = self.effects, self._held
        trust = 1 - 1 / (1 + fitted.information * ODDNESS**2)
        trust[[entry.row for entry in track.proposed]] *= not self.climbing
        trust[fitted.misfit * np.sqrt(fitted.information) < -SURPRISE] = 1
        gains = held @ fitted.mean + trust * fitted.misfit
        errors = np.sqrt(np.maximum(((held @ fitted.covariance) * held).sum(axis=1), 1e-12))
        cautious = gains - held @ self._margins()
        ranking = []
        for entry in track.entries[1:]:
            if entry.version.id in self._barred:
                continue
            gain, error, merit = gains[entry.row], errors[entry.row], cautious[entry.row]
            if self._is_exact(entry):
                pairs = list(track.pairs(entry).values())
                gain = merit = lift(pairs) if pairs else 0.0
            meets = gain > 0 and not entry.crash
            if self._plan.goal != "score":
                merit = expense.saved(track.amounts(entry))
                good = NORMAL.cdf((gain + self._plan.allowed_loss) / error) >= GOOD_ENOUGH
                meets = good and merit >= expense.SMALLEST_SAVING and not entry.crash
            lost = self._lost(entry)
            key = (meets and not lost, meets, merit, -len(entry.edits))
            ranking.append((key, Standing(entry, float(gain), float(error), bool(meets), lost)))
        ranked = [standing for _, standing in sorted(ranking, key=lambda r: r[0], reverse=True)]
        return ranked if track.noisy or self._plan.goal != "score" else self._untied(ranked)

    def _is_exact(self, entry: Entry) -> bool:
        """Whether its trials beside the root's leave nothing to estimate."""
        track = self.track
        if track.noisy or not entry.count:
            return False
        if entry.unfair == entry.shown and track.covered(entry) and track.covered(track.root):
            return True
        return self._ties(entry, track.root)

    def _ties(self, one: Entry, other: Entry) -> bool:
        """Both have met every case that ranks them, and scored the same."""
        before, unfair = other.trials, one.unfair | other.unfair
        return min(len(one.trials), len(before)) >= len(self.track.cases) - len(unfair) and all(
            case in one.trials
            and case in before
            and one.trials[case][0].score == before[case][0].score
            for case in range(len(self.track.cases))
            if case not in unfair
        )

    def _untied(self, ranked: list[Standing]) -> list[Standing]:
        """Where unseen cases cannot tell the best apart, seen ones do, and then fewer edits."""
        if not ranked or ranked[0].lost:
            return ranked
        top = ranked[0].entry
        tied = [s for s in ranked if s.entry.count and not s.lost and self._ties(s.entry, top)]

        def merit(standing: Standing) -> tuple[float, int]:
            pairs = self.track.pairs(standing.entry, top).values()
            return round(sum(pair.difference for pair in pairs), 9), -len(standing.entry.edits)

        best = max(tied, key=merit, default=ranked[0])
        return [best, *(standing for standing in ranked if standing is not best)]

    def _margins(self) -> Floats:
        fitted = self.effects
        error = fitted.error
        if self.climbing:
            return np.zeros(len(error))
        worth = WORTH_KEEPING * float(fitted.mean.max())
        return np.minimum(np.maximum(worth, LEAST_DOUBT * error), MOST_DOUBT * error)

    def _lost(self, entry: Entry) -> tuple[int, ...]:
        """Until it shows otherwise, it is taken to lose what one of its edits loses alone."""
        guards_only = self.track.noisy or not self._plan.keeps_solved
        inherited = {self._banned[edit] for edit in self._banned.keys() & entry.edits}
        unmet = sorted(inherited - entry.trials.keys())
        return (*self.track.lost(entry, guards_only=guards_only), *unmet)

    def _check_losses(self, entry: Entry, stop: int) -> None:
        """Find the edits that lose a case by themselves, and keep them out of later merges."""
        track = self.track
        if entry in self._blamed:
            return
        for case in [case for case in self._lost(entry) if case in entry.trials][:3]:
            if track.spent + 2 + len(entry.edits) > stop:
                return
            self._blamed.add(entry)
            # It may be noise that has not shown itself yet.
            track.run(track.root, case)
            track.run(entry, case)
            if case not in self._lost(entry):
                continue
            for edit in sorted(entry.edits - self._banned.keys()):
                alone = track.enter(track.edit_set.edits[edit].needs)
                trial = alone.trials[case][-1] if case in alone.trials else track.run(alone, case)
                if not trial.solved:
                    self._banned[edit] = case
