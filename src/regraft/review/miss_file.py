"""A file of misses with their fixtures. Reading it captures and approves each of them."""

from functools import cache, partial
from pathlib import Path

from pydantic import Field

from regraft.config.problems import validated
from regraft.errors import InputError
from regraft.review import fixtures
from regraft.review.misses import Observation, observed
from regraft.review.queue import Queue
from regraft.settings import Settings
from regraft.trials import stored_cases

# A person has decided on these, or a learner is deciding, so new fixtures do not reopen them.
SETTLED = ("dismissed", "claimed", "promoted", "rolled_back")


class MissFile(Settings):
    misses: tuple[Observation, ...] = Field(max_length=1000)
    corpus: fixtures.Corpus


def take_in(queue: Queue, file: Path) -> None:
    """The good misses are queued before the error for a bad one is raised.

    A miss is known by what the file says of it, since its code may have been fixed meanwhile.
    """
    listed = validated(MissFile, fixtures.settings_in(file), str(file))
    known = {(e.miss.path, e.miss.line, e.miss.cwe): e for e in queue.entries()}
    cases_of = cache(partial(fixtures.cases, listed.corpus, file))
    stored = cache(partial(stored_cases.get, queue.store))
    problems = []
    for at, observation in enumerate(listed.misses):
        try:
            path, line, _ = observation.cited(file.parent)
            entry = known.get((str(path), line, observation.cwe)) or queue.capture(
                *observed(observation, file.parent)
            )
            if entry.result.get("outcome", entry.state) not in SETTLED:
                cases = cases_of(entry.miss.cwe)
                if "cases" not in entry.blobs or stored(entry.blobs["cases"]) != cases:
                    queue.approve(entry.id, cases)
        except InputError as error:
            problems.append(f"{file}: misses[{at}]: {str(error).removeprefix(f'{file}: ')}")
    if problems:
        more = f" ({len(problems) - 1} more of its misses have problems)" * (len(problems) > 1)
        raise InputError(problems[0] + more)
