"""Lets a controller's jobs start, in order of arrival, as slots, memory and CPUs allow."""

import threading
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from regraft.errors import Fault, InputError
from regraft.sandbox.failures import Leftover
from regraft.sandbox.job import Limits

MOST_WAITING = 256


@dataclass(frozen=True)
class Capacity:
    slots: int
    memory_mb: float
    cpus: float

    def fits(self, limits: Limits) -> int:
        """How many such jobs run side by side."""
        # Ten tenths of a core must make one.
        cores = self.cpus / limits.cpus + 1e-9
        return int(min(self.slots, self.memory_mb / limits.memory_mb, cores))


class Admission:
    def __init__(self, capacity: Capacity, most_waiting: int = MOST_WAITING) -> None:
        self.capacity, self._most_waiting = capacity, most_waiting
        self._changed = threading.Condition()
        self._running: list[tuple[int, Limits]] = []  # each with its thread
        self._waiting: deque[object] = deque()
        self._closed: str | None = None

    @contextmanager
    def admit(self, limits: Limits) -> Iterator[None]:
        """Holds the job's share until its teardown is over."""
        if not self.capacity.fits(limits):
            raise InputError(
                f"a job has memory_mb = {limits.memory_mb} and cpus = {limits.cpus:g}, and the"
                f" workers have {self.capacity.memory_mb:.0f} and {self.capacity.cpus:g} in all;"
                " lower its limits"
            )
        held = (threading.get_ident(), limits)
        with self._changed:
            if any(thread == held[0] for thread, _ in self._running):
                # It would wait for its own caller, for ever.
                if not self._closed and not self._has_room(limits):
                    raise Fault("there is no room for a nested job; raise REGRAFT_WORKERS")
            else:
                self._wait(limits)
            if self._closed:
                raise Fault(self._closed)
            self._running.append(held)
        try:
            yield
        except Leftover as leftover:
            self.close(str(leftover))
            raise
        finally:
            with self._changed:
                self._running.remove(held)
                self._changed.notify_all()

    def close(self, reason: str) -> None:
        """Refuse the jobs that wait, and all later ones."""
        with self._changed:
            self._closed = self._closed or reason
            self._changed.notify_all()

    def _wait(self, limits: Limits) -> None:
        if len(self._waiting) >= self._most_waiting:
            raise Fault(f"{self._most_waiting} jobs are waiting already; start fewer at a time")
        turn = object()
        self._waiting.append(turn)
        try:
            self._changed.wait_for(
                lambda: self._closed or (self._waiting[0] is turn and self._has_room(limits))
            )
        finally:
            self._waiting.remove(turn)
            self._changed.notify_all()

    def _has_room(self, limits: Limits) -> bool:
        others = [other for _, other in self._running]
        left = Capacity(
            self.capacity.slots - len(others),
            self.capacity.memory_mb - sum(other.memory_mb for other in others),
            self.capacity.cpus - sum(other.cpus for other in others),
        )
        return left.fits(limits) > 0
