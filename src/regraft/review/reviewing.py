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
from regraft.files import Tree
from regraft.lenses import lens
from regraft.models import prices, providers
from regraft.models.gateway import Gateway
from regraft.models.messages import Usage
from regraft.models.profile import ModelProfile
from regraft.progress import Progress
from regraft.review import overlay
from regraft.review.finders import Finder, ModelFinder, SourceFinder
from regraft.review.reader import Answers, Reader
from regraft.review.report import Findings, Report
from regraft.review.sources import Sources
from regraft.sandbox.workers import Placement
from regraft.store import budgets, lineage
from regraft.store.store import DATABASE, Store, open_store
from regraft.store.versions import Version, short
from regraft.trials.bench import SECONDS_TO_STOP
from regraft.trials.crew import Crew
from regraft.trials.executor import Executor, calls_at_once
from regraft.trials.run import Run, caps_for, check_price

STARTED, FINISHED = "review_started", "review_finished"
MOST_AHEAD = 256  # files, beyond one slow one
# A model that has given nothing on so many files will give nothing on the rest.
MOST_FAILURES = 10
# For the estimate: a call's tokens beside the file's, and the bytes of a numbered token of code.
CALL, BYTES_A_TOKEN = Usage(350, 60), 3


@dataclass(frozen=True)
class Order:
    place: Path
    store: Path  # of the lenses
    config: Path | None = None  # of an evolved finder
    lenses: Sequence[str] = ()  # all, if none is named
    reuse: bool = False
    workers: int | None = None


@dataclass(frozen=True)
class _Pinned:
    review: str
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
    sources = Sources.under(order.place)
    with overlay.existing(order.store) as own:
        files = _chosen(overlay.in_force(own), order.lenses)
    with ExitStack() as stack:
        folder = store_of(order.config) if order.config else order.store
        if order.config and not (folder / DATABASE).is_file():
            raise _never_evolved(order.config)
        store = stack.enter_context(open_store(folder, create=not order.config))
        stack.callback(store.seal)
        pin = _pin_program if order.config else _pin_lenses
        pinned = pin(stack, store, order, terms, files, progress)
        second = (pinned.gateway, terms.verifier) if terms.verifier else None
        answers = Answers(store, pinned.review, reuse=order.reuse)
        reader = Reader(sources, lens.in_tree(files), pinned.finder, second, answers)
        if terms.model:
            progress.note(_estimate(sources, reader, terms.model))
        progress.stage(f"Reviewing with {short(pinned.version)}", len(sources.paths))
        found = _read_all(stack, reader, sources.paths, pinned, progress)
        finder = pinned.finder
        undone = isinstance(finder, SourceFinder) and finder.retire_if_regressed(store)
        cited = [[found.contents[one.path], one.line, one.cwe, one.status] for one in found.leads]
        with store.transaction():
            blobs = {"leads": store.blobs.put_json(cited)}
            store.record.append(FINISHED, pinned.review, leads=len(cited), blobs=blobs)
        return Report(
            review=pinned.review,
            version=pinned.version,
            root=sources.root,
            lenses=_digests(files),
            files=len(sources.paths),
            found=found,
            verifier=terms.verifier.name if terms.verifier else None,
            spend=budgets.account(store, pinned.review, {}).spent(),
            rolled_back=bool(undone),
        )


def _chosen(files: Tree, names: Sequence[str]) -> Tree:
    wanted = {name.strip().lower() + lens.SUFFIX for given in names for name in given.split(",")}
    if unknown := wanted - files.keys():
        name = min(unknown).removesuffix(lens.SUFFIX)
        raise InputError(f"there is no lens {name!r}; there are {', '.join(_digests(files))}")
    return {path: file for path, file in files.items() if path in wanted or not wanted}


def _digests(files: Tree) -> dict[str, str]:
    return {p.removesuffix(lens.SUFFIX): canonical.sha256(file.data) for p, file in files.items()}


def _pin_lenses(
    stack: ExitStack,
    store: Store,
    order: Order,
    terms: ReviewTerms,
    files: Tree,
    progress: Progress,
) -> _Pinned:
    assert terms.model, "the command asks for one"
    version = store.versions.put(files, LensHarness(model=terms.model).model_dump(mode="json"))
    review = _start(store, order, version, files, progress)
    caps = caps_for(filter(None, (terms.model, terms.verifier)), terms.budget)
    account = stack.enter_context(closing(budgets.account(store, review, caps)))
    gateway = stack.enter_context(closing(Gateway(account, progress)))
    stack.callback(gateway.stop)
    width = calls_at_once(terms.model, order.workers)
    return _Pinned(review, version.id, ModelFinder(gateway, terms.model), gateway, width)


def _pin_program(
    stack: ExitStack,
    store: Store,
    order: Order,
    terms: ReviewTerms,
    files: Tree,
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
    review = _start(store, order, version, files, progress)
    caps = caps_for(filter(None, [terms.verifier]), run.plan.budget) | terms.budget.caps()
    account = stack.enter_context(closing(budgets.account(store, review, caps)))
    executor = Executor(store, run, account, progress, Placement(order.workers))
    stack.enter_context(closing(executor))
    stack.callback(executor.stop)
    finder = SourceFinder(executor, version)
    return _Pinned(review, version.id, finder, executor.gateway, executor.side_by_side())


def _never_evolved(config: Path | None) -> InputError:
    return InputError(f"{config} has no active version; run `regraft evolve` on it first")


def _start(store: Store, order: Order, version: Version, files: Tree, progress: Progress) -> str:
    """A new review, unless the same one was left unfinished."""
    about = {"place": str(order.place.resolve()), "version": version.id, "lenses": _digests(files)}
    with store.transaction():
        earlier = list(store.record.events(STARTED))
        same = next((event.subject for event in reversed(earlier) if event.body == about), None)
        if same and not store.record.last(FINISHED, subject=same):
            progress.warn(f"Going on with {same}, under what is left of its budget.")
            return same
        return store.record.append(STARTED, f"review-{len(earlier) + 1}", **about).subject


def _estimate(sources: Sources, reader: Reader, model: ModelProfile) -> str:
    calls = tokens = 0
    for path in sources.paths:
        size = sources.size(path)
        looks = len(reader.lenses_for(path)) * bool(size)
        calls += looks
        tokens += looks * (CALL.input_tokens + size // BYTES_A_TOKEN)
    each = prices.cost(model, Usage(tokens // (calls or 1), CALL.output_tokens))
    cost = "an unknown price" if each is None else f"${each * calls:,.2f}" if each else "nothing"
    return f"Expect about {calls:,} calls, {tokens:,} tokens and {cost}, and a call for each lead."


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
