"""A review: one pinned version over every file, under one budget."""

from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from contextlib import ExitStack, closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from regraft import canonical
from regraft.config.load import store_of
from regraft.config.plan import CommandHarness, LensHarness, harness_from
from regraft.config.review_form import ReviewTerms
from regraft.errors import Fault, InputError
from regraft.models import providers
from regraft.models.gateway import Gateway
from regraft.progress import Progress
from regraft.review import earlier, overlay
from regraft.review.finders import Finder, ModelFinder, SourceFinder
from regraft.review.reader import Reader
from regraft.review.report import Findings, Report
from regraft.review.sources import real
from regraft.review.workload import Order, Workload
from regraft.sandbox.workers import Placement
from regraft.store import budgets, lease, lineage
from regraft.store.answers import Answers
from regraft.store.store import DATABASE, Store, open_store
from regraft.store.versions import Version, short
from regraft.trials.bench import SECONDS_TO_STOP
from regraft.trials.crew import Crew
from regraft.trials.executor import Executor, calls_at_once
from regraft.trials.run import Run, caps_for, check_price

MOST_AHEAD = 256  # files, beyond one slow one
# A model that has given nothing on so many files will give nothing on the rest.
MOST_FAILURES = 10


@dataclass(frozen=True)
class _Pinned:
    answers: Answers
    version: str
    finder: Finder
    gateway: Gateway
    width: int


def review(order: Order, terms: ReviewTerms, progress: Progress) -> Report:
    """With no `terms.verifier`, every lead stays unconfirmed."""
    if order.workers is not None and not 1 <= order.workers <= 64:
        raise InputError("--workers must be from 1 to 64")
    for model in filter(None, (terms.model, terms.verifier)):
        providers.check(model)
        check_price(model, terms.budget)
    work = Workload.of(order)
    with ExitStack() as stack:
        folder = store_of(order.config) if order.config else order.store
        if order.config and not (folder / DATABASE).is_file():
            raise _never_evolved(order.config)
        store = stack.enter_context(open_store(folder, create=not order.config))
        stack.callback(store.seal)
        pin = _pin_program if order.config else _pin_lenses
        pinned = pin(stack, store, order, terms, work, progress)
        second = (pinned.gateway, terms.verifier) if terms.verifier else None
        reader = Reader(work, pinned.finder, second, pinned.answers)
        if terms.model:
            progress.note(str(work.estimate(terms.model, terms.budget)))
        progress.stage("Reviewing", len(work.sources.paths))
        found = _read_all(stack, reader, work.sources.paths, pinned, progress)
        finder = pinned.finder
        undone = finder.retire_if_regressed(store) if isinstance(finder, SourceFinder) else None
        earlier.finish(store, pinned.answers.owner, found)
        return Report(
            review=pinned.answers.owner,
            version=pinned.version,
            root=work.sources.root,
            lenses=overlay.digests(work.files),
            files=len(work.sources.paths),
            found=found,
            verifier=terms.verifier.name if terms.verifier else None,
            spend=budgets.account(store, pinned.answers.owner, {}).spent(),
            rolled_back=undone,
        )


def _pin_lenses(
    stack: ExitStack,
    store: Store,
    order: Order,
    terms: ReviewTerms,
    work: Workload,
    progress: Progress,
) -> _Pinned:
    assert terms.model, "the command asks for one"
    version = store.versions.put(work.files, LensHarness(model=terms.model).model_dump(mode="json"))
    answers = _start(stack, store, order, version, work, progress)
    caps = caps_for(filter(None, (terms.model, terms.verifier)), terms.budget)
    account = stack.enter_context(closing(budgets.account(store, answers.owner, caps)))
    gateway = stack.enter_context(closing(Gateway(account, progress)))
    stack.callback(gateway.stop)
    width = calls_at_once(terms.model, order.workers)
    return _Pinned(answers, version.id, ModelFinder(gateway, terms.model), gateway, width)


def _pin_program(
    stack: ExitStack,
    store: Store,
    order: Order,
    terms: ReviewTerms,
    work: Workload,
    progress: Progress,
) -> _Pinned:
    """Its command, sandbox and limits are the stored version's, whatever the config says now."""
    if not (line := lineage.lineage(store.record)):
        raise _never_evolved(order.config)
    version, run = store.versions.get(line[-1].version), Run.load(store, line[-1].run)
    harness = harness_from(version.harness)
    if not isinstance(harness, CommandHarness) or harness.io != "json":
        raise InputError(
            f"{order.config} is no finder, which is a command that reads and writes JSON"
        )
    answers = _start(stack, store, order, version, work, progress)
    caps = caps_for(filter(None, [terms.verifier]), run.plan.budget) | terms.budget.caps()
    account = stack.enter_context(closing(budgets.account(store, answers.owner, caps)))
    executor = Executor(store, run, account, progress, Placement(order.workers))
    stack.enter_context(closing(executor))
    stack.callback(executor.stop)
    finder = SourceFinder(executor, version)
    return _Pinned(answers, version.id, finder, executor.gateway, executor.side_by_side())


def _never_evolved(config: Path | None) -> InputError:
    return InputError(f"{config} has no active version; run `regraft evolve` on it first")


def _start(
    stack: ExitStack,
    store: Store,
    order: Order,
    version: Version,
    work: Workload,
    progress: Progress,
) -> Answers:
    """A new review, unless the same one was left unfinished."""
    place, named = str(work.sources.root), sorted(str(real(one)) for one in order.places)
    about = {"place": place, "version": version.id, "lenses": overlay.digests(work.files)}
    about["chosen"] = canonical.digest([named, sorted(order.excluded)])
    name = f"review-{short(canonical.digest(about))}"
    stack.enter_context(lease.hold(store.path, name, wait=False, holder=f"review of {place}"))
    review, unfinished = earlier.start(store, about)
    if review in unfinished:
        progress.warn(f"Going on with {review}, under what is left of its budget.")
    return Answers(store.outputs, review, None if order.reuse else [review, *unfinished])


def _read_all(
    stack: ExitStack, reader: Reader, paths: Sequence[str], pinned: _Pinned, progress: Progress
) -> Findings:
    crew: Crew[Findings] = Crew(pinned.width)
    stack.callback(crew.dismiss, SECONDS_TO_STOP)
    found, failures = Findings(), 0
    for one in _in_order(crew, reader, paths):
        found.add(one)
        progress.advance()
        failures += bool(one.failures)
        if failures == MOST_FAILURES and not found.looks and isinstance(pinned.finder, ModelFinder):
            raise Fault(
                f"the model failed on the first {failures} files: {one.not_covered[0].reason}"
            )
    return found


def _in_order(crew: Crew[Findings], reader: Reader, paths: Sequence[str]) -> Iterator[Findings]:
    pending: deque[Future[Findings]] = deque()
    for path in paths:
        pending.append(crew.give(partial(reader.read, path)))
        if len(pending) >= MOST_AHEAD:
            yield pending.popleft().result()
    while pending:
        yield pending.popleft().result()
