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
QUESTION = """The claim, about line {line}: {claim}

Does the code show that? Give your reason in one or two sentences. End with the line \
`VERDICT: confirmed`, `VERDICT: refuted` or `VERDICT: unsure`."""
_VERDICT = re.compile(r"verdict\W{0,8}(confirmed|refuted|unsure)\W*\Z", re.IGNORECASE)
_STATUS: dict[str, Status] = {"confirmed": "confirmed", "refuted": "refuted"}


def verify(ask: Ask, lead: Lead, code: Code) -> tuple[Status, str] | None:
    """None if it gave no verdict. `code` has been masked."""
    claim = json.dumps(" ".join(filter(None, (lead.cwe, lead.title))), ensure_ascii=False)
    question = QUESTION.format(line=lead.line, claim=claim)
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
        if reply.ending != "complete" or not (found := _VERDICT.search(reply.text)):
            return None
        reason = reply.text[: found.start()].strip(" \n*`#").encode(errors="replace").decode()
        return _STATUS.get(found[1].lower(), "unconfirmed"), canonical.clip(
            reason, ANALYSIS_CHARACTERS
        )
    return None
