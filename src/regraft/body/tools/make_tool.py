from .. import root


def run(name: str, source: str, capabilities: list[str] | None = None) -> str:
    """Add or replace a tool of your own, to call at once. source is Python with a typed function
    `run` that has a docstring. It is sandboxed. capabilities: read or write (the workspace), model
    (broker.ask(prompt)), or names of your tools (broker.call(name, **arguments)); import broker."""
    reply = root.ask("make_tool", name=name, source=source, capabilities=capabilities or [])
    return str(reply["result"])
