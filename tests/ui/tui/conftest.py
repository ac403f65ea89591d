from contextlib import ExitStack, closing

import pytest

from tests.agent.supervisor.conftest import agent, bubblewrap  # noqa: F401
from tests.support.screens import READY, Screen


@pytest.fixture
def start(agent):  # noqa: F811
    with ExitStack() as screens:

        def opened(*flags, until=READY, **options):
            screen = screens.enter_context(closing(Screen(agent.workspace, *flags, **options)))
            screen.shows(until)
            return screen

        yield opened


@pytest.fixture
def chat(start):
    return start()
