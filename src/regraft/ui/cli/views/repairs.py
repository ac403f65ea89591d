"""The repair service's state, in words or as JSON."""

from regraft.targets.repair import service
from regraft.targets.repair.context import UNDER_WAY, Repair, RepairContext
from regraft.targets.repair.service import PassResult, ServiceStatus
from regraft.ui.cli import output

FIELDS = (
    *("id", "stage", "reason", "signature", "runs"),
    *("branch", "base", "head", "pull_request", "merged", "revert"),
)
MOST_SHOWN, ENDED_SHOWN = 10, 3


def show_status(context: RepairContext, *, as_json: bool) -> None:
    show(service.status(context), as_json=as_json)
    if not as_json:
        output.say(
            "\nRepairs and files of failures are as of the last pass of `regraft repair run`."
        )


def show(status: ServiceStatus, done: PassResult | None = None, *, as_json: bool) -> None:
    done = done or PassResult()
    if as_json:
        output.emit_json(_as_json(status, done))
    else:
        _show(status, done)
    for error in done.errors:
        output.say(f"regraft: {error}", "red", console=output.err)


def _as_json(status: ServiceStatus, done: PassResult) -> dict[str, object]:
    return {
        "active": status.active,
        "uses": status.uses,
        "repairs": [{name: getattr(r, name) or None for name in FIELDS} for r in status.repairs],
        "failures": [{"signature": t.signature, "runs": t.runs} for t in status.failures],
        "held": done.held,
    } | ({"error": "; ".join(map(str, done.errors))} if done.errors else {})


def _show(status: ServiceStatus, done: PassResult) -> None:
    active = f"New runs get {status.active[:12]}." if status.active else "Nothing is adopted."
    output.say(f"{active} Uses on record: {status.uses:,}.")
    ended = [one.id for one in status.repairs if one.stage not in (*UNDER_WAY, "adopted")]
    if old := set(ended[:-ENDED_SHOWN]) - status.unreverted:
        output.say(f"Repairs that ended earlier, which --json lists: {len(old):,}.")
    for one in (one for one in status.repairs if one.id not in old):
        output.heading(f"{one.id}, {one.stage.replace('_', ' ')}: {one.signature}")
        advice = _advice(one, status)
        is_told = any(str(error) == f"{one.id}: {one.reason}" for error in done.errors)
        for line in filter(None, ("" if is_told else one.reason, one.pull_request, advice)):
            output.say(f"  {line}")
    if status.failures:
        output.heading("Failures that await a repair")
        rows = ((f"{t.runs:,} runs", t.signature) for t in status.failures[:MOST_SHOWN])
        output.table(("", ""), rows)
    elif not status.repairs:
        output.say("No failure has been seen in two runs.")
    if done.held:
        output.say(f"\nNone was started: {done.held}.")


def _advice(one: Repair, status: ServiceStatus) -> str:
    if one.id in status.unreverted:
        return f"To revert it in the repository, merge the branch {one.revert}"
    if one.stage in UNDER_WAY:
        return "" if one.reason else "The next `regraft repair run` goes on with it."
    is_newest = one == [other for other in status.repairs if other.signature == one.signature][-1]
    if is_newest and not one.settled and (one.stage == "rolled_back" or not one.merged):
        return f"To try its failure again: `regraft repair settle {one.id} retry`"
    return ""
