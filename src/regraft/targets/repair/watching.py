"""Compares an adopted repair's runs with earlier ones, and goes back on a regression."""

from collections.abc import Iterator

from regraft.errors import InputError, RegraftError
from regraft.gates.matched import TaskRun, compare
from regraft.store import lineage
from regraft.store.lineage import MAIN
from regraft.store.releases import Releases
from regraft.targets.repair import clone
from regraft.targets.repair.context import Context, Repair, repairs
from regraft.targets.repair.uses import Use, recorded
from regraft.wording import counted

# A watch pairs with the uses among so many events before the adoption. The record only grows.
LOOK_BACK = 50_000


def watch(context: Context) -> None:
    """The newest first, so that an older repair is not blamed for a newer one's harm."""
    follow_rollbacks(context)
    look_back = max(LOOK_BACK, 10 * context.form.watch_runs)
    for repair in reversed([one for one in repairs(context.store) if one.stage == "adopted"]):
        # Counted from the adoption, so that every pass makes the same pairs and only adds more.
        uses = recorded(context.store, after=max(0, repair.seq - look_back))
        if any(use.version and not context.clone.version(use.version) for use in uses):
            try:
                context.catch_up(repair)
            except RegraftError as error:  # going back must not depend on the network
                context.watcher.warn(f"Versions that only the remote knows are left out: {error}")
        _judge(context, repair, uses)
        follow_rollbacks(context)  # a person may have rolled back meanwhile


def roll_back(context: Context, reason: str, version: str | None = None) -> None:
    """Gives new runs the commit that was adopted before, unless a rollback is still to finish."""
    releases = Releases(context.store)
    if releases.finish_rollback(MAIN, lambda _: follow_rollbacks(context), version):
        return
    with context.store.transaction():
        if not lineage.in_force(context.store.record, [MAIN]):
            raise InputError(
                "no commit was adopted before this one; `regraft repair adopt` takes any"
            )
        releases.check_active(MAIN, version)
        _retire(context, reason)


def _retire(context: Context, reason: str) -> None:
    Releases(context.store).roll_back(MAIN, reason, follow_up=lambda _: follow_rollbacks(context))


def follow_rollbacks(context: Context) -> bool:
    """Leaves a revert branch for each repair whose version was retired. Gives whether one was.

    `regraft rollback --store` may have retired it, or a pass that was killed before it got here.
    """
    record = context.store.record
    standing = {one.run for one in lineage.lineage(record)}
    adopted = [one for one in repairs(context.store) if one.version and one.stage != "rolled_back"]
    for repair in (gone := [one for one in adopted if one.id not in standing]):
        changes = lineage.changes(record, MAIN)
        reason = [change.reason for change in changes if change.retired == repair.version][-1]
        branch = f"{repair.branch}-revert"
        message = f"Revert {repair.id}\n\nThis reverts {repair.merged}: {reason}."
        clone.leave_revert(context.service.root, branch, repair.merged, repair.base, message)
        context.note(repair, stage="rolled_back", reason=reason, revert=branch)
    return bool(gone)


def _judge(context: Context, repair: Repair, uses: list[Use]) -> None:
    store, wanted = context.store, context.form.watch_runs
    found = compare(_results(context, repair, uses), repair.signature, wanted)
    told = (
        f"{found.failed_after} of {counted(found.pairs, 'matched run')} failed,"
        f" against {found.failed_before} before"
    )
    with store.transaction():
        line = lineage.lineage(store.record)
        since = [one.run for one in lineage.graft(line)]
        if repair.id not in since:
            context.close(repair, f"its watch ended when another commit was adopted; {told}")
        elif found.regressed:
            for run in since[: since.index(repair.id)]:
                _retire(context, f"{run} was built on {repair.id}")
            _retire(context, f"{told}; {found.broken} of them are new")
        elif found.pairs == wanted:
            context.note(repair, stage="survived", reason=told)
        else:
            advice = ". To go back now: `regraft rollback --target repair`" if found.broken else ""
            left_out = _left_out(context, repair, uses)
            context.wait(repair, f"{told}; its watch takes up to {wanted}{left_out}{advice}")


def _left_out(context: Context, repair: Repair, uses: list[Use]) -> str:
    """Without this, a watch that can match nothing would look like one that has only begun."""
    later = (use for use in uses if use.seq > repair.seq)
    lost = [u.version for u in later if not (u.version and context.clone.version(u.version))]
    if not lost:
        return ""
    why = f"version {lost[-1]}, which is no commit or tag" if lost[-1] else "no version"
    return f". Later runs left out: {len(lost):,}; the last has {why}"


def _results(context: Context, repair: Repair, uses: list[Use]) -> Iterator[TaskRun]:
    """Only runs whose version is known, and not rolled back. A run's task counts once."""
    rolled_back = context.rolled_back()
    seen: set[tuple[str, str]] = set()
    for use in uses:
        commit = use.version and context.clone.version(use.version)
        if commit and commit not in rolled_back and (use.run, use.task) not in seen:
            seen.add((use.run, use.task))
            yield TaskRun(use.task, context.clone.holds(commit, repair.merged), use.failure)
