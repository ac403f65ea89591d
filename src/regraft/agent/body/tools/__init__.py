"""Finds the tools and runs them. A tool is the function `run` in a file of this folder."""

import importlib
import json
from pathlib import Path
from typing import get_args, get_origin, get_type_hints

from .. import conversation, draft, root
from ..root import Json
from ..step import Step, Tool, clip

# New tools come after these, so that the start of the prompt stays as it was.
FIRST = ["read", "write", "edit", "shell", "search", "delegate", "skill"]
FIRST += ["change_self", "veto", "choose_model", "make_tool", "extend"]
TYPES = {str: "string", int: "integer", float: "number", bool: "boolean"}
TYPES |= {list: "array", dict: "object"}
CUT_OFF = "Not run: your reply was cut off at the output limit. Send less at a time."


def load() -> list[Tool]:
    names = {path.stem for path in Path(__file__).parent.glob("[!_.]*.py")}
    first = [name for name in FIRST if name in names]
    return [_tool(name) for name in first + sorted(names.difference(first))]


def run(step: Step, call: Json, cut: bool) -> str:
    """Runs one tool call, and returns its result. An error is returned as the result too."""
    if cut:
        return CUT_OFF
    try:
        arguments = conversation.arguments(call)
        if not (tool := step.tools.get(call["name"])):
            raise LookupError(f"no tool is named {call['name']!r}; use {', '.join(step.tools)}")
        first = next((arguments[key] for key in tool.schema["properties"] if key in arguments), "")
        brief = " ".join(str(first).split())[:200]
        uses = tool.uses(step, arguments)
        if "[REDACTED_" in call["arguments"]:
            arguments = root.ask("unmask", tool=tool.name, arguments=arguments)["arguments"]
        root.append("started", call=step.call, tool=tool.name, brief=brief, uses=uses)
        result = tool.run(step, arguments)
        text = result if isinstance(result, str) else json.dumps(result, default=str)
    except (Exception, SystemExit) as error:  # with no supervisor, the next request exits again
        text = f"Error: {type(error).__name__}: {error}"
    text = clip(text, step.most) or "(no output)"
    try:
        draft.save()
    except (OSError, ValueError, root.Refused) as error:
        text += f"\n[The draft in $SELF was not saved: {error}]"
    return text


def _tool(name: str) -> Tool:
    """Loads a tool's module, and builds its schema from the signature of `run`."""
    module = importlib.import_module(f"{__name__}.{name}")
    function, code = module.run, module.run.__code__
    hints = get_type_hints(function)
    names = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
    backwards = reversed(names[: code.co_argcount]), reversed(function.__defaults__ or ())
    defaults = dict(zip(*backwards, strict=False)) | (function.__kwdefaults__ or {})
    properties = {each: _schema(hints.get(each, str)) for each in names if each != "step"}
    required = [each for each in properties if each not in defaults]
    for each in properties:
        if type(defaults.get(each)) in (int, float):  # or small models guess, and guess 1
            properties[each]["default"] = defaults[each]

    def call(step: Step, arguments: Json) -> object:
        given = {key: value for key, value in arguments.items() if value is not None}
        if not set(required) <= given.keys() <= properties.keys():
            raise TypeError(f"{name} takes {list(properties)} and needs {required}")
        for key, value in given.items():
            wanted, found = properties[key]["type"], TYPES[type(value)]
            if found != wanted and (found, wanted) != ("integer", "number"):
                raise TypeError(f"{key} must be of type {wanted}")
        return function(**given, **({"step": step} if "step" in names else {}))

    description = " ".join((function.__doc__ or module.__doc__ or name).split())
    schema = {"type": "object", "properties": properties, "required": required}
    return Tool(name, description, schema, call, getattr(module, "uses", lambda *_: [name]))


def _schema(hint: type) -> Json:
    kind, inner = get_origin(hint) or hint, get_args(hint)
    if kind is list:
        return {"type": "array", "items": _schema(inner[0] if inner else str)}
    if kind not in TYPES and inner:  # such as `int | None`
        return _schema(inner[0])
    return {"type": TYPES.get(kind, "string")}
