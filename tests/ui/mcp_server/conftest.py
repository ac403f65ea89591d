import json
import os
from contextlib import ExitStack, contextmanager

import pytest
from anyio.from_thread import start_blocking_portal
from mcp import Client, StdioServerParameters, stdio_client

from tests.support.command import COMMAND

# In the id, the input and the answer of every held-out case, and so in its output.
MARKER = "zqx"


class Agent:
    """The SDK's own client. It fails any test in which the server says the marker."""

    def __init__(self, portal, client):
        self._portal, self._client = portal, client

    def tools(self):
        return {tool.name: tool for tool in self._portal.call(self._client.list_tools).tools}

    def _result(self, tool, arguments):
        result = self._portal.call(self._client.call_tool, tool, arguments)
        assert MARKER not in result.model_dump_json().lower()
        return result

    def __call__(self, tool, **arguments):
        result = self._result(tool, arguments)
        assert not result.is_error, result.content
        return result.structured_content

    def refusal(self, tool, **arguments):
        result = self._result(tool, arguments)
        assert result.is_error, result.content
        return result.content[0].text

    def run(self, tool, **arguments):
        state = self(tool, **arguments)
        while state["state"] == "running":
            state = self("follow")
        return state

    def read_everything(self):
        readers = [name for name in self.tools() if name not in ("judge", "search")]
        return json.dumps([self._result(name, {}).model_dump(mode="json") for name in readers])


@pytest.fixture
def connect(tmp_path_factory):
    @contextmanager
    def connected(config, *flags):
        # As the `regraft` script does, it keeps the working folder off Python's path.
        server = StdioServerParameters(
            command=COMMAND[0],
            args=["-P", *COMMAND[1:], "mcp", config.name, *flags],
            env=dict(os.environ),
            cwd=config.parent,
        )
        stderr = tmp_path_factory.mktemp("client") / "stderr"
        with ExitStack() as stack:
            client = Client(stdio_client(server, stack.enter_context(stderr.open("w"))))
            portal = stack.enter_context(start_blocking_portal())
            yield Agent(portal, stack.enter_context(portal.wrap_async_context_manager(client)))
        assert MARKER not in stderr.read_text().lower()

    return connected
