import base64
import json
from pathlib import Path
from typing import Any

from .. import files, root

ACTIONS = ["make_tool", "list_tools", "show_tool", "evolve_tool", "roll_back_tool", "remove_tool"]
ACTIONS += ["submit_generation", "show_generation", "roll_back_generation", "disable_generation"]
ACTIONS += ["note"]
MOST_BYTES = 11 * 2**20  # the most that fits in one request, as base64


def run(action: str, arguments: dict[str, Any] | None = None) -> object:
    """Evolve or roll back your tools; give the owner views and commands; replace your driver; keep
    notes on this codebase. The action `help` says how."""
    if action not in ACTIONS:
        return files.head(Path(__file__).parents[1] / "EXTENDING.md")
    given = dict(arguments or {})
    if action == "make_tool" and "path" in given:
        given |= {"source": base64.b64encode(_read(given.pop("path"))).decode(), "encoded": True}
    elif action == "make_tool" and isinstance(given.get("source"), list):
        given["source"] = json.dumps(given["source"])
    elif action == "evolve_tool" and "path" in given:
        given["cases"] = json.loads(_read(given.pop("path")))
    given.pop("op", None)
    reply = root.ask(action, **given)
    return reply.get("result", reply)


def _read(path: str) -> bytes:
    if (file := files.existing(path)).stat().st_size > MOST_BYTES:
        raise ValueError(f"{path} is over 11 MiB; the owner can add it with `regraft tool add`")
    return file.read_bytes()
