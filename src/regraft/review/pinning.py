"""Fixes a review's version before any file is read, and opens its record, budget and finder."""

from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path

from regraft import canonical
from regraft.config.load import store_of, target_in
from regraft.config.review_form import ReviewTerms
from regraft.errors import InputError
from regraft.kinds.program import ProgramTarget
from regraft.models.gateway import Gateway
from regraft.progress import Progress
from regraft.review import history, own_lenses
from regraft.review.finders import Finder, ModelFinder, SourceFinder
from regraft.review.sources import real
from regraft.review.workload import Options, Workload
from regraft.sandbox.workers import Placement
from regraft.store import budgets, lease, lineage
from regraft.store.ledger import Account, Caps
from regraft.store.steps import Answers
from regraft.store.store import DATABASE, Store, open_store
from regraft.store.versions import Version, short
from regraft.trials.executor import TrialEnv, calls_at_once
from regraft.trials.lens_trials import LensTarget
from regraft.trials.run import Run, caps_for
from regraft.trials.target import Target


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
        executor = TrialEnv(store, run, account, self.progress, Placement(options.workers))
        self.stack.enter_context(closing(executor))
        self.stack.callback(executor.stop)
        finder, width = SourceFinder(executor, version), target.concurrency(executor)
        return Pinned(store, answers, account, version.id, finder, executor.gateway, width)

    def _start(self, version: Version, caps: Caps) -> tuple[Answers, Account]:
        """A new review, unless the same one was left unfinished."""
        store, options, work = self.store, self.options, self.work
        place, named = str(work.sources.root), sorted(str(real(one)) for one in options.places)
        about = {"place": place, "version": version.id, "lenses": own_lenses.digests(work.files)}
        about["chosen"] = canonical.digest([named, sorted(options.excluded)])
        name, holder = f"review-{short(canonical.digest(about))}", f"review of {place}"
        self.stack.enter_context(lease.hold(store.path, name, wait=False, holder=holder))
        review, unfinished = history.start(store, about)
        if review in unfinished:
            self.progress.warn(f"Going on with {review}, under what is left of its budget.")
        answers = Answers(store, review, among=None if options.reuse else [review, *unfinished])
        return answers, self.stack.enter_context(closing(budgets.account(store, review, caps)))


def _never_evolved(config: Path | None) -> InputError:
    return InputError(f"{config} has no active version; run `regraft evolve` on it first")
