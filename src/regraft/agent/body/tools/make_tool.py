from .. import root


def run(name: str, source: str, capabilities: list[str] | None = None) -> str:
    """Add or replace a sandboxed tool of your own, to call at once. source is Python with a typed
    function `run` and its docstring, like: def run(text: str): "Shout."; return text.upper()
    capabilities: read or write (the workspace); or, after import broker, model (broker.ask(prompt))
    and names of your tools (broker.call(name, **arguments))."""
    reply = root.ask("make_tool", name=name, source=source, capabilities=capabilities or [])
    return str(reply["result"])
