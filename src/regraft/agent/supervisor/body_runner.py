"""Keeps one body running for a conversation: starts it, restarts it, and begins its swaps.

Watches for stop, panic and undo, a silent body and a full disk, in a thread of its own.
"""

import threading
from collections.abc import Callable
from pathlib import Path

from regraft.agent.config import Terms
from regraft.agent.supervisor.history import History
from regraft.agent.supervisor.owner import Owner
from regraft.agent.supervisor.recorded_dialogue import RecordedDialogue
from regraft.agent.supervisor.sandboxes import Sandboxes
from regraft.agent.supervisor.swap import Swap
from regraft.errors import Fault, RegraftError
from regraft.sandbox.plan import ran_out_of_memory
from regraft.sandbox.process import RequestRefused, SandboxProcess
from regraft.store import agent_events, lineage
from regraft.store.lineage import SELF
from regraft.store.versions import short

MAX_CRASHES = 3  # in a turn
MAX_RENEWALS = 20  # of its guards in a turn, after which new secrets are only masked
WAYS_OUT = "try a new conversation, and then `regraft undo`"

EVERY_SECONDS = 0.1
GROWTH_MB = 2048  # with less, a change is not blamed for a full disk


class Stopped(RegraftError):
    exit_code = 3


class BodyRunner:
    """Callers hold `dialogue.changed`."""

    def __init__(
        self, history: History, name: str, workspace: Path, terms: Terms, owner: Owner
    ) -> None:
        self._history = history
        changed = threading.Condition(history.lock)
        self.sandboxes = Sandboxes(terms, workspace, changed, owner.warn)
        masks = self.sandboxes.masks
        self.dialogue = dialogue = RecordedDialogue(
            history, name, terms, owner, self, changed, masks
        )
        servers = {name: server.model_dump() for name, server in terms.mcp.items()}
        dialogue.greeting = {"workspace": str(workspace), "mcp": servers}
        self.swap: Swap | None = None  # this turn's last
        self.halted: Exception | None = None  # what has ended this turn
        self.stop_callbacks: list[Callable[[], None]] = []  # end what runs beside the body
        self._rollbacks_seen, self._renewals = history.position(), 0
        self._why = "the conversation was resumed" if dialogue.entries else "a conversation began"

    def new_turn(self) -> None:
        """Running work keeps its version, so another conversation's change arrives only now."""
        self.dialogue.turn, self.swap, self.halted = "", None, None
        body, self._renewals = self.dialogue.pen, 0
        if body and not body.gone:
            if body.version != self._history.active_id():
                body.dismiss()
            else:
                self.look_around()
                self.renew_guards(body)

    def look_around(self) -> None:
        self.sandboxes.share()

    def renew_guards(self, body: SandboxProcess) -> None:
        """Dismiss a body that could reach a file which has come to need a guard."""
        is_free = body is self.dialogue.pen and (not self.swap or self.swap.over)
        if is_free and self._renewals < MAX_RENEWALS and self.sandboxes.guards_are_stale():
            self._why = "a guarded file in the folder was added or changed"
            self._renewals += 1
            body.dismiss()

    def run_turn(self) -> None:
        """Returns once the turn and its swap are over, or the turn has been halted."""
        dialogue, crashes = self.dialogue, 0
        while not self.halted:
            swap = self.swap
            if swap and swap.fault:
                raise Fault(f"a change could not be made: {swap.fault}") from swap.fault
            if dialogue.overrun:
                raise Fault(f"the body {dialogue.overrun}")
            if not dialogue.has_work and (not swap or swap.over):
                return
            if not (swap and swap.has_pen):
                crashes += self.ensure_body()
                if crashes >= MAX_CRASHES:
                    raise Fault(f"the body failed {crashes} times ({WAYS_OUT}); {self._why}")
            dialogue.changed.wait(1)

    def ensure_body(self) -> bool:
        """Start a body if there is none. Gives whether the last one had crashed."""
        dialogue, history, old = self.dialogue, self._history, self.dialogue.pen
        if old and not old.gone:
            return False
        crashed = bool(old and not old.dismissed)
        if old:
            old.end()
            if crashed:
                self._stop_others()
            dialogue.pen = None
            if old.fault:
                raise Fault(f"the body could not be run: {old.fault}") from old.fault
        if old and crashed:
            ending = str(old.ending)
            self._why = f"the last body {ending}"
            dialogue.owner.note(f"The body {ending}")
            history.add_mishap("restart", old.version)
            kind: agent_events.MishapKind = (
                "memory_kill" if ran_out_of_memory(ending) else "body_crash"
            )
            dialogue.mishap(kind, old.version, ending)
        if not self.halted:
            self._start(old)
        return crashed

    def propose(self, who: SandboxProcess, summary: str, wait: bool) -> str:
        self.confirm(who)
        if self.swap and not self.swap.over:
            raise RequestRefused("your last change is still at the gates")
        parent = self._history.store.versions.get(who.version)
        swap = Swap(self.dialogue, self.sandboxes, parent, self.dialogue.turn, summary)
        swap.start(wait=wait)
        self.swap = swap
        return swap.candidate.id

    def confirm(self, who: SandboxProcess) -> None:
        """Wait until a body that has just been handed the pen is the active version."""
        if self.swap and self.swap.has_pen:
            self.swap.conclude()
        if who.gone:
            raise RequestRefused("you have been stopped")

    def halt(self, why: Exception) -> None:
        """End the turn, and all that the agent has running."""
        self.halted = self.halted or why
        self._why = f"the last body was ended: {why}"
        self._dismiss()

    def drop_if_retired(self) -> None:
        """Dismiss the body if its version has been rolled back, from any terminal."""
        body, swap, record = self.dialogue.pen, self.swap, self._history.record
        in_use = (body and body.version, swap and not swap.over and swap.parent.id)
        for change in lineage.changes(record, SELF, after=self._rollbacks_seen):
            self._rollbacks_seen = change.seq
            if change.kind == "rolled_back" and change.retired in in_use:
                self._dismiss()

    def wait_for_exits(self) -> None:
        """Wait until the swap is over, and a body that was dismissed has gone."""
        dialogue, swap = self.dialogue, self.swap
        dialogue.changed.wait_for(lambda: not swap or swap.over)
        if dialogue.pen and (self.halted or dialogue.pen.dismissed):
            dialogue.pen.end()

    def _dismiss(self) -> None:
        if self.swap:
            self.swap.stop()
        if self.dialogue.pen:
            self.dialogue.pen.dismiss()
        self._stop_others()
        self.dialogue.changed.notify_all()

    def _stop_others(self) -> None:
        for stop in self.stop_callbacks:
            stop()

    def _start(self, old: SandboxProcess | None) -> None:
        dialogue, history, why = self.dialogue, self._history, self._why
        version = history.active()
        if old and old.version != version.id:
            change = lineage.last_change(history.record, SELF)
            why = "another version was made active"
            if change and change.kind == "rolled_back":
                why = f"{short(change.retired)} was rolled back ({change.reason})"
        dialogue.load_draft(version)
        dialogue.pen = self.sandboxes.body(version, dialogue.answer)
        is_reset = bool(dialogue.entries) and dialogue.draft == version.files
        fresh = " Your draft is this version." * is_reset
        dialogue.notices.append(
            f"You are version {short(version.id)} ({history.line()[-1].summary}), at level"
            f" {dialogue.level}. You woke because {why}.{fresh}"
        )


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
        orders = list(history.record.events(agent_events.ORDERED, after=self._obeyed))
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
        history.record.append(
            agent_events.OBEYED, self._dialogue.name, time=history.clock(), order=self._obeyed
        )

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
