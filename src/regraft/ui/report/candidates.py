"""A run's candidates: their scores and costs on development cases, and their family tree."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from statistics import fmean
from typing import Any, Literal

from regraft.cases.case import DEVELOPMENT
from regraft.cases.split import in_lane
from regraft.engine.problem import mean_of
from regraft.engine.run import Run
from regraft.engine.trials.pairing import length
from regraft.engine.trials.raw_scores import RawScores, shown
from regraft.engine.trials.runner import SEARCH
from regraft.files import Tree
from regraft.gates import expense
from regraft.gates.comparison import Pair, mean_score
from regraft.gates.statistics import points
from regraft.store import events
from regraft.store.store import Store
from regraft.trial import Trial
from regraft.ui.report.pairs import UNITS
from regraft.ui.report.runs import RunSummary, without_case_id
from regraft.ui.report.searched import search_trials
from regraft.wording import counted, precise

MOST_IN_TREE, MOST_DIFFS, MOST_MERGES = 400, 100, 100

Origin = Literal["baseline", "proposal", "merge", "earlier"]
NAMES: dict[Origin, str] = {
    "baseline": "Baseline",
    "merge": "Merge",
    "earlier": "From an earlier run",
}


@dataclass(eq=False)
class Member:
    """A version in a run's family tree."""

    version: str
    origin: Origin
    parent: "Member | None" = None
    number: int = 0  # of a proposal, as the run's progress gave it
    proposer: str = ""
    rationale: str = ""
    trials: Mapping[str, Sequence[Trial]] = field(default_factory=dict)  # by case digest
    cases: int = 0
    score: float | None = None  # in the user's units
    gain: float | None = None  # the search's estimate
    is_chosen: bool = False
    is_kept: bool = False  # whether the chosen version has this proposal's change
    has_diff: bool = False  # whether the report has room for it
    branches: list[list["Member"]] = field(default_factory=list)  # each is a line of descent

    @property
    def name(self) -> str:
        return f"Proposal {self.number}" if self.number else NAMES[self.origin]


@dataclass(frozen=True)
class Family:
    """Every version that a run's search tried."""

    members: list[Member]  # those of the tree, the baseline first
    line: list[Member]  # from the baseline to the chosen one; the others branch off it
    merges: list[Member]  # the best of those that are not in the tree
    refused: list[tuple[int, str]]  # the proposals that were not tried: number and reason
    origins: Counter[Origin]  # of the candidates that were run
    proposals: int
    left_out: int  # of the tree
    is_one_problem: bool
    in_own_units: bool

    @property
    def tried(self) -> int:
        return self.origins.total()

    @property
    def passes_over(self) -> bool:
        """Whether another candidate shows a higher gain than the chosen one."""
        own = next((one.gain for one in self.members if one.is_chosen), None)
        return own is not None and any((one.gain or 0) > own + 5e-4 for one in self.members[1:])

    def census(self) -> str:
        """Returns a sentence that accounts for every proposal and every candidate."""
        run = self.origins["proposal"]
        if run == self.tried == self.proposals:
            return f"The search ran {counted(run, 'candidate')}, one for each proposal."
        of_all = f"{run:,} of " if run < self.proposals else ""
        parts = [
            self.proposals and f"{of_all}{counted(self.proposals, 'proposal')}",
            self.origins["earlier"] and f"{self.origins['earlier']:,} from earlier runs",
            self.origins["merge"] and f"{counted(self.origins['merge'], 'merge')} of their edits",
        ]
        listed = ", and ".join(part for part in parts if part)
        return f"The search ran {counted(self.tried, 'candidate')}: {listed}."

    def score(self, one: Member) -> str:
        if one.score is None:
            return "failed" if one.trials else "not run"
        if self.is_one_problem:
            return precise(one.score, *self._scores())
        return shown(one.score) if self.in_own_units else f"{one.score:.1%}"

    def gain(self, one: Member) -> str:
        if one.gain is None or not one.parent:
            return ""
        if self.is_one_problem:
            return f"{'+' * (one.gain >= 0)}{precise(one.gain)}"
        return points(one.gain).removesuffix(" points")

    def size(self, one: Member) -> int:
        """Returns what a score rests on: its cases or, on one problem, its trials."""
        return sum(map(len, one.trials.values())) if self.is_one_problem else one.cases

    @property
    def column_width(self) -> int:
        """The characters of the longest score or gain."""
        return max(len(text) for one in self.members for text in (self.score(one), self.gain(one)))

    def _scores(self) -> list[float]:
        return [one.score for one in self.members if one.score is not None]


def family(store: Store, run: Run, summary: RunSummary) -> Family | None:
    """Returns the run's candidates, or None if it had none, or was given its only one."""
    chosen = store.record.last(events.CHOSEN, subject=run.id)
    # The search's own figures, which the command line printed. It has none of most merges.
    scores = {one["version"]: one for one in chosen.body.get("scores", ())} if chosen else {}
    proposed = [event.body for event in store.record.events(events.PROPOSED, subject=run.id)]
    members = _members(store, summary, proposed, scores)
    if not proposed and (len(members) == 1 or (chosen and chosen.body["outside"])):
        return None
    merges = [Member(v, "merge") for v in _searched(store, run) if v not in members]
    _measure(store, run, summary, [*members.values(), *merges], scores)
    merges = sorted((one for one in merges if one.score is not None), key=lambda one: -one.cases)
    origins = Counter(one.origin for one in members.values() if one.parent and one.trials)
    # A merge whose trials all come from earlier runs has none under this run's name.
    others = chosen.body["tried"] - origins.total() if chosen else len(merges)
    origins["merge"] += max(0, others)
    everyone = list(members.values())
    tree = _with_ancestors([*everyone[: MOST_IN_TREE + 1], *(m for m in everyone if m.is_chosen)])
    for one in sorted(tree[1:], key=lambda one: -(one.gain or 0))[:MOST_DIFFS]:
        one.has_diff = True
    if summary.candidate:
        _mark_kept(store, tree, store.versions.get(summary.candidate).files)
    return Family(
        members=tree,
        line=_arrange(tree),
        merges=merges[:MOST_MERGES],
        refused=[
            (number, without_case_id(one["refused"]))
            for number, one in enumerate(proposed, 1)
            if one["refused"]
        ],
        origins=origins,
        proposals=len(proposed),
        left_out=len(everyone) - len(tree),
        is_one_problem=run.plan.is_one_problem,
        in_own_units=summary.raw is not None,
    )


def _searched(store: Store, run: Run) -> list[str]:
    """Returns every version that the run's search began a trial of."""
    query = "SELECT DISTINCT version FROM series WHERE run = ? AND purpose = ? ORDER BY id"
    return [version for (version,) in store.db.execute(query, (run.id, SEARCH))]


def _members(
    store: Store,
    run: RunSummary,
    proposed: Sequence[events.Proposed],
    listed: Iterable[str],
) -> dict[str, Member]:
    """Returns the proposals, the versions `listed` and the chosen one, each after its parent."""
    members = {run.baseline: Member(run.baseline, "baseline")}

    def member(version: str) -> Member:
        if version not in members:
            stored = next(store.record.events(events.SNAPSHOT, subject=version))
            base = stored.body["parent"]
            if stored.seq < run.started.seq or not base:
                members[version] = Member(version, "earlier", members[run.baseline])
            else:
                members[version] = Member(version, "merge", member(base))
        return members[version]

    for number, one in enumerate(proposed, 1):
        if (version := one["version"]) and version not in members:
            parent, why = member(one["parent"]), one["rationale"]
            members[version] = Member(version, "proposal", parent, number, one["proposer"], why)
    for version in listed:
        member(version)
    if run.candidate:
        member(run.candidate).is_chosen = True
    return members


def _measure(
    store: Store,
    run: Run,
    summary: RunSummary,
    members: Iterable[Member],
    scores: Mapping[str, Mapping[str, Any]],
) -> None:
    """Gives each member its trials in the search, and its score."""
    open_cases = {case.digest for case in in_lane(run.cases, DEVELOPMENT)}
    search, raw = search_trials(store, run), RawScores(store, run.id)
    if run.plan.is_one_problem:
        raw.load()
    for one in members:
        found = search.of(one.version)
        one.trials = {case: trials for case, trials in found.items() if case in open_cases}
        one.cases = len(one.trials)
        if listed := scores.get(one.version):
            one.score, one.cases, one.gain = listed["score"], listed["cases"], listed["gain"]
        elif run.plan.is_one_problem:
            trials = [trial for own in one.trials.values() for trial in own]
            if trials and not any(trial.crashed for trial in trials):
                one.score = mean_of(raw, trials)
        elif one.trials:
            one.score = fmean(map(mean_score, one.trials.values()))
        if summary.raw and one.trials:
            one.score = summary.raw.mean(one.trials.values())


def _with_ancestors(members: Iterable[Member]) -> list[Member]:
    """Returns the members and their ancestors, each after its parent."""
    found: dict[Member, None] = {}
    for member in members:
        line = [member]
        while (parent := line[-1].parent) and parent not in found:
            line.append(parent)
        found |= dict.fromkeys(reversed(line))
    return list(found)


def _arrange(members: Sequence[Member]) -> list[Member]:
    """Sets each member's branches, and returns the line from the baseline.

    A line goes on towards the chosen version, or else to the child with the most descendants. So
    branches nest only a few deep, which a phone has room for.
    """
    lines: dict[Member, list[list[Member]]] = {one: [] for one in members}
    weight = {one: 1 + len(members) * one.is_chosen for one in members}
    for one in reversed(members):
        one.branches = lines[one][::-1]
        longest = max(lines[one], key=lambda line: weight[line[0]], default=[])
        if longest:
            one.branches.remove(longest)
        line = [one, *longest]
        if one.parent:
            lines[one.parent].append(line)
            weight[one.parent] += weight[one]
    return line


def _mark_kept(store: Store, members: Iterable[Member], chosen: Tree) -> None:
    """Marks each proposal whose changed lines are the same in the chosen version.

    The record does not say which edits a merge has, so the text has to.
    """
    final = _lines(chosen)
    for one in members:
        if not (one.parent and one.number) or one.is_chosen:
            continue
        sides = (one.parent.version, one.version)
        if all(map(store.versions.has, sides)):
            before, after = (store.versions.get(version).files for version in sides)
            paths = {path for path in {*before, *after} if before.get(path) != after.get(path)}
            old, new = (_lines({p: t[p] for p in paths & t.keys()}) for t in (before, after))
            added, removed = new - old, old - new
            one.is_kept = (
                old != new
                and all(final[line] >= new[line] for line in added)
                and all(final[line] <= new[line] for line in removed)
            )


def _lines(tree: Tree) -> Counter[tuple[str, bytes]]:
    texts = ((path, line) for path, file in tree.items() for line in file.data.splitlines())
    return Counter(text for text in texts if text[1].strip())


@dataclass(frozen=True)
class TradeOff:
    """What one use of each version costs, against its gain."""

    unit: str
    gain_unit: str
    baseline: tuple[float, float]
    chosen: tuple[float, float] | None
    others: list[tuple[float, float]]


def trade_off(store: Store, run: Run, family: Family) -> TradeOff | None:
    """Sets gain against the run's goal, or else against the first cost that is known and varies."""
    base, *rest = family.members
    rest = [one for one in rest if one.gain is not None and store.versions.has(one.version)]
    cases = {case.digest: case for case in run.cases}
    scale = 1 if family.is_one_problem else 100
    own_length = length(store.versions.get(run.baseline))

    def amounts(goal: expense.Goal, one: Member) -> list[tuple[float, float]]:
        both = one.trials.keys() & base.trials.keys()
        pairs = [Pair(cases[case], base.trials[case], one.trials[case]) for case in both]
        size = length(store.versions.get(one.version)) if goal == "length" else 0
        return expense.amounts(goal, pairs, (own_length, size))

    goals: tuple[expense.Goal, ...] = ("cost", "tokens", "time", "length")
    for goal in goals if run.plan.goal == "score" else (run.plan.goal,):
        usual = expense.means(amounts(goal, base))[0]
        # Each was run on other cases, so it is placed by how it differs from the baseline on them.
        taken = {one: expense.means(own) for one in rest if (own := amounts(goal, one))}
        spots = {
            one: (usual * after / before, scale * (one.gain or 0))
            for one, (before, after) in taken.items()
            if before
        }
        noise = expense.NEGLIGIBLE_SECONDS if goal == "time" and run.plan.goal == "score" else 0
        if any(abs(cost - usual) > noise + usual / 1e6 for cost, _ in spots.values()):
            return TradeOff(
                unit=UNITS[goal],
                gain_unit="gain" if family.is_one_problem else "gain, in points",
                baseline=(usual, 0),
                chosen=next((spot for one, spot in spots.items() if one.is_chosen), None),
                others=[spot for one, spot in spots.items() if not one.is_chosen],
            )
    return None
