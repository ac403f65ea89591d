"""A store's status and record, in words."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from regraft.engine.release.status import SpendStatus, StoreStatus, TargetStatus
from regraft.store import agent_events, events, target_events
from regraft.store.events import AnyEvent, B, Event, EventKind
from regraft.store.lineage import MAIN, SELF, VersionChange, is_project, target_of
from regraft.store.versions import short
from regraft.ui.cli import output
from regraft.ui.cli.output import command, say, table
from regraft.wording import counted, gist

INCIDENTS: dict[agent_events.IncidentKind, str] = {
    "body_crash": "the body crashed",
    "kernel_crash": "the kernel crashed",
    "memory_kill": "out of memory",
    "restart": "restarted",
    "deaf": "a message went unanswered",
    "reversal": "undone by the owner",
    "breach": "reached beyond its scope",
    "veto": "vetoed by the agent",
    "disk": "low on disk space",
}


def _in_words(stored: str) -> str:
    from regraft.agent.supervisor.reasons import in_words  # too slow to import for `status`

    return in_words(stored)


def _proposed(event: Event[events.Proposed]) -> str:
    body = event.body
    if not body["version"]:
        return f"{body['proposer']}'s was not tried: {body['refused']}"
    return f"{short(body['version'])} by {body['proposer']}. {body['rationale'][:200]}"


def _started(event: Event[events.RunStarted]) -> str:
    target = target_of(event)
    run = event.subject if target == MAIN else f"{event.subject} of {target}"
    return f"{run}, from {short(event.body['baseline'])}"


def _changed(event: Event[events.Changed]) -> str:
    change = VersionChange.of(event)
    target = "" if change.target in (MAIN, SELF) else f"{change.target} "
    version = short(change.version)
    match change.kind:
        case "adopted":
            return f"{target}{version}, taken from the source"
        case "promoted":  # a removal needs no evidence
            return f"{target}{version}, {change.evidence or change.summary}"
        case "rolled_back":
            reason = _in_words(change.reason) if change.target == SELF else change.reason
            return f"{target}{short(change.retired)} to {version}: {gist(reason, 1000)}"


def _install_started(event: Event[events.InstallStarted]) -> str:
    body = event.body
    what = body.get("by") or short(event.subject)
    if "withdraws" in body:
        what = f"taking back {what}"
    return f"{what}: {', '.join(list({**body['after'], **body['before']})[:3]) or 'no file'}"


def _verdict(event: Event[events.Judged]) -> str:
    verdict = event.body["verdict"]
    failed = [gate["name"] for gate in verdict["gates"] if not gate["passed"]]
    result = f"failed {', '.join(failed)}" if failed else f"passed, {verdict['evidence']}"
    result = "untested" if not failed and verdict["evidence"] == "untested" else result
    result = "not proven, but likely" if verdict.get("likely") else result
    return f"{short(event.body['candidate'])} {result}"


def _wording(
    kind: EventKind[..., B], tell: Callable[[Event[B]], str]
) -> tuple[Any, Callable[[Any], str]]:
    """Pairs a kind with its wording, so that mypy checks one against the other."""
    return kind, tell


WORDINGS = dict(
    [
        _wording(events.RUN_STARTED, _started),
        _wording(events.CAMPAIGN_STARTED, lambda e: e.subject),
        _wording(
            events.CAMPAIGN_STOPPED, lambda e: f"{e.subject}, {e.body['name']}: {e.body['reason']}"
        ),
        _wording(
            events.TRIMMED,
            lambda e: (
                f"the texts of {counted(len(e.body['runs']), 'run')},"
                f" {counted(len(e.body['versions']), 'version')}"
            ),
        ),
        *(_wording(kind, _changed) for kind in events.CHANGES),
        _wording(events.PROPOSED, _proposed),
        _wording(events.VERDICT, _verdict),
        _wording(
            events.CANARY,
            lambda e: f"{'passed' if e.body['passed'] else 'failed'}: {e.body['reason']}",
        ),
        _wording(
            events.RUN_FINISHED, lambda e: f"{e.subject}, {e.body['outcome']}: {e.body['reason']}"
        ),
        _wording(events.INSTALL_STARTED, _install_started),
        _wording(events.INSTALL_UNDONE, lambda e: f"{short(e.subject)}: {e.body['reason']}"),
        _wording(events.EXECUTED, lambda e: f"{e.subject} on {short(e.body['version'])}"),
        _wording(events.CASES_APPROVED, lambda e: f"{e.body['cases']}, by {e.subject}"),
        _wording(events.CASES_DECLINED, lambda e: f"{e.body['cases']}, by {e.subject}"),
        _wording(target_events.INGESTED, lambda e: e.subject),
        _wording(
            target_events.QUALIFIED,
            lambda e: f"{e.body['model']} {'passed' if e.body['passed'] else 'failed'}",
        ),
        _wording(target_events.DRAINED, lambda e: e.body["run"]),
        _wording(
            agent_events.REFUSED,
            lambda e: (
                f"{short(e.subject)}, {_in_words(e.body['gate'])}:"
                f" {gist(_in_words(e.body['reason']))}"
            ),
        ),
        _wording(
            agent_events.INCIDENT,
            lambda e: f"{short(e.subject)}, {INCIDENTS[e.body['kind']]}: {gist(e.body['detail'])}",
        ),
        _wording(agent_events.SURVIVED, lambda e: ", ".join(map(short, e.body["versions"]))),
        _wording(agent_events.LEVEL, lambda e: f"{e.body['level']}: {_in_words(e.body['reason'])}"),
        _wording(
            target_events.REPAIR,
            lambda e: " ".join([e.subject, e.body.get("stage", ""), e.body.get("reason", "")]),
        ),
        _wording(agent_events.ORDERED, lambda e: e.subject),
        _wording(
            target_events.REVIEW_STARTED,
            lambda e: f"{e.subject} with {short(e.body['version'])}: {e.body['place']}",
        ),
        _wording(
            target_events.REVIEW_FINISHED,
            lambda e: f"{e.subject}, {counted(e.body['leads'], 'lead')}",
        ),
        _wording(
            target_events.MISS_CAPTURED,
            lambda e: "{} at {path}:{line}".format(e.subject, **e.body["miss"]),
        ),
        _wording(
            target_events.MISS_APPROVED, lambda e: f"{e.subject}, for the lens {e.body['lens']}"
        ),
        _wording(target_events.MISS_DISMISSED, lambda e: e.subject),
        _wording(
            events.UNSEALED,
            lambda e: f"{e.subject}: {e.body['cases']} sealed cases, in {e.body['output']}",
        ),
        _wording(
            events.AUDITED, lambda e: f"{short(e.subject)} against {short(e.body['baseline'])}"
        ),
    ]
)


def show_log(shown: Iterable[AnyEvent]) -> None:
    for event in shown:
        told = WORDINGS[event.kind](event) if event.kind in WORDINGS else event.subject
        say(f"{event.seq:>5}  {event.at[:19]}Z  {event.kind:<16}  {' '.join(told.split())}")


def _used(allowance: SpendStatus) -> str:
    spent = allowance.spent._asdict()
    return "; ".join(
        f"{name} {round(spent[name], 4) + 0:,.10g} of {cap:,.10g}"
        for name, cap in allowance.caps.items()
    )


def _target_row(target: TargetStatus) -> tuple[str, ...]:
    config, active = output.near(target.config) if target.config else "none", target.line[-1]
    return target.name, config, short(active.version), active.evidence or "none"


def _held_out_rows(status: StoreStatus) -> list[tuple[str, str]]:
    if status.has_no_held_out:
        return [("held-out cases", "none left; add new cases to prove a change")]
    if budget := status.error_budget:
        left = f"{100 * budget.left:.3g}% left of {100 * budget.whole:g}%"
        return [("error budget", f"{left}; the next test takes {100 * budget.level:.3g}%")]
    return []


def show_status(status: StoreStatus, store: Path) -> None:
    if not (status.line or status.run):
        say(
            "No run has been made in this store. "
            "For lessons, see `regraft lessons`; for the built-in agent, `regraft self`."
        )
        return
    rows = []
    if len(status.targets) > 1 or not is_project(status.target):
        rows.append(("target", status.target))
    for active in status.line[-1:]:
        evidence = ", ".join(filter(None, [active.evidence or "none", active.terms]))
        rows.append(("active", f"{short(active.version)}, evidence: {evidence}"))
    if len(status.line) > 1:
        rows.append(("goes back to", short(status.line[-2].version)))
    unfinished = "running now" if status.running else "unfinished; the same command goes on with it"
    ended = f"which ended as {status.outcome}" if status.outcome else unfinished
    ended = (
        "which recommended a likely version" if status.ended_likely and status.outcome else ended
    )
    if status.outcome == "awaiting_approval":  # which it may no longer be
        ended = "whose change is untested" if status.ended_untested else "whose candidate passed"
    if status.run:
        rows.append(("last run", f"{status.run}, {ended}"))
    rows.append(("spend", f"{status.trials:,} trials; {status.spend.describe()}"))
    if campaign := status.campaign:
        state = f"stopped ({status.stop['name']})" if status.stop else unfinished
        rows += [(campaign.name, state), ("its spend", _used(campaign))]
    if status.today.caps:
        rows.append(("today, UTC", _used(status.today)))
    table(("", ""), rows + _held_out_rows(status))
    if len(status.targets) > 1:
        output.heading("Targets")
        table(("name", "config", "active", "evidence"), map(_target_row, status.targets))
    if status.stop:
        say(f"\nWhy it stopped: {status.stop['reason']}.\n{status.stop['next_step']}.")
    output.show_next(
        (f"{short(version)} awaits approval:", command("promote", short(version), "--store", store))
        for version in status.awaiting
    )
    output.show_next(
        (
            f"{short(version)} is recommended, as likely; to accept it:",
            command("promote", short(version), "--accept", "likely", "--store", store),
        )
        for version in status.likely
    )
