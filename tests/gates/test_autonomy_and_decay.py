import pytest

from regraft.gates.autonomy import OPEN_GROUPS, missing_for_next_level
from regraft.gates.sentinel import DAY, Turn, capability_state


def turns(count, at, uses=(), answered=True, corrected=False, errors=0):
    return [
        Turn(at, "v", "c", 1, None, None, 1, 1, errors, answered, corrected, False, uses)
    ] * count


@pytest.mark.parametrize(
    ("level", "days", "count", "groups"),
    [(0, 7, 40, 10), (1, 21, 150, 40), (2, 30, 400, 100), (3, 30, 400, 100)],
)
def test_a_level_takes_days_turns_and_clean_groups(level, days, count, groups):
    assert missing_for_next_level(level, days, count, groups) == []
    assert missing_for_next_level(level, days - 0.1, count - 2, groups - 1) == [
        "1 more day",
        "2 more turns",
        "1 more clean group",
    ]


@pytest.mark.parametrize("level", [-1, len(OPEN_GROUPS) - 1])
def test_no_level_follows_the_last(level):
    with pytest.raises(ValueError, match="Only levels 0 to 3"):
        missing_for_next_level(level, 99, 999, 999)


@pytest.mark.parametrize(
    ("idle", "days", "expected"),
    [
        (39, 99, "active"),
        (200, 6.9, "active"),
        (40, 7, "cold"),
        (119, 99, "cold"),
        (200, 20.9, "cold"),
        (120, 21, "archived"),
    ],
)
def test_decay_counts_from_the_last_use_or_the_revival(idle, days, expected):
    record = turns(50, 1) + turns(1, DAY, ("x",)) + turns(idle, DAY + 1)
    assert capability_state("x", 0, record, DAY + days * DAY) == expected
    assert capability_state("y", DAY, record, DAY + days * DAY) == expected


@pytest.mark.parametrize("harm", [{"corrected": True}, {"answered": False}, {"errors": 1}])
def test_quarantine_takes_four_harmed_uses_and_ends_only_by_revival(harm):
    record = turns(50, 1) + turns(4, 2, ("x",), **harm)
    assert capability_state("x", 0, record, 9) == "quarantined"
    assert capability_state("x", 0, record[:-1], 9) == "active"
    assert capability_state("x", 0, record + turns(99, 3, **harm), 9) == "quarantined"
    assert capability_state("x", 3, record, 9) == "active"


def test_quarantine_takes_twice_the_usual_rate_and_more_than_chance():
    def judge(harmed, uses, usual, others):
        record = turns(usual, 1, corrected=True) + turns(others - usual, 1)
        record += turns(harmed, 2, ("x",), corrected=True) + turns(uses - harmed, 2, ("x",))
        return capability_state("x", 0, record, 9)

    assert judge(80, 200, 200, 1000) == "quarantined"
    assert judge(79, 200, 200, 1000) == "active"
    assert judge(4, 10, 10, 100) == "active"
    assert (
        capability_state("x", 0, turns(50, 1) + turns(9, 2, ("x",), answered=None), 9) == "active"
    )
