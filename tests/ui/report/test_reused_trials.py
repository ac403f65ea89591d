"""A report counts the trials that its run had when it ended, as the command line did."""

import re

import pytest

from tests.support.command import answer, regraft, shouting_toml
from tests.support.pages import report, text_of
from tests.support.scripted import Answer, ScriptedModel

CASES = 30


def script(request):
    """The edit solves all but every tenth case, which the baseline solves. Use differs by case."""
    *before, asked = (message["content"] for message in request["messages"])
    number, is_edited = int(asked.split()[-1]), "Shout" in " ".join(before)
    solves = is_edited != (number % 10 == 0)
    return Answer(asked.upper() if solves else asked, usage=(10 + number**2 + 900 * is_edited, 5))


@pytest.fixture
def project(tmp_path):
    folder = tmp_path / "project"
    folder.mkdir()
    (tmp_path / "edited").mkdir()
    (tmp_path / "edited/prompt.md").write_text("Shout the word.\n")
    with ScriptedModel(script) as model:
        shouting_toml(folder, model.url, cases=0)
        rows = [f"word {n},WORD {n},development" for n in range(CASES)]
        rows += [f"word {n},WORD {n},held-out" for n in range(100, 180, 10)]
        (folder / "cases.csv").write_text("\n".join(["input,expected,lane", *rows]))
        yield folder


def judged(project, *flags):
    return answer("evolve", "--candidate", "../edited", *flags, cwd=project)


def figures(project, result):
    """Returns the report's figures, after checking them against the run's own."""
    page = report(project / ".regraft", result["run"])
    text = text_of(page)
    counts = re.search(r"Of (\d+) development cases, (\d+) got better and (\d+) worse", text)
    tokens = re.search(r"tokens a trial ([0-9.,]+) ([0-9.,]+)", text).groups()
    assert int(counts[3]) == len(result["worse"])
    taken = [float(one.replace(",", "")) for one in tokens]
    assert taken == pytest.approx(result["taken"]["tokens"], rel=0.005)
    return tuple(map(int, counts.groups())), tokens, re.findall(r"\d+ [a-z ]*not measured", text)


def test_the_trials_of_an_earlier_eval_count(project):
    regraft("eval", cwd=project)
    regraft("eval", "--version", "../edited", cwd=project)
    assert figures(project, judged(project))[0] == (CASES, CASES - 3, 3)


@pytest.mark.slow
def test_later_trials_and_gc_change_no_runs_report(project):
    seen = []

    def run(*flags):
        result = judged(project, *flags)
        seen.append((result, figures(project, result)))

    run("--max-trials", 40)
    assert seen[0][1][0][0] < CASES
    regraft("eval", cwd=project)
    regraft("eval", "--version", "../edited", cwd=project)
    run()
    assert seen[1][1][0] == (CASES, CASES - 3, 3)
    (project.parent / "edited/prompt.md").write_text("Shout it.\n")
    regraft("eval", "--version", "../edited", cwd=project)
    trimmed = answer("gc", "--keep", 0, cwd=project)["runs"]
    assert sum(name.startswith("eval") for name in trimmed) == 2
    regraft("eval", cwd=project)
    run("--max-trials", 40)
    assert seen[2][1][0][0] < CASES, "no search reuses a trial that has lost its text"
    regraft("eval", "--version", "../edited", cwd=project)
    regraft("gc", "--keep", 0, cwd=project)
    assert [figures(project, result) for result, _ in seen] == [before for _, before in seen]
