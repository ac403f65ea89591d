import random
from dataclasses import replace

import pytest

from regraft.gates import betting, statistics
from regraft.gates.measurement import Measurement, assess
from tests.gates.test_policies import pair


def finding(pairs, design=None, **settings):
    return assess(Measurement(**settings), "artifact", ["artifact"], pairs, design)


@pytest.mark.parametrize("design", [None, betting.Design(level=0, cases=30, repeats=1, spread=0.3)])
def test_a_higher_confidence_asks_for_more_evidence(design):
    pairs = [pair([0], [n % 3 == 0]) for n in range(30)]
    gains = [one.difference for one in pairs]
    low = betting.interval(design, gains)[0] if design else statistics.estimate(pairs).interval[0]
    usual = finding(pairs, design)
    assert usual.passed
    assert f"at least {statistics.points(low)}, with 95% confidence" in usual.reason
    assert not finding(pairs, design, confidence_level=0.9999).passed
    assert not finding(pairs, design, minimum_effect=low + 0.02).passed
    assert finding(pairs, design, minimum_effect=low + 0.02, confidence_level=0.6).passed


def test_with_no_gain_it_passes_no_more_often_than_its_level():
    rng = random.Random(0)
    runs = [
        [pair([rng.random() < 0.5], [rng.random() < 0.5]) for _ in range(20)] for _ in range(100)
    ]
    passes = sum(finding(one, minimum_effect=0, confidence_level=0.6).passed for one in runs)
    assert 0 < passes <= 20


def test_partial_credit_is_no_success():
    pairs = [pair([0.2], [0.9]) for _ in range(30)]
    assert finding(pairs).passed
    assert not finding(pairs, primary_metric="success").passed


def test_a_saving_can_be_the_metric_but_a_crash_or_an_unknown_price_is_none():
    def cheaper(**after):
        one = pair([1], [1], tokens=50, model_usd=None)
        sides = [replace(one.baseline[0], tokens=100)], [replace(one.candidate[0], **after)]
        return replace(one, baseline=sides[0], candidate=sides[1])

    pairs = [cheaper() for _ in range(30)]
    assert not finding(pairs).passed
    assert finding(pairs, primary_metric="tokens", minimum_effect=0.3).passed
    assert not finding(pairs, primary_metric="tokens", minimum_effect=0.5).passed
    assert "unknown" in finding(pairs, primary_metric="cost").reason
    assert not finding([cheaper(crashed=True)] * 30, primary_metric="tokens").passed


def test_savings_on_small_cases_do_not_hide_a_larger_total():
    def used(after):
        one = pair([1], [1], tokens=after)
        return replace(one, baseline=[replace(one.baseline[0], tokens=100)])

    found = finding([used(50)] * 60 + [used(10_000)] * 2, primary_metric="tokens")
    assert not found.passed, found.reason
