"""The tools that the agent has made with `make_tool`. The supervisor stores and runs them."""

from . import root
from .root import Json
from .step import Step, Tool


def tool(offered: Json) -> Tool:
    name = offered["name"]

    def run(step: Step, arguments: Json) -> object:
        given = {key: value for key, value in arguments.items() if value is not None}
        try:
            return root.ask("call_tool", name=name, arguments=given)["result"]
        except root.Refused as failure:
            return f"Error: {failure}"

    return Tool(name, offered["description"], offered["schema"], run, lambda *_: [name])
