import pytest

from regraft.sandbox import backends
from tests.support.errands import Agent, obedient
from tests.support.parts import need
from tests.support.scripted import ScriptedModel


@pytest.fixture
def agent(tmp_path):
    (tmp_path / "project").mkdir()
    with ScriptedModel(obedient) as model:
        yield Agent(model, tmp_path / "project")


def use(name, monkeypatch):
    need(any(found.works for found in backends.check_backends() if found.name == name), name)
    monkeypatch.setenv("REGRAFT_SANDBOX", name)
    return name


@pytest.fixture(params=["bubblewrap", "landlock"])
def backend(request, monkeypatch):
    return use(request.param, monkeypatch)


@pytest.fixture
def bubblewrap(monkeypatch):
    use("bubblewrap", monkeypatch)
