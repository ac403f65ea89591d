"""Runs a review: one version of the lenses or of a finder program, over files or a change.

The version is pinned before any file is read, so a promotion or rollback during a review does not
affect it.
"""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from regraft import canonical
from regraft.agent.explorer import Explorer
from regraft.engine.run import Run, caps_for, check_price
from regraft.engine.target import Target
from regraft.engine.trials.env import TrialEnv
from regraft.engine.trials.runner import SECONDS_TO_STOP
from regraft.engine.trials.threads import ThreadPool
from regraft.errors import Fault, InputError
from regraft.models import providers
from regraft.models.gateway import Gateway
from regraft.models.profile import ModelProfile
from regraft.models.throttle import calls_at_once
from regraft.progress import Progress
from regraft.sandbox.workers import Placement
from regraft.store import budgets, lease, lineage, target_events
from regraft.store.ledger import Account, Caps
from regraft.store.retention import trim_by_itself
from regraft.store.steps import Answers
from regraft.store.store import DATABASE, Store, open_store
from regraft.store.versions import Version, short
from regraft.targets.config.load import store_of, target_in
from regraft.targets.program import ProgramTarget
from regraft.targets.review import history, leads, own_lenses
from regraft.targets.review.asking import Explore
from regraft.targets.review.config import ReviewConfig
from regraft.targets.review.estimate import estimate
from regraft.targets.review.finders import Finder, Job, ModelFinder, ProgramFinder
from regraft.targets.review.leads import by_severity
from regraft.targets.review.report import Findings, ReviewReport
from regraft.targets.review.sources import real_path
from regraft.targets.review.target import LensTarget
from regraft.targets.review.verifier import Verifier
from regraft.targets.review.workload import ReviewOptions, Workload, gathered

TASKS_AT_ONCE = 8  # unless the user asks for more, since each has a sandbox of its own
# A model that has failed on this many files, and answered on none, will fail on the rest too.
MAX_FAILURES = 10


@dataclass(frozen=True)
class ReviewSession:
    """An open review: its pinned version, and the store, budget and finder that it uses."""

    store: Store
    answers: Answers
    account: Account
    version: str
    finder: Finder
    explore: Explore | None  # None if no model takes part
    concurrency: int


def open_session(
    stack: ExitStack,
    options: ReviewOptions,
    config: ReviewConfig,
    work: Workload,
    progress: Progress,
) -> ReviewSession:
    """Pins the version and opens the review. Everything that it opens closes with `stack`."""
    folder = store_of(options.config) if options.config else options.store
    if options.config and not (folder / DATABASE).is_file():
        raise _never_evolved(options.config)
    store = stack.enter_context(open_store(folder, create=not options.config))
    stack.callback(store.seal)
    opener = _SessionOpener(stack, store, options, config, work, progress)
    return opener.program() if options.config else opener.lenses()


@dataclass(frozen=True)
class _SessionOpener:
    """Opens a review, with either kind of finder."""

    stack: ExitStack
    store: Store
    options: ReviewOptions
    config: ReviewConfig
    work: Workload
    progress: Progress

    def lenses(self) -> ReviewSession:
        """Opens a review in which a model applies the active lenses."""
        store, model = self.store, self.config.model
        assert model, "the command asks for one"
        settings = LensTarget(model=model).model_dump(mode="json")
        version = store.versions.put(self.work.lens_files, settings)
        caps = caps_for(filter(None, (model, self.config.verifier)), self.config.budget)
        answers, account = self._start(version, caps)
        gateway = Gateway(account, self.progress, workers=self.options.workers)
        self.stack.callback(gateway.close)
        self.stack.callback(gateway.stop)
        explore = self._explorer(gateway).run
        finder = ModelFinder(explore, model, self.work, answers)
        concurrency = _at_once(model, self.options)
        return ReviewSession(store, answers, account, version.id, finder, explore, concurrency)

    def program(self) -> ReviewSession:
        """Opens a review by a config's active finder program.

        The command, sandbox and limits are those of the stored version, whatever the config now
        says.
        """
        store, options, config = self.store, self.options, self.config
        assert options.config
        if not (line := lineage.lineage(store.record, target_in(store, options.config))):
            raise _never_evolved(options.config)
        version, run = store.versions.get(line[-1].version), Run.load(store, line[-1].run)
        target = Target.load(version.harness)
        if not isinstance(target, ProgramTarget) or target.io != "json":
            raise InputError(
                f"{options.config} is not a finder, which is a command that reads and writes JSON"
            )
        caps = caps_for(filter(None, [config.verifier]), run.plan.budget) | config.budget.caps()
        answers, account = self._start(version, caps)
        env = TrialEnv(store, run, account, self.progress, Placement(options.workers))
        self.stack.enter_context(closing(env))
        self.stack.callback(env.stop)
        explore = self._explorer(env.gateway).run if config.verifier else None
        finder = ProgramFinder(env, version, self.work, answers)
        concurrency = target.concurrency(env)
        return ReviewSession(store, answers, account, version.id, finder, explore, concurrency)

    def _explorer(self, gateway: Gateway) -> Explorer:
        work = self.work
        if work.excerpts and not work.copy_the_rest():
            self.progress.warn("The repository is too large for a model to explore all of it.")
        explorer = Explorer(work.copy.folder, gateway, self.progress, secrets=work.copy.secrets)
        self.stack.callback(explorer.stop)
        return explorer

    def _start(self, version: Version, caps: Caps) -> tuple[Answers, Account]:
        """Starts a new review, or resumes the same one if it was left unfinished."""
        store, options, work = self.store, self.options, self.work
        place, named = str(work.root), sorted(str(real_path(one)) for one in options.places)
        about = target_events.ReviewStarted(
            place=place,
            version=version.id,
            lenses=own_lenses.digests(work.lens_files),
            chosen=canonical.digest([named, sorted(options.excluded), options.diff]),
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


def review(options: ReviewOptions, config: ReviewConfig, progress: Progress) -> ReviewReport:
    """Reviews the files. Without a verifier, every lead stays unconfirmed."""
    if options.workers is not None and not 1 <= options.workers <= 64:
        raise InputError("--workers must be from 1 to 64")
    for model in filter(None, (config.model, config.verifier)):
        providers.check(model)
        check_price(model, config.budget)
    with ExitStack() as stack:
        work = stack.enter_context(gathered(options))
        session = open_session(stack, options, config, work, progress)
        store, finder = session.store, session.finder
        if config.model and work.excerpts:
            progress.note(str(estimate(work, config.model, config.budget)))
        found = Findings(not_covered=list(work.gaps))
        for one in _run_all(stack, "Reviewing", finder.jobs(), session.concurrency, progress):
            found.add(one)
            if config.model and found.failures >= MAX_FAILURES and not found.answered:
                why = one.not_covered[0].reason
                raise Fault(f"the model failed on the first {found.failures} files: {why}")
        found.leads = leads.merge(found.leads)
        found.not_covered = sorted(dict.fromkeys(found.not_covered), key=lambda gap: gap.path)
        if config.verifier and session.explore:
            verifier = Verifier(session.explore, config.verifier, work, session.answers)
            _verify(stack, found, verifier, _at_once(config.verifier, options), progress)
        undone = finder.roll_back_if_regressed(store) if isinstance(finder, ProgramFinder) else None
        history.finish(store, session.answers.owner, found.leads, work.copy)
        trim_by_itself(store, progress)
        return ReviewReport(
            review=session.answers.owner,
            version=session.version,
            top=work.top,
            root=work.root,
            lenses=own_lenses.digests(work.lens_files),
            files=len(work.paths),
            found=found,
            verifier=config.verifier.name if config.verifier else None,
            spend=session.account.spent(),
            rolled_back=undone,
        )


def _verify(
    stack: ExitStack, found: Findings, verifier: Verifier, at_once: int, progress: Progress
) -> None:
    """Gives each lead its status. The most severe go first, in case the budget runs out."""
    jobs: list[Job] = [partial(verifier.verify, x) for x in sorted(found.leads, key=by_severity)]
    found.leads = []
    for one in _run_all(stack, "Verifying", jobs, at_once, progress):
        found.add(one)
    found.leads.sort(key=lambda lead: (lead.path, lead.line))


def _at_once(model: ModelProfile, options: ReviewOptions) -> int:
    return min(calls_at_once(model, options.workers), options.workers or TASKS_AT_ONCE)


def _run_all(
    stack: ExitStack, title: str, jobs: Sequence[Job], at_once: int, progress: Progress
) -> Iterator[Findings]:
    """Runs the jobs in parallel, and yields their findings in order."""
    if not jobs:
        return
    progress.stage(title, len(jobs))
    pool: ThreadPool[Findings] = ThreadPool(min(at_once, len(jobs)))
    stack.callback(pool.dismiss, SECONDS_TO_STOP)
    for future in [pool.give(job) for job in jobs]:
        yield future.result()
        progress.advance()
