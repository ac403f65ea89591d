"""The search: from a baseline to one finalist, seeing the development lane and nothing else."""

import math
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from regraft.cases.case import DEVELOPMENT, Case
from regraft.cases.split import draw, in_lane
from regraft.errors import BudgetExhausted
from regraft.search.archive import Archive
from regraft.search.pace import Pace
from regraft.search.proposal import Proposer
from regraft.search.proposing import Proposing
from regraft.search.race import Race
from regraft.search.season import Season
from regraft.search.steps import Steps
from regraft.search.track import Track
from regraft.store.versions import Version
from regraft.trials.bench import Bench
from regraft.trials.proof import Prospect
from regraft.trials.run import Run

MOST_CASES = 400
# After so many edits the leader becomes the root of a new race, so cost grows with the job alone.
SEASON = 48
RUNNERS_UP = 10
# More edits than the budget can measure this well would only hide the good ones.
FEWEST_TRIALS_AN_EDIT = 16


@dataclass
class Choice:
    """What a search found. It is recorded as it stands, so it holds only JSON values."""

    finalist: str | None = None
    outside: bool = False
    gain: float = 0.0  # on development cases
    lost: list[str] = field(default_factory=list)
    prospect: dict[str, Any] = field(default_factory=lambda: asdict(Prospect()))
    proposals: int = 0
    tried: int = 0
    rationales: list[str] = field(default_factory=list)
    refusals: list[str] = field(default_factory=list)
    attempts: list[list[str]] = field(default_factory=list)
    runners_up: list[tuple[str, float]] = field(default_factory=list)
    perfect: bool = False
    exhausted: str | None = None


def development_sample(run: Run) -> list[Case]:
    """The cases that a search may use: guards first, then in a seeded order."""
    lane = in_lane(run.cases, DEVELOPMENT)
    lane.sort(key=lambda case: (not case.guard, draw(case, f"search {run.plan.seed}")))
    return lane[:MOST_CASES]


def search(
    bench: Bench,
    steps: Steps,
    proposers: Sequence[Proposer],
    archive: Archive,
    examine: Callable[[], None],
) -> Choice:
    """With no proposers, only the archive's parents are raced.

    `examine` is called once the baseline has been tried, and before anything is proposed.
    """
    plan, versions = bench.run.plan, bench.store.versions
    cases = development_sample(bench.run)
    pace, proposing = Pace(bench, steps), Proposing(bench, steps, proposers, archive)
    wanted = plan.search.max_candidates if proposers else 0
    if wanted > SEASON:
        affordable = pace.allowance(Prospect(), []) / FEWEST_TRIALS_AN_EDIT
        wanted = int(min(wanted, max(SEASON, affordable)))
    known = [versions.get(version) for version in archive.parents]
    root: Version = versions.get(bench.run.baseline)
    choice, noisy, gained = Choice(), False, 0.0
    for seasons in range(max(1, math.ceil(wanted / SEASON)), 0, -1):
        track = Track(bench, root, cases, noisy)
        race = Race(track, [abs(plan.seed), seasons], archive.failed, keep_solved=plan.keeps_solved)
        size = min(SEASON, math.ceil((wanted - proposing.count) / seasons))
        season = Season(race, pace, proposing, size, 1 / seasons, gained)
        try:
            season.probe(len(known))
            if root.id == bench.run.baseline and not proposing.count:
                examine()
            season.run(known)
        except BudgetExhausted as error:
            choice.exhausted = str(error)
            season.leader = race.lead(0, 0) if track.spent else None
        _note(choice, season, proposing, gained)
        if season.ahead:
            root, gained = season.ahead.entry.version, gained + season.ahead.gain
        if choice.exhausted or season.perfect:
            break
        known, noisy = [], track.noisy
    choice.proposals, choice.refusals = proposing.count, proposing.refusals[-RUNNERS_UP:]
    own = proposing.attempts[len(archive.attempts) :][-RUNNERS_UP:]
    choice.attempts = [[attempt.change, attempt.result] for attempt in own]
    return choice


def _note(choice: Choice, season: Season, proposing: Proposing, gained: float) -> None:
    track, leader = season.track, season.leader
    choice.tried += sum(bool(entry.trials) for entry in track.entries[1:])
    choice.perfect = season.perfect
    # A leader that is not ahead is still the finalist while there is none that is.
    if leader is None or (gained and not season.ahead):
        return
    if not gained:
        choice.rationales = []
    choice.finalist, choice.gain = leader.entry.version.id, gained + leader.gain
    choice.lost = [track.cases[case].id for case in leader.lost]
    # A person's own candidate is not the best of many, and gets a whole test.
    lucky = track.noisy and proposing.count > 0 and not season.race.effects.stand_out()
    long_shot = lucky and (choice.prospect["long_shot"] or not gained)
    choice.prospect = asdict(replace(season.prospect(), long_shot=long_shot))
    made = (proposing.rationales.get(track.proposed[edit]) for edit in sorted(leader.entry.edits))
    choice.rationales += [rationale for rationale in made if rationale]
    choice.runners_up = [
        (standing.entry.version.id, gained + standing.gain)
        for standing in season.race.standings()[:RUNNERS_UP]
        if standing.gain > 0 and standing.entry.version.id in (*track.proposed, choice.finalist)
    ]
