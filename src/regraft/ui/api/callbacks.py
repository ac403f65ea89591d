"""Adapts a caller's `evaluate` and `propose` functions, plain or async, to the engine."""

import inspect
import threading
import time
from collections.abc import Awaitable, Callable, Mapping
from contextlib import ExitStack
from functools import partial
from types import CodeType
from typing import TYPE_CHECKING, Any

from regraft import canonical
from regraft.cases.case import Case
from regraft.engine.proposers.feedback import Feedback
from regraft.engine.proposers.proposal import BadProposal, Proposal
from regraft.errors import Fault, InputError, Unexplained
from regraft.files import File, Tree, as_texts
from regraft.store.versions import Version
from regraft.trial import TrialResult
from regraft.ui.api.result import unmasked

if TYPE_CHECKING:
    from anyio.from_thread import BlockingPortal

Score = float | tuple[float, str]
EvaluateFunction = Callable[[dict[str, str], Case], Score | Awaitable[Score]]
Edit = Mapping[str, str | None] | None
ProposeFunction = Callable[[dict[str, str], Feedback], Edit | Awaitable[Edit]]


class AsyncRunner:
    """Awaits results on an event loop in its own thread, so it works inside a running loop too."""

    def __init__(self, stack: ExitStack) -> None:
        self._stack = stack
        self._portal: BlockingPortal | None = None
        self._starting = threading.Lock()

    def resolve(self, value: Any) -> Any:
        """Returns the value, after awaiting it if it is awaitable."""
        if type(value) in (float, int, bool) or not inspect.isawaitable(value):
            return value
        with self._starting:
            if self._portal is None:
                from anyio.from_thread import start_blocking_portal

                self._portal = self._stack.enter_context(start_blocking_portal())
        return self._portal.call(lambda: value)


class Evaluator:
    """Runs a trial by calling the caller's `evaluate`, with the files' secrets restored."""

    def __init__(self, function: EvaluateFunction, waiter: AsyncRunner, originals: Tree) -> None:
        self._function, self._waiter, self._originals = function, waiter, originals
        self._last: tuple[str, dict[str, str]] = ("", {})
        self._withheld = set[str]()

    def __call__(self, version: Version, case: Case) -> TrialResult:
        last = self._last  # another thread may replace it
        if not last[0]:
            self._withheld = self._originals.keys() - version.files.keys()
        if last[0] != version.id:
            last = self._last = (version.id, as_texts(unmasked(version.files, self._originals)))
        started = time.perf_counter()
        try:
            answer = self._waiter.resolve(self._function(dict(last[1]), case))
        except Exception as error:
            if isinstance(error, KeyError) and error.args and str(error.args[0]) in self._withheld:
                raise InputError(
                    f"evaluate needs {error.args[0]}, which is left out since it holds held-out"
                    " cases. If candidates and propose may read it, list it in as_is; else keep it"
                    " in evaluate, out of files"
                ) from None
            raise Unexplained(f"evaluate raised {type(error).__name__}: {error}") from error
        seconds = time.perf_counter() - started
        feedback = ""
        if isinstance(answer, tuple | list) and len(answer) == 2:
            answer, feedback = answer[0], _as_text(answer[1])
        return TrialResult(_score(answer, case), feedback, seconds=seconds)


class FunctionProposer:
    """A proposer that calls the caller's `propose`."""

    name = "function"

    def __init__(self, function: ProposeFunction, waiter: AsyncRunner) -> None:
        self._function, self._waiter = function, waiter

    def propose(self, parent: Tree, feedback: Feedback, seed: int) -> Proposal:
        try:
            edit = self._waiter.resolve(self._function(as_texts(parent), feedback))
        except Exception as error:
            raise Fault(f"propose raised {type(error).__name__}: {error}") from error
        if edit is None:
            raise BadProposal("propose returned nothing")
        if not isinstance(edit, Mapping):
            raise InputError(f"propose returned a {type(edit).__name__}; return {{path: text}}")
        tree = {path: file for path, file in parent.items() if edit.get(path, "") is not None}
        changes = as_tree({path: text for path, text in edit.items() if text is not None}, parent)
        return Proposal({**tree, **changes}, "")


def as_tree(texts: Mapping[str, str], like: Tree | None = None) -> Tree:
    """Encodes texts as files. A file stays executable if it is so in `like`."""
    tree = {}
    for path, text in texts.items():
        if not isinstance(path, str) or not isinstance(text, str):
            raise InputError(f"files map paths to text, and {path!r} maps to {type(text).__name__}")
        try:
            data = text.encode(errors="surrogateescape")
        except UnicodeEncodeError:
            raise InputError(f"{path} holds half a surrogate pair; give it valid text") from None
        tree[path] = File(data, bool(like and path in like and like[path].executable))
    return tree


def identity(*functions: object) -> str:
    """Returns a digest of the functions, so that a run resumes only with the same ones.

    It is a best effort: see `_describe` for what it covers.
    """
    return canonical.digest([_describe(function) for function in functions])


def _describe(thing: Any) -> Any:
    """Describes a function by its code, constants, bound arguments and captured strings.

    Captured numbers are left out, since they may be counters.
    """
    if isinstance(thing, partial):
        return [_describe(part) for part in (thing.func, thing.args, tuple(thing.keywords.items()))]
    if isinstance(thing, tuple):
        return [_describe(part) for part in thing]
    if isinstance(thing, CodeType):
        return [thing.co_code.hex(), thing.co_names, _describe(thing.co_consts)]
    if isinstance(thing, str | int | float):
        return repr(thing)
    if not (inspect.isfunction(thing) or inspect.ismethod(thing)):
        return [type(thing).__qualname__, _texts_of(getattr(thing, "__dict__", {}))]
    function = getattr(thing, "__func__", thing)
    try:
        seen = inspect.getclosurevars(function)
        captured = _texts_of({**seen.globals, **seen.nonlocals})
    except ValueError:  # it captures a name that has no value yet
        captured = {}
    owner = _describe(getattr(thing, "__self__", None))
    return [_describe(function.__code__), _describe(function.__defaults__), captured, owner]


def _texts_of(values: Mapping[str, object]) -> dict[str, str]:
    return {name: value for name, value in values.items() if isinstance(value, str)}


def _score(answer: Any, case: Case) -> float:
    score = float(answer) if hasattr(answer, "__float__") else None
    if score is None or not 0 <= score <= 1:
        raise InputError(
            f"evaluate gave {answer!r:.80} for case {case.id};"
            " return a score from 0 to 1, or (score, feedback)"
        )
    return score


def _as_text(feedback: object) -> str:
    return "" if feedback is None else str(feedback)
