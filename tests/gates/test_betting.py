import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from regraft.gates import betting, schedule
from regraft.gates.betting import Design
from regraft.gates.schedule import ErrorBudget


def design(cases, level=0.025, spread=0.3):
    return Design(level=level, cases=cases, repeats=1, spread=spread)


def chance_of_winning(planned, outcomes):
    """Returns the exact chance, summed over every sequence of the outcomes."""

    def onward(bet):
        if bet.won or bet.hopeless:
            return float(bet.won)
        total = 0.0
        for difference, chance in outcomes:
            branch = betting.Bet(planned, bet.wealth, bet.seen, bet.squares)
            branch.observe(difference)
            total += chance * onward(branch)
        return total

    return onward(betting.Bet(planned))


@given(st.floats(0.05, 1), st.floats(0.05, 1), st.floats(0.01, 0.4), st.floats(0.001, 1))
def test_no_fair_game_is_won_more_often_than_the_level(win, loss, level, spread):
    outcomes = [(win, loss / (win + loss)), (-loss, win / (win + loss))]
    assert chance_of_winning(design(11, level, spread), outcomes) <= level + 1e-12


def test_nearly_the_whole_level_is_used():
    assert 0.015 < chance_of_winning(design(16, spread=1), [(1, 0.5), (-1, 0.5)]) <= 0.025


def test_six_straight_wins_prove_a_gain_and_five_do_not():
    assert betting.fewest_cases(0.025) == 6
    assert betting.play(design(6), [1] * 6).won
    assert not betting.play(design(5), [1] * 5).won


@pytest.mark.parametrize(("cases", "chances"), [(20, [0, 0.5, 0.5]), (120, [0.1, 0.7, 0.2])])
def test_the_interval_covers_and_agrees_with_the_bet(cases, chances):
    rng = np.random.default_rng(0)
    truth, covered = chances[2] - chances[0], 0
    for differences in rng.choice([-1, 0, 1], (200, cases), p=chances).tolist():
        low, high = betting.interval(design(cases), differences)
        covered += low <= truth <= high
        assert (low >= 0) == betting.play(design(cases), differences).won
    assert covered >= 186


def test_a_long_test_that_stops_early_still_bounds_the_gain():
    rng, planned, found = np.random.default_rng(0), design(400), []
    for differences in rng.choice([0, 1], (100, 400), p=[0.6, 0.4]).tolist():
        seen = next(n for n in range(32, 401, 8) if betting.play(planned, differences[:n]).won)
        found.append(betting.interval(planned, differences[:seen]))
    assert sum(low <= 0.4 <= high for low, high in found) >= 95
    lows, highs = np.median(found, axis=0)
    assert 0.15 < lows < highs < 0.65


@pytest.mark.parametrize(("wins", "losses"), [(0.3, 0.0), (0.25, 0.1), (0.6, 0.05)])
def test_the_cases_that_we_ask_for_are_about_enough(wins, losses):
    cases = betting.cases_for(wins - losses, wins + losses, 0.025)
    samples = np.random.default_rng(0).choice(
        [-1, 0, 1], (400, cases), p=[losses, 1 - wins - losses, wins]
    )
    won = np.mean(
        [betting.play(design(cases, spread=wins + losses), s).won for s in samples.tolist()]
    )
    assert 0.68 < won < 0.93


def worst_error(budget, depth):
    """Returns the most that any strategy can risk. A test of a true gain risks nothing."""
    if not depth:
        return 0.0
    return max(
        max(taken, worst_error(budget.after(taken, passed=True), depth - 1))
        + worst_error(budget.after(taken, passed=False), depth - 1)
        for taken in (budget.level, budget.level * schedule.LONG_SHOT_SHARE)
    )


def test_the_schedule_holds_over_every_history():
    assert 0.044 < worst_error(ErrorBudget(0.05, 0.05), 8) <= 0.05


def test_a_larger_whole_gives_nothing_back_and_a_smaller_one_tightens():
    spent = [ErrorBudget(0.05, 0.01)]
    assert schedule.remaining(0.5, spent).left == pytest.approx(0.01)
    assert schedule.remaining(0.01, spent).left == pytest.approx(0.002)
