"""Starts a run, or finds the unfinished one that the same command began."""

from regraft import canonical
from regraft.cases.case import DEVELOPMENT, HELD_OUT, NEGATIVE_CONTROL, Case
from regraft.cases.split import in_lane, retyped, split
from regraft.config.project import Project
from regraft.files import Tree
from regraft.progress import Progress
from regraft.release import baseline
from regraft.search import outside, preflight
from regraft.search.sealed_checks import SealedChecks
from regraft.store import exposure, lineage
from regraft.store.store import Store
from regraft.trials import prompts
from regraft.trials.run import Run
from regraft.wording import counted


def start(
    store: Store, project: Project, candidate: Tree | None, caller: str, progress: Progress
) -> Run:
    """`caller` tells apart the Python functions that a run may be given."""
    key = _key(project, candidate, caller)
    if run := _unfinished(store, key, project.target):
        progress.warn(f"Going on with {run.id}, under what is left of its budget.")
        return run
    last = store.record.last("run_started")
    if last and not store.record.last("run_finished", subject=last.subject):
        progress.warn(f"{last.subject} stays unfinished, since what it was given has changed.")
    with store.transaction():
        run, rooted = draft(store, project, candidate, progress)
        store.record.append("run_started", run.id, key=key, **run.stored(store))
        exposure.remember(store, {case.key: str(case.lane) for case in run.cases}, run.id)
        notice = baseline.adopt(store, run, rooted=rooted)
    if notice:
        progress.warn(notice)
    return run


def draft(
    store: Store, project: Project, candidate: Tree | None, progress: Progress
) -> tuple[Run, bool]:
    """The run that would start now, and whether its baseline is new from the source."""
    harness = baseline.settle_harness(store, project.plan.harness, project.target)
    plan = project.plan.model_copy(update={"harness": harness})
    version, rooted = baseline.baseline_for(store, project, harness, candidate)
    if candidate is not None:
        outside.retire_copied(store, project, version.files, candidate)
    _warn_of_placeholders(project, progress)
    cases = _with_lanes(store, project, progress)
    _warn_of_shared_checks(cases, progress)
    preflight.check_lanes(store, plan, cases)
    last = store.record.last("run_started")
    number = int(last.subject.removeprefix("run-")) + 1 if last else 1
    secret = tuple(path.resolve() for _, path in project.private)
    places = (secret, project.source, project.target)
    return Run(f"run-{number}", plan, cases, version.id, project.grader_files, *places), rooted


def _with_lanes(store: Store, project: Project, progress: Progress) -> list[Case]:
    plan = project.plan
    bound = plan.contract.cases
    # A judge's word proves nothing, and a contract's cases are named when they fail.
    opened = [
        case.moved_to(DEVELOPMENT)
        if case.id in bound or (plan.only_judges(case) and case.lane != NEGATIVE_CONTROL)
        else case
        for case in project.cases
    ]
    if judged := sum(map(plan.only_judges, opened)):
        progress.warn(
            f"{judged} of {len(opened)} cases have no check, so a judge grades them. They guide"
            " the search and prove nothing, even if you give them a check later."
        )
    earlier = exposure.lanes(store)
    last = store.record.last("run_started")
    if last and any(case.key not in earlier for case in opened):
        again = retyped(opened, Run.load(store, last.subject).cases)
        earlier |= {case.key: DEVELOPMENT for case in again}
    cases = split(opened, plan.seed, plan.held_out_share, earlier)
    both = zip(opened, cases, strict=True)
    if moved := sum((given.lane, used.lane) == (HELD_OUT, DEVELOPMENT) for given, used in both):
        progress.warn(
            f"Seen, and so moved to the development lane: {counted(moved, 'held-out case')}."
        )
    return cases


def _warn_of_placeholders(project: Project, progress: Progress) -> None:
    if unfilled := sorted(prompts.unfilled(project.plan.harness, project.files)):
        progress.warn(
            f"Trials send {', '.join(unfilled[:5])} as it stands. If a case's input belongs there,"
            f" write {prompts.PLACEHOLDER} instead."
        )


def _warn_of_shared_checks(cases: list[Case], progress: Progress) -> None:
    sealed = SealedChecks(cases)
    if blind := sum(map(sealed.in_reach_of, in_lane(cases, DEVELOPMENT))):
        progress.warn(
            f"For {counted(blind, 'development case')}, a proposer is not shown what the check"
            " printed, since held-out cases use the same files. To show it, give each case its own"
            " files in `checks`."
        )


def subject_of(project: Project) -> str:
    """What a project asks for, whatever its budget and however far its source has come."""
    cases = "".join(f"{c.digest}{c.lane}{c.guard}{c.slice!r}{c.group!r}" for c in project.cases)
    plan = project.plan.model_dump(mode="json", exclude={"budget"})
    return canonical.digest([plan, _marks(project.grader_files), cases])


def _key(project: Project, candidate: Tree | None, caller: str) -> str:
    trees = [_marks(project.files), _marks(candidate or {})]
    return canonical.digest([subject_of(project), project.plan.budget.model_dump(), trees, caller])


def _marks(tree: Tree) -> dict[str, list[object]]:
    return {path: [canonical.sha256(file.data), file.executable] for path, file in tree.items()}


def _unfinished(store: Store, key: str, target: str) -> Run | None:
    last = store.record.last("run_started")
    if (
        not last
        or (last.body["key"], lineage.target_of(last)) != (key, target)
        or store.record.last("run_finished", subject=last.subject)
    ):
        return None
    active = lineage.lineage(store.record, target)[-1]
    if active.version != last.body["baseline"] and active.run != last.subject:
        return None
    return Run.load(store, last.subject)
