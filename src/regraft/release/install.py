"""Puts exactly the approved bytes where an agent reads them, and takes them back on rollback."""

from pathlib import Path

from regraft.errors import InputError
from regraft.files import File, Tree, relative
from regraft.home import expanded
from regraft.progress import Progress
from regraft.release import journal, loader
from regraft.release.journal import Change
from regraft.store import lineage
from regraft.store.store import Store
from regraft.store.versions import short
from regraft.trials.run import Run


def install(
    store: Store,
    version: str,
    destination: Path,
    progress: Progress | None = None,
    *,
    only: str | None = None,
    force: bool = False,
) -> list[str]:
    """Gives the paths that changed."""
    with journal.exclusive(store):
        line = lineage.lineage(store.record)
        if not line or line[-1].version != version:
            raise InputError(
                f"{short(version)} is not the active version, so it is not approved;"
                f" if it passed its gates, `regraft promote {short(version)}` comes first,"
                f" and `regraft diff {short(version)}` exports any version"
            )
        trees = [store.versions.get(standing.version).files for standing in lineage.graft(line)]
        places = _places(trees, expanded(destination).resolve(), only)
        last_written = {
            path: change.after
            for event in journal.finished(store)
            for path, change in journal.changes_of(store, event).items()
        }
        run = Run.load(store, line[-1].run)
        if not force:
            loader.check_folder(run, store.versions.get(version), places, destination)
        source = run.source
        changes = {}
        for name, path in places.items():
            found, wanted = journal.read(path), trees[0].get(name)
            known: list[File | None] = [None, last_written.get(path), *(t.get(name) for t in trees)]
            watched = path in last_written or (source and path == source.root / name)
            if found not in known and wanted is None:
                continue
            if found not in known and watched and not force:
                raise InputError(
                    f"{path} has been edited since regraft last saw it; move the edit away, or give"
                    " --force, which keeps a copy that rollback restores"
                )
            changes[path] = Change(found, wanted)
        changed = [str(path) for path, change in changes.items() if change.before != change.after]

        def confirm() -> None:
            if not force:
                loader.check(
                    store, run, store.versions.get(version), places, progress or Progress()
                )

        if changed:
            journal.apply(store, version, changes, confirm)
        return changed


def withdraw(store: Store) -> tuple[list[str], list[str]]:
    """Undo every install of a version that has been retired: the paths restored, and those kept.

    It works from the record alone, so it also finishes what a killed rollback left.
    """
    restored: list[str] = []
    kept: list[str] = []
    with journal.exclusive(store):
        standing = {standing.version for standing in lineage.lineage(store.record)}
        for event in reversed(journal.standing(store)):
            if event.subject in standing:
                continue
            changes = {}
            for path, change in journal.changes_of(store, event).items():
                if change.before == change.after:
                    continue
                try:
                    untouched = journal.read(path) == change.after
                except InputError:
                    untouched = False
                if untouched:
                    changes[path] = Change(change.after, change.before)
                (restored if untouched else kept).append(str(path))
            journal.apply(store, event.subject, changes, withdraws=event.seq)
            journal.remove_folders(event)
    return restored, kept


def _places(trees: list[Tree], destination: Path, only: str | None) -> dict[str, Path]:
    """Where each file goes. `trees` starts with the version's own; the rest are its ancestors."""
    own = trees[0]
    if only is not None:
        only = relative(only)
        if only not in own:
            raise InputError(f"the version has no file {only}; it has {', '.join(list(own)[:10])}")
        return {only: destination / Path(only).name if destination.is_dir() else destination}
    if len(own) == 1 and not destination.is_dir() and (destination.exists() or destination.suffix):
        return dict.fromkeys(own, destination)
    if destination.exists() and not destination.is_dir():
        raise InputError(
            f"the version has {len(own)} files and {destination} is one file;"
            " name a folder, or choose a file with --file"
        )
    # A file that a promotion deleted goes from the destination too.
    places = {name: destination / name for tree in trees for name in tree}
    for path in places.values():
        if path.parent.resolve() != path.parent:
            raise InputError(f"{path.parent} leads through a link; install to the real folder")
    return places
