"""`audit`: measures two versions that differ in one declared way. No decision rests on it."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from regraft.cases.case import HELD_OUT, LANES, Case
from regraft.cases.reader import read_cases
from regraft.cases.split import in_lane
from regraft.engine.plan import needs_answers
from regraft.engine.project import Project
from regraft.engine.run import Run, check_models
from regraft.engine.target import Target
from regraft.engine.trials import graders
from regraft.engine.trials.pairing import Pairing
from regraft.engine.trials.runner import open_runner
from regraft.engine.validation import validated
from regraft.engine.verdict import RecordedVerdict, last_verdict
from regraft.errors import InputError
from regraft.gates import measurement, statistics
from regraft.gates.comparison import Estimate, Gate, LaneScore
from regraft.gates.measurement import Axis
from regraft.models.profile import ModelProfile
from regraft.progress import Progress
from regraft.settings import Settings
from regraft.store import events, exposure, lineage
from regraft.store.store import Store
from regraft.store.versions import Version, short
from regraft.trial import Trial

# A total over fewer cases would reveal their individual results.
FEWEST_FOR_A_TOTAL = 3


@dataclass(frozen=True)
class AuditOptions:
    """What to audit, as the command's options give it."""

    version: str | None = None
    against: str | None = None
    axis: Axis = "artifact"
    cases: Path | None = None
    model: Mapping[str, Any] = field(default_factory=dict)  # the keys of its table
    repeats: int = 1


class Audit(Settings):
    """The result of an audit."""

    baseline: str
    candidate: str
    axis: Axis
    lanes: tuple[LaneScore, ...]
    estimate: Estimate
    measurement: Gate
    familiar: int  # cases that a run of this store has used


def audit(store: Store, project: Project, question: AuditOptions, progress: Progress) -> Audit:
    """Runs an audit, with the grader of the version's own run and a fresh copy of its budget."""
    if project.plan.is_one_problem:
        raise InputError(
            "one problem has no other cases to audit on; measure a version with"
            " `regraft eval --version ID --repeats 10`"
        )
    if not 1 <= question.repeats <= 100:
        raise InputError("--repeats must be from 1 to 100")
    if question.cases is None and not question.model and question.against is None:
        raise InputError("an audit needs something new; give --cases, --model or --against")
    run, before, after, differing = _sides(store, project.target, question)
    cases = _cases(project, run, question, progress)
    secret = (*run.secret, *([question.cases.resolve()] if question.cases else []))
    plan = run.plan.trying(Target.load(after.harness))
    check_models(plan)
    known = exposure.lanes(store)
    for lane in LANES:
        if len(few := in_lane(cases, lane)) < FEWEST_FOR_A_TOTAL:
            exposure.retire(
                store, [case.key for case in few if case.key in known], "an audit showed it"
            )
    started = store.record.append(events.AUDIT_STARTED, after.id)
    run = replace(run, plan=plan, secret=secret)
    with open_runner(store, run, progress, account=f"audit-{started.seq}") as runner:
        pairing = Pairing(runner, before, after, "audit")
        progress.stage("Auditing", 2 * question.repeats * len(cases))
        pairs = pairing.measure(cases, question.repeats)
        pairs = [pair for pair in pairs if pair.case.lane == HELD_OUT] or pairs
        result = Audit(
            baseline=before.id,
            candidate=after.id,
            axis=question.axis,
            lanes=statistics.lane_scores(pairing.comparison(cases, question.repeats)),
            estimate=statistics.estimate(pairs),
            measurement=measurement.assess(plan.measurement, question.axis, differing, pairs),
            familiar=sum(case.key in known for case in cases),
        )
        store.record.append(events.AUDITED, after.id, **result.model_dump(mode="json"))
    return result


def last_trials(store: Store, version: str) -> list[Trial]:
    """Returns a version's trials in the store's newest audit."""
    started = store.record.last(events.AUDIT_STARTED)
    assert started
    grader = Run.load(store, _recorded_verdict(store, started.subject).run).grader_id
    by_case = store.trials.finished(f"audit-{started.seq}", "audit", version, grader)
    return [trial for trials in by_case.values() for trial in trials]


def _sides(
    store: Store, target: str, question: AuditOptions
) -> tuple[Run, Version, Version, list[str]]:
    """Returns the version's run, the two versions to compare, and the axes on which they differ."""
    version = question.version or lineage.active(store.record, target) or ""
    recorded = _recorded_verdict(store, version)
    run = Run.load(store, recorded.run)
    after = store.versions.get(recorded.candidate)
    against = store.versions.find(question.against) if question.against else recorded.baseline
    before = after if question.axis == "model" else store.versions.get(against)
    if question.axis == "model" and not question.model:
        raise InputError("--axis model compares with another model; name it with --model")
    if question.model:
        after = _on_model(store, after, question)
        before = before if question.axis == "model" else _on_model(store, before, question)
    if question.axis != "proposer":
        differing = measurement.axes(before.files != after.files, before.harness, after.harness)
        return run, before, after, differing
    if question.against is None:
        raise InputError("--axis proposer compares two runs' finalists; name one with --against")
    other = Run.load(store, _recorded_verdict(store, against).run)
    return (
        run,
        before,
        after,
        measurement.axes(False, _search_conditions(other), _search_conditions(run)),
    )


def _recorded_verdict(store: Store, version: str) -> RecordedVerdict:
    version = store.versions.find(version)
    if recorded := last_verdict(store, version):
        return recorded
    raise InputError(f"{short(version)} has not been judged; name a candidate with --version")


def _search_conditions(run: Run) -> dict[str, object]:
    """Returns the run's proposer, with all that must be equal to compare it fairly with another."""
    search = run.plan.search
    return {
        "proposer": (search.proposers, search.command, search.options, run.plan.model),
        "baseline": run.baseline,
        "cases": sorted((case.digest, case.lane) for case in run.cases),
        "max_candidates": search.max_candidates,
        "budget": run.plan.budget,
        "grader": run.plan.grader,
    }


def _on_model(store: Store, version: Version, question: AuditOptions) -> Version:
    """Returns a version with the same files that calls the model which the question names."""
    target = Target.load(version.harness)
    if target.called_model is None:
        raise InputError("this target calls no model that regraft can change; leave out --model")
    kept = target.called_model.model_dump(
        include={"max_output_tokens", "temperature", "timeout_seconds"}, exclude_defaults=True
    )
    moved = target.with_model(validated(ModelProfile, {**kept, **question.model}, "--model"))
    return store.versions.put(version.files, moved.model_dump(mode="json"), version.id)


def _cases(project: Project, run: Run, question: AuditOptions, progress: Progress) -> list[Case]:
    if question.cases is None:
        return list(run.cases)
    file = read_cases(
        question.cases,
        project.case_format,
        need_expected=needs_answers(run.plan.grader),
        around=project.surroundings,
        for_model=bool(run.plan.target.prompt_files),
    )
    graders.check_answers(run.plan.grader, file.cases)
    for notice in file.notices:
        progress.note(notice)
    return [case.moved_to(case.lane or HELD_OUT) for case in file.cases]
