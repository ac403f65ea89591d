"""The report's account of what changed: diffs, and the history of the store."""

from dataclasses import dataclass

from regraft import files
from regraft.agent.supervisor.reasons import in_words
from regraft.canonical import clip
from regraft.store import agent_events, events, lineage
from regraft.store.events import AnyEvent
from regraft.store.lineage import VersionChange
from regraft.store.store import Store
from regraft.ui.report.answer import STATES
from regraft.ui.report.runs import RunSummary, is_stand_in, run_of

LONG_DIFF, SHORT_DIFF = 2000, 200  # lines
LINE_CHARACTERS = 2000
MOST_ENTRIES = 100
KINDS = {"+": "added", "-": "removed", "@": "place"}


@dataclass(frozen=True)
class Diff:
    """A patch between two versions, cut short for display."""

    paths: list[str]
    lines: list[tuple[str, str]]  # (kind, text)
    added: int
    removed: int
    left_out: int  # how many lines are not shown


@dataclass(frozen=True)
class TimelineEntry:
    """One item of the lineage: a change of version, or a run that changed none."""

    event: AnyEvent | VersionChange
    title: str
    target: str
    before: str | None
    version: str | None
    note: str
    evidence: str | None = None
    run: RunSummary | None = None
    is_active: bool = False


def diff(store: Store, before: str | None, after: str | None, most: int) -> Diff | None:
    """Returns the first `most` lines of a patch, or None if `gc` has removed either version."""
    if not (before and after and store.versions.has(before) and store.versions.has(after)):
        return None
    old, new = (store.versions.get(version).files for version in (before, after))
    paths = files.changed(old, new)
    lines = []
    for path in paths:
        sides = ({path: tree[path]} if path in tree else {} for tree in (old, new))
        patch = files.diff(*sides).split("\n")[:-1]
        body = patch[2:] if patch and patch[0].startswith("---") else patch
        lines += [("file", path), *((KINDS.get(line[:1], "same"), line) for line in body)]
    kinds = [kind for kind, _ in lines]
    shown = [(kind, clip(line.removesuffix("\r"), LINE_CHARACTERS)) for kind, line in lines[:most]]
    return Diff(paths, shown, kinds.count("added"), kinds.count("removed"), len(lines) - len(shown))


def history(store: Store, runs: list[RunSummary]) -> list[TimelineEntry]:
    """Returns the store's changes and runs, newest first. A promoted run shows as its change."""
    by_id = {run.id: run for run in runs}
    survived = {event.subject for event in store.record.events(agent_events.SURVIVED)}
    changes = [one for one in lineage.changes(store.record) if not is_stand_in(store, one.target)]
    latest = {change.target: change for change in changes}
    entries, active = [], dict[str, str]()
    for change in changes:
        target, evidence = change.target, change.evidence
        run = by_id.get(run_of(change) or "")
        if evidence == "structural" and change.run in survived:
            evidence = "survived"
        first = "First version" if target not in active else "Taken from the source"
        title = {"promoted": "Promoted", "rolled_back": "Rolled back to"}.get(change.kind, first)
        reason = in_words(change.reason) if target == lineage.SELF else change.reason
        note, before = reason or change.summary, active.get(target)
        is_active = latest[target] is change
        entries.append(
            TimelineEntry(
                change,
                title=title,
                target=target,
                before=before,
                version=change.version,
                note=note,
                evidence=evidence,
                run=run,
                is_active=is_active,
            )
        )
        active[target] = change.version
    promoted = {entry.run.id for entry in entries if entry.run}
    for run in runs:
        if run.id not in promoted:
            ended = store.record.last(events.RUN_FINISHED, subject=run.id) or run.started
            entries.append(
                TimelineEntry(
                    ended,
                    title=STATES[run.state].capitalize(),
                    target=run.target,
                    before=run.baseline,
                    version=run.candidate,
                    note=run.reason,
                    evidence=run.evidence,
                    run=run,
                )
            )
    return sorted(entries, key=lambda entry: -entry.event.seq)
