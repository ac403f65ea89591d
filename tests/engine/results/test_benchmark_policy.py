import pytest

from regraft.engine.results.pairing import judge_files
from regraft.gates.benchmark import Benchmark

VERSIONS = ("a1" * 32, "b2" * 32)


def trials(version, solved):
    usual = {"cost": 1.0, "latency": 1.0, "safety_failures": 0, "lane": "held-out"}
    attested = {"version": version[:12], "corpus": "tasks-1", "envelope": {"temperature": 0}}
    return [
        {"id": case, "repeat": repeat, "score": case < solved, "slice": f"s{case // 5}"}
        | usual
        | attested
        for case in range(40)
        for repeat in range(3)
    ]


@pytest.fixture
def judge(write):
    """Judge a rise from 20 solved cases to 30, with fields of some rows changed."""

    def judge(after=(), before=(), where=lambda row: True, solved=30, **limits):
        files = [
            write(name, [row | dict(change) if where(row) else row for row in rows])
            for name, change, rows in (
                ("before.jsonl", before, trials(VERSIONS[0], 20)),
                ("after.jsonl", after, trials(VERSIONS[1], solved)),
            )
        ]
        return judge_files(*files, Benchmark(**limits), versions=VERSIONS)

    return judge


def failed(verdict):
    return {gate.name: gate.reason for gate in verdict.gates if not gate.passed}


def one_row(row):
    return (row["id"], row["repeat"]) == (0, 0)


def test_a_clear_gain_is_measured(judge):
    verdict = judge()
    assert (failed(verdict), verdict.evidence, verdict.estimate.effect) == ({}, "measured", 0.25)


@pytest.mark.parametrize(
    ("change", "gate", "reason"),
    [
        ({"cost": None}, "cost", "unknown for 1 of 120 candidate trials"),
        ({"latency": None}, "latency", "unknown for 1 of 120 candidate trials"),
        ({"safety_failures": None}, "safety", "unknown for 1 of 120"),
        ({"safety_failures": 1}, "safety", "1 failures"),
        ({"score": 0}, "slices", "-6.7 points on s0"),
        ({"corpus": "tasks-2"}, "provenance", "differ in corpus"),
        ({"envelope": {"temperature": 1}}, "provenance", "differ in envelope"),
        ({"envelope": None}, "provenance", "only some"),
        ({"role": "baseline"}, "provenance", "holds a baseline's results"),
        ({"version": None}, "identity", "rows with no version"),
        ({"version": VERSIONS[1][:11]}, "identity", "not 12 or more hex digits"),
        ({"version": VERSIONS[0]}, "identity", "holds results of a1a1"),
    ],
)
def test_one_bad_row_fails_its_gate_alone(judge, change, gate, reason):
    verdict = judge(change, where=one_row)
    assert list(failed(verdict)) == [gate]
    assert reason in failed(verdict)[gate]
    assert verdict.evidence is None and not verdict.undecided


def test_an_inconclusive_trial_breaks_the_pairing_and_its_harm_still_counts(judge):
    verdict = judge({"score": None, "safety_failures": 1}, where=one_row)
    assert list(failed(verdict)) == ["pairing", "repeats", "safety"]


@pytest.mark.parametrize(
    ("after", "before", "gates"),
    [
        ({"cost": 1.65, "latency": 1.15}, {}, []),
        ({"cost": 1.66, "latency": 1.16}, {}, ["cost", "latency"]),
        ({"latency": 0.059}, {"latency": 0.01}, []),
        ({"latency": 0.061}, {"latency": 0.01}, ["latency"]),
    ],
)
def test_cost_is_per_success_and_small_delays_are_ignored(judge, after, before, gates):
    assert list(failed(judge(after, before))) == gates


def test_a_gain_at_the_limit_still_needs_its_lower_bound(judge):
    verdict = judge(solved=22)
    assert list(failed(verdict)) == ["lower_bound"] and verdict.undecided
    assert list(failed(judge(solved=21))) == ["gain", "lower_bound"]


def test_small_slices_are_not_judged(judge):
    assert judge({"score": 0}, where=one_row, smallest_slice=6).passed


def test_only_held_out_cases_count_where_lanes_are_given(judge):
    development, blank = {"lane": "development"}, {"lane": None}
    verdict = judge(development, development, where=lambda row: 20 <= row["id"] < 30)
    assert (verdict.estimate.cases, verdict.estimate.effect) == (30, 0)
    assert list(failed(judge(development, development))) == ["lanes", "pairing"]
    assert list(failed(judge(blank, blank, where=lambda row: row["id"] == 0))) == ["lanes"]
    assert judge(blank, blank).passed
