"""Releases a merged repair, and adopts its commit as the one that new runs get.

The adopted commit is the store's active version, so `regraft status`, `log` and `rollback` work on
it.
"""

import tempfile
from pathlib import Path

from regraft import git
from regraft.errors import Fault, InputError
from regraft.files import File
from regraft.store import lineage
from regraft.store.releases import Releases
from regraft.store.store import Store
from regraft.targets.repair import clone
from regraft.targets.repair.clone import call, error_text
from regraft.targets.repair.context import UNDER_WAY, Repair, RepairContext, repairs

COMMIT_FILE = "commit"  # a version's only file
SETTLE_ADVICE = (
    "If it finished, run `regraft repair settle {0} released`; if not,"
    " `regraft repair settle {0} retry`"
)


def active(store: Store) -> str | None:
    """Returns the commit that new runs get, or None if none has been adopted."""
    version = lineage.active(store.record)
    return version and store.versions.get(version).files[COMMIT_FILE].data.decode().strip()


def adopt_commit(context: RepairContext, commit: str, *, only_first: bool = False) -> None:
    """Adopts one of the owner's commits, untested. With `only_first`, only if none is active."""
    version = _store_version(context, commit)
    with context.store.transaction():
        now = lineage.active(context.store.record)
        if now != version and not (now and only_first):
            Releases(context.store).adopt(lineage.MAIN, version, run="", rooted=True)


def adopt_first(context: RepairContext) -> None:
    """Adopts the base branch as it was before any merged repair that still awaits consent."""
    tip, root = context.clone.tip(), context.service.root
    for one in repairs(context.store):
        if one.stage in UNDER_WAY and one.head:
            merge = clone.find_merge(root, tip, one.base, one.head)
            tip = (merge and context.clone.commit(f"{merge}^")) or tip
    adopt_commit(context, tip, only_first=True)


def release(context: RepairContext, repair: Repair) -> Repair:
    """Moves a repair from `merged` to `released`, or adopts it if there is no release command."""
    command, others = context.form.release, repairs(context.store)
    if command is None:
        return adopt(context, repair)
    released_commits = (
        one.merged for one in others if one.stage in ("releasing", "released") or one.version
    )
    if context.consent.release:
        context.fetch_tags_and_base(repair)
    if reason := _why_outdated(context, repair, *released_commits):
        return context.close(repair, reason)
    if not context.consent.release:
        return context.wait(repair, "add --allow-release to run the release command")
    if unsettled := next((one for one in others if one.stage == "releasing"), None):
        return context.wait(repair, f"the release of {unsettled.id} has to be settled first")
    with tempfile.TemporaryDirectory(prefix="regraft-release-") as folder:
        context.clone.check_out(repair.merged, Path(folder), history=True)
        context.watcher.stage(f"Releasing {repair.id}")
        advice = SETTLE_ADVICE.format(repair.id)
        repair = context.update(
            repair, stage="releasing", reason=f"its release has begun. {advice}"
        )
        variables = {"REGRAFT_COMMIT": repair.merged, "REGRAFT_REPAIR": repair.id}
        try:
            done = call(
                command, Path(folder), seconds=context.form.release_timeout_seconds, env=variables
            )
        except InputError:  # the command never started
            context.update(repair, stage="merged")
            raise
        except Fault as fault:
            raise Fault(f"{fault}. {advice}") from None
        if done.returncode:
            raise Fault(f"its release command failed: {error_text(done)}. {advice}")
        return context.update(repair, stage="released")


def adopt(context: RepairContext, repair: Repair) -> Repair:
    """Moves a repair from `released` to `adopted`."""
    if reason := _why_outdated(context, repair):
        return context.close(repair, reason)
    if not context.consent.adopt:
        return context.wait(repair, "add --allow-adopt to give it to new runs")
    if (now := active(context.store)) and not context.clone.contains(repair.merged, now):
        return context.wait(
            repair,
            f"it lacks {now[:12]}, which new runs have; `regraft repair adopt` a commit that has"
            f" both, or {repair.base[:12]} to go without",
        )
    adopt_commit(context, repair.base, only_first=True)
    store, version = context.store, _store_version(context, repair.merged)
    with store.transaction():
        Releases(store).activate(lineage.MAIN, version, run=repair.id, evidence="measured")
        return context.update(repair, stage="adopted", version=version)


def _why_outdated(context: RepairContext, repair: Repair, *released: str) -> str | None:
    """Returns why releasing or adopting this repair now would be a step back, or None."""
    for commit in filter(None, (active(context.store), *released)):
        if context.clone.contains(commit, repair.merged):
            return f"it has gone out with {commit[:12]}"
    tip, root = context.clone.tip(), context.service.root
    is_merged = context.clone.contains(tip, repair.merged)
    if is_merged and not clone.has_change(root, tip, repair.base, repair.head):
        return f"{context.form.base} has undone or rewritten its change since"
    return context.rolled_back_in(repair.merged)


def _store_version(context: RepairContext, commit: str) -> str:
    """Stores a commit's id as a version, and returns the version's id."""
    # The ref keeps git from discarding the commit if its branch is deleted.
    git.run_checked(context.service.root, "update-ref", f"refs/regraft/adopted/{commit}", commit)
    files = {COMMIT_FILE: File(f"{commit}\n".encode())}
    return context.store.versions.put(files, {}, lineage.active(context.store.record)).id
