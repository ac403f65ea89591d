"""Puts what stands in for a case's MCP servers, programs and local services into an agent's job."""

import json
import shlex
from contextlib import suppress
from urllib.parse import quote, urlsplit

from regraft.files import File, Tree
from regraft.logs.exchanges import Exchange, Served
from regraft.sandbox.plan import ITS_GATEWAY_PORT
from regraft.sandbox.programs import PYTHON
from regraft.targets.agents.settings import (
    GATEWAY,
    HOME,
    OWN_FOLDER,
    Agent,
    Probe,
    Service,
    script_source,
)

SCRIPT, PROGRAMS = f"{OWN_FOLDER}/stand_in.py", f"{OWN_FOLDER}/stand-ins"
MCP_CONFIG = "{mcp_config}"  # in a `command`, where it takes the file that lists its MCP servers
CODEX_CONFIG = ".codex/config.toml"
PROBED = 60  # characters of a response
_COMMAND = (str(PYTHON), "-I", "-S", f"{HOME}/{SCRIPT}", ITS_GATEWAY_PORT)


def loads_mcp(agent: Agent) -> bool:
    return agent.preset in ("claude-code", "codex") or MCP_CONFIG in " ".join(agent.command)


def mcp_servers(served: Served) -> dict[str, str]:
    """Returns each stand-in server's address, by its name."""
    return {name: f"{GATEWAY}/mcp/{name}" for name in served.names("mcp")}


def mcp_config(servers: dict[str, str]) -> str:
    listed = {name: {"type": "http", "url": url} for name, url in servers.items()}
    return json.dumps({"mcpServers": listed})


def home_files(served: Served) -> dict[str, File]:
    """Returns the script, and for each program a file of that name that runs it."""
    if not (served.names("program") or services(served)):
        return {}
    files = {SCRIPT: File(script_source("stand_in.py").encode())}
    for name in served.names("program"):
        line = shlex.join([*_COMMAND, "program", name])
        files[f"{PROGRAMS}/{name}"] = File(f'#!/bin/sh\nexec {line} "$@"\n'.encode(), True)
    return files


def services(served: Served) -> list[Service]:
    """Returns a service for each local port. Its probe asks for a recorded response."""
    first: dict[int, Exchange] = {}
    for one in served.exchanges:
        # Only HTTP says something, its status, in an empty response.
        if one.port and one.response is not None and (one.kind == "http" or one.response.strip()):
            first.setdefault(one.port, one)
    return [
        Service(
            name=f"recorded-{port}",
            command=(*_COMMAND, one.kind, _origin(one)),
            port=port,
            probes=(_probe(one),),
        )
        for port, one in first.items()
    ]


def _origin(exchange: Exchange) -> str:
    return {"http": "http://", "tcp": "", "websocket": "ws://"}[exchange.kind] + exchange.service


def _probe(exchange: Exchange) -> Probe:
    contains, sent = (exchange.response or "").strip().split("\n")[0][:PROBED], exchange.sent
    if exchange.kind == "tcp":
        return Probe(kind="tcp", send=f"{sent.rstrip()}\n", contains=contains)
    address = urlsplit(exchange.to)
    path = (address.path or "/") + (f"?{address.query}" if address.query else "")
    path = quote(path, safe="".join(map(chr, range(33, 127))))
    if exchange.kind == "websocket":
        return Probe(kind="websocket", path=path, send=sent, contains=contains)
    # A probe of kind http can only GET.
    head = f"{exchange.action} {path} HTTP/1.0\r\nContent-Length: {len(sent.encode())}\r\n\r\n"
    return Probe(kind="tcp", send=head + sent, contains=contains or f" {exchange.status or 200} ")


def without_real_servers(tree: Tree, served: Served) -> Tree:
    """Returns the workspace without Codex's entries for the MCP servers that have stand-ins.

    Codex would merge the two entries, and refuse the result.
    """
    import tomlkit

    names = {name.replace("-", "_") for name in served.names("mcp")}
    if names and CODEX_CONFIG in tree:
        with suppress(ValueError):  # Codex says what is wrong with it
            config = tomlkit.parse(tree[CODEX_CONFIG].data.decode("utf-8-sig"))
            if isinstance(servers := config.get("mcp_servers"), dict):
                for name in [name for name in servers if name.replace("-", "_") in names]:
                    del servers[name]
            return {**tree, CODEX_CONFIG: File(tomlkit.dumps(config).encode())}
    return tree
