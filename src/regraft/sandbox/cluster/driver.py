"""The process that is connected to Ray, on the controller's behalf.

Ray takes over signals, writes to stdout, ends its process when the head or the local node dies,
and has calls that cannot be interrupted. Here none of that touches the controller.
"""

import os
import select
import signal
import socket
import threading
import time
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import Any, NoReturn

from regraft.errors import Fault, RegraftError
from regraft.sandbox.cluster import dispatch
from regraft.sandbox.cluster.messages import (
    Answer,
    Forget,
    Heartbeat,
    Request,
    Snapshot,
    Unreachable,
)
from regraft.sandbox.job import Exit

LIFELINE = 0  # the controller writes to our stdin to stop us, or dies
DIAL_SECONDS = 10
HEARTBEAT_SECONDS = 1
CANCEL_SECONDS = 3


class _Driver:
    def __init__(self, address: str, controller: Connection) -> None:
        self._address, self._controller = address, controller
        self._dispatcher = dispatch.Dispatcher()
        self._sending = threading.Lock()

    def serve(self) -> NoReturn:
        threading.Thread(
            target=self._stop_with_controller, args=[os.getppid()], daemon=True
        ).start()
        if reason := _join(self._address):
            self._send(Unreachable(reason))
            os._exit(1)
        self._send(Heartbeat(self._dispatcher.survey()))
        threading.Thread(target=self._send_heartbeats, daemon=True).start()
        with suppress(EOFError, OSError):
            self._receive()
        self._stop()

    def _receive(self) -> None:
        # Ray frees an object on every node once neither this nor a job refers to it.
        held: dict[str, Any] = {}
        while True:
            match self._controller.recv():
                case Snapshot(digest, packed):
                    held[digest] = dispatch.share(packed)
                case Forget(digest):
                    del held[digest]
                case Request() as request:
                    job = (request, held[request.digest])
                    threading.Thread(target=self._answer, args=job, daemon=True).start()

    def _answer(self, request: Request, files: Any) -> None:
        ending: Exit | RegraftError
        try:
            ending = self._dispatcher.run(request, files)
        except RegraftError as error:
            ending = error
        except Exception as error:  # without an answer, the controller would wait for ever
            ending = Fault(f"Ray could not run a job: {error!r}")
        self._send(Answer(request.number, ending))

    def _send_heartbeats(self) -> None:
        while True:
            time.sleep(HEARTBEAT_SECONDS)
            with suppress(Exception):  # the controller judges how long a silence may last
                self._send(Heartbeat(self._dispatcher.survey()))

    def _stop_with_controller(self, parent: int) -> None:
        # A fork of the controller keeps the lifeline open after the controller's death.
        while os.getppid() == parent and not select.select([LIFELINE], [], [], 1)[0]:
            pass
        self._stop()

    def _stop(self) -> NoReturn:
        """Ray ends the jobs of a driver that has gone, but only while it has a head."""
        signal.alarm(2 * CANCEL_SECONDS)  # kills us, should Ray hang
        try:
            self._dispatcher.cancel(CANCEL_SECONDS)
        finally:
            os._exit(0)

    def _send(self, message: Answer | Heartbeat | Unreachable) -> None:
        with self._sending, suppress(OSError):
            self._controller.send(message)


def serve(address: str, descriptor: str) -> NoReturn:
    _Driver(address, Connection(int(descriptor))).serve()


def _join(address: str) -> str | None:
    """Connect, or say why not."""
    host, _, port = address.rpartition(":")
    try:
        # Ray itself would go on trying for minutes.
        socket.create_connection((host.strip("[]"), int(port)), DIAL_SECONDS).close()
    except (OSError, UnicodeError) as error:
        return (
            f"no Ray cluster answers at {address} ({error}); check the address, or start one with"
            " `ray start --head`"
        )
    try:
        dispatch.join(address)
    except Exception as error:
        cause = " ".join(str(error.__cause__ or error).split()).rstrip(".")
        return (
            f"could not join the Ray cluster at {address} ({cause}); this machine needs the head's"
            " versions of Ray and Python, its token if it has one, and a node of its own:"
            f" `ray start --address={address} --num-cpus=0`"
        )
    return None
