import pytest

from regraft.home import home
from tests.support.command import answer


@pytest.mark.real_model
@pytest.mark.timeout(900)
def test_the_embedded_model_does_a_small_task_with_a_tool(tmp_path, monkeypatch):
    models = home() / "models"
    models.mkdir(parents=True, exist_ok=True)
    monkeypatch.setenv("REGRAFT_HOME", str(tmp_path / "home"))
    for name in ("home", "project"):
        (tmp_path / name).mkdir()
    (home() / "models").symlink_to(models.absolute())
    (home() / "agent.toml").write_text('[model]\nname = "embedded:1.7b"\ntemperature = 0\n')

    task = "Create a file hello.txt that says good morning."
    assert answer("run", task, cwd=tmp_path / "project")["answer"]
    assert "good morning" in (tmp_path / "project/hello.txt").read_text().lower()
