import pytest

from regraft.errors import Fault
from regraft.sandbox.backends import choose
from tests.support.parts import need


@pytest.fixture
def sandbox():
    try:
        return choose("bubblewrap")
    except Fault as fault:
        need(False, f"bubblewrap ({fault})")
