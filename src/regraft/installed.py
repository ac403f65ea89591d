"""Finds and loads the installed plug-ins, and reports their errors under their names."""

import inspect
import json
import sys
import traceback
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
# For each kind: its entry point group, and the methods of its protocol in `plugins`.
KINDS: dict[Kind, tuple[str, tuple[str, ...]]] = {
    "target": ("regraft.targets", ("run",)),
    "policy": ("regraft.policies", ("judge",)),
    "grader": ("regraft.graders", ("grade",)),
    "proposer": ("regraft.proposers", ("propose",)),
    "case reader": ("regraft.case_readers", ("read",)),
    "log reader": ("regraft.log_readers", ("recognizes", "read")),
    "sandbox": ("regraft.sandboxes", ("run",)),
}
# A config writes this before a plug-in's name, so no plug-in can shadow a built-in name.
PREFIX = "plugin:"
NAME = r"[A-Za-z0-9][A-Za-z0-9_.-]*"
MAX_MESSAGE_CHARACTERS = 1000

_running: ContextVar[bool] = ContextVar("running", default=False)


@dataclass(frozen=True)
class Plugin:
    """An entry point that another distribution declares. It is not imported until it is used."""

    kind: Kind
    name: str
    distribution: str
    version: str
    point: "EntryPoint"

    def __str__(self) -> str:
        return f"the {self.kind} plug-in {self.name} ({self.distribution} {self.version})"

    def factory(self) -> Any:
        """Imports the plug-in, and returns the callable that its entry point names."""
        try:
            with self.running(Fault):
                return self.point.load()
        except Fault as fault:
            raise Fault(f"{fault}; it cannot be loaded, so reinstall or remove it") from None

    def make(self, options: dict[str, Any] | None = None) -> Any:
        """Calls the factory with the options, and checks the methods of the result."""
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
        """Wraps a call into the plug-in's code, and re-raises its errors as `fault`.

        If `refusing` names an input, an InputError stays an InputError about that input. Whatever
        the plug-in prints meanwhile goes to stderr.
        """
        if not isinstance(sys.stdout, _Stdout):
            sys.stdout = _Stdout(sys.stdout)
        before = _running.set(True)
        try:
            yield
        except (Exception, SystemExit) as error:
            message = clip(redact(str(error)), MAX_MESSAGE_CHARACTERS)
            if refusing and isinstance(error, InputError):
                raise InputError(f"{self} refuses {refusing}: {message}") from error
            failure = f"{self} failed with {type(error).__name__}: {message}"
            raise fault(failure + self._place_of(error)) from error
        finally:
            _running.reset(before)

    def _place_of(self, error: BaseException) -> str:
        """Returns the last line of the plug-in's own package that the error passed, if any."""
        package, place = self.point.module.partition(".")[0], ""
        for frame, line in traceback.walk_tb(error.__traceback__):
            if frame.f_globals.get("__name__", "").partition(".")[0] == package:
                place = f" ({frame.f_code.co_filename}, line {line})"
        return place

    def each(self, read: Callable[[], Iterable[Any]], refusing: str) -> Iterator[Any]:
        """Yields the items of `read()`.

        A generator is lazy, so each step is wrapped in `running`.
        """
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
    """Sends what a plug-in prints to stderr, since stdout may have to be one JSON value."""

    def __init__(self, real: TextIO) -> None:
        self._real = real

    def __getattr__(self, name: str) -> Any:
        return getattr(sys.stderr if _running.get() else self._real, name)


@cache
def declared(kind: Kind) -> tuple[Plugin, ...]:
    """Returns the installed plug-ins of a kind, without importing them.

    The list is cached, so that a process never mistakes the code it loaded for a newer version.
    """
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
    """Returns the plug-in with this name. Raises InputError if there is none, or more than one."""
    name = name.removeprefix(PREFIX)
    found = [plugin for plugin in declared(kind) if plugin.name == name]
    if not found:
        others = f", or name one of {', '.join(names(kind))}" if declared(kind) else ""
        raise InputError(
            f"no {kind} plug-in named {name!r} is installed; install its package for"
            f" {sys.executable}{others}"
        )
    if len(found) > 1:
        owners = " and ".join(plugin.distribution for plugin in found)
        raise InputError(f"{owners} each have a {kind} plug-in named {name}; keep only one")
    return found[0]


def named_in(where: str, kind: Kind, name: str) -> Plugin:
    """Like `find`, for a name in a config. An error begins with `where`, the file and the key."""
    try:
        return find(kind, name)
    except InputError as error:
        raise InputError(f"{where}: {error}") from None


def exact(
    kind: Kind, name: str, distribution: str, version: str, options: dict[str, Any]
) -> tuple[Plugin, Any]:
    """Returns the plug-in and the object that it makes from the options, once for each process.

    Raises InputError if the installed version is not the one that a run was measured with.
    """
    plugin = find(kind, name)
    if (plugin.distribution, plugin.version) != (distribution, version):
        raise InputError(
            f"this was measured with {distribution} {version}, and {plugin} may score"
            " differently; install that version, or run `regraft evolve` again"
        )
    return plugin, _cached_make(kind, name, json.dumps(options))


@cache
def _cached_make(kind: Kind, name: str, options: str) -> Any:
    return find(kind, name).make(json.loads(options))
