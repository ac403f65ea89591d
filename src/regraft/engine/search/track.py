"""Runs combinations of edits on development cases, and keeps the score.

It counts only the trials that this search has asked for. A resumed search asks for the same ones
in the same order, gets them from the store for nothing, and so arrives where it had stopped.
"""

from collections.abc import Iterable, Iterator, Sequence, Set
from dataclasses import dataclass, field

import numpy as np

from regraft.cases.case import Case
from regraft.engine.edits import examples
from regraft.engine.edits.edit_set import Edits, EditSet
from regraft.engine.proposers.proposal import is_structured, shape_problem, target_problem
from regraft.engine.search.effects import Family, Floats, Tally
from regraft.engine.trials.pairing import length
from regraft.engine.trials.runner import SEARCH, TrialRunner
from regraft.gates import expense
from regraft.gates.comparison import Pair, mean_score
from regraft.gates.harm import lost
from regraft.store.versions import Version
from regraft.trial import Trial

FIRST_CASES = 32
# Cases come into play as trials pile up, so that each is seen often enough to learn its difficulty.
TRIALS_A_CASE = 8
MOST_REPEATS = 8
FEWEST_UNSEEN = 4
# A case on which the last so many trials all agreed tells little of two close versions.
AGREEING = 4


@dataclass(eq=False)
class Entry:
    edits: Edits
    version: Version
    row: int
    shown: set[int]  # the cases that it holds as examples
    unfair: set[int]  # those, and the cases that do not rank it since a proposer saw them
    parent: "Entry | None" = None  # where it was proposed, and not merged
    trials: dict[int, list[Trial]] = field(default_factory=dict)
    means: dict[int, float] = field(default_factory=dict)
    missed: set[int] = field(default_factory=set)
    count: int = 0
    aimed_at: list[int] = field(default_factory=list)  # the failures that its proposer was shown

    @property
    def score(self) -> float:
        return sum(self.means.values()) / (len(self.means) or 1)

    @property
    def mended(self) -> float:
        """From -1 to 1, as it does better on none or all of those that it has met."""
        before = self.parent.means if self.parent else {}
        met = [at for at in self.aimed_at if at in self.means and at in before]
        return sum(1 if self.means[at] > before[at] else -1 for at in met) / (len(met) or 1)

    def beside(self, other: "Entry") -> list[float]:
        """Its score less the other's, on each case that both have met."""
        before = other.means
        return [round(mean - before[at], 9) for at, mean in self.means.items() if at in before]

    @property
    def crash(self) -> bool:
        return bool(self.count) and all(t.crashed for own in self.trials.values() for t in own)


class Track:
    def __init__(
        self,
        runner: TrialRunner,
        root: Version,
        cases: Sequence[Case],
        noisy: bool,
        known: Set[str],
    ) -> None:
        """`known` has the keys of the cases that proposers may have seen before it."""
        self.runner, self.noisy, self._known = runner, noisy, known
        self.cases: list[Case] = []
        self.edit_set = EditSet(root.files)
        self._structured = is_structured(runner.run.plan, root.files)
        self.entries: list[Entry] = []
        self.proposed: list[Entry] = []  # what each edit came as
        self.spent = 0
        self._by_edits: dict[Edits, Entry] = {}
        self._by_version: dict[str, Entry] = {}
        self._shows: dict[int, set[int]] = {}
        self.guards: set[int] = set()
        # A proposer may remember, so a case that one saw counts for no edit from then on.
        self.seen: dict[int, int] = {}  # with the first such edit
        self._seen_before: set[int] = set()
        self._cursor = 0
        self._history: dict[int, list[float]] = {}
        self._log: list[tuple[int, int, float]] = []  # yet to be tallied: row, case and score
        empty = np.zeros((0, 0))
        self._tally = Tally(empty, empty, empty, 0.0)
        self.extend(cases)
        self.root: Entry = self.enter(frozenset(), root)

    def extend(self, cases: Iterable[Case]) -> None:
        for at, case in enumerate(cases, len(self.cases)):
            self.cases.append(case)
            self.guards.update([at] * case.guard)
        known = {case.group or case.key for case in self.cases if case.key in self._known}
        self._seen_before = {at for at, c in enumerate(self.cases) if (c.group or c.key) in known}

    @property
    def exposed(self) -> set[int]:
        return self._seen_before | self.seen.keys()

    @property
    def blind(self) -> bool:
        """Whether new candidates are ranked only by cases that no proposer saw."""
        enough = len(self.cases) - len(self.seen) >= FEWEST_UNSEEN
        return enough and not self.runner.run.plan.keeps_solved

    def see(self, cases: Iterable[int]) -> None:
        """To see a case is to see its group."""
        cases = set(cases)
        groups = {self.cases[at].group for at in cases} - {None}
        for at, case in enumerate(self.cases):
            if at in cases or case.group in groups:
                self.seen.setdefault(at, len(self.edit_set.edits))

    def enter(self, edits: Edits, version: Version | None = None) -> Entry:
        if edits not in self._by_edits:
            if version is None:
                root, files = self.root.version, self.edit_set.render(edits)
                version = self.runner.store.versions.put(files, root.harness, root.id)
            if version.id not in self._by_version:
                keys = examples.demonstrated(version.files, self.cases)
                shown = {at for at, c in enumerate(self.cases) if c.key in keys} if keys else set()
                unfair = shown | (self._seen_by(edits) if self.blind else set())
                if self.blind and len(self.cases) - len(self.exposed) >= 2 * FEWEST_UNSEEN:
                    unfair |= self._seen_before
                self.entries.append(Entry(edits, version, len(self.entries), shown, unfair))
                self._by_version[version.id] = self.entries[-1]
            self._by_edits[edits] = self._by_version[version.id]
        return self._by_edits[edits]

    def within_bounds(self, edits: Edits) -> bool:
        """A merge is no larger than one proposal may be, and leaves half the cases to score it."""
        if edits in self._by_edits:
            return True
        size = sum(len(self.edit_set.edits[edit].summary) for edit in edits)
        shown = set().union(*(self._shows.get(edit, ()) for edit in edits))
        limit = self.runner.run.plan.search.max_changed_bytes
        reshaped = sum(self.edit_set.edits[edit].reshapes for edit in edits) > 1
        if reshaped and shape_problem(self.edit_set.render(edits)):
            return False
        if size > limit or 2 * len(shown) > len(self.cases):
            return False
        plan, root = self.runner.run.plan, self.edit_set.root
        return not (self._structured and target_problem(plan, root, self.edit_set.render(edits)))

    def add(self, parent: Entry, version: Version) -> Entry:
        """Enter a proposal, as one more edit on its parent."""
        edit = len(self.edit_set.edits)
        entry = self.enter(self.edit_set.add(parent.edits, version.files), version)
        entry.parent = parent
        self.proposed.append(entry)
        if shown := entry.shown - parent.shown:
            self._shows[edit] = shown
        return entry

    def has(self, version: str) -> bool:
        return version in self._by_version

    def run(self, entry: Entry, case: int) -> Trial:
        self.run_all([(entry, case)])
        return entry.trials[case][-1]

    def run_all(self, wanted: Sequence[tuple[Entry, int]]) -> int:
        """One more trial of each, side by side. Gives how many that was."""
        requests = []
        met: dict[tuple[Entry, int], int] = {}
        for cell in wanted:
            entry, case = cell
            met[cell] = met[cell] + 1 if cell in met else len(entry.trials.get(case, ()))
            requests.append((entry.version, self.cases[case], met[cell]))
        for (entry, case), trial in zip(wanted, self.runner.trials(requests, SEARCH), strict=True):
            self._count(entry, case, trial)
        return len(wanted)

    def _count(self, entry: Entry, case: int, trial: Trial) -> None:
        trials = entry.trials.setdefault(case, [])
        if trials and trial.score != trials[0].score:
            self.noisy = True
        trials.append(trial)
        entry.means[case] = mean_score(trials) if trials[1:] else trial.score
        self._history.setdefault(case, []).append(trial.score)
        entry.count += 1
        if not trial.solved:
            entry.missed.add(case)
        self.spent += 1
        if case not in entry.unfair:
            self._log.append((entry.row, case, trial.score))

    def run_some(self, entry: Entry, count: int) -> int:
        """On the cases that it has met least. Gives how many were left to run."""
        return self.run_all([(entry, case) for case in self._next_cases(entry, count)])

    def run_pair(self, one: Entry, other: Entry, count: int) -> int:
        """About so many trials that tell the two apart. Gives how many were left to run.

        First where only one of them has been, then on new cases, then again.
        """
        size, self._cursor = len(self.cases), self._cursor + count
        queue = []
        for case in range(size):
            met = len(one.trials.get(case, ())), len(other.trials.get(case, ()))
            unfair = case in one.unfair or case in other.unfair
            most = 1 if unfair or not self.noisy else MOST_REPEATS
            if min(met) < most and case not in one.shown and case not in other.shown:
                behind = [
                    (e, case) for e, n in zip((one, other), met, strict=True) if n == min(met)
                ]
                last = self._history.get(case, [])[-AGREEING:]
                dull = other is not self.root and len(last) == AGREEING and min(last) == max(last)
                order = (unfair, min(met), dull, len(behind), met[0] > met[1])
                queue.append((order, (case - self._cursor) % size, behind))
        wanted: list[tuple[Entry, int]] = []
        for *_, behind in sorted(queue, key=lambda item: item[:2]):
            if len(wanted) + len(behind) > count:
                break
            wanted += behind
        # Each takes its cases in a row, which lets a server reuse a prompt's prefix.
        return self.run_all(sorted(wanted, key=lambda cell: cell[0].row))

    def covered(self, entry: Entry) -> bool:
        return len(entry.trials.keys() | entry.shown) == len(self.cases)

    def pairs(self, entry: Entry, other: Entry | None = None) -> dict[int, Pair]:
        """The cases that both it and the other, or else the root, have met."""
        before = (other or self.root).trials
        return {
            case: Pair(self.cases[case], before[case], trials)
            for case, trials in entry.trials.items()
            if case in before
        }

    def amounts(self, entry: Entry, goal: expense.Goal | None = None) -> list[tuple[float, float]]:
        """What the root and it take, of what the run is to save."""
        lengths = length(self.root.version), length(entry.version)
        goal = goal or self.runner.run.plan.goal
        return expense.amounts(goal, list(self.pairs(entry).values()), lengths)

    def lost(self, entry: Entry, *, guards_only: bool) -> list[int]:
        before = self.root.trials
        suspects = (entry.missed & self.guards if guards_only else entry.missed) & before.keys()
        return [
            case
            for case in sorted(suspects)
            if lost(Pair(self.cases[case], before[case], entry.trials[case]))
        ]

    def regressed(self, entry: Entry, case: int) -> bool:
        best = max(trial.score for trial in entry.trials[case])
        earlier = (one.trials.get(case) for one in (self.root, entry.parent or self.root))
        return any(trials and min(t.score for t in trials) > best for trials in earlier)

    def family(self) -> Family:
        edits = self.edit_set.edits
        rewrites = np.zeros((len(edits), len(edits)))
        for number, edit in enumerate(edits):
            rewrites[number, list(edit.parent)] = edit.rewritten
        mended = np.array([entry.mended for entry in self.proposed])
        return Family(self.tally().has, rewrites, mended)

    def tally(self) -> Tally:
        """Of the trials that rank."""
        old, rows = self._tally, len(self._tally.has)
        has = _grown(old.has, len(self.entries), len(self.edit_set.edits))
        for entry in self.entries[rows:]:
            has[entry.row, list(entry.edits)] = 1
        new, self._log = self._log, []
        counts, sums = (_grown(one, len(has), len(self.cases)) for one in (old.counts, old.sums))
        self._tally = _with(Tally(has, counts, sums, old.squares), new)
        return self._tally

    def unseen_tally(self) -> Tally:
        """Of the trials on cases that no proposer had seen, in this run or any before it."""
        trials = [
            (entry.row, case, trial.score)
            for entry in self.entries
            for case in sorted(self.unseen(entry))
            for trial in entry.trials[case]
        ]
        empty = [np.zeros((len(self.entries), len(self.cases))) for _ in range(2)]
        return _with(Tally(self.tally().has, empty[0], empty[1], 0.0), trials)

    def unseen(self, entry: Entry) -> set[int]:
        return entry.trials.keys() - self._seen_by(entry.edits) - self._seen_before - entry.shown

    def _seen_by(self, edits: Edits) -> set[int]:
        newest = max(edits, default=-1)
        return {case for case, edit in self.seen.items() if edit <= newest}

    def _next_cases(self, entry: Entry, count: int) -> Iterator[int]:
        wanted = max(FIRST_CASES, self.spent // TRIALS_A_CASE, len(self.root.trials))
        in_play = min(len(self.cases), max(wanted, len(entry.trials) + len(entry.unfair) + count))
        taken: dict[int, int] = {}
        # The cases that do not rank it come last, and once.
        rounds = [(met, entry.unfair) for met in range(MOST_REPEATS if self.noisy else 1)]
        for met, skipped in (*rounds, (0, entry.shown)):
            for _ in range(in_play):
                if not count:
                    return
                case = self._cursor = (self._cursor + 1) % in_play
                if (
                    case not in skipped
                    and len(entry.trials.get(case, ())) + taken.get(case, 0) <= met
                ):
                    taken[case] = taken.get(case, 0) + 1
                    count -= 1
                    yield case


def won_and_lost(moves: Sequence[float]) -> tuple[int, int]:
    return sum(move > 0 for move in moves), sum(move < 0 for move in moves)


def _grown(array: Floats, rows: int, columns: int) -> Floats:
    if array.shape == (rows, columns):
        return array
    grown = np.zeros((rows, columns))
    grown[: array.shape[0], : array.shape[1]] = array
    return grown


def _with(tally: Tally, trials: Sequence[tuple[int, int, float]]) -> Tally:
    """It adds them in place."""
    if not trials:
        return tally
    rows, cases, scores = map(np.array, zip(*trials, strict=True))
    np.add.at(tally.counts, (rows, cases), 1)
    np.add.at(tally.sums, (rows, cases), scores)
    return Tally(tally.has, tally.counts, tally.sums, tally.squares + float(scores @ scores))
