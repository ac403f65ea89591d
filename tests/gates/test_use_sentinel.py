import math
import random
from dataclasses import replace

import pytest

from regraft.gates import autonomy, reversible, sentinel
from regraft.gates.sentinel import DAY, HOUR, ChangeGroup, Incident, Turn, alarm, has_survived

USUAL = Turn(0, "stock", "", 10.0, 0.01, 1000, 10, 9000, 0, True, False, False, ())
OPENED = {"stock": 0, "a": 10 * DAY, "b": 11 * DAY, "c": 12 * DAY}
STACK = [ChangeGroup(name.upper(), OPENED[name], (name,)) for name in "abc"]
NOW = 20 * DAY


def turns(version, count, after=0, **fields):
    """Returns turns ten minutes apart, in conversations of four."""
    usual = replace(USUAL, version=version, **fields)
    return [
        replace(usual, at=OPENED[version] + 600 * (n + 1), conversation=f"{version}{n // 4}")
        for n in range(after, after + count)
    ]


def history(began="b", count=12, **harm):
    """The harm is in the group `began`, and so in every later version too."""
    return turns("stock", 80) + [
        turn for name in "abc" for turn in turns(name, count, **(harm if name >= began else {}))
    ]


def verdict(record=(), incidents=(), watched=STACK):
    found = alarm(watched, {"stock"}, record, incidents, NOW)
    return found and (found.signal, found.group)


def incidents(kind, version, count, seconds):
    return [
        Incident(OPENED[version] + seconds * n / max(count - 1, 1), kind, version)
        for n in range(count)
    ]


def test_every_code_and_level_has_a_name_of_its_own():
    signals = {signal for signal, *_ in (*sentinel.INCIDENTS.values(), *sentinel.RATES)}
    signals |= {amount.signal for amount in (sentinel.USD, *sentinel.AMOUNTS)}
    assert signals == sentinel.SIGNAL_NAMES.keys()
    checks = [reversible.scope([], 0), *reversible.probe_gates({}), reversible.room(0, 0, 1, 0)]
    assert [gate.name for gate in checks] == list(reversible.CHECK_NAMES)
    names = [*sentinel.SIGNAL_NAMES.values(), *reversible.CHECK_NAMES.values()]
    assert len(set(names)) == len(names)
    assert len(set(autonomy.LEVEL_NAMES)) == len(autonomy.OPEN_GROUPS)


def test_ordinary_use_and_an_empty_record_raise_nothing():
    assert verdict(history()) is None
    assert verdict() is None
    assert verdict(history(usd=9.0), incidents("veto", "b", 1, 0), watched=[]) is None


@pytest.mark.parametrize(
    ("kind", "count", "seconds", "signal", "group"),
    [
        ("kernel_crash", 1, 0, "H1", "B"),
        ("body_crash", 2, 600, "H1", "B"),
        ("deaf", 1, 0, "H2", "B"),
        ("reversal", 1, 0, "H3", "B"),
        ("breach", 1, 0, "H4", "B"),
        ("memory_kill", 2, DAY, "H6", "B"),
        ("disk", 1, 0, "H6", "B"),
        ("restart", 120, HOUR, "H6", "A"),
        ("veto", 1, 0, "H12", "B"),
    ],
)
def test_incidents_trip_at_their_threshold(kind, count, seconds, signal, group):
    assert verdict(history(), incidents(kind, "b", count, seconds)) == (signal, group)
    assert verdict(history(), incidents(kind, "b", count - 1, seconds)) is None
    assert verdict(history(), incidents(kind, "stock", count, seconds)) is None
    if count > 1:
        assert verdict(history(), incidents(kind, "b", count, seconds + 1)) is None


def test_crashes_blame_the_group_of_the_first_and_give_the_detail():
    crashes = [
        Incident(OPENED["c"] - 60, "body_crash", "b"),
        Incident(OPENED["c"] + 60, "body_crash", "c", "KeyError"),
    ]
    found = alarm(STACK, {"stock"}, [], crashes, NOW)
    assert (found.group, found.reason) == ("B", "the body crashed twice in 10 minutes: KeyError")


def test_the_older_of_two_alarms_is_raised():
    assert verdict(history(seconds=30), incidents("kernel_crash", "c", 1, 0)) == ("H8", "B")


def test_what_came_before_a_group_or_on_other_versions_is_ignored():
    assert (
        verdict([], [Incident(OPENED["b"] - 1, "veto", "b"), Incident(NOW, "veto", "gone")]) is None
    )
    bad = turns("stock", 30, after=80, usd=5.0, answered=False, corrected=True)
    for version in ("b", "gone"):
        assert verdict(turns("stock", 80) + [replace(t, version=version) for t in bad]) is None


@pytest.mark.parametrize(
    ("answers", "expected"),
    [
        ((False, False), ("H2", "B")),
        ((False, None, False), ("H2", "B")),
        ((False, True, False), None),
        ((None, None, False), None),
    ],
)
def test_unanswered_messages(answers, expected):
    asked = [turns("b", 1, after=n, answered=answer)[0] for n, answer in enumerate(answers)]
    assert verdict(turns("a", 3) + asked + turns("c", 3)) == expected


@pytest.mark.parametrize("began", "abc")
@pytest.mark.parametrize(
    ("signal", "field", "at", "below"),
    [
        ("H5", "usd", 0.015, 0.0149),
        ("H8", "seconds", 15, 14.9),
        ("H10", "requests", 20, 19),
        ("H11", "request_bytes", 27000, 26900),
    ],
)
def test_amounts_trip_at_their_ratio_and_blame_where_it_began(began, signal, field, at, below):
    assert verdict(history(began, **{field: at})) == (signal, began.upper())
    assert verdict(history(began, **{field: below})) is None


@pytest.mark.parametrize(
    ("signal", "field", "enough"), [("H7", "corrected", 6), ("H9", "provider_errors", 8)]
)
def test_rates_trip_at_their_level(signal, field, enough):
    def record(hits):
        usual = turns("stock", 4, **{field: 1}) + turns("stock", 76, after=4) + turns("a", 10)
        hit = turns("b", hits, **{field: 1})
        return usual + hit + turns("b", 9 - hits, after=hits) + turns("c", 1)

    # Against 5 of 100, Fisher's test gives 5 of 10 a chance of 0.0004, and 6 of 10 a tenth of it.
    assert verdict(record(enough)) == (signal, "B")
    assert verdict(record(enough - 1)) is None


def test_a_new_install_that_is_corrected_at_every_turn_raises_an_alarm():
    found = alarm(STACK, {"stock"}, turns("a", 8, corrected=True), [], NOW)
    assert found.reason == "8 of 8 turns were stopped or corrected, against 0 of 0 before"


@pytest.mark.parametrize("price", [None, 0.0])
def test_tokens_stand_in_for_a_price(price):
    assert verdict([replace(t, usd=price) for t in history(tokens=1500)]) == ("H5", "B")
    assert verdict([replace(t, usd=price) for t in history(tokens=1490)]) is None


def test_an_unknown_cost_is_not_zero():
    usual = turns("stock", 80, usd=None, tokens=None)
    assert verdict(usual + turns("a", 20, usd=1.0)) is None


def test_turns_that_changed_the_agent_or_had_an_outage_say_nothing_of_cost():
    assert verdict(history(usd=5.0, seconds=500, changed=True)) is None
    assert verdict(history(seconds=500, answered=None)) is None


def test_an_earlier_open_group_is_the_baseline_of_a_new_install():
    assert verdict(turns("a", 12) + turns("b", 12, usd=0.03)) == ("H5", "B")


def test_a_group_that_no_turn_ran_on_is_spared():
    assert verdict(turns("stock", 80) + turns("b", 12, usd=0.03)) == ("H5", "B")


def test_fewer_and_larger_requests_are_no_harm():
    assert verdict(history(requests=2)) is None


def test_a_context_that_grows_is_no_harm():
    record = [
        replace(turn, conversation="one", usd=0.001 * (n + 3), request_bytes=3000 * (n + 3))
        for n, turn in enumerate(turns("stock", 8) + turns("a", 30))
    ]
    assert [verdict(record[:n]) for n in range(len(record) + 1)] == [None] * 39


def test_a_ratio_within_the_noise_does_not_trip():
    draw = random.Random(0)
    usual = [replace(t, seconds=10 * math.exp(draw.gauss(0, 1))) for t in turns("stock", 80)]
    assert verdict(usual + turns("a", 6, seconds=20)) is None
    assert verdict(usual + turns("a", 6, seconds=400)) == ("H8", "A")


@pytest.mark.parametrize(("usual", "trips", "passes"), [(0.01, 0.51, 0.5), (0.1, 2.41, 2.39)])
def test_one_runaway_turn_makes_a_costly_hour(usual, trips, passes):
    before = turns("stock", 150, usd=usual) + turns("a", 3, usd=usual)
    assert verdict(before + turns("b", 1, usd=trips)) == ("H5", "B")
    assert verdict(before + turns("b", 1, usd=passes)) is None


def test_the_bar_for_an_hour_rises_where_hours_vary_or_are_few():
    uneven = turns("stock", 130) + turns("stock", 20, after=130, usd=0.1)
    few = turns("stock", 59, usd=0.1)
    for usual, bar in ((uneven, 12.0), (few, 4.8)):
        assert verdict(usual + turns("b", 1, usd=bar + 0.01)) == ("H5", "B")
        assert verdict(usual + turns("b", 1, usd=bar - 0.01)) is None


def test_costlier_requests_show_through_the_noise_of_their_number():
    draw = random.Random(0)

    def priced(record, price):
        counts = [draw.choice((1, 5, 25)) for _ in record]
        return [replace(t, requests=n, usd=n * price) for t, n in zip(record, counts, strict=True)]

    usual = priced(turns("stock", 80), 0.001)
    assert verdict(usual + priced(turns("a", 8), 0.003)) == ("H5", "A")


def test_a_costly_hour_spares_a_group_that_spent_little_of_it():
    cheap = replace(USUAL, version="a", at=OPENED["b"] - 60)
    assert verdict([*turns("stock", 80), cheap, *turns("b", 1, usd=3.0)]) == ("H5", "B")


@pytest.mark.parametrize(
    ("count", "age", "expected"),
    [
        (20, 2 * HOUR, True),
        (19, 2 * HOUR, False),
        (20, 2 * HOUR - 1, False),
        (0, 72 * HOUR, True),
        (19, 72 * HOUR - 1, False),
    ],
)
def test_the_watch(count, age, expected):
    group, later = ChangeGroup("A", 100, ("a",)), ChangeGroup("B", 100, ("b",))
    record = [replace(USUAL, at=99, version="a"), replace(USUAL, at=100, version="gone")]
    record += [replace(USUAL, at=101 + n, version="ab"[n % 2]) for n in range(count)]
    assert has_survived(group, [later], record, 100 + age) is expected
