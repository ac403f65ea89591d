from tests.root.conftest import agent, bubblewrap  # noqa: F401
