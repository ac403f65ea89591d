"""The search: from a baseline to one finalist, seeing the development lane and nothing else.

A verdict from development cases alone, where held-out ones would be spent for nothing.
"""

import math
from collections.abc import Callable, Sequence, Set
from dataclasses import asdict, dataclass, field, replace
from typing import Any, cast

from regraft.cases.case import DEVELOPMENT, Case
from regraft.cases.split import draw, in_lane
from regraft.engine import explain, verdict
from regraft.engine.proof import Prospect
from regraft.engine.proposers.proposal import Proposer
from regraft.engine.run import Run
from regraft.engine.search.archive import Archive
from regraft.engine.search.pace import Pace
from regraft.engine.search.proposing import Proposing
from regraft.engine.search.race import Race
from regraft.engine.search.rounds import (
    FEWEST_PROPOSALS,
    MOST_CASES,
    TRIALS_A_PROPOSAL,
    SearchRound,
)
from regraft.engine.search.track import FEWEST_UNSEEN, Entry, Track
from regraft.engine.trials.pairing import Pairing
from regraft.engine.trials.runner import TrialRunner
from regraft.errors import BudgetExhausted
from regraft.gates import expense
from regraft.gates.comparison import Gate, Verdict
from regraft.gates.likely import LEAST_CHANCE, Belief
from regraft.gates.statistics import lane_scores, lift, points
from regraft.store import events
from regraft.store.steps import Steps
from regraft.store.versions import Version
from regraft.wording import counted

# After so many edits the leader becomes the root of a new race, so cost grows with the job alone.
EDITS_A_ROUND = 64
RUNNERS_UP = 10
WORTH_TELLING = 0.25  # of a saving that nobody asked for
RECALLED_CHARACTERS = 2000
# More edits than the budget can measure this well would only hide the good ones.
FEWEST_TRIALS_AN_EDIT = 16
# Where nobody has set their number.
MOST_PROPOSALS, UNLIMITED_PROPOSALS = 60, 20

UNMOVED, TELLING = 3, 16


@dataclass
class Choice:
    """What a search found. It is recorded as it stands, so it holds only JSON values."""

    finalist: str | None = None
    outside: bool = False
    gain: float = 0.0  # on development cases
    meets_goal: bool = False
    lost: list[str] = field(default_factory=list)
    prospect: dict[str, Any] = field(default_factory=lambda: asdict(Prospect()))
    belief: dict[str, Any] = field(default_factory=lambda: asdict(Belief()))
    proposals: int = 0
    tried: int = 0
    rationales: list[str] = field(default_factory=list)
    refusals: list[str] = field(default_factory=list)
    attempts: list[list[str]] = field(default_factory=list)
    runners_up: list[tuple[str, float]] = field(default_factory=list)
    # The baseline first. Each has its version, score, cases, and estimated gain over the baseline.
    scores: list[dict[str, Any]] = field(default_factory=list)
    # A version that scores about the same for much less: with the goal, and both amounts.
    cheaper: dict[str, Any] | None = None
    perfect: bool = False
    exhausted: str | None = None

    def stored(self) -> events.Chosen:
        return cast("events.Chosen", asdict(self))


def development_sample(run: Run) -> list[Case]:
    """The cases that a search may use: guards first, then in a seeded order."""
    lane = in_lane(run.cases, DEVELOPMENT)
    lane.sort(key=lambda case: (not case.guard, draw(case, f"search {run.plan.seed}")))
    return lane[:MOST_CASES]


def proposals(run: Run) -> int:
    """The most that a run asks for. One with a limit in money ends sooner if that runs out."""
    plan = run.plan
    if plan.search.max_candidates:
        return plan.search.max_candidates
    if plan.budget.trials is None:
        return MOST_PROPOSALS if plan.budget.caps() else UNLIMITED_PROPOSALS
    return max(FEWEST_PROPOSALS, min(MOST_PROPOSALS, plan.budget.trials // TRIALS_A_PROPOSAL))


def search(
    runner: TrialRunner,
    steps: Steps,
    proposers: Sequence[Proposer],
    archive: Archive,
    examine: Callable[[], None],
    seen: Set[str],
) -> Choice:
    """With no proposers, only the archive's parents are raced.

    `examine` is called once the baseline has been tried, and before anything is proposed.
    `seen` has the keys of the cases that a proposer may know already.
    """
    plan, versions = runner.run.plan, runner.store.versions
    pace, proposing = Pace(runner, steps), Proposing(runner, steps, proposers, archive)
    wanted = proposals(runner.run) if proposers else 0
    if wanted > EDITS_A_ROUND:
        affordable = pace.allowance(Prospect(), []) / FEWEST_TRIALS_AN_EDIT
        wanted = int(min(wanted, max(EDITS_A_ROUND, affordable)))
    known = [versions.get(version) for version in archive.parents]
    root: Version = versions.get(runner.run.baseline)
    choice, noisy, gained = Choice(), False, 0.0
    for seasons in range(max(1, math.ceil(wanted / EDITS_A_ROUND)), 0, -1):
        track = Track(runner, root, development_sample(runner.run), noisy, seen)
        race = Race(track, [abs(plan.seed), seasons], archive.failed)
        size = min(EDITS_A_ROUND, math.ceil((wanted - proposing.count) / seasons))
        season = SearchRound(race, pace, proposing, size, 1 / seasons, gained)
        try:
            season.probe(len(known))
            if root.id == runner.run.baseline and not proposing.count:
                examine()
            season.run(known)
        except BudgetExhausted as error:
            choice.exhausted = str(error)
            if track.spent:
                race.lead()
        _note(choice, season, proposing, gained, archive)
        if race.ahead:
            root, gained = race.ahead.entry.version, gained + race.ahead.gain
        if choice.exhausted or season.perfect:
            break
        known, noisy = [], track.noisy
        seen = seen | {track.cases[case].key for case in track.seen}
    choice.proposals, choice.refusals = proposing.count, proposing.refusals[-RUNNERS_UP:]
    return choice


def _note(
    choice: Choice, season: SearchRound, proposing: Proposing, gained: float, archive: Archive
) -> None:
    track, leader, goes_on = season.track, season.race.leader, choice.meets_goal
    choice.tried += sum(bool(entry.trials) for entry in track.entries[1:])
    choice.perfect = season.perfect
    standings = season.race.standings()
    gains = {standing.entry: gained + standing.gain for standing in standings}
    listed = [*[track.root] * (not choice.scores), *track.proposed]
    listed += [leader.entry] if leader else []
    choice.scores += [_score(track, e, gains.get(e, 0.0)) for e in dict.fromkeys(listed) if e.count]
    # A leader that is not ahead is still the finalist while there is none that is.
    if leader is None or (goes_on and not season.race.ahead):
        return
    belief = season.race.belief(leader.entry)
    if any(track.proposed[edit].version.id in archive.parents for edit in leader.entry.edits):
        belief = belief.picked_from(archive.tried)
    if not goes_on:
        choice.rationales = []
    choice.finalist, choice.gain = leader.entry.version.id, gained + leader.gain
    choice.meets_goal = leader.meets_goal and not leader.lost
    choice.belief = asdict(Belief(**choice.belief).plus(belief) if goes_on else belief)
    choice.lost = [track.cases[case].id for case in leader.lost]
    # A person's own candidate is not the best of many, and gets a whole test.
    doubtful = not leader.meets_goal or (track.noisy and _may_be_luck(season, belief))
    lucky = proposing.count > 0 and doubtful
    long_shot = lucky and (choice.prospect["long_shot"] or not goes_on)
    choice.prospect = asdict(replace(season.prospect(), long_shot=long_shot))
    own = (track.proposed[edit].version.id for edit in sorted(leader.entry.edits))
    choice.rationales += filter(None, map(proposing.rationales.get, own))
    choice.attempts = [
        [attempt.lines(RECALLED_CHARACTERS), attempt.result]
        for attempt in proposing.attempts(track, None, RUNNERS_UP)
    ]
    choice.runners_up = [
        (standing.entry.version.id, gains[standing.entry])
        for standing in standings[:RUNNERS_UP]
        if standing.meets_goal and (standing.entry.parent or standing.entry is leader.entry)
    ]
    if not goes_on and (cheaper := _cheaper(track)):
        choice.cheaper = cheaper
        choice.runners_up.append((cheaper["version"], 0.0))


def _cheaper(track: Track) -> dict[str, Any] | None:
    plan = track.runner.run.plan
    if plan.goal != "score":
        return None
    goal: expense.Goal = "tokens" if plan.trying(plan.target).models() else "length"
    taken = {
        entry.version.id: track.amounts(entry, goal)
        for entry in track.proposed
        if len(moves := entry.beside(track.root)) >= FEWEST_UNSEEN and sum(moves) >= 0
    }
    best = max(taken, key=lambda version: expense.saved(taken[version]), default=None)
    if not best or expense.saved(taken[best]) < WORTH_TELLING:
        return None
    return {"version": best, "goal": goal, "taken": expense.means(taken[best])}


def _may_be_luck(season: SearchRound, belief: Belief) -> bool:
    if season.race.climbing:
        return belief.above(-season.track.runner.run.plan.allowed_loss) < LEAST_CHANCE
    return not season.race.effects.stand_out()


def _score(track: Track, entry: Entry, gain: float) -> dict[str, Any]:
    score = {"version": entry.version.id, "score": entry.score, "cases": len(entry.trials)}
    saves = track.runner.run.plan.goal != "score"
    return (
        score
        | {"gain": gain}
        | ({"taken": expense.means(track.amounts(entry))[1]} if saves else {})
    )


def dismissal(searched: Pairing, choice: Choice) -> Verdict | None:
    run = searched.runner.run
    if not (failed := _failed(searched, choice)):
        return None
    met = [pair.case for pair in searched.met(run.cases)]
    lanes = lane_scores(searched.comparison(met, 1))
    return Verdict(gates=tuple(failed), lanes=lanes)


def _failed(searched: Pairing, choice: Choice) -> list[Gate]:
    if not choice.tried:
        return []
    trials = explain.development_trials(searched.runner, searched.candidate.id)
    if all(trial.crashed for _, trial in trials):
        return [Gate(name="execution", passed=False, reason="it crashes on every development case")]
    reason = _no_gain(searched, choice)
    # These come first, since they often say why there was no gain.
    gates = verdict.shared_gates(searched, with_judge=not (reason or choice.lost))
    failed = [gate for gate in gates if not gate.passed]
    if reason:
        failed.append(Gate(name="development_lift", passed=False, reason=reason))
    elif choice.lost:
        reason = f"it loses solved development cases: {', '.join(choice.lost[:5])}"
        failed.append(Gate(name="retention", passed=False, reason=reason))
    return failed


def _no_gain(searched: Pairing, choice: Choice) -> str | None:
    plan, pairs = searched.runner.run.plan, searched.met(searched.runner.run.cases)
    best = f"the best of {choice.tried} tried"
    if plan.goal != "score":
        if choice.meets_goal or choice.lost or not choice.proposals:
            return None
        return f"none of the {choice.tried} tried saves enough while scoring well enough"
    unchanged = pairs and not any(pair.change for pair in pairs)
    if unchanged and choice.proposals and (choice.gain <= 0 or len(pairs) >= TELLING):
        return f"{best} changed no score, on {counted(len(pairs), 'development case')}"
    # A person's own edit may be meant for cases unlike these, so it need not gain on them.
    failing = sum(not pair.candidate[0].solved for pair in pairs)
    if unchanged and not choice.proposals and failing >= UNMOVED:
        return (
            f"it changed no score on {len(pairs)} development cases, and still fails {failing}; to"
            " have it tested, add a development case that it mends"
        )
    # Among a few cases, all that it mends may be ones that its proposer saw.
    if (
        choice.gain <= 0
        and choice.proposals
        and not (len(pairs) < TELLING and pairs and lift(pairs) > 0)
    ):
        return f"{best} is {points(choice.gain)} on development cases"
    return None
