"""Turns approved misses into lenses, by a run like that on any other target.

A file of misses with their fixtures. Reading it captures and approves each of them.
"""

from functools import cache, partial
from pathlib import Path

from pydantic import Field

from regraft.cases.case import DEVELOPMENT, Case
from regraft.engine import evolve, plan, stored_cases
from regraft.engine.outcome import Outcome
from regraft.engine.policies import TooFewCases
from regraft.engine.project import Consent, Project
from regraft.engine.trials.runner import VERDICT
from regraft.engine.validation import validated
from regraft.errors import InputError
from regraft.gates.thresholds import Thresholds
from regraft.settings import Settings
from regraft.store import target_events
from regraft.store.lineage import LENS
from regraft.store.store import Store
from regraft.targets.review import fixtures, lens, own_lenses
from regraft.targets.review.config import ReviewTerms
from regraft.targets.review.misses import Observation, observed
from regraft.targets.review.queue import Entry, Queue
from regraft.targets.review.target import LensTarget

# A lens is in every later review, so it may not waver on a fixture or flag one clean line.
POLICY = Thresholds(strict=True, minimum_cases=1, repeats=2)
MOST_CANDIDATES = 3
OBJECTIVE = """A code reviewer follows that text to find one kind of fault: {kinds}. It missed \
this one, at line {line}. {description}
{excerpt}
In a few sentences, tell the reviewer how to know that kind of fault in any code, which line to \
cite, and what similar code is safe. Write no code, and name no file or line."""

# A person has decided on these, or a learner is deciding, so new fixtures do not reopen them.
SETTLED = ("dismissed", "claimed", "promoted", "rolled_back")


def learn(
    queue: Queue, terms: ReviewTerms, watcher: evolve.Watcher, auto_promote: bool
) -> tuple[Entry, Project, Outcome | None] | None:
    """From the oldest miss that waits. The outcome is None where it needed no run."""
    with queue.claim() as entry:
        if entry is None:
            return None
        watcher.note(f"Learning {entry.lens} from {entry.id}.")
        # Its approval was the consent to show it to a model.
        consent = Consent(source_access=True, auto_promote=auto_promote)
        project = _project(queue, entry, terms, consent)
        outcome = _run(queue, entry, project, watcher)
    return queue.find(entry.id), project, outcome


def judged(queue: Queue, name: str) -> str:
    """The version to promote. A lens of its kind that came since may have left it no gain."""
    entry, store = queue.find(name), queue.store
    if not (entry.result and (version := entry.result.get("candidate"))):
        raise InputError(
            f"{entry.id} has no judged lens yet; `regraft status --target lens` says why"
        )
    if entry.result["outcome"] in ("promoted", "rejected"):
        return version  # there is nothing to decide, and `promote` says why
    tested = lens.in_tree(store.versions.get(version).files)
    cwes = {cwe for one in tested if one.name == entry.lens for cwe in one.cwes}
    for one in lens.in_tree(own_lenses.in_force(store)):
        if one not in tested and cwes.intersection(one.cwes):
            raise InputError(
                f"{entry.lens} was judged without {one.name}, which now looks for the same; approve"
                f" {entry.id} again to see if it still adds anything, or dismiss it"
            )
    return version


def _run(queue: Queue, entry: Entry, project: Project, watcher: evolve.Watcher) -> Outcome | None:
    # It is active already if a kill came just after its promotion.
    if own := own_lenses.active(queue.store, str(entry.lens)):
        queue.processed(entry, outcome="promoted", reason="it is active", candidate=own.version)
        return None
    try:
        outcome = evolve.evolve(project, watcher)
    except TooFewCases:
        reason = "its held-out fixtures have since been another miss's positives"
        queue.processed(entry, outcome="rejected", reason=reason)
        return None
    if not outcome.paused:
        queue.processed(entry, **_result(queue.store, project, outcome))
    return outcome


def _result(store: Store, project: Project, outcome: Outcome) -> target_events.MissProcessed:
    """What the queue keeps of a run. Some gates' reasons are reworded for lenses."""
    run, version = outcome.run, outcome.candidate.id if outcome.candidate else None
    told = target_events.MissProcessed(
        outcome=outcome.name, reason=outcome.reason, run=run, candidate=version
    )
    if not version:
        if outcome.choice.perfect:
            told["reason"] = "the lenses in force already catch it, and every positive"
        return told
    failed = [gate.name for gate in outcome.gates if not gate.passed]
    failures = [out.failure for _, of, _, out in store.outputs.of_run(run) if of == version]
    if failed and (failure := next(filter(None, failures), None)):
        told["reason"] = f"a fixture got no usable answer, from {failure}"
    elif failed[:1] == ["precision"]:
        told["reason"] = "it flags clean code"
    caught = store.trials.lowest(run, VERDICT, version, project.cases[0].digest) == 1
    return told | {"catches_miss": caught}


def _cases(queue: Queue, entry: Entry) -> list[Case]:
    """The miss itself comes first, as one more positive."""
    miss, cases = entry.miss, queue.fixtures_of(entry)
    name, text = Path(miss.path).name, queue.store.blobs.get_json(entry.blobs["code"])
    cwe = miss.cwe or cases[0].expected["cwe"]
    expected = {"cwe": cwe, "path": name, "lines": [miss.line, miss.last_line]}
    own = Case(entry.id, {name: text}, expected, DEVELOPMENT)
    own = next((case for case in cases if case.key == own.key), own)
    return [own, *(case for case in cases if case is not own)]


def _project(queue: Queue, entry: Entry, terms: ReviewTerms, consent: Consent) -> Project:
    """The baseline is the lenses in force, and a draft of the new one that finds nothing."""
    assert entry.lens and terms.model
    store, cases = queue.store, _cases(queue, entry)
    file, miss = entry.lens + lens.SUFFIX, entry.miss
    cwes = sorted({case.expected["cwe"] for case in cases if case.expected})
    told = miss.model_dump(include={"line", "description", "excerpt"})
    small = terms.model.is_small
    return Project(
        plan=plan.Plan(
            objective=OBJECTIVE.format(kinds=", ".join(cwes), **told),
            editable=(f"{file}#{lens.HEADING}",),
            target=LensTarget(model=terms.model),
            grader=plan.LeadGrader(),
            # At the finder's temperature of 0, every proposal would be the first again.
            model=terms.model.model_copy(update={"temperature": None}) if small else terms.model,
            search=plan.Search(max_candidates=MOST_CANDIDATES, brief=small, archive=0),
            policy=POLICY,
            budget=plan.Budget(**terms.budget.model_dump()),
        ),
        files=own_lenses.in_force(store) | {file: lens.draft(cwes)},
        cases=cases,
        store=store.path,
        consent=consent,
        target=LENS + entry.lens,
    )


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
            if (entry.result["outcome"] if entry.result else entry.state) not in SETTLED:
                cases = cases_of(entry.miss.cwe)
                if "cases" not in entry.blobs or stored(entry.blobs["cases"]) != cases:
                    queue.approve(entry.id, cases)
        except InputError as error:
            problems.append(f"{file}: misses[{at}]: {str(error).removeprefix(f'{file}: ')}")
    if problems:
        more = f" ({len(problems) - 1} more of its misses have problems)" * (len(problems) > 1)
        raise InputError(problems[0] + more)
