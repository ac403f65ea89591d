"""Missing results, lanes and controls in the verdict of `compare`."""

import pytest

from regraft.cases.case import Case
from regraft.engine.results.compare import check, compare
from regraft.engine.results.pairing import judge
from regraft.gates import statistics
from regraft.gates.benchmark import Benchmark
from regraft.gates.comparison import Pair
from regraft.trial import Trial
from regraft.ui.cli.views.comparison import figures, headline


def rows(scores, lane=None):
    return [{"id": f"{lane}{n}", "score": score, "lane": lane} for n, score in enumerate(scores)]


def failed_on(compared):
    return check(compared, None, ["worse", "not-better"]).failed_on


NINETY = rows([0] * 10 + [1] * 90)


@pytest.mark.parametrize("rest", [["error"] * 70, []])
def test_solving_thirty_and_losing_the_rest_does_not_beat_ninety(match, rest):
    found = compare(match(NINETY, rows([1] * 30 + rest)))
    assert (found.verdict, found.paired_only.verdict) == ("inconclusive", "better")
    assert found.interval[0] < -0.6
    assert failed_on(found) == ("worse", "not-better")
    assert "If the missing results are failures, the candidate is worse." in figures(found)


def test_a_baselines_errors_are_no_gain(match):
    assert (
        compare(match(rows([0] * 8 + ["error"] * 40), rows([1] * 8 + [0] * 40))).verdict != "better"
    )


def test_a_clear_gain_outlasts_a_few_errors(match):
    found = compare(match(rows([0] * 30 + [1] * 30), rows([1] * 58 + ["error"] * 2)))
    assert (found.verdict, found.incomplete, failed_on(found)) == ("better", 2, ())


def repeated(scores):
    return [
        {"id": case, "repeat": repeat, "score": score}
        for case in range(40)
        for repeat, score in scores(case).items()
    ]


def test_repeats_that_were_dropped_count_but_fewer_repeats_throughout_do_not(match):
    before = repeated(lambda _: {0: 1, 1: 0, 2: 1})
    assert compare(match(before, repeated(lambda case: {case % 3: 1}))).verdict == "inconclusive"
    assert compare(match(before, repeated(lambda _: {0: 1}))).verdict == "better"
    errors = repeated(lambda _: {0: 1, 1: "error", 2: "error"})
    assert compare(match(repeated(lambda _: {0: 0.5}), errors)).verdict == "inconclusive"


def test_the_verdict_rests_on_held_out_rows(match):
    before, after = (rows([n] * 90, "train") + rows([1 - n] * 10, "test") for n in (0, 1))
    found = compare(match(before, after))
    assert (found.verdict, found.cases, found.effect) == ("worse", 10, -1)


def test_held_out_rows_that_all_failed_to_run_show_nothing(match):
    before = rows([0] * 90, "train") + rows([1] * 10, "test")
    found = compare(match(before, rows([1] * 90, "train")))
    assert (found.verdict, failed_on(found)) == ("inconclusive", ("worse", "not-better"))
    assert figures(found)[0] == "No held-out case has a score in both files."


@pytest.mark.parametrize(("controls", "kept"), [([0] * 3, False), ([1, 1, 0], True), ([], False)])
def test_a_collapse_of_controls_is_not_better(match, controls, kept):
    before = rows([0] * 30, "test") + rows([1] * 3, "control")
    matched = match(before, rows([1] * 30, "test") + rows(controls, "control"))
    assert failed_on(compare(matched)) == (() if kept else ("worse", "not-better"))
    gates = {gate.name: gate.passed for gate in judge(Benchmark(), matched).gates}
    assert gates["controls"] == kept


def test_small_steady_gains_are_said_to_be_no_more_than_that(match):
    found = compare(match(rows([0.9] * 20), rows([0.93] * 20)))
    assert (found.verdict, found.sign_test.verdict) == ("inconclusive", "better")
    assert "most of the cases that changed rose" in headline(found)[0]


def test_thresholds_and_audit_give_the_interval_that_compare_does(match):
    before, after = [0, 0.5, 1, 0.25] * 5, [1, 0.75, 1, 0] * 5
    pairs = [
        Pair(Case(str(n), n), *([Trial(n, "v", "g", score, False, 0, 0, 0)] for score in scores))
        for n, scores in enumerate(zip(before, after, strict=True))
    ]
    assert statistics.estimate(pairs).interval == compare(match(rows(before), rows(after))).interval
