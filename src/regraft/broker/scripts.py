"""One call of Python code, in a sandbox of its own."""

import json
import secrets
import threading
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from regraft.broker.failure import Failed
from regraft.broker.program import Program
from regraft.canonical import encodable
from regraft.config.tool import SOURCES, ToolLimits
from regraft.files import File
from regraft.sandbox import backends
from regraft.sandbox.host import Host
from regraft.sandbox.job import Job, Limits
from regraft.sandbox.plan import Share
from regraft.sandbox.programs import PYTHON
from regraft.sandbox.resident import Json, Resident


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
        share: Share | None,
        secret: tuple[Path, ...],
        serve: Callable[[Json], Json],
    ) -> None:
        self._program, self._serve = program, serve
        self._last_word: Json | None = None
        self._sandbox = backends.choose(program.sandbox) if program.sandbox else Host()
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

    def start(self, changed: threading.Condition) -> Resident:
        return Resident(self._program.name, self._sandbox, self._job, self._answer, changed)

    def result(self, ended: Resident) -> Any:
        if ended.fault:
            raise ended.fault
        match self._last_word:
            case {"op": "return", "value": value} if ended.ending == "exited":
                return value
            case {"op": "fail", "reason": str(reason)}:
                raise Failed(encodable(reason[:2500]))
        raise Failed("exited without a result" if ended.ending == "exited" else ended.ending)

    def _answer(self, who: Resident, op: str, asked: Json) -> Json:
        if op not in ("return", "fail") or self._last_word:
            return self._serve(asked | {"op": op})
        self._last_word = asked | {"op": op}
        return {}


@cache
def _guest() -> File:
    return File(Path(__file__).with_name("guest.py").read_bytes())
