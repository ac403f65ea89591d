"""Finds the plug-ins that other distributions declare, and keeps their faults their own."""

import inspect
import json
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING, Any, Literal, TextIO

from regraft.canonical import clip
from regraft.errors import Fault, InputError, Outage
from regraft.redaction import redact

if TYPE_CHECKING:
    from importlib.metadata import EntryPoint

Kind = Literal["target", "policy", "grader", "proposer", "case reader", "log reader", "sandbox"]
# Each kind's group of entry points, and the methods of its protocol in `plugins`.
KINDS: dict[Kind, tuple[str, tuple[str, ...]]] = {
    "target": ("regraft.targets", ("run",)),
    "policy": ("regraft.policies", ("judge",)),
    "grader": ("regraft.graders", ("grade",)),
    "proposer": ("regraft.proposers", ("propose",)),
    "case reader": ("regraft.case_readers", ("read",)),
    "log reader": ("regraft.log_readers", ("recognizes", "read")),
    "sandbox": ("regraft.sandboxes", ("run",)),
}
# A config writes this before a plug-in's name, so none can take a built-in name, now or later.
PREFIX = "plugin:"
NAME = r"[A-Za-z0-9][A-Za-z0-9_.-]*"
SAID_CHARACTERS = 1000

_running: ContextVar[bool] = ContextVar("running", default=False)


@dataclass(frozen=True)
class Plugin:
    kind: Kind
    name: str
    distribution: str
    version: str
    point: "EntryPoint"

    def __str__(self) -> str:
        return f"the {self.kind} plug-in {self.name} ({self.distribution} {self.version})"

    def factory(self) -> Any:
        """Imports it."""
        try:
            with self.running(Fault):
                return self.point.load()
        except Fault as fault:
            raise Fault(f"{fault}; it cannot be loaded, so reinstall or remove it") from None

    def make(self, options: dict[str, Any] | None = None) -> Any:
        factory, options = self.factory(), options or {}
        with self.running(Fault, refusing="its options"):
            _check_options(factory, options)
            made = factory(**options)
        for method in KINDS[self.kind][1]:
            if not callable(getattr(made, method, None)):
                raise Fault(f"{self} has no method {method}; tell its author, or remove it")
        return made

    @contextmanager
    def running(self, fault: type[Fault] = Outage, *, refusing: str = "") -> Iterator[None]:
        """Around its code. It may raise InputError about `refusing`; all else is its fault."""
        if not isinstance(sys.stdout, _Stdout):
            sys.stdout = _Stdout(sys.stdout)
        before = _running.set(True)
        try:
            yield
        except (Exception, SystemExit) as error:
            said = clip(redact(str(error)), SAID_CHARACTERS)
            if refusing and isinstance(error, InputError):
                raise InputError(f"{self} refuses {refusing}: {said}") from error
            raise fault(f"{self} failed with {type(error).__name__}: {said}") from error
        finally:
            _running.reset(before)

    def each(self, read: Callable[[], Iterable[Any]], refusing: str) -> Iterator[Any]:
        """A generator of its own runs a little at each step."""
        end = object()
        with self.running(refusing=refusing):
            items = iter(read())
        while True:
            with self.running(refusing=refusing):
                item = next(items, end)
            if item is end:
                return
            yield item


def _check_options(factory: Any, options: dict[str, Any]) -> None:
    try:
        signature = inspect.signature(factory)
    except ValueError:  # a compiled class may have none
        return
    try:
        signature.bind(**options)
    except TypeError as error:
        raise InputError(f"{error}; it takes {signature}") from None


class _Stdout:
    """What a plug-in prints goes to stderr, since stdout may have to be one JSON value."""

    def __init__(self, real: TextIO) -> None:
        self._real = real

    def __getattr__(self, name: str) -> Any:
        return getattr(sys.stderr if _running.get() else self._real, name)


@cache
def declared(kind: Kind) -> tuple[Plugin, ...]:
    """Imports none. Read once, so that a process never takes old code for a newer version."""
    from importlib.metadata import entry_points

    found = (
        Plugin(kind, point.name, point.dist.name, point.dist.version, point)
        for point in entry_points(group=KINDS[kind][0])
        if point.dist
    )
    return tuple(sorted(found, key=str))


def names(kind: Kind) -> list[str]:
    return sorted({plugin.name for plugin in declared(kind)})


def find(kind: Kind, name: str) -> Plugin:
    name = name.removeprefix(PREFIX)
    found = [plugin for plugin in declared(kind) if plugin.name == name]
    if not found:
        others = f", or name one of {', '.join(names(kind))}" * bool(declared(kind))
        raise InputError(
            f"no {kind} plug-in named {name!r} is installed; install its package for"
            f" {sys.executable}{others}"
        )
    if len(found) > 1:
        owners = " and ".join(plugin.distribution for plugin in found)
        raise InputError(f"{owners} each have a {kind} plug-in named {name}; keep only one")
    return found[0]


def exact(
    kind: Kind, name: str, distribution: str, version: str, options: dict[str, Any]
) -> tuple[Plugin, Any]:
    """The plug-in and what it makes from the options, once for each process.

    Raises InputError if another version is installed than the one that a run was measured with.
    """
    plugin = find(kind, name)
    if (plugin.distribution, plugin.version) != (distribution, version):
        raise InputError(
            f"this was measured with {distribution} {version}, and {plugin} may score"
            " differently; install that version, or run `regraft evolve` again"
        )
    return plugin, _made(kind, name, json.dumps(options))


@cache
def _made(kind: Kind, name: str, options: str) -> Any:
    return find(kind, name).make(json.loads(options))
