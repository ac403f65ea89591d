"""Runs the kernel on one proposed change, and checks each step that it asks for."""

from typing import Annotated, Literal, Protocol

from pydantic import Field

from regraft import files
from regraft.builtin.root.dialogue import Dialogue, Name, Words, texts
from regraft.builtin.root.probes import Probes
from regraft.builtin.root.sandboxes import Sandboxes
from regraft.gates import reversible
from regraft.gates.comparison import Gate
from regraft.sandbox.resident import Json, Refusal, Resident, request
from regraft.store.versions import Version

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
        self._kernel: Resident | None = None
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

    def _answer(self, who: Resident, op: str, asked: Json) -> Json:
        self._requests += 1
        if self._requests > MAX_REQUESTS:
            who.dismiss()
        if who.gone or self.committed or self.refusal:
            raise Refusal("this change is over")
        if not (method := getattr(self, f"on_{op}", None)):
            raise Refusal(f"there is no request {op[:50]!r}")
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
            raise Refusal(f"probes run once each, in the order {', '.join(reversible.PROBES)}")
        failure = getattr(self._probes, name)()
        if name == "edits" and not failure:
            failure = self._rehearse()
        gate = Gate(name=reversible.PROBES[name], passed=not failure, reason=failure or name)
        self._seen[name] = gate
        return gate.model_dump() | {"requests": self._probes.stand_in.requests}

    @request
    def on_hand_over(self, note: Words = "") -> Json:
        for gate in reversible.probed(self._seen):
            if not gate.passed:
                raise Refusal(f"{gate.name}: {gate.reason}")
        if self._tried:  # each try boots a body, and may run a proof
            raise Refusal("the pen is handed over once")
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
            raise Refusal("the new body does not hold the pen")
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
