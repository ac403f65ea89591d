import csv
import io
import json
import os

import pytest
from hypothesis import given
from hypothesis import strategies as st

from regraft.cases.rows import MAX_BYTES
from regraft.cases.table import read_table
from regraft.errors import InputError

NAMES = ("id", "score")
ROWS = [{"id": "a", "score": "1"}, {"id": "b é", "score": "0"}]
A, B = (json.dumps(row) for row in ROWS)


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tables")

    def read(content, name="t.csv", **options):
        path = folder / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_table(path, NAMES, **options)

    return read


def cells(table):
    return [row.cells for row in table.rows]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("t.csv", "id,score\na,1\nb é,0"),
        ("t.CSV", "id;score\r\na;1\r\nb é;0\r\n"),
        ("t.tsv", "id\tscore\ra\t1\rb é\t0\r"),
        ("t.txt", "id | score\na | 1\nb é | 0\n"),
        ("t.csv", "\ufeffsep=:\r\nid:score\r\na:1\r\nb é:0\r\n"),
        ("t.csv", ' ID , "Score"\n a, "1"\nb é\xa0,0\n'),
        ("t.csv", "\n,\nid,score\n\n,\n  \na,1\n,,,\nb é,0\n\n"),
        ("t.csv", "id,score,,\na,1,,\nb é,0\n"),
        ("t.csv", "id,score\na,1,\nb é,0\n"),
        ("t.csv", 'Score;\n"Best" run, by id, of May;\nBy;Ann\n\nid;score\na;1\nb é;0\n'),
        ("t.csv", ",id,score\n0,a,1\n1,b é,0\n"),
        ("t.csv", ",id,score\n,a,1\n,b é,0\n"),
        ("t.csv", "id,score\na,1\nid,score\nb é,0\n"),
        ("t.csv", "```csv\r\nid,score\r\na,1\r\nb é,0\r\n```\r\n"),
        ("t.json", f"[{A},\n{B}]"),
        ("t.JSON", f'\ufeff{{"name": "x", "cases": [{A}, {B}]}}'),
        ("t.json", f"{A}\r\n\r\n{B}\r\n"),
        ("t.jsonl", f"[{A}, {B}]"),
        ("t", f'\n{{" ID": "a",\n "Score": "1"}}\n{B}'),
    ],
)
def test_every_form_gives_the_same_rows(read, name, text):
    table = read(text, name)
    assert (table.columns, cells(table)) == (["id", "score"], ROWS)


def test_rows_know_where_they_stand(read):
    table = read('sep=,\nTitle\nid,score\n"two\nlines",1\n\nb,0\n')
    assert [row.place for row in table.rows] == ["line 4", "line 7"]
    assert "header is on line 3" in table.notices[0]
    assert [row.place for row in read(f"\n{A}\n\n{B}", "t.jsonl").rows] == ["line 2", "line 4"]
    assert [row.place for row in read(f"[{A}, {B}]", "t.json").rows] == ["item 1", "item 2"]


def test_cells_keep_their_indentation_and_length(read):
    long = "x" * 300_000
    table = read(f'id,score\r\n"  if a:\r\n    ""b""\r\n",{long}\r\nc\u2028d,\r\n')
    assert cells(table) == [{"id": '  if a:\n    "b"', "score": long}, {"id": "c\u2028d"}]


def test_a_known_name_among_the_data_is_not_the_header(read):
    table = read("name,kind\na,score\nb,c\n")
    assert (table.columns, len(table.rows)) == (["name", "kind"], 2)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("t.csv", 'id,score\na,1\n"b,0\nc,1\n', "line 3: a quote is not closed"),
        ("t.csv", 'id,score\n"a,1\n"b",0\n', "line 2: a quote is not closed"),
        ("t.csv", "id,score\na,b,1\n", "line 2: more cells.*double quotes"),
        ("t.csv", "id,score,\na,b,1\n", "line 2: more cells"),
        ("t.csv", "id\na\nmy, score\n", "line 3: more cells"),
        ("t.csv", "id,score,slice\na,1,\nb,c,1,\n", "line 3: more cells"),
        ("t.csv", "id,score,Score\na,1,2\n", "line 1: two columns are called 'score'"),
        ("t.csv", "id,score\n", "no rows"),
        ("t.csv", " \n", "empty"),
        ("t.csv", "id,score\r\né,1\r\n".encode("cp1252"), "line 2: not UTF-8.*CSV UTF-8"),
        ("t.csv", "id,score\na,1\n".encode("utf-16"), "not UTF-8"),
        ("t.csv", "id,score\na,1\n".encode("utf-16-le"), "UTF-16"),
        ("t.XLSX", b"PK\x03\x04", "damaged workbook.*CSV UTF-8"),
        ("t.xlsx", b"\xd0\xcf\x11\xe0", "has a password.*CSV UTF-8"),
        ("t.ods", b"PK\x03\x04", "workbooks are not read; export it as Excel"),
        ("t.numbers", b"PK\x03\x04", "workbooks are not read; export it as Excel"),
        ("t.jsonl", f'{A}\n{{"id": "b"\n{B}', "line 2: the JSON that starts here is broken"),
        ("t.json", f"[{A},\n{B}\n{B}]", "broken at line 3"),
        ("t.jsonl", f'{A}\n{{"score": NaN}}', "line 2: NaN is not a finite"),
        ("t.json", f'[{A}, {{"score": [1e999]}}]', "item 2: Infinity is not a finite"),
        ("t.json", '[{"id": {"a": 1, "a": 2}}]', "item 1: .*key 'a' twice"),
        ("t.jsonl", '{"id": 1, "ID": 2}', "line 1: two keys"),
        ("t.jsonl", '{"id": "\\ud83d"}', "line 1: .*half of a character"),
        ("t.json", '["a"]', "item 1: 'a' is not an object"),
        ("t.json", "[]", "no rows"),
        pytest.param("t.json", "[" * 100_000, "nested more than 100", id="deep"),
        pytest.param("t.json", "1" * 5000, "too many digits", id="digits"),
    ],
)
def test_a_broken_file_is_refused_by_place(read, name, content, message):
    with pytest.raises(InputError, match=f"{name}.*{message}"):
        read(content, name)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("t.csv", "id,score\na,1\nb,0\n"),
        ("t.jsonl", f"{A}\n{B}"),
        ("t.json", f"[{A}, {B}]"),
        ("t.json", f'{{"cases": [{A}, {B}]}}'),
    ],
)
def test_the_row_limit_is_exact(read, name, text):
    assert len(read(text, name, max_rows=2).rows) == 2
    with pytest.raises(InputError, match="more than 1 rows"):
        read(text, name, max_rows=1)


def test_what_is_not_a_readable_file_is_named(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with (tmp_path / "big").open("wb") as big:
        big.truncate(MAX_BYTES + 1)
    for name, message in [("pipe", "a pipe"), ("", "a folder"), ("x", "no such"), ("big", "MiB")]:
        with pytest.raises(InputError, match=message):
            read_table(tmp_path / name, NAMES)


CELL = st.text(',;|\t"\n aé\u2028').map(lambda text: f"<{text}>")


@given(
    st.lists(st.tuples(CELL, CELL), min_size=1),
    st.sampled_from(",;\t|"),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    st.sampled_from(["\n", "\r\n"]),
)
def test_what_a_csv_writer_writes_is_read_back(read, rows, separator, quoting, ending):
    out = io.StringIO()
    writer = csv.writer(out, delimiter=separator, quoting=quoting, lineterminator=ending)
    writer.writerows([NAMES, *rows])
    assert cells(read(out.getvalue())) == [dict(zip(NAMES, row, strict=True)) for row in rows]
