import csv
import random
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

from regraft.engine.results.compare import cohorts, compare
from regraft.errors import InputError

RESOLVED = Path(__file__).parents[4] / "shared/data/swe-bench-verified/resolved.csv"


def rows(scores):
    return [{"id": f"c{number}", "score": score} for number, score in enumerate(scores)]


@pytest.mark.parametrize(
    ("before", "after", "verdict"),
    [([0] * 6, [1] * 6, "better"), ([1] * 6, [0] * 6, "worse"), ([0] * 5, [1] * 5, "inconclusive")],
)
def test_six_cases_are_the_fewest_that_decide(match, before, after, verdict):
    assert compare(match(rows(before), rows(after))).verdict == verdict


def test_repeats_of_one_case_are_still_one_case(match):
    sides = ([{"id": "a", "repeat": n, "score": score} for n in range(50)] for score in (0, 1))
    found = compare(match(*sides))
    assert (found.verdict, found.cases, found.effect) == ("inconclusive", 1, 1)


def test_what_is_left_out_is_named_and_never_zero(match):
    found = compare(match("id,score,cost\na,1,2\nb,1,\nc,1,2", "id,score\na,1\nb,\nd,0"))
    assert (found.cases, found.effect) == (1, 0)
    assert [(gap.file, gap.lacks, gap.ids) for gap in found.left_out] == [
        ("baseline", "partner", ("b", "c")),
        ("candidate", "score", ("b",)),
        ("candidate", "partner", ("d",)),
    ]
    assert (found.missing[0].lacks, found.missing[0].ids) == ("cost", ("b",))


def test_accents_pair_however_they_are_composed(match):
    pairs = match("id,score\ncaf\u00e9,0", "id,score\ncafe\u0301,1").comparison.pairs
    assert [(pair.case.id, pair.difference) for pair in pairs] == [("caf\u00e9", 1)]


def test_repeats_pair_by_number_and_then_in_order(match):
    before = "id,repeat,score\na,0,0\na,1,0\nb,1,1\nb,2,0"
    found = match(before, "id,repeat,score\na,1,1\na,2,0\nb,2,1")
    assert [pair.difference for pair in found.comparison.pairs] == [0.5, 0.5]
    partners = [
        [(one.score, other.score) for one, other in zip(p.baseline, p.candidate, strict=False)]
        for p in found.comparison.pairs
    ]
    assert partners == [[(0, 1), (0, 0)], [(0, 1)]]
    assert [(gap.rows, gap.ids) for gap in compare(found).left_out] == [(1, ("b",))]


def test_the_order_of_rows_changes_nothing(match):
    chance = random.Random(0)
    trials = [(case, repeat) for case in range(70) for repeat in range(3)]
    sides = [
        [{"id": c, "repeat": r, "score": chance.random()} for c, r in chance.sample(trials, 180)]
        for _ in range(2)
    ]
    first, second = match(*sides), match(*(chance.sample(side, 180) for side in sides))
    assert compare(first) == compare(second)
    assert cohorts(first) == cohorts(second)


@pytest.mark.parametrize(
    ("after", "message"),
    [
        ("id,score\nz,1", "no id in common"),
        ("id,score\na,", "no case with a score in both"),
        ("id,score,lane\na,1,test", "the lane 'development' in .* and 'held-out' in"),
    ],
)
def test_files_that_cannot_be_paired_are_refused(match, after, message):
    with pytest.raises(InputError, match=message):
        match("id,score,lane\na,1,dev", after)


def test_cohorts_put_regressions_first_and_name_no_held_out_case(match):
    header = "id,score,lane,slice,failure\n"
    before = "id,score\na,1\nb,0\nc,0\nd,0\nsealed,0\nfine,0"
    after = "a,0,dev,io,\nb,0,dev,io,\nc,0,dev,io,\nd,0,dev,io,timeout\nsealed,0.5,test,rare,\n"
    found = cohorts(match(before, header + after + "fine,1,dev,io,"))
    assert [(c.regression, c.slice, c.kind, c.cases, c.ids) for c in found] == [
        (True, "io", "failed", 1, ("a",)),
        (False, "io", "failed", 2, ("b", "c")),
        (False, None, "partial", 1, ()),
        (False, "io", "timeout", 1, ("d",)),
    ]


@pytest.mark.skipif(not RESOLVED.exists(), reason="the shared data is absent")
@pytest.mark.parametrize(("first", "second"), [(1, 2), (30, 31), (90, 60), (133, 134)])
def test_real_agents_agree_with_scipy(match, first, second):
    table = list(csv.reader(RESOLVED.read_text().splitlines()))[1:]
    before, after = ([int(row[column]) for row in table] for column in (first, second))
    found = compare(match(rows(before), rows(after)))
    differences = np.subtract(after, before)
    exact = stats.binomtest(int((differences > 0).sum()), np.count_nonzero(differences))
    resampled = stats.bootstrap((differences,), np.mean, method="percentile", rng=0)
    assert found.p_value == pytest.approx(exact.pvalue)
    assert found.effect == pytest.approx(differences.mean())
    assert found.interval == pytest.approx(resampled.confidence_interval, abs=0.005)


def test_training_rows_do_not_outvote_validation_rows(match):
    def side(train, validation):
        splits = [("train", train)] * 80 + [("val", validation)] * 20
        return [{"id": n, "split": split, "score": s} for n, (split, s) in enumerate(splits)]

    found = compare(match(side(0, 1), side(1, 0)))
    assert (found.verdict, found.cases) == ("worse", 20)


def test_runs_that_a_file_skips_count_against_it(match):
    kept = [
        {"id": f"c{n}", "repeat": repeat, "score": 1} for n in range(100) for repeat in (n % 4, 4)
    ]
    assert compare(match(rows([1] * 70 + [0] * 30), kept)).verdict == "inconclusive"
