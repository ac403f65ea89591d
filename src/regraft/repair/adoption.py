"""Releases a merged repair, and says which commit new runs get.

That commit is the store's active version, so `regraft status`, `log` and `rollback` work on it.
"""

import tempfile
from pathlib import Path

from regraft.cases import git
from regraft.errors import Fault, InputError
from regraft.files import File
from regraft.repair import commits
from regraft.repair.host import call, complaint
from regraft.repair.stages import UNDER_WAY, Desk, Repair, repairs
from regraft.store import lineage
from regraft.store.store import Store

COMMIT = "commit"  # a version's only file
UNSURE = (
    "If it finished, say `regraft repair settle {0} released`; if not,"
    " `regraft repair settle {0} retry`"
)


def active(store: Store) -> str | None:
    version = lineage.active(store.record)
    return version and store.versions.get(version).files[COMMIT].data.decode().strip()


def take(desk: Desk, commit: str, *, only_first: bool = False) -> None:
    """Adopts one of the owner's commits as it stands."""
    version = _version(desk, commit)
    with desk.store.transaction():
        now = lineage.active(desk.store.record)
        if now != version and not (now and only_first):
            desk.store.record.append("adopted", lineage.MAIN, active=version, run="", rooted=True)
    desk.store.flush()


def take_first(desk: Desk) -> None:
    """The base, short of any repair that still awaits consent to its release or adoption."""
    tip, root = desk.clone.tip(), desk.service.root
    for one in repairs(desk.store):
        if one.stage in UNDER_WAY and one.head:
            merge = commits.arrival(root, tip, one.base, one.head)
            tip = (merge and desk.clone.commit(f"{merge}^")) or tip
    take(desk, tip, only_first=True)


def release(desk: Desk, repair: Repair) -> Repair:
    command, others = desk.form.release, repairs(desk.store)
    if command is None:
        return adopt(desk, repair)
    out = (one.merged for one in others if one.stage in ("releasing", "released") or one.version)
    if desk.consent.release:
        desk.catch_up(repair)
    if reason := _overtaken(desk, repair, *out):
        return desk.close(repair, reason)
    if not desk.consent.release:
        return desk.wait(repair, "add --allow-release to run the release command")
    if unsure := next((one for one in others if one.stage == "releasing"), None):
        return desk.wait(repair, f"the release of {unsure.id} has to be settled first")
    with tempfile.TemporaryDirectory(prefix="regraft-release-") as folder:
        desk.clone.check_out(repair.merged, Path(folder), history=True)
        desk.watcher.stage(f"Releasing {repair.id}")
        advice = UNSURE.format(repair.id)
        repair = desk.note(repair, stage="releasing", reason=f"its release has begun. {advice}")
        told = {"REGRAFT_COMMIT": repair.merged, "REGRAFT_REPAIR": repair.id}
        try:
            done = call(command, Path(folder), seconds=desk.form.release_timeout_seconds, env=told)
        except InputError:  # it never began
            desk.note(repair, stage="merged")
            raise
        except Fault as fault:
            raise Fault(f"{fault}. {advice}") from None
        if done.returncode:
            raise Fault(f"its release command failed: {complaint(done)}. {advice}")
        return desk.note(repair, stage="released")


def adopt(desk: Desk, repair: Repair) -> Repair:
    if reason := _overtaken(desk, repair):
        return desk.close(repair, reason)
    if not desk.consent.adopt:
        return desk.wait(repair, "add --allow-adopt to give it to new runs")
    if (now := active(desk.store)) and not desk.clone.holds(repair.merged, now):
        return desk.wait(
            repair,
            f"it lacks {now[:12]}, which new runs have; `regraft repair adopt` a commit that has"
            f" both, or {repair.base[:12]} to go without",
        )
    take(desk, repair.base, only_first=True)
    store, version = desk.store, _version(desk, repair.merged)
    with store.transaction():
        fields = {"active": version, "evidence": "measured", "run": repair.id}
        store.record.append("promoted", lineage.MAIN, **fields)
        repair = desk.note(repair, stage="adopted", version=version)
    store.flush()
    return repair


def _overtaken(desk: Desk, repair: Repair, *released: str) -> str | None:
    """Why sending this commit out now would be a step back."""
    for commit in filter(None, (active(desk.store), *released)):
        if desk.clone.holds(commit, repair.merged):
            return f"it has gone out with {commit[:12]}"
    tip, root = desk.clone.tip(), desk.service.root
    is_merged = desk.clone.holds(tip, repair.merged)
    if is_merged and not commits.has_change(root, tip, repair.base, repair.head):
        return f"{desk.form.base} has undone or rewritten its change since"
    return desk.undone_in(repair.merged)


def _version(desk: Desk, commit: str) -> str:
    # The ref keeps the commit, whatever becomes of its branch.
    git.must(desk.service.root, "update-ref", f"refs/regraft/adopted/{commit}", commit)
    files = {COMMIT: File(f"{commit}\n".encode())}
    return desk.store.versions.put(files, {}, lineage.active(desk.store.record)).id
