import pytest

from regraft.engine.edits import skills
from regraft.engine.edits.skills import Skill
from regraft.errors import InputError
from regraft.files import File

GOOD = b"---\nname: pdf\ndescription: >-\n  Reads\n  forms.\nmodel: x\n---\n# Use\n"


def problems(data, folder="pdf"):
    return skills.problems({"SKILL.md": File(data)}, folder)


@pytest.mark.parametrize(
    "data",
    [
        GOOD,
        GOOD.replace(b"\n", b"\r\n"),
        b"\xef\xbb\xbf" + GOOD,
        GOOD.replace(b"---\n", b"--- \n"),
        GOOD.replace(b"name: pdf\n", b""),
        GOOD.replace(b"model: x", b"hint: [a] [b]"),
        GOOD.replace(b"model: x", b"made: 2024-13-45"),
        GOOD.replace(b"model: x", b"deep: " + b"[" * 2000),
        GOOD.replace(b"model: x", b"odd: \xff\x00"),
    ],
)
def test_a_skill_reads_the_same_however_it_was_saved(data):
    assert skills.read(data, "pdf") == Skill("pdf", "Reads forms.", "# Use\n")


@pytest.mark.parametrize("data", [b"", b"# Use\n---\nmore\n---\n", b"---\nnever closed\n"])
def test_without_front_matter_all_is_body(data):
    assert skills.read(data, "pdf") == Skill("pdf", "", data.decode())
    assert "no front matter" in problems(data)[0]


@pytest.mark.parametrize(
    ("old", "new", "problem"),
    [
        (b">-\n  Reads", b"Use when: it", "not valid YAML; mapping values"),
        (b"model: x", b"model: *x", "refers to nothing"),
        (b"model: x", b"name: pdf", "a key twice"),
        (b"Reads", b"x" * 1018, "over 1,024 characters; it has 1,025"),
        (b"description", b"summary", "no `description`"),
        (b"model: x", b"compatibility: [git]", "not a string"),
        (b"name: pdf", b"name: other", "it should be pdf"),
        (b"---\nname", b"\xef\xbb\xbf---\nname", "byte order mark"),
        (b"Use", b"\xff", "not UTF-8"),
    ],
)
def test_what_a_loader_would_refuse(old, new, problem):
    assert problems(GOOD) == problems(GOOD.replace(b"\n", b"\r\n")) == []
    (found,) = problems(GOOD.replace(old, new))
    assert problem in found


@pytest.mark.parametrize("name", ["pdf-forms", "no", "2024-01-01", "7"])
def test_a_draft_is_valid(name):
    data = skills.draft(name, 'Use when: "é" #1\nfails')
    assert problems(data, name) == []
    assert skills.read(data, "") == Skill(name, 'Use when: "é" #1 fails', "")


@pytest.mark.parametrize("name", ["", "PDF", "-a", "a--b", "a_b", "a\nb: c", "a" * 65])
def test_a_draft_needs_a_valid_name(name):
    with pytest.raises(InputError, match="`name`"):
        skills.draft(name, "Reads forms.")


def test_skills_are_found_where_agents_keep_them(tmp_path):
    places = [".claude/skills/a", ".agents/skills/a", ".codex/skills/b", "skills/c", "skills/.d"]
    for place in places:
        (tmp_path / place).mkdir(parents=True)
        (tmp_path / place / "SKILL.md").write_bytes(GOOD)
    (tmp_path / "skills/empty").mkdir()
    (tmp_path / "skills/link").symlink_to(tmp_path / "skills/.d")
    found = {name: str(path.relative_to(tmp_path)) for name, path in skills.find(tmp_path).items()}
    assert found == {"a": places[0], "b": places[2], "c": places[3], "link": "skills/link"}
    assert list(skills.find(tmp_path / "skills")) == ["c", "link"]
    assert skills.find(tmp_path / "skills/c") == {"c": tmp_path / "skills/c"}
    assert skills.find(tmp_path / "missing") == {}


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("x: &t Read\nallowed-tools: *t\n", "x: &t Bash\nallowed-tools: *t\n"),
        ("", "x: &k allowed-tools\n*k : Bash\n"),
        ("", '"allowed\\x2dtools": Bash\n'),
        ("", "x: y\rhooks: z\n"),
        ("x: a: b\n", "x: a: b\n'allowed-tools' : Bash\n"),
        ("x: a: b\nallowed-tools:\n- Read\n", "x: a: b\nallowed-tools:\n- Read\n\n# c\n- Bash\n"),
    ],
)
@pytest.mark.parametrize("end", ["---\n", "---unclosed\n"])
def test_no_spelling_of_a_grant_gets_past(before, after, end):
    def skill(more, description="Reads."):
        text = f"---\nname: pdf\ndescription: {description}\n{more}{end}"
        return {"SKILL.md": File(text.encode())}

    assert "only a person" in skills.harm(skill(before), skill(after), "pdf")
    assert skills.harm(skill(before), skill(before, "Reads forms.\n# Why"), "pdf") is None
