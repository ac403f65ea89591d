from tests.agent.supervisor.conftest import agent, bubblewrap  # noqa: F401
