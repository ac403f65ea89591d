import subprocess

import pytest

from regraft.targets.mining import passages

HEADER = "boat,seats,built"
ROWS = [f"Heron {n},{n + 20},{1900 + n}" for n in range(300)]
WORDS = [f"Heron{'s' * (n % 9)},north pier,green" for n in range(300)]
TOPS = [
    [],
    ["Our fleet"],
    ["Our fleet,,", ",,"],
    ["", "Our fleet, as of May", "", "Printed:,2024-05-01,", ""],
    ['"Our fleet,', 'in two lines",,'],
    ["# Our fleet", "# by the harbour office"],
]


def cut(folder, name, lines):
    (folder / name).write_text("\n".join(lines))
    own = passages.split(passages.find([folder])[1])[0][name]
    assert len(own) > 2
    return own


@pytest.mark.parametrize("rows", [ROWS, WORDS], ids=["figures", "words"])
@pytest.mark.parametrize("top", TOPS, ids=range(len(TOPS)))
def test_every_passage_of_a_table_has_its_header(tmp_path, top, rows):
    lines = [*top, HEADER, "", *rows[:100], ",,", "", *rows[100:]]
    separators = {"a.csv": ",", "b.csv": ";", "c.TSV": "\t", "d.txt": "|"}
    for name, separator in separators.items():
        (tmp_path / name).write_text("\n".join(lines).replace(",", separator))
    read = passages.split(passages.find([tmp_path])[1])[0]
    for name, separator in separators.items():
        [context] = {passage.context for passage in read[name][1:]}
        assert HEADER.replace(",", separator) in context.split("\n")[-3:]
        assert ("Our fleet" in context) == bool(top)


def test_a_second_table_has_its_own_header(tmp_path):
    piers = [f"Pier {n},{n}" for n in range(400)]
    own = cut(tmp_path, "a.csv", ["Fleet", HEADER, *ROWS, "", "Piers", "pier,depth", *piers])
    assert (own[1].context, own[-1].context) == (f"Fleet\n{HEADER}", "Piers\npier,depth")


def test_a_header_of_years_is_kept(tmp_path):
    own = cut(tmp_path, "a.csv", ["Trips", ",2023,2024", *ROWS])
    assert own[-1].context.startswith("Trips\n,2023,2024")


def test_a_markdown_table_has_its_heading_and_header_until_it_ends(tmp_path):
    table = [f"| {row.replace(',', ' | ')} |" for row in (HEADER, "---,:-:,---", *ROWS)]
    prose = ["The ferry leaves at noon, and is back by six."] * 100
    own = cut(tmp_path, "a.md", ["# Fleet", "", "All our boats:", "", *table, "", *prose])
    assert (own[2].context, own[-1].context) == ("# Fleet\n| boat | seats | built |", "# Fleet")


@pytest.mark.parametrize("in_repository", [True, False])
def test_what_git_ignores_is_not_read(tmp_path, in_repository):
    if in_repository:
        subprocess.run(["git", "init", "-q", tmp_path], check=True)
    (tmp_path / ".gitignore").write_text("private/\n*.local.md\n")
    for name in ("a.md", "b.local.md", "private/c.md", "more/d.md"):
        (tmp_path / "docs" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "docs" / name).write_text("The ferry leaves at noon.")
    _, read, left_out = passages.find([tmp_path / "docs"])
    assert list(read) == ["a.md", "more/d.md"]
    assert {one.file: one.kind for one in left_out} == dict.fromkeys(
        ["b.local.md", "private"], "ignored by git"
    )
