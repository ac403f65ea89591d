import pytest

from regraft.errors import Fault
from regraft.sandbox.backends import choose
from tests.support.parts import need


@pytest.fixture
def bubblewrap(monkeypatch, tmp_path_factory):
    """Agents run in nothing else. The home is empty, so no skill or log of the user's is found."""
    monkeypatch.setenv("HOME", str(tmp_path_factory.mktemp("user")))
    try:
        choose("bubblewrap")
    except Fault as fault:
        need(False, f"bubblewrap ({fault})")
