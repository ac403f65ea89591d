import io
import re
import zipfile
from datetime import datetime
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from regraft.cases.table import read_table
from regraft.errors import InputError
from tests.support.command import answer
from tests.support.workbooks import SHEET, edited, workbook

NAMES = ("id", "score")
ROWS = [NAMES, ("a", 1), ("b", 0.5)]
READ = [{"id": "a", "score": "1"}, {"id": "b", "score": "0.5"}]


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    path = tmp_path_factory.mktemp("workbooks") / "t.xlsx"

    def read(data):
        path.write_bytes(data)
        return read_table(path, NAMES)

    return read


def cells(table):
    return [row.cells for row in table.rows]


def test_a_workbook_that_libreoffice_saved():
    found = answer("cases", Path(__file__).with_name("saved_by_libreoffice.xlsx"))
    assert [(case["input"], case["expected"]) for case in found["cases"]] == [
        ("Two\nlines, café", "7"),
        ("What share?", "85%"),
        ("Which day?", "2026-01-31"),
        ("Is it open?", "TRUE"),
        ("How many?", "0.3"),  # both are formulas
        ("How much?", "1234.5"),
    ]
    header, plainly = found["notices"]
    assert "header is on row 3" in header and "cell C6" in plainly


def test_init_takes_the_workbook_in_its_folder(tmp_path):
    (tmp_path / "Tickets.xlsx").write_bytes(workbook(Sheet1=[("Text", "Label"), ("Hi", "other")]))
    (tmp_path / "~$Tickets.xlsx").write_text("it is open in Excel")
    answer("init", cwd=tmp_path)
    assert 'file = "Tickets.xlsx"' in (tmp_path / "regraft.toml").read_text()


def test_results_are_compared_from_workbooks(tmp_path):
    for name, score in (("before", 0), ("after", (0.85, "0%"))):
        rows = [NAMES, *((n, score) for n in range(8)), ("Average", 1)]
        (tmp_path / f"{name}.xlsx").write_bytes(workbook(Sheet1=rows))
    compared = answer("compare", "before.xlsx", "after.xlsx", cwd=tmp_path)
    assert (compared["cases"], compared["effect"]) == (8, pytest.approx(0.85))


@pytest.mark.parametrize(
    ("cell", "text", "told"),
    [
        ((7, "000"), "007", False),
        ((0.125, "0.0%"), "12.5%", False),
        (0.1 + 0.2, "0.3", False),
        ("007", "007", False),
        (" a_x000D_\nb ", " a\nb", False),
        ((1234.5, "#,##0.00"), "1234.5", True),
        (datetime(2026, 1, 31, 9, 30), "2026-01-31 09:30:00", True),
    ],
)
def test_cells_are_read_as_they_were_typed_or_with_a_notice(read, cell, text, told):
    table = read(workbook(Sheet1=[NAMES, ("a", cell)]))
    assert (table.rows[0].cells["score"], bool(table.notices)) == (text, told)


def test_the_sheet_is_chosen_by_its_name_or_its_columns(read):
    other = [NAMES, ("z", 0)]
    for sheets in ({"Notes": [("Read", "me")], "Data": ROWS}, {"Old": other, "Cases": ROWS}):
        table = read(workbook(Blank=[], **sheets))
        assert cells(table) == READ and "read only the sheet" in table.notices[0]
    both = workbook(Old=other, New=ROWS)
    hidden = edited(both, "xl/workbook.xml", b'state="visible"', b'state="hidden"')
    assert cells(read(hidden)) == READ
    with pytest.raises(InputError, match="'Train' or 'Test' could hold the cases; call the right"):
        read(workbook(Train=ROWS, Test=other))


def test_rows_past_the_declared_size_are_not_lost(read):
    assert cells(read(edited(workbook(Sheet1=ROWS), SHEET, b'"A1:B3"', b'"A1"'))) == READ


def test_what_is_wrong_is_named(read):
    with pytest.raises(InputError, match=r"row 3: .*'note' in column 3 has no heading; add one$"):
        read(workbook(Sheet1=[NAMES, (), ("a", 1, "note")]))
    with pytest.raises(InputError, match="no rows"):
        read(workbook(Sheet1=[]))
    entity = b'<!DOCTYPE worksheet [<!ENTITY a "b">]><worksheet'
    with pytest.raises(InputError, match="declares XML entities"):
        read(edited(workbook(Sheet1=ROWS), SHEET, b"<worksheet", entity))
    with zipfile.ZipFile(archive := io.BytesIO(), "w") as other:
        other.writestr("content.xml", "")
    with pytest.raises(InputError, match=r"no \.xlsx workbook"):
        read(archive.getvalue())


CELL = st.text(',;"\n <&aé掘').map(lambda text: f"<{text}>") | st.integers(-(10**14), 10**14)


@settings(max_examples=20)
@given(st.lists(st.tuples(CELL, CELL), min_size=1))
def test_what_is_written_is_read_back(read, rows):
    found = cells(read(workbook(Sheet1=[NAMES, *rows])))
    assert found == [{"id": str(a), "score": str(b)} for a, b in rows]


GOOD = workbook(Sheet1=ROWS)


@given(st.sampled_from([SHEET, "xl/workbook.xml", "xl/styles.xml"]), st.data())
def test_a_damaged_workbook_is_read_or_refused(read, member, data):
    words = re.findall(rb'"[^"]*"|>[^<]+<|<\w+', zipfile.ZipFile(io.BytesIO(GOOD)).read(member))
    new = data.draw(st.sampled_from([b'""', b'"-1"', b'"999"', b">x<", b"", *words]))
    try:
        assert read(edited(GOOD, member, data.draw(st.sampled_from(words)), new)).rows
    except InputError as error:
        assert "t.xlsx" in str(error)
