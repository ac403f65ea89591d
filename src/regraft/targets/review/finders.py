"""The finders, which look for faults in a file, and the verifier, which checks their leads.

A finder is either a model with lenses or an evolved program. The verifier gets only the code and
the bare claim, without the lens or the finder's reasoning, so that a learned lens cannot vouch for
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
from regraft.targets.review.asking import FILE_NOTICE, PART_CHARACTERS, Ask
from regraft.targets.review.leads import (
    ANALYSIS_CHARACTERS,
    Claim,
    Code,
    Lead,
    LeadStatus,
    LensResult,
    Severity,
)
from regraft.targets.review.lens import Lens

BAD_ANSWERS_CHECKED = 3

VERIFIER_SYSTEM = f"You check a claim about code, which may well be wrong. {FILE_NOTICE}"
VERIFIER_QUESTION = """The claim: line {line} has the fault {claim}.

Is that fault in the code? Give your reason in one or two sentences. End with the line \
`VERDICT: absent`, `VERDICT: present` or `VERDICT: unsure`."""
TITLE_CHARACTERS = 60
_VERDICT = re.compile(r"\bverdict\W{1,8}(present|absent|unsure)\b", re.IGNORECASE)
# The model is not asked for "confirmed", since it may deny the fault and then confirm its denial.
_STATUS: dict[str, LeadStatus] = {"present": "confirmed", "absent": "refuted"}


class Finder(Protocol):
    """Applies a lens to a file. It gets the file both as it is and with its secrets masked."""

    identity: str  # a result depends only on this, the lens and the file

    def find(self, lens: Lens, code: Code, masked: Code) -> LensResult: ...


def ask(gateway: Gateway, model: ModelProfile, purpose: str, request: Request) -> Reply:
    return gateway.call(model, request, purpose, patient=False).reply


def identity_of(model: ModelProfile, prompt: str) -> str:
    """Returns a digest of the model and prompt, under which their answers are stored."""
    return canonical.digest([model.model_dump(exclude={"timeout_seconds", "prices"}), prompt])


class ModelFinder:
    """Asks a model, which sees only the masked file."""

    def __init__(self, gateway: Gateway, model: ModelProfile) -> None:
        self._ask = partial(ask, gateway, model, "review")
        self.identity = identity_of(model, asking.SYSTEM + asking.REPLY_FORMAT)

    def find(self, lens: Lens, code: Code, masked: Code) -> LensResult:
        return asking.apply_lens(self._ask, lens, masked)


class _ProgramFinding(Settings):
    model_config = ConfigDict(strict=True)
    title: str = Field(min_length=1)
    severity: Severity
    line: int
    analysis: str


class _ProgramAnswer(Settings):
    schemaVersion: Literal["0.finder.output/v1"]
    findings: list[_ProgramFinding]


class ProgramFinder:
    """Runs an evolved program. It is offline and has no credentials, so it gets files unmasked."""

    def __init__(self, env: TrialEnv, version: Version) -> None:
        self._env, self._version, self.identity = env, version, version.id
        self._redactor = Redactor()
        self._bad_answers: list[tuple[Lens, Code]] = []

    def find(self, lens: Lens, code: Code, masked: Code) -> LensResult:
        result = self._run(self._version, lens, code)
        if _is_bad_answer(result) and len(self._bad_answers) < BAD_ANSWERS_CHECKED:
            self._bad_answers.append((lens, code))
        return result

    def roll_back_if_regressed(self, store: Store) -> str | None:
        """Rolls this version back if it fails on a file that its parent handles.

        An odd file can break any finder, hence the comparison. Returns the reason for the rollback,
        or None.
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

    def _run(self, version: Version, lens: Lens, code: Code) -> LensResult:
        question = {
            "schemaVersion": "0.finder.input/v1",
            "file": {"path": code.path, "content": code.text},
            "lensId": lens.name,
            "challengeHint": lens.instructions,
        }
        output = self._env.execute(version, question)
        if output.failure and output.failure.startswith("timed out"):
            return LensResult(failure=output.failure, cause="time")
        if output.failure:
            return LensResult(failure=f"the finder failed: {output.failure}")
        value = self._redactor.value(output.value, canonical.encodable)
        try:
            answer = validated(_ProgramAnswer, value, "the finder broke the protocol")
        except InputError as error:
            return LensResult(failure=str(error))
        return LensResult.citing((Claim(**one.model_dump()) for one in answer.findings), code.whole)


def _is_bad_answer(result: LensResult) -> bool:
    return bool(result.failure) and result.cause == "answer"


def claim_of(lead: Lead) -> str:
    """Returns the lead's CWE or, only if it has none, its title, which a lens could dictate."""
    return lead.cwe or json.dumps(lead.title[:TITLE_CHARACTERS], ensure_ascii=False)


def verify(ask: Ask, lead: Lead, code: Code) -> tuple[LeadStatus, str] | None:
    """Asks the verifier about a lead in masked code. Returns (status, reason), or None."""
    question = VERIFIER_QUESTION.format(line=lead.line, claim=claim_of(lead))
    if len(code.lines[lead.line - 1]) > PART_CHARACTERS:
        return None
    for characters in (PART_CHARACTERS, PART_CHARACTERS // 4, PART_CHARACTERS // 16):
        listing = code.listing(code.around(lead.line, characters))
        messages = (Message("system", VERIFIER_SYSTEM), Message("user", f"{listing}\n\n{question}"))
        try:
            reply = ask(Request(messages))
        except TooLong:
            continue
        except (TooSlow, Rejected):
            return None
        return _verdict(reply.text) if reply.ending == "complete" else None
    return None


def _verdict(text: str) -> tuple[LeadStatus, str] | None:
    """Parses the verifier's reply. Two different verdicts count as none: one may be a quotation."""
    verdicts = {word.lower() for word in _VERDICT.findall(text)}
    if len(verdicts) != 1:
        return None
    reason = canonical.encodable(_VERDICT.sub("", text)).strip(" \n*`#")
    return _STATUS.get(verdicts.pop(), "unconfirmed"), canonical.clip(reason, ANALYSIS_CHARACTERS)
