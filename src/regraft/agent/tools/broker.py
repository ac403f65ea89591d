"""The broker: one call with all that it leads to, under one set of limits."""

import json
import math
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, NoReturn

from regraft import canonical
from regraft.agent.tools import steps, wasm
from regraft.agent.tools.failure import Failed, Halted
from regraft.agent.tools.program import Order, Program, Script, read_steps
from regraft.agent.tools.spec import MODEL, READ, WRITE, ToolLimits
from regraft.errors import InputError, RegraftError, Unexplained
from regraft.models.gateway import Call
from regraft.models.messages import Message, Rejected, Request, TooLong
from regraft.sandbox.plan import SharedFolder
from regraft.sandbox.process import Json, SandboxProcess

MOST_BYTES = 256 * 2**10  # of a request or a result
FORMS = '{"op": "call", "tool": NAME, "arguments": {...}} or {"op": "ask", "prompt": TEXT}'


@dataclass(frozen=True)
class Reach:
    """The model and workspace that capabilities give access to, and paths that none does."""

    model: Callable[[Request], Call] | None = None
    workspace: Callable[[], SharedFolder] | None = None
    secret: tuple[Path, ...] = ()


class CallTree:
    """A call and its nested calls. Whatever ends one past a limit ends them all."""

    def __init__(self, limits: ToolLimits, reach: Reach, tools: Mapping[str, Program]) -> None:
        self.limits, self._reach, self._tools = limits, reach, tools
        self._deadline = math.inf
        self._changed, self._over = threading.Condition(), threading.Event()
        self._residents: set[SandboxProcess] = set()
        self._ending: Exception | None = None
        self._calls = 0
        self._asking = False
        self.model_usd: float | None = 0.0
        self.tokens: int | None = 0

    def run(self, program: Program, order: Order) -> Any:
        """Raises `Failed` for the program's own doing, and regraft's errors for the machinery's."""
        try:
            # Compiling can take longer than a call may, and is done once in a process.
            for each in (program, *self._tools.values()):
                if each.runtime == "wasm":
                    wasm.check(each.source, self._over)
            if program.runtime != "python" and not order.function:
                return None
            self._deadline = time.monotonic() + self.limits.seconds
            return self._run(program, order, program.capabilities, ())
        finally:
            self.stop()

    def stop(self, why: Exception | None = None) -> None:
        """From any thread. Returns once no process of it is left."""
        with self._changed:
            self._ending = self._ending or why or Halted("was stopped")
            self._over.set()
            for resident in self._residents:
                resident.dismiss()
            self._changed.wait_for(lambda: all(r.ending is not None for r in self._residents))

    def _run(
        self, program: Program, order: Order, held: frozenset[str], callers: tuple[str, ...]
    ) -> Any:
        serve = partial(self._serve, program, held, callers)
        try:
            if program.runtime == "python":
                value = self._script(program, order, held, serve)
            elif program.runtime == "wasm":
                value = self._component(program, order.arguments, serve)
            else:
                value = steps.run(read_steps(program.source, program.name), order.arguments)
        except Failed:
            self._check()
            raise
        self._check()
        if len(data := _encoded(value)) > MOST_BYTES:
            raise Failed(f"gave a result of over {MOST_BYTES // 2**10} KiB")
        return json.loads(data)

    def _script(
        self,
        program: Program,
        order: Order,
        held: frozenset[str],
        serve: Callable[[Json], Json],
    ) -> Any:
        share = None
        if self._reach.workspace and held & {READ, WRITE}:
            share = self._reach.workspace()
            share = share if WRITE in held else replace(share, read_only=(share.folder,))
        script = Script(program, order, self.limits, share, self._reach.secret, serve)
        with self._changed:
            self._check()
            resident = script.start(self._changed)
            self._residents.add(resident)
            self._changed.wait_for(lambda: resident.ending is not None, self._left)
            self._check()
            self._residents.discard(resident)
        return script.result(resident)

    def _component(self, program: Program, arguments: Json, serve: Callable[[Json], Json]) -> Any:
        def ask(text: str) -> str:
            try:
                asked = canonical.loads(text)
            except ValueError:
                asked = None
            return json.dumps(serve(asked if isinstance(asked, dict) else {}))

        limits: Json = {"seconds": self._left, "memory_mb": self.limits.memory_mb}
        said = wasm.run(program.source, json.dumps(arguments), ask, stopped=self._over, **limits)
        try:
            return canonical.loads(said)
        except ValueError as error:
            raise Failed(f"gave a result that is not JSON: {error}") from None

    def _serve(
        self, program: Program, held: frozenset[str], callers: tuple[str, ...], asked: Json
    ) -> Json:
        """`held` is what this program and every one of its callers have declared."""
        try:
            match asked := self._admit(asked):
                case {"op": "call", "tool": str(name), "arguments": dict(arguments)}:
                    self._require(name, program, held, callers)
                    return {"result": self._nest(name, arguments, held, (*callers, program.name))}
                case {"op": "ask", "prompt": str(prompt)}:
                    self._require(MODEL, program, held, callers)
                    return {"result": self._ask(prompt, str(asked.get("system") or ""))}
            return {"error": f"a request is {FORMS}"}
        except (Failed, TooLong, Rejected) as error:
            return {"error": str(error)}
        except RegraftError as error:
            self.stop(error)
            return {"error": str(error)}

    def _admit(self, asked: Json) -> Any:
        self._check()
        self._calls += 1
        if self._calls > self.limits.calls:
            self._end(f"made more than {self.limits.calls} requests of the broker")
        if len(data := _encoded(asked)) > MOST_BYTES:
            self._end(f"sent the broker more than {MOST_BYTES // 2**10} KiB at once")
        return json.loads(data)

    def _require(
        self, wanted: str, program: Program, held: frozenset[str], callers: tuple[str, ...]
    ) -> None:
        if wanted not in held:
            who = program.name
            if wanted in program.capabilities:
                who = f"a caller of {who} ({', '.join(callers)})"
            self._end(f"was stopped, since {who} has not declared the capability {wanted[:50]!r}")

    def _nest(
        self, name: str, arguments: Json, held: frozenset[str], callers: tuple[str, ...]
    ) -> Any:
        if len(callers) >= self.limits.depth:
            self._end(f"nested calls more than {self.limits.depth} deep")
        if not (callee := self._tools.get(name)):
            raise Failed(f"there is no tool {name!r} now")
        # Files are not asked for, so a lack of them would pass for an empty folder.
        for power in sorted(callee.capabilities & {READ, WRITE}):
            self._require(power, callee, held, callers)
        try:
            return self._run(callee, Order(arguments), held & callee.capabilities, callers)
        except Failed as failure:
            raise Failed(f"{name} {failure}") from None

    def _ask(self, prompt: str, system: str) -> str:
        if not self._reach.model:
            raise InputError("this tool asks the model, and none is named; give --model NAME")
        messages = (Message("system", system),) * bool(system) + (Message("user", prompt),)
        self._asking = True
        try:
            call = self._reach.model(Request(messages))
            self._check()  # for a component, nothing else looks at the time meanwhile
        finally:
            self._asking = False
        usd, tokens = self.model_usd, self.tokens  # one unknown amount makes the sum unknown
        self.model_usd = None if usd is None or call.usd is None else usd + call.usd
        self.tokens = None if tokens is None or call.tokens is None else tokens + call.tokens
        return call.reply.text

    @property
    def _left(self) -> float:
        return max(0, self._deadline - time.monotonic())

    def _check(self) -> None:
        if not self._left:
            late = f"timed out after {self.limits.seconds:g} s"
            # A slow provider is no fault of a candidate's.
            waiting = Unexplained(f"the tool {late}, while waiting for the model")
            self.stop(waiting if self._asking else Failed(late))
        if self._ending:
            raise self._ending

    def _end(self, reason: str) -> NoReturn:
        self.stop(Failed(reason))
        raise Failed(reason)


class Broker:
    """Threads may share it."""

    def __init__(self, limits: ToolLimits, reach: Reach) -> None:
        self.limits, self._reach = limits, reach
        self._trees: set[CallTree] = set()

    @contextmanager
    def tree(
        self,
        tools: Mapping[str, Program],
        wanted: Callable[[], bool] = lambda: True,
        seconds: float | None = None,
    ) -> Iterator[CallTree]:
        """Whoever calls `stop` makes `wanted` false first, so that no call slips in between."""
        seconds = min(self.limits.seconds, seconds or self.limits.seconds)
        tree = CallTree(self.limits.model_copy(update={"seconds": seconds}), self._reach, tools)
        self._trees.add(tree)
        try:
            if not wanted():
                raise Halted("was stopped")
            yield tree
        finally:
            self._trees.discard(tree)

    def stop(self) -> None:
        for tree in self._trees.copy():
            tree.stop()


def _encoded(value: object) -> bytes:
    """JSON can spell half a character, which no provider or terminal takes. That becomes `?`."""
    return json.dumps(value, ensure_ascii=False).encode(errors="replace")
