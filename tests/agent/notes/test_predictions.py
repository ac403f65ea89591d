import random

import pytest

from regraft.gates.predictions import WATCHED_USES, NoteTurn, advise, check
from regraft.gates.sentinel import Turn


def turns(chance, count, *, bad=0.1, tokens=1000):
    """Returns turns in conversations of five, each with a difficulty of its own."""
    seen = []
    for n in range(count):
        if n % 5 == 0:
            name, difficulty = str(chance.random()), chance.lognormvariate(0, 0.5)
        used = int(tokens * difficulty * chance.lognormvariate(0, 0.5))
        turn = Turn(0, "", name, 1, None, used, 1, 1, 0, True, chance.random() < bad, False, ())
        seen.append(NoteTurn(turn, n % 5 + 1))
    return seen


def share_falsified(saves=None, lives=200, **change):
    """Returns the share of notes that are falsified, when checked after every turn."""
    chance, falsified = random.Random(0), 0
    for _ in range(lives):
        before, after = turns(chance, 60), turns(chance, WATCHED_USES, **change)
        outcomes = (check(saves, before, after[:n]) for n in range(1, WATCHED_USES + 1))
        falsified += any(outcome.state == "falsified" for outcome in outcomes)
    return falsified / lives


def test_noise_seldom_falsifies_a_prediction_and_harm_does():
    assert share_falsified() <= 0.03
    assert share_falsified(bad=0.5) >= 0.9


@pytest.mark.slow
def test_a_saving_that_turns_out_a_cost_is_falsified():
    assert share_falsified("tokens", tokens=800) <= 0.03
    assert share_falsified("tokens", tokens=3000) >= 0.9


def test_a_prediction_holds_once_its_watch_is_over():
    chance = random.Random(0)
    after = turns(chance, WATCHED_USES, bad=0)
    assert check(None, [], after[:-1]).state == "open"
    assert check(None, [], after + turns(chance, 40, bad=1)).state == "held"


@pytest.mark.parametrize(
    ("counts", "held", "advice"),
    [
        ((0, 0, 0), False, "unused"),
        ((3, 0, 0), False, "watch"),
        ((40, 0, 0), True, "keep"),
        ((3, 1, 0), False, "keep"),
        ((40, 1, 1), True, "watch"),
        ((40, 1, 2), True, "review"),
    ],
)
def test_advice(counts, held, advice):
    assert advise(*counts, held=held, tested=False)[0] == advice
