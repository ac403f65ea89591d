"""What the broker runs, and the other tools that are within its reach.

What a Python file declares, read without running it.

One call of Python code, in a sandbox of its own.
"""

import ast
import json
import secrets
import threading
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

from regraft import canonical
from regraft.agent.tools.failure import Failed
from regraft.agent.tools.spec import POWERS, SOURCES, Runtime, ToolLimits, ToolSpec
from regraft.agent.tools.steps import Steps
from regraft.canonical import encodable
from regraft.engine.validation import validated
from regraft.errors import InputError
from regraft.files import File
from regraft.sandbox import backends
from regraft.sandbox.host import UnsandboxedHost
from regraft.sandbox.job import Job, Limits
from regraft.sandbox.plan import SharedFolder
from regraft.sandbox.process import Json, SandboxProcess
from regraft.sandbox.programs import PYTHON
from regraft.settings import Settings
from regraft.store import lineage
from regraft.store.store import Store
from regraft.store.versions import Version

MOST_BYTES = 256 * 2**10
TYPES = {"str": "string", "int": "integer", "float": "number", "bool": "boolean"}


@dataclass(frozen=True)
class Program:
    name: str
    runtime: Runtime
    source: bytes
    capabilities: frozenset[str] = frozenset()
    sandbox: str | None = "auto"  # None for the host itself

    @staticmethod
    def of(tool: Version) -> "Program":
        harness = ToolSpec.model_validate(tool.harness)
        source = tool.files[SOURCES[harness.runtime]].data
        granted = frozenset(harness.capabilities)
        return Program(harness.name, harness.runtime, source, granted, harness.sandbox)


class _Listed(Settings):
    steps: Steps


def read_steps(source: bytes, where: str) -> Steps:
    try:
        listed = canonical.loads(source.decode("utf-8-sig"))
    except UnicodeDecodeError:
        raise InputError(f"{where} is not UTF-8 text; save it as UTF-8") from None
    except ValueError as error:
        raise InputError(f"{where} is not JSON ({error}); write a list of steps") from None
    return validated(
        _Listed, listed if isinstance(listed, dict) else {"steps": listed}, where
    ).steps


class Programs:
    """Keeps the last few: a component may be tens of megabytes, and each reading is checked."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self.get = lru_cache(8)(self._read)

    def minable(self, program: Program) -> dict[str, Program]:
        """The active version of each tool that it declares. Nested calls can reach no other."""
        found = {}
        with self._store.db.lock:
            for name in program.capabilities.difference(POWERS):
                active = lineage.active(self._store.record, lineage.TOOL + name)
                if active and (tool := self.get(active)):
                    found[name] = tool
        return found

    def _read(self, version: str) -> Program | None:
        """None for the empty version of a tool that has been taken away."""
        tool = self._store.versions.get(version)
        return Program.of(tool) if tool.files else None


TYPES |= {"list": "array", "tuple": "array", "dict": "object"}


@dataclass(frozen=True)
class Function:
    description: str
    schema: dict[str, Any]  # of its arguments
    returns: str | None  # a type of JSON's

    @property
    def arguments(self) -> list[str]:
        return list(self.schema["properties"])


@dataclass(frozen=True)
class Outline:
    description: str
    functions: dict[str, Function]
    _assigned: dict[str, ast.expr]
    _where: str

    def constant(self, name: str, default: object) -> Any:
        try:
            return ast.literal_eval(self._assigned[name]) if name in self._assigned else default
        except (ValueError, TypeError, OverflowError, RecursionError):
            raise InputError(f"{self._where}: write {name} as a plain literal") from None


def read(source: bytes, where: str) -> Outline:
    if len(source) > MOST_BYTES:
        raise InputError(f"{where} is over {MOST_BYTES // 2**10} KiB; make it shorter")
    if b"\0" in source:
        raise InputError(f"{where} holds NUL bytes, so it is binary or UTF-16; save it as UTF-8")
    try:
        module = ast.parse(source)
        functions = {n.name: _function(n) for n in module.body if isinstance(n, ast.FunctionDef)}
    except SyntaxError as error:
        raise InputError(f"{where}, line {error.lineno or 1}: {error.msg}") from None
    except (ValueError, RecursionError, MemoryError) as error:
        raise InputError(f"{where} cannot be read as Python: {error or 'too deep'}") from None
    assigned = {}
    for node in module.body:
        match node:
            case ast.Assign([ast.Name(name)], value) | ast.AnnAssign(
                ast.Name(name), _, ast.expr() as value
            ):
                assigned[name] = value
    return Outline(_description(module), functions, assigned, where)


def _function(node: ast.FunctionDef) -> Function:
    given = node.args
    if given.posonlyargs and node.name == "run":
        raise SyntaxError("`run` is given its arguments by name", ("", node.lineno, 0, ""))
    needed = given.args[: len(given.args) - len(given.defaults)]
    needed += [a for a, d in zip(given.kwonlyargs, given.kw_defaults, strict=True) if d is None]
    properties = {each.arg: _schema(each.annotation) for each in (*given.args, *given.kwonlyargs)}
    schema = {"type": "object", "properties": properties, "required": [a.arg for a in needed]}
    return Function(_description(node), schema, _schema(node.returns).get("type"))


def _schema(hint: ast.expr | None) -> dict[str, Any]:
    """Empty where the type is not one of JSON's."""
    match hint:
        case ast.BinOp(one, ast.BitOr(), ast.Constant(None)):
            return _schema(one)
        case ast.Subscript(ast.Name("Optional"), one):
            return _schema(one)
        case ast.Subscript(ast.Name("list" | "List"), item):
            return {"type": "array", "items": _schema(item)}
        case ast.Subscript(ast.Name(name)) | ast.Name(name) if name.lower() in TYPES:
            kind = TYPES[name.lower()]
            return {"type": kind} | ({"items": {}} if kind == "array" else {})
    return {}


def _description(node: ast.Module | ast.FunctionDef) -> str:
    return " ".join((ast.get_docstring(node) or "").split())


@dataclass(frozen=True)
class Order:
    """Which function of a program to call, and with what."""

    arguments: Json
    function: str = "run"  # or none, to see that the code loads
    stateful: bool = False  # give back `output`, and `state` as the function left that argument


class Script:
    def __init__(
        self,
        program: Program,
        order: Order,
        limits: ToolLimits,
        share: SharedFolder | None,
        secret: tuple[Path, ...],
        serve: Callable[[Json], Json],
    ) -> None:
        self._program, self._serve = program, serve
        self._last_word: Json | None = None
        self._sandbox = backends.choose(program.sandbox) if program.sandbox else UnsandboxedHost()
        told = vars(order) | {
            "folder": str(share.folder) if share else ".",
            "memory": limits.memory_mb * 2**20,
            # The sandbox would take a repeated call for a trial's repeat, and start a new Python.
            "call": secrets.token_hex(4),
        }
        self._job = Job(
            files={"broker.py": _guest(), SOURCES["python"]: File(program.source)},
            # A fork needs `site`. A job with a share is none, and starts sooner without.
            command=(str(PYTHON), *["-S"] * bool(share and program.sandbox), "-B", "broker.py"),
            stdin=json.dumps(told).encode(),
            limits=Limits(timeout_seconds=limits.seconds + 1, memory_mb=limits.memory_mb),
            secret=secret,
            share=share,
        )

    def start(self, changed: threading.Condition) -> SandboxProcess:
        return SandboxProcess(self._program.name, self._sandbox, self._job, self._answer, changed)

    def result(self, ended: SandboxProcess) -> Any:
        if ended.fault:
            raise ended.fault
        match self._last_word:
            case {"op": "return", "value": value} if ended.ending == "exited":
                return value
            case {"op": "fail", "reason": str(reason)}:
                raise Failed(encodable(reason[:2500]))
        raise Failed("exited without a result" if ended.ending == "exited" else ended.ending)

    def _answer(self, who: SandboxProcess, op: str, asked: Json) -> Json:
        if op not in ("return", "fail") or self._last_word:
            return self._serve(asked | {"op": op})
        self._last_word = asked | {"op": op}
        return {}


@cache
def _guest() -> File:
    return File(Path(__file__).with_name("guest.py").read_bytes())
