"""Reads what a search can reuse from earlier runs in the store.

That is their edits, their results on development cases, and which cases their proposers saw. Of an
earlier verdict, a search learns only whether it passed or was likely, so that nothing about the
held-out cases reaches a proposer.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field

from regraft import files
from regraft.cases import quoted
from regraft.cases.case import DEVELOPMENT
from regraft.engine import stored_cases
from regraft.engine.configs import Places
from regraft.engine.proposers.feedback import TriedEdit
from regraft.engine.run import Run
from regraft.engine.verdict import last_verdict
from regraft.gates.comparison import Verdict
from regraft.store import events, exposure
from regraft.store.events import Event
from regraft.store.lineage import target_of
from regraft.store.store import Store

RUNS_READ = 10
# The fields of a plan that must match for an earlier run to be reused.
SAME = ("objective", "editable", "protected", "harness", "grader")


@dataclass(frozen=True)
class Archive:
    """What compatible earlier runs proposed."""

    attempts: list[TriedEdit] = field(default_factory=list)  # to show to proposers
    parents: list[str] = field(default_factory=list)  # versions to try again, and build on
    failed: set[str] = field(default_factory=set)  # versions that failed the same test
    tried: int = 0  # the proposals that the parents were picked from


def recover(store: Store, run: Run) -> Archive:
    """Returns the archive of the last runs with the same target, source and settings."""
    attempts: list[TriedEdit] = []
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
        attempts += [TriedEdit(change, result) for change, result in chosen.body["attempts"]]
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
    """Returns whether the verdict failed in a way that judging again could not change."""
    stored = verdict.body["verdict"]
    untested = stored["undecided"] and not store.record.last(events.TESTED, subject=verdict.subject)
    return not (verdict.body["passed"] or stored.get("likely") or untested)


def pending_verdict(store: Store, run: Run, version: str, *, outside: bool) -> Verdict | None:
    """Returns the version's earlier verdict, if it was the same test and awaits approval."""
    recorded = last_verdict(store, version)
    if (
        not recorded
        or not (recorded.verdict.passed or recorded.verdict.likely)
        or not run.plan.grader
    ):
        return None
    # A likely version is judged again if the budget has changed, or a person sends it to be tested.
    asked_anew = outside != bool(recorded.disclosed)
    if recorded.verdict.likely and (
        asked_anew or Run.load(store, recorded.run).plan.budget != run.plan.budget
    ):
        return None
    untouched = store.record.last(events.CANARY, subject=recorded.run) is None
    return recorded.verdict if untouched and _same_test(store, recorded.run, run.id) else None


def same_pair(store: Store, run: Run, finalist: str) -> list[str]:
    """Returns the runs with this baseline and finalist, which ran both at the same time."""
    return [
        event.subject
        for event in store.record.events(events.CHOSEN)
        if event.body["finalist"] == finalist
        and next(store.record.events(events.RUN_STARTED, subject=event.subject)).body["baseline"]
        == run.baseline
    ]


def _same_test(store: Store, one: str, other: str) -> bool:
    """Returns whether two runs have the same baseline, cases, grader and policy."""

    def conditions(name: str) -> list[object]:
        run = Run.load(store, name)
        cases = {(c.digest, c.lane, c.guard, c.slice, c.group) for c in run.cases}
        return [run.baseline, cases, run.grader_id, run.plan.policy, run.plan.measurement]

    return conditions(one) == conditions(other)


def seen_cases(store: Store, run: Run, as_is: Sequence[str]) -> set[str]:
    """Returns the keys of the cases that earlier proposers were shown, or that the files quote."""
    keys, unlisted = set[str](), set[str]()
    for event in store.record.events(events.PROPOSED):
        if event.subject != run.id:
            keys.update(event.body.get("shown", ()))
            if "shown" not in event.body:
                unlisted.add(event.subject)
    # Older releases did not record which cases were shown, so all development cases count as seen.
    for started in (
        e for name in unlisted for e in store.record.events(events.RUN_STARTED, subject=name)
    ):
        cases = stored_cases.get(store, started.body["blobs"]["cases"])
        keys.update(case.key for case in cases if case.lane == DEVELOPMENT)
    keys = exposure.with_aliases(keys, exposure.aliases(store))

    tree = store.versions.get(run.baseline).files
    texts = [file.data for path, file in tree.items() if not files.within(path, as_is)]
    usable = [case for case in run.cases if case.lane == DEVELOPMENT or case.key in run.spare]
    for quotes in quoted.find_quoted(
        usable, [*texts, run.plan.objective.encode(errors="replace")]
    ).values():
        keys |= quotes.keys(len(usable) / 2)
    return keys
