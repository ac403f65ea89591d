"""From a real agent's own log to a measured lesson, in real projects. The model is scripted."""

import json
import subprocess
import sys
import sysconfig
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import pytest

from regraft.files import File
from regraft.models.gateway import Gateway
from regraft.models.profile import ModelProfile
from regraft.models.relay.session import Terms
from regraft.progress import Progress
from regraft.sandbox.backends import choose
from regraft.store import budgets
from regraft.store.store import open_store
from regraft.targets.agents import PRESETS, Agent
from tests.support import agents, habits, reports
from tests.support.command import answer
from tests.support.scripted import ScriptedModel, tool_results

pytestmark = [pytest.mark.agents, pytest.mark.usefixtures("bubblewrap"), pytest.mark.timeout(600)]
AGAIN = {
    "claude-code": '"$@" --continue',
    "codex": '"$1" exec --skip-git-repo-check resume --last -',
}
HOMES = {"claude-code": ("CLAUDE_CONFIG_DIR", "projects"), "codex": ("CODEX_HOME", "sessions")}


def python_project(project):
    """Its package is found only through the editable install in its `.venv`."""
    (project / "src").mkdir()
    (project / "src/shop.py").write_text("print('TESTS', 'RAN')\n")
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", project / ".venv"], check=True)
    packages = Path(sysconfig.get_path("purelib", vars={"base": project / ".venv"}))
    (packages / "_shop.pth").write_text(f"{project / 'src'}\n")
    return "git status --short && .venv/bin/python -m shop # quick"


def node_project(project):
    (project / "package.json").write_text(json.dumps({"scripts": {"quick": "tester"}}))
    tester = project / "node_modules/.bin/tester"
    tester.parent.mkdir(parents=True)
    tester.write_text("#!/usr/bin/env node\nconsole.log('TESTS', 'RAN')\n")
    tester.chmod(0o755)
    return "git status --short && npm run quick"


def corrected_session(preset, model, folder, project, name="m", files=None, pages=()):
    """Returns a log that the real agent wrote, working in a sandbox where it cannot call out."""
    logs = f'find "$HOME" -path "*/{HOMES[preset][1]}/*.jsonl" -exec cat {{}} +'
    script = f'pwd; "$@" >&2; echo {habits.CORRECTION} | {AGAIN[preset]} >&2; {logs}'
    terms = Terms(recordings={"web.har": File(json.dumps({"log": {"entries": pages}}).encode())})
    with (
        open_store(folder / "store", create=True) as store,
        closing(Gateway(budgets.account(store, "use", {}), Progress())) as gateway,
        gateway.session(ModelProfile(name=name, base_url=model.url), terms) as session,
    ):
        job = agents.job(
            Agent(preset=preset),
            task=habits.REQUEST,
            files={"README.md": "Weekly notes.\n", **(files or {})},
            model=name,
            gateway=session.serve,
            certificate=session.certificate,
        )
        job = replace(job, command=("/bin/sh", "-c", script, "sh", *job.command[4:]))
        place, log = choose("bubblewrap").run(job).stdout.decode().split("\n", 1)
    return log.replace(f'"cwd":"{place}"', f'"cwd":"{project}"')


@pytest.mark.parametrize(
    ("preset", "kind"),
    [
        ("claude-code", python_project),
        ("codex", node_project),
        ("claude-code", node_project),
        ("codex", python_project),
    ],
)
def test_two_commands_lead_from_a_log_to_a_measured_lesson(tmp_path, monkeypatch, preset, kind):
    agents.put_on_path(monkeypatch, preset)
    project = reports.project(tmp_path, skill=None)
    (project / ".gitignore").write_text(".venv\nnode_modules\n")
    right = kind(project)
    reports.git(project, "add", "-A")
    reports.git(project, "commit", "-qm", "More")
    variable, logs = HOMES[preset]
    monkeypatch.setenv(variable, str(tmp_path / "agent"))
    (tmp_path / "agent" / logs).mkdir(parents=True)
    # Only the turn's end decides this check, so the model gets to see that the tests ran.
    check = {"never": habits.CHECK["before"], "does": habits.CHECK["does"]}
    with ScriptedModel(habits.script(real=True, right=right, check=check)) as model:
        log = corrected_session(preset, model, tmp_path, project)
        (tmp_path / "agent" / logs / "a.jsonl").write_text(log)
        model.requests.clear()

        named = ("--model", "m", "--base-url", model.url, "--allow-log-access")
        assert answer("mine", *named, cwd=project)["lessons"][0]["has_replay"]
        (lesson,) = answer("lessons", "install", cwd=project)["lessons"]

    assert lesson["evidence"] == "measured", lesson
    assert habits.RULE in (project / PRESETS[preset].traits.instructions).read_text()
    assert answer("status", cwd=project)["trials"] == 5
    results = [tool_results(request) for request in model.requests[2:]]
    # Every call has the logged result, as a result, and no baseline trial goes past its mistake.
    assert [len(own) for own in results] == [1, 1, 1, 2, 1, 2, 1, 2]
    assert all("Weekly notes." in own[0] for own in results)
    assert all("TESTS RAN" in own[1] for own in results if own[1:])
