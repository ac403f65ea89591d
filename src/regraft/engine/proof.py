"""Gathers the trials that the `proven` policy judges."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from regraft.cases.case import DEVELOPMENT, HELD_OUT, NEGATIVE_CONTROL, Case
from regraft.cases.split import draw, in_lane, one_of_each_group
from regraft.engine import error_budget
from regraft.engine.trials.pairing import Pairing
from regraft.engine.trials.runner import SEARCH, TrialRunner
from regraft.errors import BudgetExhausted
from regraft.gates import betting, expense, harm, proven, schedule
from regraft.gates.betting import Bet, Design
from regraft.gates.comparison import Pair, Verdict
from regraft.gates.likely import LEAST_CHANCE, Belief
from regraft.gates.proven import Proven
from regraft.store import events
from regraft.store.store import Store

BATCH = 8
# Enough for an interval worth reading, and for the gates on harm, even once the bet is settled.
FEWEST_MEASURED = 32
MOST_REPEATS = 8
WORTH_A_REPEAT = 0.95  # it cannot average away what differs from case to case
MOST_CONTROLS = 100
CANARY_CASES = 5
GIVE_UP_BELOW = 0.002
# Where there is room, a test is sized for no more than this, since it stops early on more.
MODEST_GAIN = 0.08
SCAN = 50
TIMING, TIMED_CASES = "timing", 8
MOST_CONFIRMED = 10
CONFIRMING = 3 * MOST_CONFIRMED


@dataclass(frozen=True)
class Prospect:
    """What the development lane suggests of a candidate. It shapes the test, never the verdict."""

    effect: float = 0.1
    noise: float = 0.2  # the mean square difference of two trials of one version on one case
    quirks: float = 0.0  # the variance of the two versions' difference, from case to case
    long_shot: bool = False  # its lead is no more than the best of so many gets by chance

    def repeats(self, policy: Proven) -> int:
        """Noise needs two, so that the gates on harm can tell it from a loss."""
        return policy.repeats or (2 if self.noise else 1)

    def spread(self, repeats: int) -> float:
        plain = betting.expected_spread(self.effect, self.noise / repeats)
        return min(1.0, max(plain, self.effect**2 + self.quirks + self.noise / repeats))


HARDEST = Prospect(effect=0.03, noise=0.5)


def held_out(store: Store, policy: Proven, cases: Sequence[Case]) -> list[Case]:
    """The cases whose error budget a test draws on. It runs one of each group among them."""
    lane = in_lane(cases, HELD_OUT)
    used = error_budget.used(store) if policy.only_untested else set()
    tested = {case.group for case in lane if case.group and case.key in used}
    return [case for case in lane if case.key not in used and case.group not in tested]


def design(policy: Proven, cases: int, level: float, prospect: Prospect, room: float) -> Design:
    """The cheapest test that would very likely pass, or else the strongest that fits.

    More cases are always worth more than more repeats, so repeats grow only once cases run out.
    """
    least = prospect.repeats(policy)
    if (
        not policy.repeats
        and not policy.keep_solved
        and room < 2 * least * min(cases, FEWEST_MEASURED)
    ):
        least = 1
    wanted = betting.cases_for(prospect.effect, prospect.spread(least), level, 0.999) or cases
    size = int(min(cases, max(wanted, FEWEST_MEASURED), room / (2 * least)))
    repeats = least
    while (
        prospect.noise
        and not policy.repeats
        and repeats < MOST_REPEATS
        and prospect.spread(repeats + 1) < WORTH_A_REPEAT * prospect.spread(repeats)
        and 2 * size * (repeats + 1) <= room
        and betting.power(size, prospect.effect, prospect.spread(repeats), level) < 0.99
    ):
        repeats += 1
    # A test that nothing could pass needs no level.
    reachable = size >= betting.fewest_cases(level)
    spread = prospect.spread(repeats)
    return Design(level=level if reachable else 0, cases=size, repeats=repeats, spread=spread)


def power(policy: Proven, cases: int, level: float, prospect: Prospect, room: float) -> float:
    planned = design(policy, cases, level, prospect, room)
    return betting.power(planned.cases, prospect.effect, planned.spread, planned.level)


def checks(cases: Sequence[Case]) -> list[Case]:
    """The cases that every verdict runs whole: all guards, and negative controls."""
    controls = [case for case in in_lane(cases, NEGATIVE_CONTROL) if not case.guard]
    sample = sorted(controls, key=lambda case: case.key)[:MOST_CONTROLS]
    return [*(case for case in cases if case.guard), *sample]


def trials_aside(policy: Proven, checked: Sequence[Case], repeats: int) -> int:
    """What a verdict and its canary need apart from the bet."""
    guards = sum(case.guard for case in checked)
    timing = 4 * TIMED_CASES * (policy.goal in expense.CACHE_SENSITIVE_GOALS)
    return 2 * repeats * len(checked) + guards + timing + CANARY_CASES


def in_order(lane: Sequence[Case], seed: int, run: str) -> list[Case]:
    """A test's order is frozen before any result, and owes nothing to the order of the file."""
    return sorted(lane, key=lambda case: draw(case, f"order {seed} {run}"))


def prove(pairing: Pairing, policy: Proven, prospect: Prospect, searched: Belief) -> Verdict:
    """`searched` is what the development cases gave. It bears on the chance, never on the proof."""
    runner = pairing.runner
    lane, planned = _begin(pairing, policy, prospect, searched)
    checked = checks(runner.run.cases)
    repeats = min(planned.repeats, prospect.repeats(policy))
    order = in_order(lane, runner.run.plan.seed, runner.run.id)[: planned.cases]
    if order:
        runner.progress.stage("Testing on held-out cases", 2 * planned.repeats * len(order))
    bet = _bet(pairing, policy, planned, order)
    measured = {case.key: case for case in order[: bet.seen]}
    tested = [pair.first(planned.repeats) for pair in pairing.pairs(order[: bet.seen])]
    differences = [pair.difference for pair in tested]
    likely = searched.after(differences).chance(policy.allowed_loss).chance >= LEAST_CHANCE
    if checked and (bet.won or likely or sum(differences) > 0):
        runner.progress.stage("Checking for harm")
        pairing.measure(checked, repeats)
        measured |= {case.key: case for case in checked}
    if bet.won or likely:
        _look_for_losses(pairing, policy, repeats, measured, order)
    comparison = pairing.comparison(measured.values(), repeats)
    if not bet.won:
        more = _from_the_search(pairing, measured, whole_slices=likely)
        comparison = replace(comparison, pairs=[*comparison.pairs, *more], repeats=1)
    if policy.goal in expense.CACHE_SENSITIVE_GOALS:
        comparison = replace(comparison, timed=_timed(pairing))
    return proven.judge(policy, planned, tested, comparison, searched)


def _timed(pairing: Pairing) -> list[Pair]:
    """New trials, since the search's chose the finalist. Both have met these cases before."""
    runner = pairing.runner
    met = replace(pairing, purpose=SEARCH).met(in_lane(runner.run.cases, DEVELOPMENT))
    fit = (runner.room([pairing.baseline.id, pairing.candidate.id]) - _kept_back(runner)) / 4
    cases = [pair.case for pair in met[: int(max(0, min(TIMED_CASES, fit)))]]
    runner.progress.stage("Measuring the saving", 4 * len(cases))
    return replace(pairing, purpose=TIMING).measure(cases, 2)


def _from_the_search(
    pairing: Pairing, measured: dict[str, Case], *, whole_slices: bool
) -> list[Pair]:
    """A recommendation rests on development cases too, so they are checked for harm as well."""
    runner, search = pairing.runner, replace(pairing, purpose=SEARCH)
    lane = [c for c in search.fair(in_lane(runner.run.cases, DEVELOPMENT)) if c.key not in measured]
    if whole_slices:
        unmet = [p.case for p in search.pairs(lane) if not (p.baseline and p.candidate)]
        fit = (runner.room([pairing.baseline.id, pairing.candidate.id]) - _kept_back(runner)) / 2
        unmet = [case for case in unmet if case.slice]
        search.measure(unmet[: int(max(0, min(len(unmet), fit)))], 1)
    return search.met(lane)


def _kept_back(runner: TrialRunner) -> int:
    guards = sum(case.guard for case in runner.run.cases)
    return CANARY_CASES + guards + runner.run.plan.contract.trials


def _begin(
    pairing: Pairing, policy: Proven, prospect: Prospect, searched: Belief
) -> tuple[list[Case], Design]:
    runner, store = pairing.runner, pairing.runner.store
    if begun := store.record.last(events.TESTED, subject=runner.run.id):
        keys = set(store.blobs.get_json(begun.body["blobs"]["cases"]))
        lane = one_of_each_group([case for case in runner.run.cases if case.key in keys])
        assert begun.body["design"], "this policy gives each test one"
        return lane, Design(**begun.body["design"])
    members = held_out(store, policy, runner.run.cases)
    lane, keys = one_of_each_group(members), {case.key for case in members}
    budget = error_budget.remaining(store, keys, policy.error_budget)
    room = runner.room([pairing.baseline.id, pairing.candidate.id])
    spare = room - trials_aside(policy, checks(runner.run.cases), prospect.repeats(policy))
    spare -= runner.run.plan.contract.trials
    level = budget.level * (schedule.LONG_SHOT_SHARE if prospect.long_shot else 1)
    planned = design(policy, len(lane), level, prospect, max(0, spare))
    modest = replace(prospect, effect=min(prospect.effect, MODEST_GAIN))
    wider = design(policy, len(lane), level, modest, max(0, spare))
    if wider.cases > planned.cases:
        planned = wider.model_copy(update={"spread": prospect.spread(wider.repeats)})
    if planned.cases < min(len(lane), betting.fewest_cases(schedule.DEFAULT_ERROR_BUDGET / 2)):
        if searched.chance(policy.allowed_loss).chance < LEAST_CHANCE:
            raise BudgetExhausted("too little of the budget is left for a verdict")
        planned = planned.model_copy(update={"cases": 0})
    # The checks for harm may run held-out cases, even where the test has room for none.
    if planned.cases or (lane and (policy.keep_solved or any(case.guard for case in members))):
        error_budget.charge(store, runner.run.id, keys, budget, planned)
    return lane, planned


def _bet(pairing: Pairing, policy: Proven, planned: Design, order: list[Case]) -> Bet:
    bet = Bet(planned)
    total = 0.0
    for turn, start in enumerate(range(0, len(order), BATCH)):
        for pair in pairing.measure(order[start : start + BATCH], planned.repeats, turn):
            difference = policy.advantage(pair.first(planned.repeats).difference)
            bet.observe(difference)
            total += difference
        # Giving up early can only lose a true gain, so judge by a generous guess at it.
        generous = total / bet.seen + 2 * math.sqrt(bet.squares + planned.spread) / bet.seen
        settled = bet.won or bet.chance(max(generous, 0.01)) < GIVE_UP_BELOW
        if settled and planned.level and bet.seen >= FEWEST_MEASURED:
            break
    return bet


def _look_for_losses(
    pairing: Pairing, policy: Proven, repeats: int, measured: dict[str, Case], order: list[Case]
) -> None:
    """A won bet may have stopped short of the cases that the candidate breaks."""
    runner = pairing.runner
    cases = runner.run.cases
    versions = [pairing.baseline.id, pairing.candidate.id]
    kept_back = CONFIRMING + _kept_back(runner)
    noisy = pairing.comparison(measured.values(), repeats).noisy
    strict = policy.keep_solved and not noisy
    rest = [case for case in order if case.slice]
    if strict:
        rest = [*in_lane(cases, HELD_OUT), *pairing.fair(in_lane(cases, DEVELOPMENT))]
        rest += in_lane(cases, NEGATIVE_CONTROL)
    rest = [case for case in rest if case.key not in measured]
    for start in range(0, len(rest), SCAN):
        fit = (runner.room(versions) - kept_back) / (2 * repeats)
        batch = rest[start : start + int(max(0, min(SCAN, fit)))]
        pairing.measure(batch, repeats)
        measured |= {case.key: case for case in batch}
        if len(batch) < SCAN:
            break
    if strict:
        _confirm_losses(pairing, pairing.pairs(measured.values()), kept_back - CONFIRMING)


def _confirm_losses(pairing: Pairing, pairs: list[Pair], kept_back: int) -> None:
    """A loss is real only if it repeats, and the target is as steady as it has seemed."""
    runner = pairing.runner
    lost = [pair for pair in pairs if harm.lost(pair)][:MOST_CONFIRMED]
    if not lost:
        return
    again = [(pairing.candidate, pair.case, repeat) for pair in lost for repeat in (1, 2)]
    solved = sorted((pair for pair in pairs if pair.baseline[0].solved), key=harm.lost)
    again += [(pairing.baseline, pair.case, 1) for pair in reversed(solved)]
    fit = runner.room([pairing.baseline.id, pairing.candidate.id]) - kept_back
    list(runner.trials(again[: int(max(0, min(len(again), fit)))], pairing.purpose))
