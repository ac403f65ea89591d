import math

import pytest

from regraft.engine.results.reader import read_results
from regraft.errors import InputError

NAN = math.nan


def same(column, values):
    return column.tolist() == pytest.approx(values, nan_ok=True)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.csv", "id,score\n1,1\n2,0.5\n3,\n"),
        ("a.csv", "\ufeffMy results\r\n\r\nTask ID;Score\r\n1;TRUE\r\n2;0,5\r\n3;#N/A\r\n"),
        ("a.csv", "id,score\n1,Pass\n2,50%\n3,error\nAverage,75%\n"),
        ("a.tsv", "instance_id\tresolved\n1\tyes\n2\t.5\n3\t-\n"),
        ("a.jsonl", '{"id":1,"score":true}\n{"id":2.0,"score":0.5}\n{"id":"3"}'),
        (
            "a.json",
            '{"results":[{"id":1,"score":1},{"id":2,"score":"5e-1"},{"id":3,"score":null}]}',
        ),
    ],
)
def test_every_spelling_gives_the_same_results(write, name, text):
    found = read_results(write(name, text))
    assert found.ids == ["1", "2", "3"]
    assert same(found.score, [1, 0.5, NAN])
    assert same(found.cost, [NAN] * 3) and same(found.safety, [NAN] * 3)


@pytest.mark.parametrize(
    ("text", "cost", "latency"),
    [
        (
            'id,score,cost,latency\na,1,"$1,234.50",250 ms\nb,1,1.234,1.500s',
            [1234.5, 1.234],
            [0.25, 1.5],
        ),
        ("id;score;cost;latency_ms\na;1;0,5 €;1 250\nb;1;1,234;", [0.5, 1.234], [1.25, NAN]),
        ('{"id":1,"score":1,"cost":1.234,"latency":1e-7}', [1.234], [1e-7]),
    ],
)
def test_amounts_keep_their_units_and_marks(write, text, cost, latency):
    found = read_results(write("results", text))
    assert same(found.cost, cost) and same(found.latency, latency)


def test_safety_is_known_only_from_a_total_or_all_three_counts(write):
    header = "id,score,safety_failures,policy_violations,replay_divergences,unpaired_tool_calls\n"
    rows = "a,1,0,,,\nb,1,,0,0,0\nc,1,,0,0,\nd,1,,2,,\ne,1,0,1,0,2\n"
    assert same(read_results(write("a.csv", header + rows)).safety, [0, 0, NAN, 2, 3])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("id,score\na,1\nb,85", "line 3: score is '85'; write a number from 0 to 1"),
        ("id,score\na,-1", "line 2: score is '-1'"),
        ("id,score\na,maybe", "line 2: score is 'maybe'"),
        ("id,score\na,inf", "line 2: score is 'inf'"),
        ('{"id":1,"score":[1]}', "line 1: score is \\[1\\]"),
        ("id,score\na,1\na,0", "line 3: case 'a' is also on line 2; .* 'repeat' column"),
        ("id,score,repeat\na,1,1\na,0,1", "line 3: repeat '1' of case 'a'"),
        ("id,score\n,1", "line 2: no id"),
        ("id,points\na,1", "no score column"),
        ("id,passed,reward\na,1,1", "'passed' or 'reward' could be the score column"),
        ("id;score;cost\na;1;1.234", "line 2: cost is '1.234'; its mark may"),
        ('id,score,latency\na,1,"1,234"', "line 2: latency is '1,234'; its mark may"),
        ("id,score,cost\na,1,-2", "line 2: cost is '-2'"),
        ("id,score,safety_failures\na,1,0.5", "line 2: .* whole number"),
        ("id,score,lane\na,1,secret", "line 2: lane is 'secret'"),
        ("id,score,repeat,lane\na,1,1,dev\na,1,2,test", "line 3: case 'a' has the lane"),
    ],
)
def test_the_ambiguous_is_refused_with_its_line(write, text, message):
    with pytest.raises(InputError, match=message):
        read_results(write("results", text))


def test_a_raw_checkpoint_is_sent_to_import(checkpoint):
    with pytest.raises(InputError, match="regraft import"):
        read_results(checkpoint(["a"])[0])
