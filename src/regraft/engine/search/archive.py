"""What compatible earlier runs proposed, and how that did on development cases.

Of an earlier verdict, nothing is read but whether it passed or was likely.

The cases that a run's proposers may know before it starts.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field

from regraft import files
from regraft.cases import quoted
from regraft.cases.case import DEVELOPMENT
from regraft.engine import stored_cases
from regraft.engine.configs import Places
from regraft.engine.proposers.feedback import Attempt
from regraft.engine.run import Run
from regraft.engine.verdict import receipt_of
from regraft.gates.comparison import Verdict
from regraft.store import events, exposure
from regraft.store.events import Event
from regraft.store.lineage import target_of
from regraft.store.store import Store

RUNS_READ = 10
SAME = ("objective", "editable", "protected", "harness", "grader")


@dataclass(frozen=True)
class Archive:
    attempts: list[Attempt] = field(default_factory=list)  # to tell a proposer of
    parents: list[str] = field(default_factory=list)  # versions to race again
    failed: set[str] = field(default_factory=set)  # versions that failed this very verdict
    tried: int = 0  # the proposals that the parents were picked from


def recover(store: Store, run: Run) -> Archive:
    attempts: list[Attempt] = []
    ranked: list[tuple[float, str]] = []
    failed, tried = set(), 0
    plan = run.plan.model_dump(mode="json")
    places = Places(store)

    def source(started: Event[events.RunStarted]) -> object:
        return started.body["source"] and (places.source_root(started), started.body["source"][1])

    *earlier, this = (
        e for e in store.record.events(events.RUN_STARTED) if target_of(e) == run.target
    )
    for event in earlier[-RUNS_READ:]:
        then = store.blobs.get_json(event.body["blobs"]["plan"])
        alike = all(then.get(name, []) == plan[name] for name in SAME)
        chosen = store.record.last(events.CHOSEN, subject=event.subject)
        if not alike or source(event) != source(this) or not chosen or chosen.body["outside"]:
            continue
        attempts += [Attempt(change, result) for change, result in chosen.body["attempts"]]
        if event.body["baseline"] != run.baseline:
            continue
        tried += min(chosen.body["proposals"], chosen.body["tried"])
        ranked += [(gain, version) for version, gain in chosen.body["runners_up"]]
        verdict = store.record.last(events.VERDICT, subject=event.subject)
        if verdict and _is_final(store, verdict) and _same_test(store, event.subject, run.id):
            failed.add(verdict.body["candidate"])
    parents = dict.fromkeys(
        v for _, v in sorted(ranked, reverse=True) if v not in failed and store.versions.has(v)
    )
    return Archive(attempts[-8:], list(parents)[: run.plan.search.archive], failed, tried)


def _is_final(store: Store, verdict: Event[events.Judged]) -> bool:
    """Whether it failed so that judging it again would only spend."""
    said = verdict.body["verdict"]
    untested = said["undecided"] and not store.record.last(events.TESTED, subject=verdict.subject)
    return not (verdict.body["passed"] or said.get("likely") or untested)


def standing_pass(store: Store, run: Run, version: str, *, outside: bool) -> Verdict | None:
    """This very verdict, if it still awaits a person. Testing again would only spend."""
    receipt = receipt_of(store, version)
    if not receipt or not (receipt.verdict.passed or receipt.verdict.likely) or not run.plan.grader:
        return None
    # A likely one is judged again if there is more to spend, or a person sends it to be tested.
    asked_anew = outside != bool(receipt.disclosed)
    if receipt.verdict.likely and (
        asked_anew or Run.load(store, receipt.run).plan.budget != run.plan.budget
    ):
        return None
    untouched = store.record.last(events.CANARY, subject=receipt.run) is None
    return receipt.verdict if untouched and _same_test(store, receipt.run, run.id) else None


def same_pair(store: Store, run: Run, finalist: str) -> list[str]:
    """The runs that set this finalist against this baseline, so that both ran at one time."""
    return [
        event.subject
        for event in store.record.events(events.CHOSEN)
        if event.body["finalist"] == finalist
        and next(store.record.events(events.RUN_STARTED, subject=event.subject)).body["baseline"]
        == run.baseline
    ]


def _same_test(store: Store, one: str, other: str) -> bool:
    def terms(name: str) -> list[object]:
        run = Run.load(store, name)
        cases = {(c.digest, c.lane, c.guard, c.slice, c.group) for c in run.cases}
        return [run.baseline, cases, run.grader_id, run.plan.policy, run.plan.measurement]

    return terms(one) == terms(other)


def before(store: Store, run: Run, as_is: Sequence[str]) -> set[str]:
    """Their keys: those that earlier proposers were shown, and those that the files quote."""
    keys, unlisted = set[str](), set[str]()
    for event in store.record.events(events.PROPOSED):
        if event.subject != run.id:
            keys.update(event.body.get("shown", ()))
            unlisted.update([event.subject] * ("shown" not in event.body))
    # Of these runs the record does not say which cases were shown.
    for started in (
        e for name in unlisted for e in store.record.events(events.RUN_STARTED, subject=name)
    ):
        cases = stored_cases.get(store, started.body["blobs"]["cases"])
        keys.update(case.key for case in cases if case.lane == DEVELOPMENT)
    keys = exposure.as_typed_since(keys, exposure.retypings(store))

    tree = store.versions.get(run.baseline).files
    texts = [file.data for path, file in tree.items() if not files.within(path, as_is)]
    usable = [case for case in run.cases if case.lane == DEVELOPMENT or case.key in run.spare]
    for held in quoted.find_quoted(
        usable, [*texts, run.plan.objective.encode(errors="replace")]
    ).values():
        keys |= held.keys(len(usable) / 2)
    return keys
