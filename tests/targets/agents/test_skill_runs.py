"""`--skill`: from a skill's folder and its author's tests to an installed edit."""

import json
import shlex

import pytest

from regraft.targets.config.load import load
from tests.support import skills
from tests.support.agents import bubblewrap_only, put_on_path
from tests.support.command import answer, fenced, refusal, regraft
from tests.support.scripted import ScriptedModel
from tests.support.workspaces import agent_toml

pytestmark = [bubblewrap_only, pytest.mark.usefixtures("sandbox")]
ALLOW = "--allow-source-access"


def printed(done, name):
    (line,) = (one for one in done.stdout.splitlines() if one.startswith(f"  regraft {name} "))
    return shlex.split(line)[1:]


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.slow
def test_three_evals_end_in_an_edit_that_installs_and_rolls_back(tmp_path):
    skill = skills.write(tmp_path)
    (tmp_path / "private.txt").write_text("Not for the agent.")
    evals = contents(skill / "evals")
    with ScriptedModel(skills.script()) as model:
        done = regraft("evolve", "--skill", "invoices", *skills.flags(model), ALLOW, cwd=tmp_path)
        assert "Evidence: untested" in done.stdout and "at most 30 trials" in done.stderr
        promote = printed(done, "promote")
        regraft("report", cwd=tmp_path)
        assert shlex.join(promote) in (tmp_path / "regraft-report.html").read_text()
        assert "add --accept untested" in refusal(*promote[:2], "--accept", "likely", cwd=tmp_path)
        assert answer(*promote, cwd=tmp_path)["evidence"] == "untested"
    assert (skill / "SKILL.md").read_text() == skills.SKILL + skills.RULE
    assert contents(skill / "evals") == evals
    regraft("report", cwd=tmp_path)
    assert "was taken as it is. Now: active." in (tmp_path / "regraft-report.html").read_text()
    regraft("rollback", cwd=tmp_path)
    assert (skill / "SKILL.md").read_text() == skills.SKILL

    (told,) = (r["messages"][1]["content"] for r in model.requests if skills.is_proposal(r))
    assert f"Expectations met: 1 of 2. Not met:\n  | {skills.IN_EUROS} (" in told
    assert told.count("./evals/") == 1 and "./.agents/skills/invoices/SKILL.md" in told
    assert "evals.json" not in told and "private.txt" not in told
    assert "ran | find" in next(filter(None, map(skills.work_in, model.requests)))["steps"]


@pytest.mark.slow
def test_an_edit_may_not_reach_the_evals_and_one_that_gains_nothing_is_not_offered(tmp_path):
    skills.write(tmp_path)
    replies = iter(["FILE: evals/evals.json\n" + fenced("{}\n")] * 2)

    def script(request):
        if skills.is_proposal(request):
            return next(replies, fenced(skills.SKILL + "Take care.\n"))
        return skills.script()(request)

    with ScriptedModel(script) as model:
        done = regraft("evolve", "--skill", "invoices", *skills.flags(model), ALLOW, cwd=tmp_path)
    assert "evals/evals.json is protected" in done.stderr
    assert "Rejected" in done.stdout and "--accept" not in done.stdout


@pytest.mark.slow
def test_eval_works_inside_the_skill_and_runs_every_eval(tmp_path):
    skill = skills.write(tmp_path, 6)
    with ScriptedModel(skills.script(skills.CUSTOMERS[:3])) as model:
        found = answer("eval", "--skill", ".", *skills.flags(model), cwd=skill)
    assert (found["score"], found["trials"], found["sealed"]) == (0.75, 6, 0)
    assert len(answer("replays", cwd=skill)["replays"]) == 6
    assert list(load(skill).files) == ["SKILL.md"]


def test_queries_leave_only_the_description_to_edit_until_the_evals_are_meant_again(tmp_path):
    skills.write(tmp_path)
    skills.queries(tmp_path / "q.json", 4)
    start = ("evolve", "--skill", "invoices/SKILL.md", "--agent", "codex", "--model", "any")
    start += ("--base-url", "http://127.0.0.1:9/v1")
    refusal(*start, "--cases", "q.json", cwd=tmp_path)  # it has no consent, but keeps the flags
    project = load(tmp_path)
    assert project.plan.editable == ("SKILL.md#description",)
    assert "omit_skill_descriptions" in project.plan.target.agent.command
    assert "start Codex with `--disable" in project.notices[0]
    refusal(*start, cwd=tmp_path)
    assert (load(tmp_path).plan.editable, len(load(tmp_path).cases)) == ((".",), 3)

    assert "such as invoices" in refusal("eval", "--skill", "invoice", cwd=tmp_path)
    assert "cannot go with --skill" in refusal(*start, "--grader", "exact", cwd=tmp_path)
    (tmp_path / "invoices/evals/evals.json").unlink()
    assert "has no evals/evals.json" in refusal(*start, cwd=tmp_path)


def test_a_skill_s_own_folder_as_the_workspace_shows_no_expectation(tmp_path):
    skill = skills.write(tmp_path, 1)
    config = agent_toml(skill, "http://127.0.0.1:9/v1") / "regraft.toml"
    config.write_text(config.read_text().replace('paths = ["AGENTS.md"]', 'skill = "."'))
    (skill / "cases.jsonl").write_text('{"input": "Total.", "verify": "false"}')
    assert list(load(skill).cases[0].task.for_agent()) == ["AGENTS.md", "evals/files/apples.csv"]


@pytest.mark.agents
@pytest.mark.parametrize("agent", ["claude-code", "codex"])
def test_a_real_agent_s_over_triggering_is_fixed_at_one_call_a_trial(tmp_path, monkeypatch, agent):
    put_on_path(monkeypatch, agent)
    skills.write(tmp_path)
    skills.queries(tmp_path / "q.json", 4)
    with ScriptedModel(skills.script()) as model:
        words = ("--skill", "invoices", "--cases", "q.json", *skills.flags(model, agent), ALLOW)
        result = answer("evolve", *words, cwd=tmp_path)
    (lane,) = result["lanes"]
    assert (lane["baseline"], lane["candidate"]) == (0.5, 1)
    assert [gate["name"] for gate in result["gates"] if not gate["passed"]] == ["held_out_gain"]
    assert len(model.requests) == result["trials"] + 1
    (told,) = (json.dumps(r) for r in model.requests if skills.is_proposal(r))
    assert "the agent used the skill, though this request is not for it" in told
    assert "API Error" not in told and "never read" not in told
