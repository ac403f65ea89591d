"""Compares an adopted repair's runs with earlier ones, and rolls it back on a regression."""

from collections.abc import Iterator

from regraft.errors import InputError, RegraftError
from regraft.gates.matched import TaskRun, compare
from regraft.store import lineage
from regraft.store.lineage import MAIN
from regraft.store.releases import Releases
from regraft.targets.repair import clone
from regraft.targets.repair.context import Repair, RepairContext, repairs
from regraft.targets.repair.uses import RecordedUse, recorded
from regraft.wording import counted

# How many events before the adoption are searched for uses to pair with. The record only grows.
LOOK_BACK = 50_000


def watch(context: RepairContext) -> None:
    """Judges each adopted repair, newest first, so that none is blamed for a newer one's harm."""
    follow_rollbacks(context)
    look_back = max(LOOK_BACK, 10 * context.form.watch_runs)
    for repair in reversed([one for one in repairs(context.store) if one.stage == "adopted"]):
        # Counted from the adoption, so that every pass makes the same pairs and only adds more.
        uses = recorded(context.store, after=max(0, repair.seq - look_back))
        if any(use.version and not context.clone.commit_of_version(use.version) for use in uses):
            try:
                context.fetch_tags_and_base(repair)
            except RegraftError as error:  # a rollback must not depend on the network
                context.watcher.warn(f"Versions that only the remote knows are left out: {error}")
        _judge(context, repair, uses)
        follow_rollbacks(context)  # a person may have rolled back meanwhile


def roll_back(context: RepairContext, reason: str, version: str | None = None) -> None:
    """Makes the previous commit active again, or finishes a rollback that was interrupted."""
    releases = Releases(context.store)
    if releases.finish_rollback(MAIN, lambda _: follow_rollbacks(context), version):
        return
    with context.store.transaction():
        if not lineage.in_force(context.store.record, [MAIN]):
            raise InputError(
                "no commit was adopted before this one; `regraft repair adopt` takes any"
            )
        releases.check_active(MAIN, version)
        _roll_back_active(context, reason)


def _roll_back_active(context: RepairContext, reason: str) -> None:
    Releases(context.store).roll_back(MAIN, reason, follow_up=lambda _: follow_rollbacks(context))


def follow_rollbacks(context: RepairContext) -> bool:
    """Leaves a revert branch for each rolled-back repair. Returns whether there was any.

    The rollback may come from `regraft rollback --store`, or from a pass that was killed before it
    got here.
    """
    record = context.store.record
    in_force = {one.run for one in lineage.lineage(record)}
    adopted = [one for one in repairs(context.store) if one.version and one.stage != "rolled_back"]
    for repair in (gone := [one for one in adopted if one.id not in in_force]):
        changes = lineage.changes(record, MAIN)
        reason = [change.reason for change in changes if change.retired == repair.version][-1]
        branch = f"{repair.branch}-revert"
        message = f"Revert {repair.id}\n\nThis reverts {repair.merged}: {reason}."
        clone.create_revert_branch(
            context.service.root, branch, repair.merged, repair.base, message
        )
        context.update(repair, stage="rolled_back", reason=reason, revert=branch)
    return bool(gone)


def _judge(context: RepairContext, repair: Repair, uses: list[RecordedUse]) -> None:
    """Rolls the repair back, marks it as survived, or keeps watching it."""
    store, wanted = context.store, context.form.watch_runs
    found = compare(_task_runs(context, repair, uses), repair.signature, wanted)
    summary = (
        f"{found.failed_after} of {counted(found.pairs, 'matched run')} failed,"
        f" against {found.failed_before} before"
    )
    with store.transaction():
        line = lineage.lineage(store.record)
        since = [one.run for one in lineage.since_source(line)]
        if repair.id not in since:
            context.close(repair, f"its watch ended when another commit was adopted; {summary}")
        elif found.regressed:
            for run in since[: since.index(repair.id)]:
                _roll_back_active(context, f"{run} was built on {repair.id}")
            _roll_back_active(context, f"{summary}; {found.broken} of them are new")
        elif found.pairs == wanted:
            context.update(repair, stage="survived", reason=summary)
        else:
            advice = ". To go back now: `regraft rollback --target repair`" if found.broken else ""
            left_out = _describe_unmatched(context, repair, uses)
            context.wait(repair, f"{summary}; its watch takes up to {wanted}{left_out}{advice}")


def _describe_unmatched(context: RepairContext, repair: Repair, uses: list[RecordedUse]) -> str:
    """Describes the later runs that have no known version, or returns "".

    Without this, a watch that can match nothing would look like one that has only begun.
    """
    later = (use for use in uses if use.seq > repair.seq)
    lost = [
        u.version for u in later if not (u.version and context.clone.commit_of_version(u.version))
    ]
    if not lost:
        return ""
    why = f"version {lost[-1]}, which is no commit or tag" if lost[-1] else "no version"
    return f". Later runs left out: {len(lost):,}; the last has {why}"


def _task_runs(
    context: RepairContext, repair: Repair, uses: list[RecordedUse]
) -> Iterator[TaskRun]:
    """Yields each run's task once, if its version is known and was not rolled back."""
    rolled_back = context.rolled_back_commits()
    seen: set[tuple[str, str]] = set()
    for use in uses:
        commit = use.version and context.clone.commit_of_version(use.version)
        if commit and commit not in rolled_back and (use.run, use.task) not in seen:
            seen.add((use.run, use.task))
            yield TaskRun(use.task, context.clone.contains(commit, repair.merged), use.failure)
