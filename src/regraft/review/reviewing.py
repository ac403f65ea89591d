"""A review: one pinned version over every file, under one budget."""

from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from contextlib import ExitStack
from functools import partial

from regraft.config.review_form import ReviewTerms
from regraft.errors import Fault, InputError
from regraft.models import providers
from regraft.progress import Progress
from regraft.review import history, own_lenses
from regraft.review.finders import ModelFinder, SourceFinder
from regraft.review.pinning import Pinned, pin
from regraft.review.reader import Reader
from regraft.review.report import Findings, Report
from regraft.review.workload import Options, Workload
from regraft.trials.bench import SECONDS_TO_STOP
from regraft.trials.crew import Crew
from regraft.trials.run import check_price

MOST_AHEAD = 256  # files that may be read while an earlier one is still slow
# A model that has given nothing on so many files will give nothing on the rest.
MOST_FAILURES = 10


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
