"""Decides which combinations of edits get trials, and which one leads."""

from collections.abc import Sequence, Set
from dataclasses import dataclass

import numpy as np

from regraft.gates.statistics import lift
from regraft.search import effects, merging
from regraft.search.effects import Effects, Floats, one_thread
from regraft.search.merging import Values
from regraft.search.track import Entry, Track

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
MOST_CONTENDERS = 6


@dataclass(frozen=True)
class Standing:
    """A combination's gain over the root. The best of many flatters itself."""

    entry: Entry
    gain: float
    error: float
    lost: tuple[int, ...] = ()


class Race:
    def __init__(
        self, track: Track, seed: Sequence[int], barred: Set[str], *, keep_solved: bool
    ) -> None:
        self.track = track
        self._barred = barred  # versions that may not lead
        self._keep_solved = keep_solved
        self._rng = np.random.default_rng(seed)
        self._effects: Effects | None = None
        self._fitted_at = (0, 0, 0)
        self._banned: dict[int, int] = {}  # an edit, and a case that it loses by itself
        self._blamed: set[Entry] = set()

    @property
    def effects(self) -> Effects:
        track = self.track
        state = (track.spent, len(track.entries), len(track.weave.edits))
        if self._effects is None or state != self._fitted_at:
            last = self._effects
            start = (last.pairs, last.variance) if last else ([], 0.1)
            self._effects, self._fitted_at = effects.fit(track.tally(), *start), state
        return self._effects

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
        with self.track.bench.store.transaction():
            entries = [self._merge(Values(draw, fitted.pairs)) for draw in draws.tolist()]
        return sum(self.track.run_some(entry, batch) for entry in entries) > 0

    def lead(self, whole: int, trials: int) -> Standing | None:
        """The best combination that has been tried whole, spending at most about `trials`."""
        track = self.track
        stop = track.spent + trials
        confirmed: set[Entry] = set()
        for _ in range(MOST_CONTENDERS if trials else 0):
            fitted = self.effects
            self._merge(Values((fitted.mean - _margins(fitted)).tolist(), fitted.pairs))
            best = next((standing.entry for standing in self.standings()), None)
            if best is None or best in confirmed or track.spent >= stop:
                break
            confirmed.add(best)
            # Under noise it may lead by luck, so the trials that put it there do not count.
            self.try_whole(best, min(whole - best.count * (not track.noisy), stop - track.spent))
            self._check_losses(best, stop)
        ranked = [standing for standing in self.standings() if standing.entry.count]
        if not ranked:
            return None
        enough = min(max(whole, 1), BATCH, max(standing.entry.count for standing in ranked))
        return next(s for s in ranked if s.entry.count >= enough or track.covered(s.entry))

    def try_whole(self, entry: Entry, trials: int) -> None:
        """Guards first, and the cases that other edits have lost."""
        track = self.track
        first = sorted({*track.guards, *self._banned.values()} - entry.trials.keys() - entry.shown)
        track.run_all(entry, first[: max(0, trials)])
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
        edits = merging.best(track.weave, values, self._banned)
        while len(edits) > 1 and not track.within_bounds(edits):
            worst = min(edits, key=values.alone.__getitem__)
            edits = frozenset(e for e in edits if worst not in track.weave.edits[e].needs)
        return track.enter(edits)

    @one_thread()
    def standings(self) -> list[Standing]:
        """Every combination but the root, best first. One that loses a case comes after a gain."""
        track = self.track
        if not track.entries[1:]:  # as when a budget ends during the root's own trials
            return []
        fitted, tally = self.effects, track.tally()
        held = effects.features(tally.has, fitted.pairs)
        counts = tally.counts.sum(axis=1)
        trust = counts * ODDNESS**2 / (counts * ODDNESS**2 + fitted.variance)
        trust[fitted.misfit * np.sqrt(counts / fitted.variance) < -SURPRISE] = 1
        gains = held @ fitted.mean + trust * fitted.misfit
        errors = np.sqrt(((held @ fitted.covariance) * held).sum(axis=1))
        cautious = gains - held @ _margins(fitted)
        ranking = []
        for entry in track.entries[1:]:
            if entry.version.id in self._barred:
                continue
            gain, error, merit = gains[entry.row], errors[entry.row], cautious[entry.row]
            if not track.noisy and track.covered(entry) and track.covered(track.root):
                pairs = list(track.pairs(entry).values())
                gain = merit = lift(pairs) if pairs else 0.0
            lost = self._lost(entry)
            key = (gain > 0 and not lost, gain > 0, merit, -len(entry.edits))
            ranking.append((key, Standing(entry, float(gain), float(error), lost)))
        return [standing for _, standing in sorted(ranking, key=lambda r: r[0], reverse=True)]

    def _lost(self, entry: Entry) -> tuple[int, ...]:
        """Until it shows otherwise, it is taken to lose what one of its edits loses alone."""
        guards_only = self.track.noisy or not self._keep_solved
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
                alone = track.enter(track.weave.edits[edit].needs)
                trial = alone.trials[case][-1] if case in alone.trials else track.run(alone, case)
                if not trial.solved:
                    self._banned[edit] = case


def _margins(fitted: Effects) -> Floats:
    error = fitted.error
    worth = WORTH_KEEPING * float(fitted.mean.max())
    return np.minimum(np.maximum(worth, LEAST_DOUBT * error), MOST_DOUBT * error)
