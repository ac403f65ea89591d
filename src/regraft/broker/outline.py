"""What a Python file declares, read without running it."""

import ast
from dataclasses import dataclass
from typing import Any

from regraft.errors import InputError

MOST_BYTES = 256 * 2**10
TYPES = {"str": "string", "int": "integer", "float": "number", "bool": "boolean"}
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
