"""Takes a tool in, once it has been seen to load, and says what tools there are.

Calls a tool by name, and keeps a record of its use.
"""

import time
from collections.abc import Callable
from typing import Any

from pydantic import Field

from regraft import canonical
from regraft.agent.tools import spec
from regraft.agent.tools.broker import Broker
from regraft.agent.tools.failure import Failed, Halted
from regraft.agent.tools.program import Order, Program, Programs, read, read_steps
from regraft.agent.tools.spec import POWERS, READ, SOURCES, WRITE, Runtime, ToolSpec
from regraft.agent.tools.steps import Steps, inputs
from regraft.engine.validation import validated
from regraft.errors import Fault, InputError
from regraft.files import File
from regraft.sandbox import backends
from regraft.settings import Settings
from regraft.store import agent_events, lineage
from regraft.store.lineage import SELF, TOOL
from regraft.store.releases import Releases
from regraft.store.store import Store
from regraft.store.versions import Version

MOST_TOOLS = 64


class Submission(Settings):
    name: str
    source: bytes = Field(repr=False)
    runtime: Runtime = "python"
    capabilities: tuple[str, ...] = ()
    description: str = ""  # for Python, the docstring
    parameters: dict[str, Any] | None = None  # only a component does not show its own


def submit(
    store: Store, broker: Broker, given: Submission, group: str, wanted: Callable[[], bool]
) -> Version:
    harness, target = _harness(given, broker), TOOL + given.name
    with store.db.lock:
        _check_place(store, harness)
    files = {SOURCES[given.runtime]: File(given.source)}
    _check_loads(broker, Program.of(Version("", files, harness.model_dump())), wanted)
    with store.transaction():
        if not wanted():  # or it could slip in after a panic
            raise Fault(f"the tool {given.name} was stopped before it was taken in")
        old = _version(store, given.name)
        version = store.versions.put(files, harness.model_dump(mode="json"), old)
        if old != version.id:
            summary = f"{'Replace' if old else 'Add'} the tool {given.name}"
            Releases(store).activate(
                target, version.id, run=group, evidence="structural", summary=summary
            )
    return version


def find(store: Store, name: str) -> Version:
    with store.db.lock:
        return store.versions.get(active(store, name))


def active(store: Store, name: str) -> str:
    with store.db.lock:
        if version := _version(store, name):
            return version
        raise _unknown(store, name)


def harnesses(store: Store, warn: Callable[[str], None] = lambda _: None) -> dict[str, ToolSpec]:
    """Of the active tools, oldest first."""
    found = {}
    for target, came in lineage.additions(store.record, TOOL).items():
        name = target.removeprefix(TOOL)
        try:
            found[name] = ToolSpec(**store.blobs.get_json(came.version)["harness"])
        except Fault as damage:
            warn(f"The tool {name} is ignored: {damage}")
    return found


def steps_schema(steps: Steps) -> dict[str, Any]:
    names = inputs(steps)
    properties = {name: {"type": "string"} for name in names}
    return {"type": "object", "properties": properties, "required": names}


def listing(store: Store) -> list[dict[str, Any]]:
    rows = []
    arrivals = lineage.additions(store.record, TOOL)
    for name, harness in harnesses(store).items():
        came = arrivals[TOOL + name]
        calls, failures = store.record.tally(agent_events.TOOL_CALLED, came.version, "failed")
        rows.append(
            harness.model_dump(mode="json", exclude={"kind", "limits", "sandbox"})
            | {"version": came.version, "evidence": came.evidence}
            | {"calls": calls, "failures": failures}
        )
    return rows


def roll_back(store: Store, name: str, reason: str) -> str | None:
    """Returns the tool's version afterwards, or None if it is gone."""
    with store.transaction():
        if not lineage.in_force(store.record, [TOOL + name]):
            raise _unknown(store, name)
        Releases(store).roll_back(TOOL + name, reason)
        return _version(store, name)


def remove(store: Store, name: str, group: str) -> None:
    with store.transaction():
        active(store, name)
        Releases(store).remove(TOOL + name, run=group, summary=f"Remove the tool {name}")


def _version(store: Store, name: str) -> str | None:
    change = lineage.addition(store.record, TOOL + name)
    return change.version if change else None


def _unknown(store: Store, name: str) -> InputError:
    known = ", ".join(harnesses(store)) or "there are none"
    return InputError(f"the agent has made no tool named {name[:50]!r} ({known})")


def _harness(given: Submission, broker: Broker) -> ToolSpec:
    where = f"the tool {given.name[:50]}"
    description, schema = _declared(given, where)
    if not (description := given.description or description):
        raise InputError(f"{where} needs a description, or in Python a docstring")
    capabilities = sorted({name.removeprefix(TOOL) for name in given.capabilities})
    if given.runtime != "python" and {READ, WRITE} & set(capabilities):
        raise InputError(f"{where}: only a Python tool can be given the workspace")
    if given.runtime == "steps" and capabilities:
        raise InputError(f"{where}: steps reach nothing, and so take no capability")
    fields = {"name": given.name, "runtime": given.runtime, "capabilities": capabilities}
    declared = {"description": description, "parameters": spec.checked(schema, where)}
    confined = {"sandbox": backends.choose().name, "limits": broker.limits}
    return validated(ToolSpec, {**fields, **declared, **confined}, where)


def _declared(given: Submission, where: str) -> tuple[str, dict[str, Any]]:
    if given.runtime == "python":
        module = read(given.source, where)
        if not (run := module.functions.get("run")):
            raise InputError(f"{where} has no function `run`; write def run(text: str) -> str")
        return run.description or module.description, run.schema
    if given.runtime == "steps":
        return "", steps_schema(read_steps(given.source, where))
    return "", given.parameters or {}


def _check_place(store: Store, harness: ToolSpec) -> None:
    name, there = harness.name, harnesses(store)
    body = lineage.active(store.record, SELF)
    if name in POWERS or (body and f"body/tools/{name}.py" in store.blobs.get_json(body)["files"]):
        raise InputError(f"the name {name} is taken by the body; choose another")
    if name not in there and len(there) >= MOST_TOOLS:
        raise InputError(f"there are {MOST_TOOLS} tools, which is the limit; remove one")
    if unknown := set(harness.capabilities) - {*POWERS, *there, name}:
        raise InputError(
            f"{min(unknown)} is no capability; there are {', '.join([*POWERS, *there])}"
        )


def _check_loads(broker: Broker, program: Program, wanted: Callable[[], bool]) -> None:
    try:
        with broker.tree({}, wanted) as tree:
            tree.run(program, Order({}, function=""))
    except Halted as halt:
        raise Fault(f"the tool {program.name} {halt}") from None
    except Failed as failure:
        raise InputError(f"the tool {program.name} was refused: it {failure}") from None


class Caller:
    def __init__(self, store: Store, broker: Broker) -> None:
        self._store, self._broker = store, broker
        self._programs = Programs(store)

    def call(
        self, name: str, arguments: dict[str, Any], turn: str, wanted: Callable[[], bool]
    ) -> tuple[str, Any]:
        """Gives the version and its result. Every version is fixed as the call begins."""
        store, began, failed = self._store, time.monotonic(), False
        with store.db.lock:
            version = active(store, name)
            program = self._programs.get(version)
            assert program, "an active tool has files"
            tools = self._programs.minable(program)
        try:
            with self._broker.tree(tools, wanted) as tree:
                result = tree.run(program, Order(arguments))
        except Failed as failure:
            failed = not isinstance(failure, Halted)
            raise InputError(f"{name} {failure}") from None
        finally:
            digest = canonical.digest(arguments)[:16]
            seconds = round(time.monotonic() - began, 4)
            store.record.append(
                agent_events.TOOL_CALLED,
                version,
                turn=turn,
                seconds=seconds,
                input=digest,
                failed=failed,
            )
        return version, result
