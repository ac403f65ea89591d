"""A second reading of a lead, from the code and the bare claim.

It gets no lens, no note and none of the finder's reasoning: what was learned cannot vouch for
itself.
"""

import json
import re

from regraft import canonical
from regraft.lenses.asking import MATERIAL, PART_CHARACTERS, Ask
from regraft.lenses.code import Code
from regraft.lenses.leads import ANALYSIS_CHARACTERS, Lead, Status
from regraft.models.messages import Message, Rejected, Request, TooLong, TooSlow

SYSTEM = f"You check a claim about code, which may well be wrong. {MATERIAL}"
QUESTION = """The claim: line {line} has the fault {claim}.

Is that fault in the code? Give your reason in one or two sentences. End with the line \
`VERDICT: absent`, `VERDICT: present` or `VERDICT: unsure`."""
TITLE_CHARACTERS = 60
_VERDICT = re.compile(r"\bverdict\W{1,8}(present|absent|unsure)\b", re.IGNORECASE)
# Asked for "confirmed", a model may deny the fault and then confirm its own denial.
_STATUS: dict[str, Status] = {"present": "confirmed", "absent": "refuted"}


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
