import pytest

from regraft.targets.mining.passages import line_contexts

HEADER = "Name,Role,City"
ROWS = ["Ada,manager,London"] * 60


def as_markdown(rows):
    return [f"| {row.replace(',', ' | ')} |" for row in rows]


@pytest.mark.parametrize(
    ("lines", "suffix"),
    [
        (as_markdown(["Staff,,", "---,---,---", HEADER, *ROWS]), ".md"),
        (["Company,Acme,Sales", "Author,Bob,Final", HEADER, *ROWS], ".csv"),
        (["Some words."] * 40 + [row.replace(",", "\t") for row in (HEADER, *ROWS)], ".txt"),
        (["Item,Cost,Zone", "nut,1,a", "bolt,2,b", "", "Staff", HEADER, *ROWS], ".csv"),
    ],
)
def test_the_last_row_of_a_table_of_words_is_under_its_header(lines, suffix):
    assert "Role" in line_contexts(lines, suffix)[-1]
