"""Takes one file through every lens, and its leads through the verifier."""

from functools import partial
from typing import Any

from regraft import canonical
from regraft.errors import BudgetExhausted, DayExhausted
from regraft.lenses import leads
from regraft.lenses.code import Code, Unreadable
from regraft.lenses.leads import Claim, Lead, Look
from regraft.lenses.lens import Lens
from regraft.models.gateway import Gateway
from regraft.models.profile import ModelProfile
from regraft.redaction import Redactor
from regraft.review import finders, verifier
from regraft.review.finders import Finder
from regraft.review.report import NO_LENS, Findings, Gap, Refusal
from regraft.review.workload import Workload
from regraft.store.steps import Answers
from regraft.wording import counted

CODE_CHARACTERS = 300


class Reader:
    """Threads share it, each on another file."""

    def __init__(
        self,
        work: Workload,
        finder: Finder,
        verifying: tuple[Gateway, ModelProfile] | None,
        answers: Answers,
    ) -> None:
        self._work, self._finder = work, finder
        self._verifying, self._answers = verifying, answers
        self._redactor = Redactor()

    def read(self, path: str) -> Findings:
        try:
            code = self._work.sources.read(path)
        except Unreadable as why:
            return Findings(not_covered=[Gap(path, str(why))])
        if not (lenses := self._work.lenses_for(path)):
            return Findings(not_covered=[Gap(path, NO_LENS)])
        found, masked = Findings(), code.masked(self._redactor)
        content = canonical.sha256(code.text.encode())
        for lead in leads.merge(path, self._claims(found, lenses, code, masked, content)):
            cited = canonical.clip(masked.lines[lead.line - 1].strip(), CODE_CHARACTERS)
            more = {"code": cited} | self._verified(found, lead, masked, content)
            found.leads.append(lead.model_copy(update=more))
        if found.leads:
            found.contents[path] = masked.fingerprint
        return found

    def _claims(
        self, found: Findings, lenses: list[Lens], code: Code, masked: Code, content: str
    ) -> list[tuple[str, Claim]]:
        claims, gaps = [], {}
        for at, lens in enumerate(lenses if code.lines else ()):
            try:
                seen = self._look(lens, code, masked, content)
            except (BudgetExhausted, DayExhausted) as spent:
                found.exhausted, gaps[lens.name] = str(spent), "the budget ran out"
                continue
            found.looks += not seen.failure
            if seen.failure:
                found.failures += seen.cause != "size"
                if seen.cause != "answer":
                    gaps |= {one.name: seen.failure for one in lenses[at:]}
                    break
                gaps[lens.name] = seen.failure
            claims += [(lens.name, claim) for claim in seen.claims]
            found.refused += [_refusal(code, lens, claim) for claim in seen.refused]
        if len(gaps) == len(lenses) and len(reasons := set(gaps.values())) == 1:
            found.not_covered.append(Gap(code.path, *reasons))
        else:
            found.not_covered += [Gap(code.path, why, name) for name, why in gaps.items()]
        return claims

    def _look(self, lens: Lens, code: Code, masked: Code, content: str) -> Look:
        """An answer is kept for a review that goes on or reuses it. A failure is not."""
        failed = []

        def answer() -> Any:
            seen = self._finder.look(lens, code, masked)
            failed.append(seen)
            return None if seen.failure else seen.model_dump(mode="json", exclude_defaults=True)

        about = [lens.name, lens.instructions, lens.cwes, code.path, content]
        kept = self._answers.once(self._finder.identity, about, answer)
        return failed[0] if kept is None else Look.model_validate(kept)

    def _verified(self, found: Findings, lead: Lead, code: Code, content: str) -> dict[str, str]:
        if not self._verifying:
            return {}
        gateway, model = self._verifying
        work = partial(verifier.verify, partial(finders.ask, gateway, model, "verify"), lead, code)
        about = [lead.path, content, lead.line, verifier.claim_of(lead)]
        try:
            identity = finders.identity_of(model, verifier.SYSTEM + verifier.QUESTION)
            said = self._answers.once(identity, about, work)
        except (BudgetExhausted, DayExhausted) as spent:
            found.exhausted, said = str(spent), ("unconfirmed", "The budget ran out.")
        status, reason = said or ("unconfirmed", "The verifier gave no verdict.")
        return {"status": status, "verification": reason}


def _refusal(code: Code, lens: Lens, claim: Claim) -> Refusal:
    reason = (
        "the finder was not shown that line"
        if claim.line in code.whole
        else f"the file has {counted(len(code.lines), 'line')}"
    )
    return Refusal(code.path, claim.line, claim.title, lens.name, reason)
