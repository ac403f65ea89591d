"""The repair service's state, in words or as JSON."""

from regraft.cli import output
from regraft.repair.service import Pass, Standing

FIELDS = (
    *("id", "stage", "reason", "signature", "runs"),
    *("branch", "base", "head", "pull_request", "merged", "revert"),
)
MOST_SHOWN = 10


def tell(standing: Standing, done: Pass | None = None, *, as_json: bool) -> None:
    done = done or Pass()
    if as_json:
        output.emit_json(_as_json(standing, done))
    else:
        _show(standing, done)
    for error in done.errors:
        output.say(f"regraft: {error}", "red", console=output.err)


def _as_json(standing: Standing, done: Pass) -> dict[str, object]:
    return {
        "active": standing.active,
        "uses": standing.uses,
        "repairs": [{name: getattr(r, name) or None for name in FIELDS} for r in standing.repairs],
        "failures": [{"signature": t.signature, "runs": t.runs} for t in standing.troubles],
        "held": done.held,
    } | ({"error": "; ".join(map(str, done.errors))} if done.errors else {})


def _show(standing: Standing, done: Pass) -> None:
    active = f"New runs get {standing.active[:12]}." if standing.active else "Nothing is adopted."
    output.say(f"{active} Uses on record: {standing.uses:,}.")
    for one in standing.repairs:
        output.heading(f"{one.id}, {one.stage.replace('_', ' ')}: {one.signature}")
        revert = one.revert and f"To revert it in the repository, merge the branch {one.revert}"
        is_told = any(str(error) == f"{one.id}: {one.reason}" for error in done.errors)
        for line in filter(None, ("" if is_told else one.reason, one.pull_request, revert)):
            output.say(f"  {line}")
    if standing.troubles:
        output.heading("Failures that await a repair")
        rows = ((f"{t.runs:,} runs", t.signature) for t in standing.troubles[:MOST_SHOWN])
        output.table(("", ""), rows)
    elif not standing.repairs:
        output.say("No failure has been seen in two runs.")
    if done.held:
        output.say(f"\nNone was started: {done.held}.")
