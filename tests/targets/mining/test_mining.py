import json
import os
import pty
import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

from regraft.cases.case import Bundle, Task
from regraft.engine.edits.skills import Skill
from regraft.targets.mining import checks, survey, topics
from regraft.targets.mining.episodes import split_into_episodes
from regraft.trajectory import Step, ToolCall, Trajectory
from tests.support import reports
from tests.support.command import COMMAND, answer, refusal
from tests.support.reports import bash, claude_log, request_for


@pytest.mark.parametrize(
    ("line", "check"),
    [
        ("cd /p && .venv/bin/pytest -q tests/a.py 2>&1 | tail -5", "pytest -q tests/a.py"),
        ("cd /p/web; CI=1 npm test || true", "cd web && CI=1 npm test"),
        ("timeout 60 uv run pytest -k 'a or b' > /tmp/out", "pytest -k 'a or b'"),
        ("./scripts/run_tests.sh; rm -rf ~", "./scripts/run_tests.sh"),
        ("make test '$(reboot)'", "make test '$(reboot)'"),
        ("cd /elsewhere && pytest", None),
        ("cat tests/check.sh", None),
        ("test -f a && git checkout main", None),
        ("cat > a.sh <<EOF\npytest\nEOF", None),
        ("echo 'unclosed; pytest", None),
    ],
)
def test_the_check_is_taken_out_of_its_command_line(line, check):
    assert checks.find_check(line, "/p") == check


@given(
    st.lists(st.sampled_from(["pytest", "cd", "A=1", "|", "&&", ">", "'", "''", "\\", "x", "\n"]))
)
def test_any_check_that_is_found_can_be_read_again(words):
    if check := checks.find_check(" ".join(words), "/p"):
        assert checks.files_of_check(check, "", {"tests/test_a.py": None}).checks == ["tests"]


@pytest.mark.parametrize(
    ("name", "command", "needed"),
    [
        ("Bash", "curl -s 'https://a.example/x?y=1' | jq .", ["https://a.example/x?y=1"]),
        ("Bash", "sudo docker ps && git push", ["program:docker", "program:git push"]),
        ("Bash", "git commit -m 'see https://a.example; ssh'", []),
        ("mcp__tracker__search", None, ["mcp:tracker"]),
        ("WebFetch", None, ["https://b.example/"]),
    ],
)
def test_outside_dependencies_are_classified(name, command, needed):
    assert (
        list(checks.outside_needs(ToolCall("1", name, {"url": "https://b.example/"}), command))
        == needed
    )


def conversation(*turns, **about):
    steps = [
        Step("user", turn)
        if isinstance(turn, str)
        else Step("agent", "", (ToolCall("1", turn[0], turn[1], "", turn[2]),))
        for turn in turns
    ]
    return Trajectory(**{"id": "a", "format": "claude-code", "steps": tuple(steps), **about})


def test_follow_ups_join_their_request_and_trouble_is_told_apart():
    found = split_into_episodes(
        [
            conversation(
                *("Rename the table", bash("grep x", True), bash("pytest")),
                *("Plot the sales", bash("pytest", True), bash("ls"), "thanks"),
                *("List the users", *[bash("cat users")] * 4),
                *("Sort the names", bash("sort")),
            ),
            conversation("No, by surname", bash("sort -k2"), id="b", parent="a"),
            conversation("Continue", id="c"),
            conversation("A sub-agent's task", id="d", is_subagent=True),
        ]
    )
    assert [(one.request, one.trouble, one.incomplete) for one in found] == [
        ("Rename the table", None, False),
        ("Plot the sales", "failure", False),
        ("List the users", "loop", False),
        ("Sort the names\n\nFollow-up: No, by surname", "recovery", False),
        ("Continue", None, True),
    ]


def test_the_skill_at_fault_is_one_that_was_read_or_missed_or_is_missing():
    skills = {
        "deploy": Skill("deploy", "Ship a release to staging.", ""),
        "idle": Skill("idle", "", ""),
    }
    bad, read = bash("false", True), bash("cat .agents/skills/deploy/SKILL.md")

    def blamed(*turns):
        found = survey.find_causes(split_into_episodes([conversation(*turns)]), skills)
        return [(one.skill, one.is_draft, len(one.episodes)) for one in found]

    assert blamed("Put it live", read, bad, "Tag the docs", read) == [("deploy", False, 2)]
    assert blamed("Release to staging", bad) == [("deploy", False, 1)]
    recurring = ("Convert the invoice PDFs", bad, "Merge these invoice PDFs", bad, "Plot", bad)
    assert blamed(*recurring) == [("invoice-pdf", True, 2)]
    assert blamed("Convert the invoices", bad, "Release to staging", read) == []


def test_near_duplicates_are_linked_through_each_other():
    texts = ["a b c d e f g 1", "x y", "b c d e f g h i 3", "A b c d e f g h 22"]
    assert topics.first_duplicates(texts) == [0, 1, 0, 0]


@pytest.mark.usefixtures("bubblewrap")
def test_mining_says_why_a_task_has_no_check_and_keeps_secrets_out(tmp_path):
    project, logs = reports.project(tmp_path), tmp_path / "logs"
    key = "ghp_" + "a1B2" * 9
    (project / "done.txt").write_text("DONE\n")
    reports.git(project, "add", "-A")
    reports.git(project, "commit", "-qm", "Before the logs", date="2026-01-15T00:00:00Z")
    then = reports.git(project, "rev-parse", "HEAD")
    reports.git(project, "commit", "-qm", "After", "--allow-empty", date="2026-03-01T00:00:00Z")
    tasks = {
        "ants": [bash("sh tests/check.sh done")],
        "bees": [bash("pytest tests/test_new.py", True)],
        "cats": [bash("false", True)],
        f"dogs with {key}": [bash("ssh kennel"), bash("sh tests/check.sh dogs", True)],
    }
    for at, (topic, calls) in enumerate(tasks.items()):
        claude_log(logs / f"{at}.jsonl", project, request_for(topic), *calls)
    claude_log(logs / "other.jsonl", tmp_path, request_for("elsewhere"), bash("false", True))
    mined = answer("mine", logs, cwd=project)
    cases = sorted(mined["cases"], key=lambda case: case["input"])
    assert {case["commit"] for case in cases} == {then}
    assert "passes before any work" in cases[0]["unchecked"]
    assert "were not there when the task began" in cases[1]["unchecked"]
    assert "no test or check" in cases[2]["unchecked"]
    assert (cases[3]["verify"], cases[3]["needs"]) == ("sh tests/check.sh dogs", ["program:ssh"])
    assert len({case["lane_group"] for case in cases[:3]}) == 1
    assert "outside this project" in " ".join(mined["left_out"])
    assert key not in (project / "regraft.mined.jsonl").read_text()
    assert 'preset = "claude-code"' in (project / "regraft.toml").read_text()
    assert answer("mine", logs, cwd=project)["cases"] == []

    answer("approve", cases[3]["id"], cwd=project)
    assert "program:ssh" in refusal("evolve", cwd=project)


def test_a_review_keeps_each_answer_and_an_edit_needs_a_new_one(tmp_path):
    project = reports.project(tmp_path)
    reports.config(project, "http://127.0.0.1:1/v1", topics=())
    mined = project / "regraft.mined.jsonl"
    mined.write_text("".join(json.dumps({"id": c, "input": f"\x1b[2J{c}"}) + "\n" for c in "abc"))
    keys, terminal = pty.openpty()
    os.write(keys, b"what\ny\nn\nq\n")
    said = subprocess.check_output([*COMMAND, "approve"], cwd=project, stdin=terminal, text=True)
    os.close(keys)
    os.close(terminal)
    assert "1 approved, 1 declined, 1 waiting" in said and "\x1b" not in said
    mined.write_text(mined.read_text().replace('"id": "a"', '"id": "a", "verify": "true"'))
    assert [case["id"] for case in answer("approve", cwd=project)["waiting"]] == ["a", "c"]


@pytest.mark.usefixtures("bubblewrap")
def test_init_notices_the_agent_and_leaves_the_skill_to_the_logs(tmp_path):
    project = reports.project(tmp_path, skills=".claude/skills")
    (project / ".claude/skills/alpha").mkdir()
    (project / ".claude/skills/alpha/SKILL.md").write_text("No front matter.\n")
    made = answer("init", cwd=project)
    assert (made["agent"], made["skills"]) == ("claude-code", ["alpha", "reports"])
    assert "regraft mine" in refusal("evolve", cwd=project)
    logs = reports.logs(tmp_path / "logs", project, reports.TOPICS[:1])
    assert answer("mine", logs, cwd=project)["skill"] == "reports"
    assert 'skill = ".claude/skills/reports"\n' in (project / "regraft.toml").read_text()


@pytest.mark.parametrize(
    ("asked", "seen"),
    [
        ("Make ./tests/a.py pass.", ["tests/a.py"]),
        ("Fix tests/a.py::test_one and test_c.py", ["test_c.py", "tests/a.py"]),
        ("See web/tests/a.py and tests/b.pyi", []),
    ],
)
def test_a_request_shows_only_the_tests_that_it_names(asked, seen):
    files = dict.fromkeys(("test_c.py", "tests/a.py", "tests/b.py"))
    found = checks.files_of_check("pytest", asked, files)
    task = Task(Bundle(files), checks=tuple(found.checks), frozen=tuple(found.frozen))
    assert "tests" in found.checks and list(task.for_agent()) == seen
