"""Checks a new version of the agent, and hands it the conversation.

`KernelRun` runs the kernel on the change, and checks each step that it asks for. `Swap` replaces
the body. Until the commit, a failure changes nothing.
"""

import threading
import time
from typing import Annotated, Literal, Protocol

from pydantic import Field

from regraft import files
from regraft.agent.supervisor.dialogue import Dialogue, FreeText, Name, as_texts, updated_state
from regraft.agent.supervisor.probes import Probes
from regraft.agent.supervisor.proof import ChangeProof
from regraft.agent.supervisor.reasons import in_words
from regraft.agent.supervisor.recorded_dialogue import RecordedDialogue
from regraft.agent.supervisor.sandboxes import Sandboxes
from regraft.errors import RegraftError
from regraft.gates import reversible
from regraft.gates.comparison import Gate
from regraft.sandbox.process import Json, RequestRefused, SandboxProcess, request
from regraft.store import agent_events
from regraft.store.events import ActivationDetails
from regraft.store.lineage import SELF
from regraft.store.versions import Version, short

MAX_REQUESTS = 100
Argument = Annotated[str, Field(pattern=r"^[^\x00]*$", max_length=32_000)]


class SwapSteps(Protocol):
    """The steps of a swap that a kernel can ask for. Each raises `RequestRefused` if it fails."""

    def hand_over(self, note: str) -> None: ...
    def settle(self, seconds: float) -> None: ...
    def commit(self) -> None: ...
    def veto(self, reason: str) -> None: ...


class KernelRun:
    """Runs the parent's kernel on one candidate, and answers its requests."""

    def __init__(
        self, sandboxes: Sandboxes, live: Dialogue, parent: Version, new: Version, swap: SwapSteps
    ) -> None:
        self._sandboxes, self._parent, self._candidate, self._swap = sandboxes, parent, new, swap
        self._probes = Probes(sandboxes, live, parent, new)
        self._probe_results: dict[str, Gate] = {}
        self._kernel: SandboxProcess | None = None
        self._rehearsal: KernelRun | None = None
        self._stopped = self._tried = self._handed = False
        self._requests = 0
        self.committed = False
        self.refusal: Gate | None = None

    def run(self) -> str | None:
        """Runs the kernel. Returns how it failed if it neither committed nor refused, or None."""
        changed, seconds = self._sandboxes.changed, self._sandboxes.settings.gate_seconds
        with changed:
            if self._stopped:
                return None
            kernel = self._kernel = self._sandboxes.isolated(self._parent, "kernel", self._answer)
            while not (self.committed or self.refusal or kernel.gone or kernel.silence > seconds):
                changed.wait(seconds / 4)
            failure = kernel.ending or f"hung for {seconds:g} s"
            concluded = self.committed or self.refusal or self._stopped
            self.stop()
            kernel.end()
            self._probes.close()
        if kernel.fault and not concluded:
            raise kernel.fault
        return None if concluded else failure

    def stop(self) -> None:
        self._stopped = True
        for process in filter(None, (self._kernel, self._probes.active_body)):
            process.dismiss()
        if self._rehearsal:
            self._rehearsal.stop()

    def _answer(self, who: SandboxProcess, op: str, asked: Json) -> Json:
        self._requests += 1
        if self._requests > MAX_REQUESTS:
            who.dismiss()
        if who.gone or self.committed or self.refusal:
            raise RequestRefused("this change is over")
        if not (method := getattr(self, f"on_{op}", None)):
            raise RequestRefused(f"there is no request {op[:50]!r}")
        reply: Json = method(**asked)
        with self._sandboxes.changed:
            if self._stopped:  # stopped during the request, which may have started a body
                self.stop()
            self._sandboxes.changed.notify_all()
        return reply

    @request
    def on_hello(self) -> Json:
        return {
            "parent": as_texts(self._parent.files),
            "candidate": as_texts(self._candidate.files),
        }

    @request
    def on_python(self, arguments: Annotated[list[Argument], Field(max_length=20)]) -> Json:
        ended = self._sandboxes.python(self._candidate.files, arguments)
        output = (ended.stdout + ended.stderr).decode(errors="replace")
        return {"failure": ended.failure, "output": output[-8000:]}

    @request
    def on_probe(self, name: Literal["builds", "boots", "edits", "undoes"]) -> Json:
        order = list(reversible.PROBES)
        if list(self._probe_results) != order[: order.index(name)]:
            raise RequestRefused(f"probes run once each, in the order {', '.join(order)}")
        failure = getattr(self._probes, name)()
        if name == "edits" and not failure:
            failure = self._rehearse()
        gate = Gate(name=reversible.PROBES[name], passed=not failure, reason=failure or name)
        self._probe_results[name] = gate
        return gate.model_dump() | {"requests": self._probes.stand_in.requests}

    @request
    def on_hand_over(self, note: FreeText = "") -> Json:
        for gate in reversible.probe_gates(self._probe_results):
            if not gate.passed:
                raise RequestRefused(f"{gate.name}: {gate.reason}")
        if self._tried:  # each try boots a body, and may run a proof
            raise RequestRefused("hand_over may be sent only once")
        self._tried = True
        self._swap.hand_over(note)
        self._handed = True
        return {}

    @request
    def on_settle(self, seconds: Annotated[float, Field(ge=0, le=60)]) -> Json:
        self._after_hand_over().settle(seconds)
        return {}

    @request
    def on_commit(self) -> Json:
        with self._sandboxes.changed:
            self._after_hand_over().commit()
            self.committed = True
        return {}

    @request
    def on_refuse(self, gate: Name, reason: FreeText) -> Json:
        self.refusal = Gate(name=gate, passed=False, reason=reason)
        return {}

    @request
    def on_veto(self, reason: FreeText) -> Json:
        self._swap.veto(reason)
        return {}

    def _after_hand_over(self) -> SwapSteps:
        if not self._handed or self._stopped:
            raise RequestRefused("the new body is not the active one")
        return self._swap

    def _rehearse(self) -> str | None:
        """Checks that a changed kernel accepts the probe's edit. Returns why not, or None."""
        changed = files.changed(self._parent.files, self._candidate.files)
        if not any(files.within(path, ["kernel"]) for path in changed):
            return None
        assert self._probes.edited
        trivial = Version(self._candidate.id, self._probes.edited, self._candidate.harness)
        rehearsal = KernelRun(self._sandboxes, self._probes, self._candidate, trivial, _NoSwap())
        self._rehearsal = rehearsal
        failure = rehearsal.run()
        if rehearsal.committed:
            return None
        why = in_words(rehearsal.refusal.reason) if rehearsal.refusal else failure
        return f"its kernel cannot admit a change: {why}"


class _NoSwap:
    """The swap of a rehearsal, in which no body is replaced."""

    def hand_over(self, note: str) -> None: ...
    def settle(self, seconds: float) -> None: ...
    def commit(self) -> None: ...
    def veto(self, reason: str) -> None: ...


class Swap:
    """One proposed change, from the gates to its commit or refusal, in a thread of its own."""

    def __init__(
        self,
        dialogue: RecordedDialogue,
        sandboxes: Sandboxes,
        parent: Version,
        group: str,
        summary: str,
    ) -> None:
        self._dialogue, self._sandboxes, self._history = dialogue, sandboxes, dialogue.history
        self.parent, self._group, self._summary = parent, group, summary
        self.candidate = dialogue.save_draft(parent.id)
        self._kernel_run = KernelRun(sandboxes, dialogue, parent, self.candidate, self)
        settings = dialogue.settings
        self._proof = ChangeProof(settings, dialogue.owner) if settings.policy == "proven" else None
        self._began = time.monotonic()
        self._evidence = "structural"
        self._activation = ActivationDetails()
        self._old: SandboxProcess | None = None
        self._new: SandboxProcess | None = None
        self._stopped = False
        self._settle_cut_short = False
        self.over = False
        self.fault: Exception | None = None

    @property
    def has_taken_over(self) -> bool:
        """Whether the new body has taken over. Until the swap is over, it handles a crash."""
        return self._old is not None and not self.over

    def start(self, *, wait: bool) -> None:
        """Starts the swap. With `wait`, the old body is paused until the swap ends."""
        if failed := self._failed_gate():
            self._record_refusal(failed)
            raise RequestRefused(f"{in_words(failed.name)}: {failed.reason}")
        self._dialogue.paused = wait
        self._dialogue.owner.note(f"Trying a change: {self._summary}")
        threading.Thread(target=self._run, daemon=True).start()

    def stop(self) -> None:
        self._stopped = True
        self._kernel_run.stop()
        if self._proof:
            self._proof.stop()
        if not self.over:
            for body in filter(None, (self._old, self._new)):
                body.dismiss()

    def conclude(self) -> None:
        """Ends `settle` early and waits for the swap, when a request needs a committed version."""
        self._settle_cut_short = True
        self._dialogue.changed.notify_all()
        self._dialogue.changed.wait_for(lambda: self.over)

    def hand_over(self, note: str) -> None:
        """Boots the new body, and makes it the active one when the old body is between steps."""
        dialogue, settings = self._dialogue, self._dialogue.settings
        if self._proof:
            self._evidence = self._proof.run(self.parent, self.candidate)
        with dialogue.changed:
            self._check()
            new = self._new = self._sandboxes.body(self.candidate, dialogue.answer)
            if not dialogue.changed.wait_for(
                lambda: new.parked or new.gone, settings.gate_seconds * 3
            ):
                raise RequestRefused("the new body hung at boot")
            dialogue.paused = True
            dialogue.changed.wait_for(
                lambda: (
                    new.gone
                    or (
                        dialogue.active_body
                        and dialogue.active_body.parked
                        and not dialogue.active_body.gone
                    )
                )
            )
            self._check()
            self._activation = ActivationDetails(
                summary=self._summary,
                time=self._history.clock(),
                seconds=time.monotonic() - self._began,
            )
            self._old, dialogue.active_body, dialogue.paused = dialogue.active_body, new, False
            dialogue.provisional = {}
            dialogue.notices.append(
                f"You are now version {short(new.version)}, which has passed the gates. Its"
                f" change: {self._summary.rstrip('.')}. {note}".strip()
            )
            dialogue.changed.notify_all()

    def settle(self, seconds: float) -> None:
        """Waits until the new body has completed a step, or has lasted that long."""
        new = self._new
        assert new
        with self._dialogue.changed:
            self._dialogue.changed.wait_for(
                lambda: new.gone or self._settle_cut_short or _has_completed_a_step(new), seconds
            )
            self._check()
            if error := (self._dialogue.done or {}).get("error") if new.steps else None:
                raise RequestRefused(f"the new body's first step failed: {error!s:.500}")

    def commit(self) -> None:
        dialogue = self._dialogue
        with self._history.store.transaction():
            self._check()
            version = self.candidate.id
            self._history.releases.activate(
                SELF, version, run=self._group, evidence=self._evidence, **self._activation
            )
            dialogue.save_draft(version)
            dialogue.state = updated_state(self._history.state(), dialogue.provisional or {})
            self._history.save_state(dialogue.state)
        dialogue.provisional = None

    def veto(self, reason: str) -> None:
        with self._dialogue.changed:
            self._dialogue.veto(reason)

    def _check(self) -> None:
        if self._new and self._new.gone:
            raise RequestRefused(f"the new body {self._new.ending or 'was stopped'}")
        if self._stopped or self.over:
            raise RequestRefused("it was stopped")
        if failed := self._failed_gate():
            raise RequestRefused(f"{failed.name}: {failed.reason}")

    def _failed_gate(self) -> Gate | None:
        """Returns the scope or capacity gate that the change fails now, or None."""
        history, level = self._history, self._dialogue.level
        if history.active_id() != self.parent.id:
            reason = "another version has become active meanwhile; make the change again next turn"
            return Gate(name="A5", passed=False, reason=reason)
        others = sum(group.id != self._group for group in history.watched())
        free_mb = history.store.free_mb()
        gates = (
            reversible.scope(files.changed(self.parent.files, self.candidate.files), level),
            reversible.room(others, level, free_mb, self._dialogue.settings.disk_floor_mb),
        )
        return next((gate for gate in gates if not gate.passed), None)

    def _run(self) -> None:
        dialogue = self._dialogue
        try:
            try:
                crash = self._kernel_run.run()
            except RegraftError as error:
                crash = None
                self._kernel_run.refusal = Gate(name="root", passed=False, reason=str(error))
            with dialogue.changed:
                if self._kernel_run.committed:
                    assert self._old
                    self._old.end()
                    dialogue.owner.note(f"Now running {short(self.candidate.id)}: {self._summary}")
                    dialogue.review()
                else:
                    self._fail(crash)
        except Exception as error:
            self.fault = error
            with dialogue.changed:
                self.stop()
        finally:
            with dialogue.changed:
                self.over, dialogue.paused, dialogue.provisional = True, False, None
                dialogue.changed.notify_all()

    def _fail(self, crash: str | None) -> None:
        dialogue = self._dialogue
        self._stopped = True
        if self._proof:
            self._proof.stop()
        if self._new:
            self._new.end()
        if self._old:
            dialogue.active_body, dialogue.provisional = self._old, None
            dialogue.notices.clear()
            dialogue.save_draft(self.parent.id)
        reason = f"the kernel {crash}" if crash else "it was stopped"
        gate = self._kernel_run.refusal or Gate(name="swap", passed=False, reason=reason)
        self._record_refusal(gate)
        dialogue.notices.append(
            f"Version {short(self.candidate.id)} {_was_refused(gate)}\n"
            f"You are still version {short(self.parent.id)}, and your draft is as you left it."
        )
        if crash:
            dialogue.report_incident("kernel_crash", self.parent.id, crash)

    def _record_refusal(self, gate: Gate) -> None:
        self._history.record.append(
            agent_events.REFUSED,
            self.candidate.id,
            time=self._history.clock(),
            summary=self._summary,
            gate=gate.name,
            reason=gate.reason,
        )
        self._dialogue.owner.note(f"The change {_was_refused(gate)}")


def _has_completed_a_step(body: SandboxProcess) -> bool:
    return body.steps > 1 or (body.steps == 1 and body.parked)


def _was_refused(gate: Gate) -> str:
    return f"was refused ({in_words(gate.name)}): {in_words(gate.reason)}"
