"""Admits a candidate, and moves the pen to it. Until the commit, a failure changes nothing."""

import threading
import time

from regraft import files
from regraft.builtin.root.dialogue import remembering
from regraft.builtin.root.kernel_run import KernelRun
from regraft.builtin.root.proof import ChangeProof
from regraft.builtin.root.recorded_dialogue import RecordedDialogue
from regraft.builtin.root.sandboxes import Sandboxes
from regraft.errors import RegraftError
from regraft.gates import reversible
from regraft.gates.comparison import Gate
from regraft.sandbox.resident import Refusal, Resident
from regraft.store.lineage import SELF
from regraft.store.releases import Details
from regraft.store.versions import Version, short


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
        self._handed_over = Details()
        self._old: Resident | None = None
        self._new: Resident | None = None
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
            raise Refusal(f"{objection.name}: {objection.reason}")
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
                raise Refusal("the new body hung at boot")
            dialogue.held = True
            dialogue.changed.wait_for(
                lambda: new.gone or (dialogue.pen and dialogue.pen.parked and not dialogue.pen.gone)
            )
            self._check()
            self._handed_over = Details(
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
                raise Refusal(f"the new body's first step failed: {error!s:.500}")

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
            raise Refusal(f"the new body {self._new.ending or 'was stopped'}")
        if objection := self._objection():
            raise Refusal(f"{objection.name}: {objection.reason}")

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
        facts = {"summary": self._summary, "gate": gate.name, "reason": gate.reason}
        self._history.note("refused", self.candidate.id, **facts)
        self._dialogue.owner.note(f"The change was refused at {gate.name}: {gate.reason}")
