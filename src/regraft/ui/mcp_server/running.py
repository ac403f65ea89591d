"""Starts the worker of a run, hears how far it is, and ends it."""

import json
import pickle
import subprocess
import sys
import threading
from contextlib import suppress
from pathlib import Path
from typing import IO, Literal

from pydantic import BaseModel, Field

from regraft.home import make_private
from regraft.ui.mcp_server.worker import Order

LOG = "mcp.log"
SECONDS_TO_STOP = 10
# -P, or a module that an agent left in the working folder would run outside the sandbox.
COMMAND = (sys.executable, "-P", "-c", "from regraft.ui.mcp_server.worker import main; main()")


class State(BaseModel):
    state: Literal["running", "finished", "cancelled", "failed"] = "running"
    run: str | None = Field(default=None, description="Its id, once it has one.")
    stage: str = "Starting"
    error: str | None = None


def open_log(store: Path) -> IO[str]:
    """It lies in the store, since what goes wrong may quote a case."""
    make_private(store)
    return (store / LOG).open("a", errors="backslashreplace")


def withheld(store: Path) -> str:
    return f"it failed, for a reason that may quote a case; ask the person to read {store / LOG}"


class Running:
    def __init__(self, order: Order) -> None:
        self._store = order.grant.project.store
        self._heard: dict[str, str] = {}
        self._cancelled = False
        sent = pickle.dumps(order)
        with open_log(self._store) as log:
            # In a session of its own, so that a client which kills our group lets it clean up.
            self._process = subprocess.Popen(
                COMMAND,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                start_new_session=True,
            )
        self._listener = threading.Thread(target=self._listen, args=[sent], daemon=True)
        self._listener.start()

    @property
    def alive(self) -> bool:
        return self._listener.is_alive()

    def state(self) -> State:
        if self.alive:  # until it has let go of the store, whatever it has said
            return State.model_validate(self._heard | {"state": "running"})
        failed = {"state": "failed", "error": withheld(self._store)}
        unsaid = {"state": "cancelled"} if self._cancelled else failed
        return State.model_validate(self._heard | ({} if "state" in self._heard else unsaid))

    def cancel(self) -> None:
        self._cancelled |= self.alive
        for end in (self._process.terminate, self._process.kill):
            end()
            self._listener.join(SECONDS_TO_STOP)

    def _listen(self, order: bytes) -> None:
        with suppress(BrokenPipeError), self._process as process:
            assert process.stdin and process.stdout
            process.stdin.write(order)
            process.stdin.flush()
            for line in process.stdout:
                self._heard = self._heard | json.loads(line)
