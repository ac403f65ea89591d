"""Starts a run, or finds the unfinished one that the same command began."""

from regraft import canonical
from regraft.config import targets
from regraft.config.project import Project
from regraft.errors import InputError
from regraft.files import Tree
from regraft.progress import Progress
from regraft.release import baseline
from regraft.search import lanes, outside
from regraft.store import exposure, lineage, moves
from regraft.store.store import Store
from regraft.trials.policies import policy_for
from regraft.trials.run import Run


def start(
    store: Store, project: Project, candidate: Tree | None, caller: str, progress: Progress
) -> Run:
    """`caller` tells apart the Python functions that a run may be given."""
    if project.config and targets.of_config(store, project.config) != project.target:
        raise InputError(f"another config has just begun in {store.path}; give the command again")
    key = _key(project, candidate, caller)
    if run := _unfinished(store, key, project.target):
        progress.warn(f"Going on with {run.id}, under what is left of its budget.")
        return run
    last = lineage.last_run(store.record, project.target)
    if last and not store.record.last("run_finished", subject=last.subject):
        progress.warn(f"{last.subject} stays unfinished, since what it was given has changed.")
    with store.transaction():
        run, rooted = draft(store, project, candidate, progress)
        origin = {
            "site": moves.present_site(store, project.config).stored(),
            "config_digest": project.config and targets.digest(project.config),
        }
        store.record.append("run_started", run.id, key=key, **origin, **run.stored(store))
        exposure.remember(store, {case.key: str(case.lane) for case in run.cases}, run.id)
        notice = baseline.adopt(store, run, rooted=rooted)
    if notice:
        progress.warn(notice)
    return run


def draft(
    store: Store, project: Project, candidate: Tree | None, progress: Progress
) -> tuple[Run, bool]:
    """The run that would start now, and whether its baseline is new from the source."""
    target = baseline.pin(store, project.plan.target, project.target)
    plan = project.plan.model_copy(update={"target": target})
    version, rooted = baseline.baseline_for(store, project, target, candidate)
    if candidate is not None:
        outside.retire_copied(store, project, version.files, candidate)
    cases = lanes.assign(store, project, progress)
    # Whoever makes a candidate outside could have read any case that is not held out.
    outside_maker = candidate is not None or project.proposes_on_host
    spare = frozenset[str]() if outside_maker else lanes.spare(store, project, cases)
    policy_for(store, plan, cases).check_cases(spare, needs_held_out=outside_maker)
    last = store.record.last("run_started")
    number = int(last.subject.removeprefix("run-")) + 1 if last else 1
    secret = tuple(path.resolve() for _, path in project.private)
    places = (secret, project.source, project.target, spare)
    return Run(f"run-{number}", plan, cases, version.id, project.grader_files, *places), rooted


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
    last = lineage.last_run(store.record, target)
    if (
        not last
        or last.body["key"] != key
        or store.record.last("run_finished", subject=last.subject)
    ):
        return None
    active = lineage.lineage(store.record, target)[-1]
    if active.version != last.body["baseline"] and active.run != last.subject:
        return None
    return Run.as_begun(store, last.subject)
