"""Asks a generation's driver what to do at a step. EXTENDING.md lists its moves."""

import json

from . import root
from .root import Json
from .step import Step


def move(step: Step, system: str, messages: list[Json], answer: str | None) -> Json:
    if not step.driven:
        return {}
    told = {"system": system, "messages": messages, "tools": list(step.tools), "answer": answer}
    return root.ask("drive", step=told)


def reply(move: Json) -> Json | None:
    """Returns the reply that the driver makes in place of the model, or None if it makes none."""
    if "text" not in move and "calls" not in move:
        return None
    calls = [
        {"id": "", "name": call["name"], "arguments": json.dumps(call.get("arguments", {}))}
        for call in move.get("calls", ())
    ]
    root.say(move.get("text", ""))
    return {"text": move.get("text", ""), "calls": calls, "cut": False, "driven": True}


def narrowed(step: Step, move: Json) -> Step:
    """Returns the step with only the tools that the move allows."""
    names = move.get("tools", step.tools)
    return step._replace(tools={name: tool for name, tool in step.tools.items() if name in names})
