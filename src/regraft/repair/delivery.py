"""Takes a tested branch to a pull request, and that to a merge.

Each step first asks the remote and GitHub what has happened, so it can be repeated after a kill.
"""

from regraft.repair import commits
from regraft.repair.evidence import title
from regraft.repair.github import GitHub, PullRequest
from regraft.repair.mending import verify_again
from regraft.repair.stages import Desk, Repair, repairs
from regraft.store import ledger


def propose(desk: Desk, repair: Repair) -> Repair:
    clone = desk.clone
    if repair.day and (pull := GitHub(clone).find(repair.branch)):
        return _proposed(desk, repair, pull.url)
    tip = desk.tip()
    if by_hand := commits.arrival(desk.service.root, tip, repair.base, repair.head):
        return _merged(desk, repair, by_hand)
    if not desk.consent.push:
        return desk.wait(
            repair, f"review and merge the branch {repair.branch}, or add --allow-push"
        )
    hub, today, most = GitHub(clone), ledger.today(), desk.form.pull_requests_per_day
    if sum(one.day == today for one in repairs(desk.store) if one.id != repair.id) >= most:
        return desk.wait(repair, f"pull_requests_per_day is {most}, and today (UTC) has had them")
    # Before any push, since the old base may hold commits that the owner has not published.
    repair = _move_to(desk, repair, tip)
    if repair.base != tip:
        return repair
    pull = hub.find(repair.branch)
    there = clone.published(repair.branch)
    if pull or there not in (None, repair.head, *repair.pushed):
        return desk.close(repair, f"{repair.branch} is someone else's on {clone.remote} already")
    repair = desk.note(_push(desk, repair, there), day=today)
    return _proposed(
        desk, repair, hub.create(repair.branch, title(repair.id, repair.signature), repair.evidence)
    )


def _proposed(desk: Desk, repair: Repair, url: str) -> Repair:
    """The reason ends its turn: until checks have started, it would seem to have none."""
    return desk.note(repair, stage="proposed", pull_request=url, reason="its checks have to run")


def merge(desk: Desk, repair: Repair) -> Repair:
    hub = GitHub(desk.clone)
    # In this order, so that a base which holds the merge is never taken for one that has moved.
    tip, pull = desk.clone.fetch(), hub.find(repair.branch)
    if pull is None or pull.state != "OPEN":
        return _ended(desk, repair, pull)
    if objection := _objection(desk, repair, pull, tip):
        return desk.wait(repair, objection)
    if tip != repair.base or pull.head != repair.head:
        return _renew(desk, repair, tip)
    checks = hub.checks(pull.number)
    if failed := [one.name for one in checks if one.bucket in ("fail", "cancel")]:
        return desk.wait(repair, f"checks failed: {', '.join(failed)}; run them again, or close it")
    if pending := [one.name for one in checks if one.bucket not in ("pass", "skipping")]:
        return desk.wait(repair, f"checks are pending: {', '.join(pending)}")
    if pull.standing != "BLOCKED":  # which may last for days, and fill the record
        repair = desk.wait(repair, f"merging {repair.head[:12]}")
    if refusal := hub.merge(pull.number, repair.head, desk.form.merge_method):
        return desk.wait(repair, f"GitHub will not merge it yet: {refusal}")
    pull = hub.find(repair.branch)
    if pull and pull.state == "OPEN":
        return desk.note(repair, queued=repair.head)
    return _ended(desk, repair, pull)


def _objection(desk: Desk, repair: Repair, pull: PullRequest, tip: str) -> str | None:
    if pull.head not in (repair.head, *repair.pushed):
        return "someone else has pushed to its branch; merge or close it yourself"
    if pull.draft or pull.base != desk.form.base:
        return "someone has made it a draft or changed its base; merge or close it yourself"
    if repair.queued == pull.head and pull.standing != "DIRTY":
        return "it was put in the merge queue"
    if not desk.consent.merge:
        return "merge it yourself, or add --allow-merge"
    return desk.undone_in(tip)


def _renew(desk: Desk, repair: Repair, tip: str) -> Repair:
    if not desk.consent.push:
        return desk.wait(repair, f"{desk.form.base} has moved; add --allow-push to follow it")
    repair = _move_to(desk, repair, tip)
    if repair.base != tip:
        return repair
    there = desk.clone.published(repair.branch)
    if there not in (repair.head, *repair.pushed):
        return desk.wait(repair, "someone else has changed its branch; merge or close it yourself")
    return desk.wait(_push(desk, repair, there), "its checks have to run on the moved base")


def _move_to(desk: Desk, repair: Repair, tip: str) -> Repair:
    """Verified whole on that base. If it fails there, it keeps its base and says why."""
    if tip == repair.base:
        return repair
    again = verify_again(desk.store, desk.service, repair.id, tip, desk.watcher)
    if again.outcome == "repaired":
        return desk.tested(repair, again)
    if again.outcome == "conflict" and not repair.day:
        return desk.note(repair, stage="conflict", reason=again.reason)
    return desk.wait(repair, f"it does not pass on {desk.form.base} as it is now: {again.reason}")


def _push(desk: Desk, repair: Repair, there: str | None) -> Repair:
    if repair.head not in repair.pushed:
        repair = desk.note(repair, pushed=[*repair.pushed, repair.head])
    if there != repair.head:
        desk.clone.push(repair.head, repair.branch, there)
    return repair


def _ended(desk: Desk, repair: Repair, pull: PullRequest | None) -> Repair:
    if pull is None or pull.state == "CLOSED":
        return desk.close(repair, "its pull request was closed")
    clone, merged = desk.clone, pull.merged
    tip = clone.fetch()
    if pull.base != desk.form.base:
        return desk.close(repair, f"it was merged into {pull.base}")
    if not merged or not clone.holds(tip, merged):
        return desk.wait(repair, f"it is merged, but {desk.form.base} does not show that yet")
    return _merged(desk, repair, merged)


def _merged(desk: Desk, repair: Repair, merged: str) -> Repair:
    """Neither GitHub nor the owner can be held to a base, so a merge is checked afterwards."""
    clone = desk.clone
    if not clone.same_files(merged, repair.head) and (parent := clone.commit(f"{merged}^")):
        repair = _move_to(desk, repair, parent)
    if not clone.same_files(merged, repair.head):
        reason = "what was merged is not a tree that passed, so it is not released or adopted"
        return desk.note(repair, stage="closed", merged=merged, reason=reason)
    return desk.note(repair, stage="merged", merged=merged)
