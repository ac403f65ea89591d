import os
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from hypothesis import example, given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from regraft.ui.cli.views.comparison import CUT, MOST_BYTES, code
from tests.support.command import answer, refusal, regraft

WORKFLOW = yaml.safe_load((Path(__file__).parents[3] / "examples/compare.yml").read_text())
PARSER = MarkdownIt("commonmark").enable(["table", "strikethrough"])
MARKUP = "EVIL | @octocat #12 <img src=x> [a](https://example.com) `` \\ :tada: $x$\n\n# EVIL `"


def results(scores):
    return [{"id": f"c{n}", "score": score} for n, score in enumerate(scores)]


def spans(markdown):
    """The kind and the text of each piece, as a renderer sees them."""
    return [(s.type, s.content) for t in PARSER.parse(markdown) for s in t.children or [t]]


@pytest.mark.parametrize(
    ("after", "failed_on"),
    [
        ([1] * 16, []),
        ([0] * 8 + [1] * 8, ["not-better"]),
        ([0] * 16, ["worse", "not-better"]),
        ([1] * 8, ["not-better", "left-out"]),
        ([1] * 15, ["left-out"]),
        ([0], ["worse", "not-better", "left-out"]),
    ],
)
def test_a_failed_check_has_an_exit_code_of_its_own(write, after, failed_on):
    files = write("a.jsonl", results([0] * 8 + [1] * 8)), write("b.jsonl", results(after))
    asked = [f"--fail-on={name}" for name in ("worse", "not-better", "left-out")]
    check = answer("compare", *files, *asked, code=4 if failed_on else 0)["check"]
    assert (check["failed_on"], check["passed"]) == (failed_on, not failed_on)


def test_failing_on_gates_reports_them(write):
    known = {"cost": 1, "latency": 1, "safety_failures": 0}
    rows = [
        [r | known | {"repeat": n} for r in results([s] * 20) for n in range(3)] for s in (0, 1)
    ]
    before = write("a.jsonl", rows[0])
    said = regraft("compare", before, write("b.jsonl", rows[1]), "--fail-on", "gates").stdout
    assert "Gates (benchmark): passed" in said and "The check passed" in said
    rows[1][0]["safety_failures"] = 1
    said = regraft(
        "compare", before, write("b.jsonl", rows[1]), "--fail-on", "gates", code=4
    ).stdout
    assert said.endswith("The check failed: a gate is not passed.\n")
    assert "no such file" in refusal("compare", before, "absent.csv", "--fail-on", "worse")


def test_users_text_stands_only_in_code(write):
    def rows(score):
        labels = {"slice": MARKUP, "failure": MARKUP}
        return [{"id": f"{MARKUP}{n}", "score": score, **labels} for n in range(8)]

    before = write("a.jsonl", [*rows(1), {"id": MARKUP, "score": 1}])
    words = ("--markdown", "--benchmark", "--cohorts", "--fail-on", "worse")
    said = regraft("compare", before, write("b.jsonl", rows(0)), *words, code=4).stdout
    assert said.startswith("### Worse") and "**The check failed: the candidate is worse.**" in said
    assert [kind for kind, text in spans(said) if "EVIL" in text] == ["code_inline"] * 5
    assert not {"html_inline", "link_open", "table_open"} & {kind for kind, _ in spans(said)}
    named = write("@EVIL `#1.csv", "id,score\nc0,1\nTotal,1\n")
    said = answer("compare", named, named, "--markdown")["markdown"]
    assert {kind for kind, text in spans(said) if "EVIL" in text} == {"code_inline"}


@given(st.text("`\\|*<>&[]a \n\r\t\u2028\x1b") | st.text())
@example("`" * 2000)
def test_any_text_is_one_code_span(text):
    (inline,) = (t for t in PARSER.parse(f"- a {code(text)} b") if t.type == "inline")
    assert [span.type for span in inline.children] == ["text", "code_inline", "text"]
    assert "`" * 20 not in code(text) and "\x1b" not in code(text)


def test_a_summary_fits_in_a_comment(write):
    wide = "\U0001f600" * 300
    rows = [{"id": f"{n}{wide}", "slice": f"{n // 5}{wide}", "score": 0} for n in range(200)]
    file = write("a.jsonl", rows)
    said = regraft("compare", file, file, "--markdown", "--cohorts").stdout
    assert said.endswith(f"{CUT}\n") and MOST_BYTES - 4000 < len(said.encode()) <= MOST_BYTES + 1


EVALUATE = """import pathlib, sys
solved = int(pathlib.Path(sys.argv[1], "agent").read_text())
print("id,score", *(f"c{n},{int(n < solved)}" for n in range(20)), sep="\\n")
"""


def step(name, cwd, env):
    (script,) = (s["run"] for s in WORKFLOW["jobs"]["compare"]["steps"] if s.get("name") == name)
    bash = ["bash", "--noprofile", "--norc", "-eo", "pipefail", "-c", script]  # as `shell: bash`
    return subprocess.run(bash, cwd=cwd, env=os.environ | env, capture_output=True, text=True)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("change", "code", "headline"),
    [
        ({"agent": "18"}, 0, "Better"),
        ({"agent": "2"}, 4, "Worse"),
        ({"agent": "2", "evaluate.py": EVALUATE.replace("n < solved", "True")}, 4, "Worse"),
        ({"README": "Hello"}, 0, "Inconclusive"),
    ],
)
def test_the_example_workflow_judges_a_pull_request(tmp_path, change, code, headline):
    origin, workspace, temp = tmp_path / "origin", tmp_path / "work space", tmp_path / "temp"

    def git(*words, files=None):
        for name, text in (files or {}).items():
            (origin / name).write_text(text)
        who = ("-c", "user.name=Test", "-c", "user.email=test@example.com")
        for command in [("add", "-A")] * bool(files) + [words]:
            subprocess.run(["git", *who, *command], cwd=origin, check=True, capture_output=True)

    origin.mkdir()
    git("init", "-b", "main")
    git("commit", "-m", "Start", files={"agent": "10", "evaluate.py": EVALUATE})
    git("switch", "-c", "change")
    git("commit", "-m", "Change", files=change)
    git("commit", "-m", "Change more", files={"notes": "More"})
    git("switch", "-c", "merge", "main")
    git("merge", "--no-ff", "change", "-m", "Merge")
    steps = WORKFLOW["jobs"]["compare"]["steps"]
    git("clone", f"--depth={steps[0]['with']['fetch-depth']}", origin.as_uri(), workspace)
    temp.mkdir()
    (temp / "regraft").symlink_to(sys.prefix)  # installing would need the network
    env = {"RUNNER_TEMP": temp, "GITHUB_WORKSPACE": workspace, "GITHUB_STEP_SUMMARY": temp / "out"}
    install, *names = (one["name"] for one in steps if "run" in one)
    assert (
        "set this repository variable" in step(install, temp, env | {"REGRAFT_SOURCE": ""}).stderr
    )
    assert [step(name, workspace, env).returncode for name in names] == [0, 0, code]
    assert (temp / "out").read_text().startswith(f"### {headline}")
