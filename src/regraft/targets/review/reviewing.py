"""A review: one pinned version over every file, under one budget.

Fixes a review's version before any file is read, and opens its record, budget and finder.

Takes one file through every lens, and its leads through the verifier.
"""

from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from contextlib import ExitStack, closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from regraft import canonical
from regraft.engine.run import Run, caps_for, check_price
from regraft.engine.target import Target
from regraft.engine.trials.env import TrialEnv, calls_at_once
from regraft.engine.trials.runner import SECONDS_TO_STOP
from regraft.engine.trials.threads import ThreadPool
from regraft.errors import BudgetExhausted, DayExhausted, Fault, InputError
from regraft.models import providers
from regraft.models.gateway import Gateway
from regraft.models.profile import ModelProfile
from regraft.progress import Progress
from regraft.redaction import Redactor
from regraft.sandbox.workers import Placement
from regraft.store import budgets, lease, lineage, target_events
from regraft.store.ledger import Account, Caps
from regraft.store.steps import Answers
from regraft.store.store import DATABASE, Store, open_store
from regraft.store.versions import Version, short
from regraft.targets.config.load import store_of, target_in
from regraft.targets.program import ProgramTarget
from regraft.targets.review import finders, history, leads, own_lenses
from regraft.targets.review.config import ReviewTerms
from regraft.targets.review.finders import Finder, ModelFinder, SourceFinder
from regraft.targets.review.leads import Claim, Code, Lead, Look, Unreadable
from regraft.targets.review.lens import Lens
from regraft.targets.review.report import NO_LENS, Findings, Gap, Refusal, Report
from regraft.targets.review.target import LensTarget
from regraft.targets.review.workload import Options, Workload, real
from regraft.wording import counted

CODE_CHARACTERS = 300

MOST_AHEAD = 256  # files that may be read while an earlier one is still slow
# A model that has given nothing on so many files will give nothing on the rest.
MOST_FAILURES = 10


@dataclass(frozen=True)
class Pinned:
    store: Store
    answers: Answers
    account: Account
    version: str
    finder: Finder
    gateway: Gateway
    width: int


def pin(
    stack: ExitStack, options: Options, terms: ReviewTerms, work: Workload, progress: Progress
) -> Pinned:
    """What it opens closes with the stack."""
    folder = store_of(options.config) if options.config else options.store
    if options.config and not (folder / DATABASE).is_file():
        raise _never_evolved(options.config)
    store = stack.enter_context(open_store(folder, create=not options.config))
    stack.callback(store.seal)
    pinning = _Pinning(stack, store, options, terms, work, progress)
    return pinning.program() if options.config else pinning.lenses()


@dataclass(frozen=True)
class _Pinning:
    stack: ExitStack
    store: Store
    options: Options
    terms: ReviewTerms
    work: Workload
    progress: Progress

    def lenses(self) -> Pinned:
        store, model = self.store, self.terms.model
        assert model, "the command asks for one"
        harness = LensTarget(model=model).model_dump(mode="json")
        version = store.versions.put(self.work.files, harness)
        caps = caps_for(filter(None, (model, self.terms.verifier)), self.terms.budget)
        answers, account = self._start(version, caps)
        gateway = self.stack.enter_context(closing(Gateway(account, self.progress)))
        self.stack.callback(gateway.stop)
        finder, width = ModelFinder(gateway, model), calls_at_once(model, self.options.workers)
        return Pinned(store, answers, account, version.id, finder, gateway, width)

    def program(self) -> Pinned:
        """Its command, sandbox and limits are the stored version's, whatever the config says."""
        store, options, terms = self.store, self.options, self.terms
        assert options.config
        if not (line := lineage.lineage(store.record, target_in(store, options.config))):
            raise _never_evolved(options.config)
        version, run = store.versions.get(line[-1].version), Run.load(store, line[-1].run)
        target = Target.load(version.harness)
        if not isinstance(target, ProgramTarget) or target.io != "json":
            raise InputError(
                f"{options.config} is no finder, which is a command that reads and writes JSON"
            )
        caps = caps_for(filter(None, [terms.verifier]), run.plan.budget) | terms.budget.caps()
        answers, account = self._start(version, caps)
        env = TrialEnv(store, run, account, self.progress, Placement(options.workers))
        self.stack.enter_context(closing(env))
        self.stack.callback(env.stop)
        finder, width = SourceFinder(env, version), target.concurrency(env)
        return Pinned(store, answers, account, version.id, finder, env.gateway, width)

    def _start(self, version: Version, caps: Caps) -> tuple[Answers, Account]:
        """A new review, unless the same one was left unfinished."""
        store, options, work = self.store, self.options, self.work
        place, named = str(work.sources.root), sorted(str(real(one)) for one in options.places)
        about = target_events.ReviewStarted(
            place=place,
            version=version.id,
            lenses=own_lenses.digests(work.files),
            chosen=canonical.digest([named, sorted(options.excluded)]),
        )
        name, holder = f"review-{short(canonical.digest(about))}", f"review of {place}"
        self.stack.enter_context(lease.hold(store.path, name, wait=False, holder=holder))
        review, unfinished = history.start(store, about)
        if review in unfinished:
            self.progress.warn(f"Going on with {review}, under what is left of its budget.")
        answers = Answers(store, review, among=None if options.reuse else [review, *unfinished])
        return answers, self.stack.enter_context(closing(budgets.account(store, review, caps)))


def _never_evolved(config: Path | None) -> InputError:
    return InputError(f"{config} has no active version; run `regraft evolve` on it first")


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
        work = partial(finders.verify, partial(finders.ask, gateway, model, "verify"), lead, code)
        about = [lead.path, content, lead.line, finders.claim_of(lead)]
        try:
            identity = finders.identity_of(model, finders.SYSTEM + finders.QUESTION)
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


def review(options: Options, terms: ReviewTerms, progress: Progress) -> Report:
    """With no `terms.verifier`, every lead stays unconfirmed."""
    if options.workers is not None and not 1 <= options.workers <= 64:
        raise InputError("--workers must be from 1 to 64")
    for model in filter(None, (terms.model, terms.verifier)):
        providers.check(model)
        check_price(model, terms.budget)
    work = Workload.of(options)
    with ExitStack() as stack:
        pinned = pin(stack, options, terms, work, progress)
        store = pinned.store
        verifying = (pinned.gateway, terms.verifier) if terms.verifier else None
        reader = Reader(work, pinned.finder, verifying, pinned.answers)
        if terms.model:
            progress.note(str(work.estimate(terms.model, terms.budget)))
        progress.stage("Reviewing", len(work.sources.paths))
        found = _read_all(stack, reader, work.sources.paths, pinned, progress)
        finder = pinned.finder
        undone = finder.retire_if_regressed(store) if isinstance(finder, SourceFinder) else None
        history.finish(store, pinned.answers.owner, found)
        return Report(
            review=pinned.answers.owner,
            version=pinned.version,
            root=work.sources.root,
            lenses=own_lenses.digests(work.files),
            files=len(work.sources.paths),
            found=found,
            verifier=terms.verifier.name if terms.verifier else None,
            spend=pinned.account.spent(),
            rolled_back=undone,
        )


def _read_all(
    stack: ExitStack, reader: Reader, paths: Sequence[str], pinned: Pinned, progress: Progress
) -> Findings:
    pool: ThreadPool[Findings] = ThreadPool(pinned.width)
    stack.callback(pool.dismiss, SECONDS_TO_STOP)
    found, failures = Findings(), 0
    for one in _in_order(pool, reader, paths):
        found.add(one)
        progress.advance()
        failures += bool(one.failures)
        if failures == MOST_FAILURES and not found.looks and isinstance(pinned.finder, ModelFinder):
            raise Fault(
                f"the model failed on the first {failures} files: {one.not_covered[0].reason}"
            )
    return found


def _in_order(
    pool: ThreadPool[Findings], reader: Reader, paths: Sequence[str]
) -> Iterator[Findings]:
    pending: deque[Future[Findings]] = deque()
    for path in paths:
        pending.append(pool.give(partial(reader.read, path)))
        if len(pending) >= MOST_AHEAD:
            yield pending.popleft().result()
    while pending:
        yield pending.popleft().result()
