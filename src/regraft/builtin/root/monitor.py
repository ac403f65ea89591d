"""Watches for stop, panic and undo, a silent body and a full disk, in a thread of its own."""

import threading
from collections.abc import Callable

from regraft.builtin.root.body_runner import BodyRunner, Stopped
from regraft.errors import Fault

EVERY_SECONDS = 0.1
GROWTH_MB = 2048  # with less, a change is not blamed for a full disk


class Monitor:
    def __init__(
        self, runner: BodyRunner, since: int, follow_generation: Callable[[], None]
    ) -> None:
        self._runner, self._dialogue = runner, runner.dialogue
        self._history = runner.dialogue.history
        self._obeyed, self._follow_generation = since, follow_generation
        # Counted in rounds, so that time for which the root was suspended is not the body's.
        self._heard_at: float | None = None
        self._quiet_rounds = 0
        self.panicked = False
        self._closed = threading.Event()
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    def close(self) -> None:
        self._closed.set()
        self._thread.join()

    def disk_trouble(self) -> Fault | None:
        if (free := self._history.store.free_mb()) >= self._dialogue.terms.disk_floor_mb:
            return None
        return Fault(f"the disk has {free:,} MB free, under the floor; free some space")

    def _run(self) -> None:
        while not self._closed.wait(EVERY_SECONDS):
            with self._dialogue.changed:
                try:
                    self._obey()
                    if self._dialogue.open:
                        self._check_health()
                except Exception as error:
                    self._runner.halt(error)

    def _obey(self) -> None:
        history, runner = self._history, self._runner
        orders = list(history.record.events("ordered", after=self._obeyed))
        given = {event.subject for event in orders}
        self.panicked |= "panic" in given
        runner.drop_if_retired()  # after that look, since an undo's order follows its rollback
        if not self.panicked:  # what a panic retires must not run again, even to be disposed
            self._follow_generation()
        if not orders:
            return
        self._obeyed = orders[-1].seq
        if given & {"panic", "stop"}:
            runner.halt(Stopped(f"stopped by `regraft {'panic' if self.panicked else 'stop'}`"))
        if self._dialogue.pen and self._dialogue.pen.dismissed:
            runner.wait_for_exits()
        history.note("obeyed", self._dialogue.name, order=self._obeyed)

    def _check_health(self) -> None:
        dialogue, runner, history = self._dialogue, self._runner, self._history
        if not (body := dialogue.pen) or body.gone or runner.halted:
            return
        quiet = body.heard_at is not None and body.heard_at == self._heard_at
        self._heard_at, self._quiet_rounds = body.heard_at, self._quiet_rounds + 1 if quiet else 0
        if self._quiet_rounds * EVERY_SECONDS > dialogue.terms.silence_seconds:
            runner.halt(Fault(f"the body said nothing for {dialogue.terms.silence_seconds:g} s"))
            dialogue.mishap("deaf", body.version)
        elif trouble := self.disk_trouble():
            runner.halt(trouble)
            if history.line()[-1].free_mb - history.store.free_mb() >= GROWTH_MB:
                dialogue.mishap("disk", body.version)
