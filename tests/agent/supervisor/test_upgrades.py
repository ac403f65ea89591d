import shutil

import pytest

from regraft.agent.supervisor import shipped_body, switches
from tests.support.errands import call, new_tool, propose


@pytest.fixture
def upgrade(tmp_path, monkeypatch):
    def install():
        for part in ("body", "kernel"):
            shutil.copytree(shipped_body.PACKAGE / part, tmp_path / "new" / part)
        with (tmp_path / "new/body/prompt.md").open("a") as prompt:
            prompt.write("A newer regraft.\n")
        monkeypatch.setattr(shipped_body, "PACKAGE", tmp_path / "new")

    return install


def is_new(agent):
    agent.do()
    return "A newer regraft." in agent.model.requests[-1]["messages"][0]["content"]


def test_a_stock_body_follows_an_upgrade_and_that_can_be_undone(agent, upgrade):
    assert not is_new(agent)
    upgrade()
    assert is_new(agent)
    with agent.history() as history:
        switches.undo(history)
    assert not is_new(agent)


@pytest.mark.slow
def test_a_changed_body_stays_until_its_owner_takes_the_new_one(agent, upgrade):
    agent.do(*new_tool("greet"), propose())
    upgrade()
    assert agent.do(call("greet")) == "it works"
    assert "--take-stock" in agent.person.notes[0]
    assert not is_new(agent)
    assert "--take-stock" not in str(agent.person.notes)

    with agent.history() as history:
        shipped_body.adopt(history)
    assert is_new(agent)
    with agent.history() as history:
        switches.undo(history)
    assert agent.do(call("greet")) == "it works"


@pytest.mark.slow
def test_a_stock_body_that_is_brought_back_is_still_stock(agent, upgrade):
    agent.do(*new_tool("greet"), propose("Add greet"))
    with agent.history() as history:
        taken = shipped_body.adopt(history)  # the same version as the first
        switches.undo(history)
        switches.redo(history, None, force=False)
        assert history.active() == taken
        for _ in range(2):
            switches.undo(history)
        switches.redo(history, taken.id, force=False)
        assert history.watched() == []
    assert agent.summaries() == ["Add greet", "the stock body"]
    upgrade()
    assert is_new(agent)
