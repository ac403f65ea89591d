"""Admits a candidate, and moves the pen to it. Until the commit, a failure changes nothing."""

import threading
import time

from regraft import files
from regraft.errors import RegraftError
from regraft.gates import reversible
from regraft.gates.comparison import Gate
from regraft.root.change import Change
from regraft.root.dialogue import remembering
from regraft.root.kept import Kept
from regraft.root.proof import Proof
from regraft.root.quarters import Quarters
from regraft.sandbox.resident import Refusal, Resident
from regraft.store.versions import Version, short


class Swap:
    def __init__(
        self, kept: Kept, quarters: Quarters, parent: Version, group: str, summary: str
    ) -> None:
        self._kept, self._quarters, self._history = kept, quarters, kept.history
        self.parent, self._group, self._summary = parent, group, summary
        self.candidate = kept.keep_draft(parent.id)
        self._change = Change(quarters, kept, parent, self.candidate, self)
        self._proof = Proof(kept.terms, kept.owner) if kept.terms.policy == "proven" else None
        self._began = time.monotonic()
        self._facts: dict[str, object] = {}
        self._old: Resident | None = None
        self._new: Resident | None = None
        self._stopped = False
        self._vouched = False
        self.over = False
        self.fault: Exception | None = None

    @property
    def has_pen(self) -> bool:
        """Meanwhile it is for this swap to put a body that dies right."""
        return self._old is not None and not self.over

    def start(self, *, wait: bool) -> None:
        if objection := self._objection():
            self._refused(objection)
            raise Refusal(f"{objection.name}: {objection.reason}")
        self._kept.held = wait
        self._kept.owner.note(f"Trying a change: {self._summary}")
        threading.Thread(target=self._conduct, daemon=True).start()

    def stop(self) -> None:
        self._stopped = True
        self._change.stop()
        if self._proof:
            self._proof.stop()
        for body in filter(None, (self._old, self._new) if not self.over else ()):
            body.dismiss()

    def conclude(self) -> None:
        """The new body asks for something that needs it to be active. It has come far enough."""
        self._vouched = True
        self._kept.changed.notify_all()
        self._kept.changed.wait_for(lambda: self.over)

    def hand_over(self, note: str) -> None:
        kept, terms = self._kept, self._kept.terms
        evidence = self._proof.run(self.parent, self.candidate) if self._proof else "structural"
        with kept.changed:
            self._check()
            new = self._new = self._quarters.body(self.candidate, kept.answer)
            if not kept.changed.wait_for(lambda: new.parked or new.gone, terms.gate_seconds * 3):
                raise Refusal("the new body hung at boot")
            kept.held = True
            kept.changed.wait_for(
                lambda: new.gone or (kept.pen and kept.pen.parked and not kept.pen.gone)
            )
            self._check()
            self._facts = {
                "time": self._history.clock(),
                "evidence": evidence,
                "seconds": time.monotonic() - self._began,
            }
            self._old, kept.pen, kept.held = kept.pen, new, False
            kept.provisional = {}
            kept.notices.append(
                f"You are now version {short(new.version)}, which has passed the gates. Its"
                f" change: {self._summary.rstrip('.')}. {note}".strip()
            )
            kept.changed.notify_all()

    def settle(self, seconds: float) -> None:
        """Until the new body has made one whole step, or has lasted that long."""
        new = self._new
        assert new
        with self._kept.changed:
            self._kept.changed.wait_for(
                lambda: new.gone or self._vouched or new.steps + new.parked > 1, seconds
            )
            self._check()
            if error := (self._kept.done or {}).get("error") if new.steps else None:
                raise Refusal(f"the new body's first step failed: {error!s:.500}")

    def commit(self) -> None:
        kept = self._kept
        with self._history.store.transaction():
            self._check()
            version, group = self.candidate.id, self._group
            self._history.arrive("promoted", version, group, self._summary, **self._facts)
            kept.keep_draft(version)
            kept.state = remembering(self._history.state(), kept.provisional or {})
            self._history.keep_state(kept.state)
        kept.provisional = None

    def veto(self, reason: str) -> None:
        with self._kept.changed:
            self._kept.veto(reason)

    def _check(self) -> None:
        if self._new and self._new.gone:
            raise Refusal(f"the new body {self._new.ending or 'was stopped'}")
        if objection := self._objection():
            raise Refusal(f"{objection.name}: {objection.reason}")

    def _objection(self) -> Gate | None:
        history, level = self._history, self._kept.level
        if self._stopped or self.over:
            return Gate(name="A5", passed=False, reason="it was stopped")
        if history.active_id() != self.parent.id:
            reason = "another version has become active meanwhile; make the change again next turn"
            return Gate(name="A5", passed=False, reason=reason)
        others = sum(group.id != self._group for group in history.watched())
        gates = (
            reversible.scope(files.changed(self.parent.files, self.candidate.files), level),
            reversible.room(others, level, history.free_mb(), self._kept.terms.disk_floor_mb),
        )
        return next((gate for gate in gates if not gate.passed), None)

    def _conduct(self) -> None:
        kept = self._kept
        try:
            try:
                crash = self._change.run()
            except RegraftError as error:
                crash = None
                self._change.refusal = Gate(name="root", passed=False, reason=str(error))
            with kept.changed:
                if self._change.committed:
                    assert self._old
                    self._old.end()
                    kept.owner.note(f"Now running {short(self.candidate.id)}: {self._summary}")
                    kept.review()
                else:
                    self._fail(crash)
        except Exception as error:
            self.fault = error
            with kept.changed:
                self.stop()
        finally:
            with kept.changed:
                self.over, kept.held, kept.provisional = True, False, None
                kept.changed.notify_all()

    def _fail(self, crash: str | None) -> None:
        kept = self._kept
        self._stopped = True
        if self._proof:
            self._proof.stop()
        if self._new:
            self._new.end()
        if self._old:
            kept.pen, kept.provisional = self._old, None
            kept.notices.clear()
            kept.keep_draft(self.parent.id)
        reason = f"the kernel {crash}" if crash else "it was stopped"
        gate = self._change.refusal or Gate(name="swap", passed=False, reason=reason)
        self._refused(gate)
        kept.notices.append(
            f"Version {short(self.candidate.id)} was refused at {gate.name}: {gate.reason}\n"
            f"You are still version {short(self.parent.id)}, and your draft is as you left it."
        )
        if crash:
            kept.mishap("kernel_crash", self.parent.id, crash)

    def _refused(self, gate: Gate) -> None:
        facts = {"summary": self._summary, "gate": gate.name, "reason": gate.reason}
        self._history.note("refused", self.candidate.id, **facts)
        self._kept.owner.note(f"The change was refused at {gate.name}: {gate.reason}")
