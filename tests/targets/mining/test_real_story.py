"""The whole story with real agents, from logs that they wrote themselves. The model is scripted."""

from contextlib import closing
from dataclasses import replace

import pytest

from regraft.models.gateway import Gateway
from regraft.models.profile import ModelProfile
from regraft.models.relay.session import Terms
from regraft.progress import Progress
from regraft.sandbox.backends import choose
from regraft.store import budgets
from regraft.store.store import open_store
from regraft.targets.agents import PRESETS, Agent
from tests.support import agents, reports
from tests.support.command import answer, refusal, regraft
from tests.support.scripted import ScriptedModel

pytestmark = [pytest.mark.agents, pytest.mark.usefixtures("bubblewrap"), pytest.mark.timeout(600)]


def weeks_of_use(preset, folder):
    """Returns logs that the real agent wrote, working in a sandbox where it cannot call out."""
    traits = PRESETS[preset].traits
    files = {f"{traits.skills}/reports/SKILL.md": reports.SKILL, "tests/check.sh": reports.CHECK}
    logged = f'"$@" >&2; find {traits.logs} -name "*.jsonl" -exec cat {{}} +'
    with (
        ScriptedModel(reports.worker(then="sh tests/check.sh TOPIC", real=True)) as model,
        open_store(folder / "store", create=True) as store,
        closing(Gateway(budgets.account(store, "use", {}), Progress())) as gateway,
    ):
        for topic in reports.TOPICS[:8]:
            with gateway.session(
                ModelProfile(name="scripted", base_url=model.url), Terms()
            ) as session:
                task = reports.request_for(topic)
                job = agents.job(
                    Agent(preset=preset), task=task, files=files, gateway=session.serve
                )
                job = replace(job, command=("/bin/sh", "-c", logged, "sh", *job.command))
                (folder / f"{topic}.jsonl").write_bytes(choose("bubblewrap").run(job).stdout)
    return sorted(folder.glob("*.jsonl"))


@pytest.mark.parametrize("preset", ["claude-code", "codex"])
def test_its_own_logs_lead_to_a_skill_that_its_loader_finds(tmp_path, monkeypatch, preset):
    agents.put_on_path(monkeypatch, preset)
    logs = weeks_of_use(preset, tmp_path / "logs")
    place = PRESETS[preset].traits.skills
    project = reports.project(tmp_path, skills=place)
    skill = project / place / "reports" / "SKILL.md"
    with ScriptedModel(reports.worker(real=True)) as model:
        named = ("--model", "scripted", "--base-url", model.url)
        mined = answer("mine", *logs, "--workspace", ".", *named, cwd=project)
        finding = {"skill": "reports", "draft": False, "tasks": 8, "used": 8, "failure": 8}
        assert mined["findings"] == [finding | {"recovery": 0, "loop": 0}]
        assert all(case["verify"].startswith("sh tests/check.sh ") for case in mined["cases"])
        config = project / "regraft.toml"
        assert f'preset = "{preset}"' in config.read_text()
        config.write_text(config.read_text() + reports.LENIENT)
        regraft("approve", "--all", cwd=project)
        result = answer("evolve", "--allow-source-access", "--auto-promote", cwd=project)
        assert (result["outcome"], result["evidence"]) == ("promoted", "proven"), result
        calls = len(model.requests)
        installed = regraft("install", result["candidate"], skill.parent, cwd=project)
    assert f"{preset} finds the skill" in installed.stderr
    assert len(model.requests) == calls
    assert skill.read_bytes() == reports.BETTER.encode()
    regraft("rollback", cwd=project)
    assert skill.read_bytes() == reports.SKILL.encode()


def test_an_install_that_the_loader_misses_is_undone(tmp_path, monkeypatch):
    agents.put_on_path(monkeypatch, "claude-code")
    hidden = reports.SKILL.replace("---\r\n\r\n", "disable-model-invocation: true\r\n---\r\n\r\n")
    hidden = hidden.replace("How to", "Use this skill when you")  # as the agent's own skills begin
    project = reports.project(tmp_path, skill=reports.SKILL)
    skill = project / ".agents/skills/reports/SKILL.md"
    with ScriptedModel(
        reports.worker(proposal=hidden + "Write in capitals.\n", real=True)
    ) as model:
        reports.config(
            project,
            model.url,
            topics=reports.TOPICS[:4],
            extra=reports.LENIENT,
            preset="claude-code",
        )
        result = answer("evolve", "--allow-source-access", "--auto-promote", cwd=project)
    assert "does not offer the skill" in refusal(
        "install", result["active"], skill.parent, cwd=project
    )
    assert skill.read_bytes() == reports.SKILL.encode()
