"""Admits a candidate, and moves the pen to it. Until the commit, a failure changes nothing.

Runs the kernel on one proposed change, and checks each step that it asks for.
"""

import threading
import time
from typing import Annotated, Literal, Protocol

from pydantic import Field

from regraft import files
from regraft.agent.supervisor.dialogue import Dialogue, Name, Words, remembering, texts
from regraft.agent.supervisor.probes import Probes
from regraft.agent.supervisor.proof import ChangeProof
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


class Swapping(Protocol):
    """The steps of a `Swap`. Each raises a `Refusal` if it cannot be done."""

    def hand_over(self, note: str) -> None: ...
    def settle(self, seconds: float) -> None: ...
    def commit(self) -> None: ...
    def veto(self, reason: str) -> None: ...


class KernelRun:
    def __init__(
        self, sandboxes: Sandboxes, live: Dialogue, parent: Version, new: Version, swap: Swapping
    ) -> None:
        self._sandboxes, self._parent, self._candidate, self._swap = sandboxes, parent, new, swap
        self._probes = Probes(sandboxes, live, parent, new)
        self._seen: dict[str, Gate] = {}
        self._kernel: SandboxProcess | None = None
        self._rehearsal: KernelRun | None = None
        self._stopped = self._tried = self._handed = False
        self._requests = 0
        self.committed = False
        self.refusal: Gate | None = None

    def run(self) -> str | None:
        """Gives how the kernel failed, if it ended with neither a commit nor a refusal."""
        changed, seconds = self._sandboxes.changed, self._sandboxes.terms.gate_seconds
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
        for resident in filter(None, (self._kernel, self._probes.pen)):
            resident.dismiss()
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
            if self._stopped:  # meanwhile, and a probe may have started a body since
                self.stop()
            self._sandboxes.changed.notify_all()
        return reply

    @request
    def on_hello(self) -> Json:
        return {"parent": texts(self._parent.files), "candidate": texts(self._candidate.files)}

    @request
    def on_python(self, arguments: Annotated[list[Argument], Field(max_length=20)]) -> Json:
        ended = self._sandboxes.python(self._candidate.files, arguments)
        output = (ended.stdout + ended.stderr).decode(errors="replace")
        return {"failure": ended.failure, "output": output[-8000:]}

    @request
    def on_probe(self, name: Literal["builds", "boots", "edits", "undoes"]) -> Json:
        if list(self._seen) != list(reversible.PROBES)[: list(reversible.PROBES).index(name)]:
            raise RequestRefused(
                f"probes run once each, in the order {', '.join(reversible.PROBES)}"
            )
        failure = getattr(self._probes, name)()
        if name == "edits" and not failure:
            failure = self._rehearse()
        gate = Gate(name=reversible.PROBES[name], passed=not failure, reason=failure or name)
        self._seen[name] = gate
        return gate.model_dump() | {"requests": self._probes.stand_in.requests}

    @request
    def on_hand_over(self, note: Words = "") -> Json:
        for gate in reversible.probe_gates(self._seen):
            if not gate.passed:
                raise RequestRefused(f"{gate.name}: {gate.reason}")
        if self._tried:  # each try boots a body, and may run a proof
            raise RequestRefused("the pen is handed over once")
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
    def on_refuse(self, gate: Name, reason: Words) -> Json:
        self.refusal = Gate(name=gate, passed=False, reason=reason)
        return {}

    @request
    def on_veto(self, reason: Words) -> Json:
        self._swap.veto(reason)
        return {}

    def _after_hand_over(self) -> Swapping:
        if not self._handed or self._stopped:
            raise RequestRefused("the new body does not hold the pen")
        return self._swap

    def _rehearse(self) -> str | None:
        """A new kernel must be able to admit a change: the one that the probe has just made."""
        changed = files.changed(self._parent.files, self._candidate.files)
        if not any(files.within(path, ["kernel"]) for path in changed):
            return None
        assert self._probes.edited
        trivial = Version(self._candidate.id, self._probes.edited, self._candidate.harness)
        trial = KernelRun(self._sandboxes, self._probes, self._candidate, trivial, _NoSwap())
        self._rehearsal = trial
        failure = trial.run()
        if trial.committed:
            return None
        why = trial.refusal.reason if trial.refusal else failure
        return f"its kernel cannot admit a change: {why}"


class _NoSwap:
    """For a rehearsal, in which no body is replaced."""

    def hand_over(self, note: str) -> None: ...
    def settle(self, seconds: float) -> None: ...
    def commit(self) -> None: ...
    def veto(self, reason: str) -> None: ...


class Swap:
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
        self.candidate = dialogue.keep_draft(parent.id)
        self._kernel_run = KernelRun(sandboxes, dialogue, parent, self.candidate, self)
        terms = dialogue.terms
        self._proof = ChangeProof(terms, dialogue.owner) if terms.policy == "proven" else None
        self._began = time.monotonic()
        self._evidence = "structural"
        self._handed_over = ActivationDetails()
        self._old: SandboxProcess | None = None
        self._new: SandboxProcess | None = None
        self._stopped = False
        self._vouched = False
        self.over = False
        self.fault: Exception | None = None

    @property
    def has_pen(self) -> bool:
        """While this is true, the swap deals with a body that dies, and the runner does not."""
        return self._old is not None and not self.over

    def start(self, *, wait: bool) -> None:
        if objection := self._objection():
            self._refused(objection)
            raise RequestRefused(f"{objection.name}: {objection.reason}")
        self._dialogue.held = wait
        self._dialogue.owner.note(f"Trying a change: {self._summary}")
        threading.Thread(target=self._conduct, daemon=True).start()

    def stop(self) -> None:
        self._stopped = True
        self._kernel_run.stop()
        if self._proof:
            self._proof.stop()
        for body in filter(None, (self._old, self._new) if not self.over else ()):
            body.dismiss()

    def conclude(self) -> None:
        """Cut `settle` short, since the new body asks for what only an active version may."""
        self._vouched = True
        self._dialogue.changed.notify_all()
        self._dialogue.changed.wait_for(lambda: self.over)

    def hand_over(self, note: str) -> None:
        dialogue, terms = self._dialogue, self._dialogue.terms
        if self._proof:
            self._evidence = self._proof.run(self.parent, self.candidate)
        with dialogue.changed:
            self._check()
            new = self._new = self._sandboxes.body(self.candidate, dialogue.answer)
            if not dialogue.changed.wait_for(
                lambda: new.parked or new.gone, terms.gate_seconds * 3
            ):
                raise RequestRefused("the new body hung at boot")
            dialogue.held = True
            dialogue.changed.wait_for(
                lambda: new.gone or (dialogue.pen and dialogue.pen.parked and not dialogue.pen.gone)
            )
            self._check()
            self._handed_over = ActivationDetails(
                summary=self._summary,
                time=self._history.clock(),
                seconds=time.monotonic() - self._began,
            )
            self._old, dialogue.pen, dialogue.held = dialogue.pen, new, False
            dialogue.provisional = {}
            dialogue.notices.append(
                f"You are now version {short(new.version)}, which has passed the gates. Its"
                f" change: {self._summary.rstrip('.')}. {note}".strip()
            )
            dialogue.changed.notify_all()

    def settle(self, seconds: float) -> None:
        """Until the new body has made one whole step, or has lasted that long."""
        new = self._new
        assert new
        with self._dialogue.changed:
            self._dialogue.changed.wait_for(
                lambda: new.gone or self._vouched or new.steps + new.parked > 1, seconds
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
                SELF, version, run=self._group, evidence=self._evidence, **self._handed_over
            )
            dialogue.keep_draft(version)
            dialogue.state = remembering(self._history.state(), dialogue.provisional or {})
            self._history.keep_state(dialogue.state)
        dialogue.provisional = None

    def veto(self, reason: str) -> None:
        with self._dialogue.changed:
            self._dialogue.veto(reason)

    def _check(self) -> None:
        if self._new and self._new.gone:
            raise RequestRefused(f"the new body {self._new.ending or 'was stopped'}")
        if objection := self._objection():
            raise RequestRefused(f"{objection.name}: {objection.reason}")

    def _objection(self) -> Gate | None:
        history, level = self._history, self._dialogue.level
        if self._stopped or self.over:
            return Gate(name="A5", passed=False, reason="it was stopped")
        if history.active_id() != self.parent.id:
            reason = "another version has become active meanwhile; make the change again next turn"
            return Gate(name="A5", passed=False, reason=reason)
        others = sum(group.id != self._group for group in history.watched())
        free_mb = history.store.free_mb()
        gates = (
            reversible.scope(files.changed(self.parent.files, self.candidate.files), level),
            reversible.room(others, level, free_mb, self._dialogue.terms.disk_floor_mb),
        )
        return next((gate for gate in gates if not gate.passed), None)

    def _conduct(self) -> None:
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
                self.over, dialogue.held, dialogue.provisional = True, False, None
                dialogue.changed.notify_all()

    def _fail(self, crash: str | None) -> None:
        dialogue = self._dialogue
        self._stopped = True
        if self._proof:
            self._proof.stop()
        if self._new:
            self._new.end()
        if self._old:
            dialogue.pen, dialogue.provisional = self._old, None
            dialogue.notices.clear()
            dialogue.keep_draft(self.parent.id)
        reason = f"the kernel {crash}" if crash else "it was stopped"
        gate = self._kernel_run.refusal or Gate(name="swap", passed=False, reason=reason)
        self._refused(gate)
        dialogue.notices.append(
            f"Version {short(self.candidate.id)} was refused at {gate.name}: {gate.reason}\n"
            f"You are still version {short(self.parent.id)}, and your draft is as you left it."
        )
        if crash:
            dialogue.mishap("kernel_crash", self.parent.id, crash)

    def _refused(self, gate: Gate) -> None:
        self._history.record.append(
            agent_events.REFUSED,
            self.candidate.id,
            time=self._history.clock(),
            summary=self._summary,
            gate=gate.name,
            reason=gate.reason,
        )
        self._dialogue.owner.note(f"The change was refused at {gate.name}: {gate.reason}")
