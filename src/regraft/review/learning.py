"""Turns approved misses into lenses. The engine searches, judges and promotes as for any target."""

from pathlib import Path

from regraft.config import plan
from regraft.config.problems import validated
from regraft.config.project import Consent, Project
from regraft.config.review_form import ReviewTerms
from regraft.gates.thresholds import Thresholds
from regraft.lenses import lens
from regraft.models.names import split_name
from regraft.review import fixtures, misses, overlay, queue
from regraft.review.queue import Entry
from regraft.search import runs
from regraft.search.outcome import Outcome
from regraft.search.preflight import TooFewCases
from regraft.store.lineage import LENS
from regraft.store.store import Store
from regraft.trials import stored_cases

# A lens is in every later review, so it may not waver on a fixture or flag one clean line.
POLICY = Thresholds(strict=True, minimum_cases=1, repeats=2)
MOST_CANDIDATES = 3
OBJECTIVE = """A code reviewer follows that text to find one kind of fault: {kinds}. It missed \
this one, at line {line}. {description}
{excerpt}
In a few sentences, tell the reviewer how to know that kind of fault in any code, which line to \
cite, and what similar code is safe. Write no code, and name no file or line."""


def take_in(store: Store, file: Path) -> None:
    """Capture and approve a file's misses. What it held before is left as it is."""
    curated = validated(misses.Curated, fixtures.settings_in(file), str(file))
    with store.transaction():
        for observation in curated.misses:
            entry = queue.capture(store, misses.witnessed(observation, file.parent))
            cases = fixtures.cases(curated.corpus, file, entry.miss.cwe)
            settled = entry.state in ("dismissed", "claimed") or any(
                one.name == entry.lens for one in overlay.own(store)
            )
            if not settled and (not entry.cases or stored_cases.get(store, entry.cases) != cases):
                queue.approve(store, entry.id, cases)


def learn(
    store: Store, terms: ReviewTerms, watcher: runs.Watcher, auto_promote: bool
) -> tuple[Entry, Project, Outcome | None] | None:
    """From the oldest miss that waits. The outcome is None where it needed no run."""
    with queue.claim(store) as entry:
        if entry is None:
            return None
        watcher.note(f"Learning {entry.lens} from {entry.id}.")
        # Its approval was the consent to show it to a model.
        consent = Consent(source_access=True, auto_promote=auto_promote)
        project = _project(store, entry, terms, consent)
        outcome = _run(store, entry, project, watcher)
    return queue.find(store, entry.id), project, outcome


def _run(store: Store, entry: Entry, project: Project, watcher: runs.Watcher) -> Outcome | None:
    if any(one.name == entry.lens for one in overlay.own(store)):
        # A kill came just after its promotion, or a person has since added a lens of that name.
        queue.processed(store, entry, outcome="promoted", reason="its lens is active")
        return None
    try:
        outcome = runs.evolve(project, watcher)
    except TooFewCases:
        reason = "its held-out fixtures have since been another miss's positives"
        queue.processed(store, entry, outcome="rejected", reason=reason)
        return None
    if not outcome.paused:
        told = {key: outcome.as_json()[key] for key in ("outcome", "reason", "run", "candidate")}
        if any(gate.name == "precision" and not gate.passed for gate in outcome.gates):
            told["reason"] = "it flags clean code"
        queue.processed(store, entry, **told)
    return outcome


def _project(store: Store, entry: Entry, terms: ReviewTerms, consent: Consent) -> Project:
    """The baseline is the lenses in force, and a draft of the new one that finds nothing."""
    assert entry.lens and entry.cases and terms.model
    cases, file, miss = stored_cases.get(store, entry.cases), entry.lens + lens.SUFFIX, entry.miss
    cwes = sorted({case.expected["cwe"] for case in cases if case.expected})
    told = miss.model_dump(include={"line", "description", "excerpt"})
    small = split_name(terms.model)[0] == "embedded"
    return Project(
        plan=plan.Plan(
            objective=OBJECTIVE.format(kinds=", ".join(cwes), **told),
            editable=(f"{file}#{lens.HEADING}",),
            harness=plan.LensHarness(model=terms.model),
            grader=plan.LeadGrader(),
            # At the finder's temperature of 0, every proposal would be the first again.
            model=terms.model.model_copy(update={"temperature": None}) if small else terms.model,
            search=plan.Search(max_candidates=MOST_CANDIDATES, brief=small, archive=0),
            policy=POLICY,
            budget=plan.Budget(**terms.budget.model_dump()),
        ),
        files=overlay.in_force(store) | {file: lens.draft(cwes)},
        cases=cases,
        store=store.path,
        consent=consent,
        target=LENS + entry.lens,
    )
