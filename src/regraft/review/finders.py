"""The two kinds of finder: a model with lenses, and an evolved program."""

from functools import partial
from typing import Literal, Protocol

from pydantic import ConfigDict, Field

from regraft import canonical
from regraft.config.problems import validated
from regraft.errors import InputError
from regraft.lenses import asking
from regraft.lenses.code import Code
from regraft.lenses.leads import Claim, Look, Severity
from regraft.lenses.lens import Lens
from regraft.models.gateway import Gateway
from regraft.models.messages import Reply, Request
from regraft.models.profile import ModelProfile
from regraft.redaction import Redactor
from regraft.release.rollback import rollback
from regraft.settings import Settings
from regraft.store import lineage
from regraft.store.store import Store
from regraft.store.versions import Version, short
from regraft.trials.executor import TrialEnv

BAD_ANSWERS_CHECKED = 3


class Finder(Protocol):
    identity: str  # with a lens and a file, all that a look depends on

    def look(self, lens: Lens, code: Code, masked: Code) -> Look: ...


def ask(gateway: Gateway, model: ModelProfile, purpose: str, request: Request) -> Reply:
    return gateway.call(model, request, purpose, patient=False).reply


def identity_of(model: ModelProfile, prompt: str) -> str:
    return canonical.digest([model.model_dump(exclude={"timeout_seconds", "prices"}), prompt])


class ModelFinder:
    def __init__(self, gateway: Gateway, model: ModelProfile) -> None:
        self._ask = partial(ask, gateway, model, "review")
        self.identity = identity_of(model, asking.SYSTEM + asking.FORM)

    def look(self, lens: Lens, code: Code, masked: Code) -> Look:
        return asking.look(self._ask, lens, masked)


class _Finding(Settings):
    model_config = ConfigDict(strict=True)
    title: str = Field(min_length=1)
    severity: Severity
    line: int
    analysis: str


class _Answer(Settings):
    schemaVersion: Literal["0.finder.output/v1"]
    findings: list[_Finding]


class SourceFinder:
    """It is offline and has no credentials, so it gets each file as it is."""

    def __init__(self, executor: TrialEnv, version: Version) -> None:
        self._executor, self._version, self.identity = executor, version, version.id
        self._redactor = Redactor()
        self._bad_answers: list[tuple[Lens, Code]] = []

    def look(self, lens: Lens, code: Code, masked: Code) -> Look:
        seen = self._run(self._version, lens, code)
        if _is_bad_answer(seen) and len(self._bad_answers) < BAD_ANSWERS_CHECKED:
            self._bad_answers.append((lens, code))
        return seen

    def retire_if_regressed(self, store: Store) -> str | None:
        """An odd file can break any finder. It is this version's fault if its parent copes.

        Gives the reason, if it was rolled back.
        """
        line = lineage.lineage(store.record, store.versions.target(self._version.id))
        if len(line) < 2 or line[-1].version != self._version.id or not line[-1].evidence:
            return None
        parent = store.versions.get(line[-2].version)
        for lens, code in self._bad_answers:
            again = self._run(self._version, lens, code)
            if _is_bad_answer(again) and not self._run(parent, lens, code).failure:
                why = f"it failed twice on {code.path}, where {short(parent.id)} does not"
                left = rollback(store, self._version.id, why).left
                return why + "".join(f"; {one.path} was left alone, as {one.why}" for one in left)
        return None

    def _run(self, version: Version, lens: Lens, code: Code) -> Look:
        question = {
            "schemaVersion": "0.finder.input/v1",
            "file": {"path": code.path, "content": code.text},
            "lensId": lens.name,
            "challengeHint": lens.instructions,
        }
        output = self._executor.execute(version, question)
        if output.failure and output.failure.startswith("timed out"):
            return Look(failure=output.failure, cause="time")
        if output.failure:
            return Look(failure=f"the finder failed: {output.failure}")
        value = self._redactor.value(output.value, canonical.encodable)
        try:
            answer = validated(_Answer, value, "the finder broke the protocol")
        except InputError as error:
            return Look(failure=str(error))
        return Look.citing((Claim(**one.model_dump()) for one in answer.findings), code.whole)


def _is_bad_answer(seen: Look) -> bool:
    return bool(seen.failure) and seen.cause == "answer"
