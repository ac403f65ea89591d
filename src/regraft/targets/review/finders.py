"""The two kinds of finder: a model with lenses, and an evolved program.

A second reading of a lead, from the code and the bare claim.

It gets no lens, no note and none of the finder's reasoning: what was learned cannot vouch for
itself.
"""

import json
import re
from functools import partial
from typing import Literal, Protocol

from pydantic import ConfigDict, Field

from regraft import canonical
from regraft.engine.release.rollback import rollback
from regraft.engine.trials.env import TrialEnv
from regraft.engine.validation import validated
from regraft.errors import InputError
from regraft.models.gateway import Gateway
from regraft.models.messages import Message, Rejected, Reply, Request, TooLong, TooSlow
from regraft.models.profile import ModelProfile
from regraft.redaction import Redactor
from regraft.settings import Settings
from regraft.store import lineage
from regraft.store.store import Store
from regraft.store.versions import Version, short
from regraft.targets.review import asking
from regraft.targets.review.asking import MATERIAL, PART_CHARACTERS, Ask
from regraft.targets.review.leads import (
    ANALYSIS_CHARACTERS,
    Claim,
    Code,
    Lead,
    Look,
    Severity,
    Status,
)
from regraft.targets.review.lens import Lens

BAD_ANSWERS_CHECKED = 3

SYSTEM = f"You check a claim about code, which may well be wrong. {MATERIAL}"
QUESTION = """The claim: line {line} has the fault {claim}.

Is that fault in the code? Give your reason in one or two sentences. End with the line \
`VERDICT: absent`, `VERDICT: present` or `VERDICT: unsure`."""
TITLE_CHARACTERS = 60
_VERDICT = re.compile(r"\bverdict\W{1,8}(present|absent|unsure)\b", re.IGNORECASE)
# Asked for "confirmed", a model may deny the fault and then confirm its own denial.
_STATUS: dict[str, Status] = {"present": "confirmed", "absent": "refuted"}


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

    def __init__(self, env: TrialEnv, version: Version) -> None:
        self._env, self._version, self.identity = env, version, version.id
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
        output = self._env.execute(version, question)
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


def claim_of(lead: Lead) -> str:
    """A lens can dictate a title, so that is told only where nothing else names the fault."""
    return lead.cwe or json.dumps(lead.title[:TITLE_CHARACTERS], ensure_ascii=False)


def verify(ask: Ask, lead: Lead, code: Code) -> tuple[Status, str] | None:
    """None if it gave no verdict. `code` has been masked."""
    question = QUESTION.format(line=lead.line, claim=claim_of(lead))
    if len(code.lines[lead.line - 1]) > PART_CHARACTERS:
        return None
    for characters in (PART_CHARACTERS, PART_CHARACTERS // 4, PART_CHARACTERS // 16):
        listing = code.listing(code.around(lead.line, characters))
        messages = (Message("system", SYSTEM), Message("user", f"{listing}\n\n{question}"))
        try:
            reply = ask(Request(messages))
        except TooLong:
            continue
        except (TooSlow, Rejected):
            return None
        return _verdict(reply.text) if reply.ending == "complete" else None
    return None


def _verdict(text: str) -> tuple[Status, str] | None:
    """Two that differ are none: one of them may be quoted from the file."""
    said = {word.lower() for word in _VERDICT.findall(text)}
    if len(said) != 1:
        return None
    reason = canonical.encodable(_VERDICT.sub("", text)).strip(" \n*`#")
    return _STATUS.get(said.pop(), "unconfirmed"), canonical.clip(reason, ANALYSIS_CHARACTERS)
