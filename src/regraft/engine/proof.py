"""Designs and runs the sequential test of the `proven` policy.

`design` sizes the test from the search's pilot estimate. `prove` runs it on held-out cases in
batches, as a bet against "no gain" (`gates/betting.py`), and then runs the trials that the gates on
harm need.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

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
# The test runs at least this many cases even if it is settled sooner, for a useful interval and for
# the gates on harm.
FEWEST_MEASURED = 32
MOST_REPEATS = 8
WORTH_A_REPEAT = 0.95  # one more repeat must shrink the spread to this share
MOST_CONTROLS = 100
CANARY_CASES = 5
GIVE_UP_BELOW = 0.002  # the chance of still passing
# If the budget allows, a test is sized for a gain no larger than this. On a larger one it stops
# early anyway.
MODEST_GAIN = 0.08
SCAN = 50  # cases in one batch of the search for losses
TIMING, TIMED_CASES = "timing", 8
MOST_CONFIRMED = 10  # lost cases that are run again
CONFIRMING = 3 * MOST_CONFIRMED  # the trials kept for that


@dataclass(frozen=True)
class PilotEstimate:
    """A candidate's gain and its variance, as estimated on development cases.

    It is the input of the power analysis: it sizes the test, and is no evidence in it.
    """

    effect: float = 0.1
    noise: float = 0.2  # the mean square difference of two trials of one version on one case
    interaction: float = 0.0  # the variance of the two versions' difference, from case to case
    # Whether the gain is no more than the best of so many candidates gets by chance. If so, the
    # test spends less of the error budget.
    may_be_luck: bool = False

    @classmethod
    def load(cls, stored: Mapping[str, Any]) -> Self:
        return cls(
            stored["effect"], stored["noise"], stored.get("quirks", 0.0), stored["long_shot"]
        )

    def stored(self) -> dict[str, Any]:
        """Returns the fields under the names that the record has for them."""
        return {
            "effect": self.effect,
            "noise": self.noise,
            "quirks": self.interaction,
            "long_shot": self.may_be_luck,
        }

    def repeats(self, policy: Proven) -> int:
        """Returns the fewest repeats of a case. It takes two to distinguish noise from a loss."""
        return policy.repeats or (2 if self.noise else 1)

    def spread(self, repeats: int) -> float:
        """Returns the expected mean square of a case's difference, averaged over `repeats`."""
        plain = betting.expected_spread(self.effect, self.noise / repeats)
        return min(1.0, max(plain, self.effect**2 + self.interaction + self.noise / repeats))


HARDEST = PilotEstimate(effect=0.03, noise=0.5)


def held_out(store: Store, policy: Proven, cases: Sequence[Case]) -> list[Case]:
    """Returns the cases whose error budget a test draws on. It runs one of each group."""
    lane = in_lane(cases, HELD_OUT)
    used = error_budget.used(store) if policy.only_untested else set()
    tested = {case.group for case in lane if case.group and case.key in used}
    return [case for case in lane if case.key not in used and case.group not in tested]


def design(policy: Proven, cases: int, level: float, pilot: PilotEstimate, room: float) -> Design:
    """Returns the cheapest test that would very likely pass, or else the strongest that fits.

    `room` is the number of trials available. More cases are always worth more than more repeats, so
    repeats grow only once the cases run out.
    """
    least = pilot.repeats(policy)
    if (
        not policy.repeats
        and not policy.keep_solved
        and room < 2 * least * min(cases, FEWEST_MEASURED)
    ):
        least = 1
    wanted = betting.cases_for(pilot.effect, pilot.spread(least), level, 0.999) or cases
    size = int(min(cases, max(wanted, FEWEST_MEASURED), room / (2 * least)))
    repeats = least
    while (
        pilot.noise
        and not policy.repeats
        and repeats < MOST_REPEATS
        and pilot.spread(repeats + 1) < WORTH_A_REPEAT * pilot.spread(repeats)
        and 2 * size * (repeats + 1) <= room
        and betting.power(size, pilot.effect, pilot.spread(repeats), level) < 0.99
    ):
        repeats += 1
    # A test that no candidate could pass spends none of the error budget.
    reachable = size >= betting.fewest_cases(level)
    spread = pilot.spread(repeats)
    return Design(level=level if reachable else 0, cases=size, repeats=repeats, spread=spread)


def power(policy: Proven, cases: int, level: float, pilot: PilotEstimate, room: float) -> float:
    """Returns the chance that the test which `design` chooses would pass."""
    planned = design(policy, cases, level, pilot, room)
    return betting.power(planned.cases, pilot.effect, planned.spread, planned.level)


def checks(cases: Sequence[Case]) -> list[Case]:
    """Returns the cases that a verdict checks for harm: all guards, and some negative controls."""
    controls = [case for case in in_lane(cases, NEGATIVE_CONTROL) if not case.guard]
    sample = sorted(controls, key=lambda case: case.key)[:MOST_CONTROLS]
    return [*(case for case in cases if case.guard), *sample]


def trials_aside(policy: Proven, checked: Sequence[Case], repeats: int) -> int:
    """Returns the trials that a verdict and its canary need besides the sequential test."""
    guards = sum(case.guard for case in checked)
    timing = 4 * TIMED_CASES if policy.goal in expense.CACHE_SENSITIVE_GOALS else 0
    return 2 * repeats * len(checked) + guards + timing + CANARY_CASES


def in_order(lane: Sequence[Case], seed: int, run: str) -> list[Case]:
    """Returns the cases in the test's order, which depends on no result and not on the file."""
    return sorted(lane, key=lambda case: draw(case, f"order {seed} {run}"))


def prove(pairing: Pairing, policy: Proven, pilot: PilotEstimate, searched: Belief) -> Verdict:
    """Runs the test and the checks for harm, and returns the verdict.

    `searched` is the search's belief about the gain. It affects the chance of a gain, and never the
    proof.
    """
    runner = pairing.runner
    lane, planned = _begin(pairing, policy, pilot, searched)
    checked = checks(runner.run.cases)
    repeats = min(planned.repeats, pilot.repeats(policy))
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
    """Measures time or cost with new trials, since the search's are biased by selection.

    It uses cases that both versions were run on before, so that a cache favours neither.
    """
    runner = pairing.runner
    shared = replace(pairing, purpose=SEARCH).tried_by_both(in_lane(runner.run.cases, DEVELOPMENT))
    fit = (runner.room([pairing.baseline.id, pairing.candidate.id]) - _kept_back(runner)) / 4
    cases = [pair.case for pair in shared[: int(max(0, min(TIMED_CASES, fit)))]]
    runner.progress.stage("Measuring the saving", 4 * len(cases))
    return replace(pairing, purpose=TIMING).measure(cases, 2)


def _from_the_search(
    pairing: Pairing, measured: dict[str, Case], *, whole_slices: bool
) -> list[Pair]:
    """Returns the search's pairs. A recommendation rests on them, so they are checked for harm."""
    runner, search = pairing.runner, replace(pairing, purpose=SEARCH)
    lane = [c for c in search.fair(in_lane(runner.run.cases, DEVELOPMENT)) if c.key not in measured]
    if whole_slices:
        untried = [p.case for p in search.pairs(lane) if not (p.baseline and p.candidate)]
        fit = (runner.room([pairing.baseline.id, pairing.candidate.id]) - _kept_back(runner)) / 2
        untried = [case for case in untried if case.slice]
        search.measure(untried[: int(max(0, min(len(untried), fit)))], 1)
    return search.tried_by_both(lane)


def _kept_back(runner: TrialRunner) -> int:
    """Returns the trials that the canary and the contract will need."""
    guards = sum(case.guard for case in runner.run.cases)
    return CANARY_CASES + guards + runner.run.plan.contract.trials


def tested_pairs(pairing: Pairing, verdict: Verdict) -> tuple[list[Pair], Design | None]:
    """Returns the pairs behind a verdict's estimate, and the design of its sequential test, if any.

    They are in that test's order.
    """
    runner = pairing.runner
    if not verdict.estimate:
        return [], None
    if not (begun := _recorded(runner)):
        return pairing.tried_by_both(in_lane(runner.run.cases, HELD_OUT)), None
    lane, planned = begun
    order = in_order(lane, runner.run.plan.seed, runner.run.id)[: verdict.estimate.cases]
    return [pair.first(planned.repeats) for pair in pairing.pairs(order)], planned


def _recorded(runner: TrialRunner) -> tuple[list[Case], Design] | None:
    """Returns the cases and the design of the sequential test that the run has begun, if any."""
    begun = runner.store.record.last(events.TESTED, subject=runner.run.id)
    if not begun or not begun.body["design"]:
        return None
    keys = set(runner.store.blobs.get_json(begun.body["blobs"]["cases"]))
    lane = one_of_each_group([case for case in runner.run.cases if case.key in keys])
    return lane, Design(**begun.body["design"])


def _begin(
    pairing: Pairing, policy: Proven, pilot: PilotEstimate, searched: Belief
) -> tuple[list[Case], Design]:
    """Designs the test and charges the error budget, or reads both from the record on resuming."""
    runner, store = pairing.runner, pairing.runner.store
    if begun := _recorded(runner):
        return begun
    members = held_out(store, policy, runner.run.cases)
    lane, keys = one_of_each_group(members), {case.key for case in members}
    budget = error_budget.remaining(store, keys, policy.error_budget)
    room = runner.room([pairing.baseline.id, pairing.candidate.id])
    spare = room - trials_aside(policy, checks(runner.run.cases), pilot.repeats(policy))
    spare -= runner.run.plan.contract.trials
    level = budget.level * (schedule.LONG_SHOT_SHARE if pilot.may_be_luck else 1)
    planned = design(policy, len(lane), level, pilot, max(0, spare))
    modest = replace(pilot, effect=min(pilot.effect, MODEST_GAIN))
    wider = design(policy, len(lane), level, modest, max(0, spare))
    if wider.cases > planned.cases:
        planned = wider.model_copy(update={"spread": pilot.spread(wider.repeats)})
    if planned.cases < min(len(lane), betting.fewest_cases(schedule.DEFAULT_ERROR_BUDGET / 2)):
        if searched.chance(policy.allowed_loss).chance < LEAST_CHANCE:
            raise BudgetExhausted("too little of the budget is left for a verdict")
        planned = planned.model_copy(update={"cases": 0})
    # The checks for harm may run held-out cases, even where the test has room for none.
    if planned.cases or (lane and (policy.keep_solved or any(case.guard for case in members))):
        error_budget.charge(store, runner.run.id, keys, budget, planned)
    return lane, planned


def _bet(pairing: Pairing, policy: Proven, planned: Design, order: list[Case]) -> Bet:
    """Runs the cases in batches, until the test passes or has almost no chance left."""
    bet = Bet(planned)
    total = 0.0
    for turn, start in enumerate(range(0, len(order), BATCH)):
        for pair in pairing.measure(order[start : start + BATCH], planned.repeats, turn):
            difference = policy.advantage(pair.first(planned.repeats).difference)
            bet.observe(difference)
            total += difference
        # Stopping early can only miss a true gain, so the decision uses an optimistic estimate.
        generous = total / bet.seen + 2 * math.sqrt(bet.squares + planned.spread) / bet.seen
        settled = bet.won or bet.chance(max(generous, 0.01)) < GIVE_UP_BELOW
        if settled and planned.level and bet.seen >= FEWEST_MEASURED:
            break
    return bet


def _look_for_losses(
    pairing: Pairing, policy: Proven, repeats: int, measured: dict[str, Case], order: list[Case]
) -> None:
    """Runs more cases, since a test that passed early may have missed those that are now broken."""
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
    """Runs lost cases again, and the baseline too, to distinguish a real loss from noise."""
    runner = pairing.runner
    lost = [pair for pair in pairs if harm.lost(pair)][:MOST_CONFIRMED]
    if not lost:
        return
    again = [(pairing.candidate, pair.case, repeat) for pair in lost for repeat in (1, 2)]
    solved = sorted((pair for pair in pairs if pair.baseline[0].solved), key=harm.lost)
    again += [(pairing.baseline, pair.case, 1) for pair in reversed(solved)]
    fit = runner.room([pairing.baseline.id, pairing.candidate.id]) - kept_back
    list(runner.trials(again[: int(max(0, min(len(again), fit)))], pairing.purpose))
