"""Steering `mine` by a trajectory set and by an objective."""

import json

import pytest

from regraft.errors import InputError
from regraft.logs import reader, sets
from tests.support.command import regraft
from tests.support.scripted import ScriptedModel


def set_of(folder, **changes):
    def line(task):
        step = {"state": {"input": f"do {task}"}, "action": {"content": "done"}}
        return json.dumps({"task_id": task, "trajectory": [step]}) + "\n"

    (folder / "all.log").write_text(line("picked") + line("other"))
    member = {"role": "baseline", "task_id": "picked", "trajectory_path": "all.log"} | changes
    path = folder / "set.json"
    path.write_text(json.dumps({"schema_version": sets.SCHEMA, "members": [member]}))
    return path


@pytest.mark.slow
def test_mine_reads_only_the_members_and_is_told_the_objective(tmp_path):
    with ScriptedModel(lambda _: '{"findings": []}') as model:
        (tmp_path / "AGENTS.md").write_text("Be brief.\n")
        (tmp_path / "regraft.toml").write_text(
            '[target]\npaths = ["AGENTS.md"]\n[agent]\npreset = "codex"\n'
            f'[model]\nname = "scripted"\nbase_url = "{model.url}"\n'
        )
        flags = ("--objective", "login retries", "--allow-log-access")
        regraft("mine", set_of(tmp_path), *flags, cwd=tmp_path)
    sent = json.dumps(model.requests)
    assert "do picked" in sent and "login retries" in sent and "do other" not in sent


@pytest.mark.parametrize(
    ("changes", "said"),
    [
        ({"task_id": "gone"}, "has no task 'gone'"),
        ({"role": "accepted_followup"}, "must have the role"),
        ({"trajectory_path": "../all.log"}, "outside the set's folder"),
        ({"trajectory_path": "\ud800"}, r"\?"),
        ({"trajectory_path": "set.json"}, "is a set"),
    ],
)
def test_a_faulty_set_is_refused(tmp_path, changes, said):
    with pytest.raises(InputError, match=said):
        list(reader.read([set_of(tmp_path, **changes)], print))
