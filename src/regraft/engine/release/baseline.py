"""Decides which version a run must beat."""

from regraft import quoting
from regraft.engine.project import Project
from regraft.engine.run import Run
from regraft.engine.target import Target
from regraft.errors import InputError
from regraft.files import Tree
from regraft.store import events, lineage
from regraft.store.releases import Releases
from regraft.store.store import Store
from regraft.store.versions import Version, short


def pin(store: Store, target: Target, name: str = lineage.MAIN) -> Target:
    """Returns the target with its sandbox fixed to the one that the active version used."""
    active = lineage.active(store.record, name)
    return target.pinned(store.blobs.get_json(active)["harness"] if active else {})


def baseline_for(
    store: Store, project: Project, target: Target, candidate: Tree | None
) -> tuple[Version, bool]:
    """Returns the baseline, and whether its files come from the source rather than the store.

    The active version stays the baseline while the source is one of its ancestors, or a version
    that was rolled back. Any other source is a new target or a person's own change, and an old
    winner must not replace it. Files passed in Python are always taken as given.
    """
    active = lineage.active(store.record, project.target)
    # A source that was edited in place and offered as the candidate must not become the baseline.
    known = (
        active is not None
        and project.source is not None
        and not project.installs_at_once
        and (candidate == project.files or grew_from(store, project))
    )
    current = store.versions.get(active) if active else None
    files = current.files if current and known else project.files
    # Compared by meaning, so that a setting added by a later regraft does not make a new version.
    if current and current.files == files and Target.load(current.harness) == target:
        return current, False
    stored = target.model_dump(mode="json")
    return store.versions.put(files, stored, active, project.target), not known


def adopt(store: Store, run: Run, *, rooted: bool) -> str | None:
    """Makes the run's baseline active. Returns a notice if that displaces another version."""
    version, active = run.baseline, lineage.active(store.record, run.target)
    if active == version:
        return None
    if run.target.startswith(lineage.TOOL):  # it has no source but the store
        raise InputError(f"{run.target} was changed as its run began; give the command again")
    Releases(store).adopt(run.target, version, run=run.id, rooted=rooted)
    # A lesson goes into its file as it stands, so no earlier winner is set aside.
    if (
        not active
        or not lineage.is_project(run.target)
        or run.target.startswith(f"{lineage.LESSONS}.")
    ):
        return None
    is_edited = store.versions.get(version).files != store.versions.get(active).files
    back = quoting.join(["regraft", "rollback", short(version), "--store", str(store.path)])
    return (
        f"{'The source' if is_edited else 'How the target is run'} has changed, so"
        f" {short(version)} is the baseline now. `{back}` goes back to {short(active)}."
    )


def grew_from(store: Store, project: Project) -> bool:
    """Returns whether the source equals a version in the active one's history.

    That is the active version, an ancestor, or a version that was promoted from one of them.
    """
    line = lineage.lineage(store.record, project.target)
    related = {change.version for change in lineage.since_source(line)}
    for event in store.record.events(events.VERDICT):
        promoted = store.record.last(events.CANARY, subject=event.subject)
        if event.body["baseline"] in related and promoted and promoted.body["passed"]:
            related.add(event.body["candidate"])
    return any(store.versions.get(version).files == project.files for version in related)
