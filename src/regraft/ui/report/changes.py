"""What changed: one run's candidates, and the lineage of the whole store."""

from dataclasses import dataclass

from regraft import files
from regraft.canonical import clip
from regraft.store import agent_events, events, lineage
from regraft.store.events import AnyEvent
from regraft.store.lineage import Change
from regraft.store.store import Store
from regraft.ui.report.answer import STATES
from regraft.ui.report.runs import Summary, is_stand_in, run_of, without_case_id

LONG_DIFF, SHORT_DIFF = 2000, 200  # lines
LINE_CHARACTERS = 2000
MOST_ENTRIES = 100
KINDS = {"+": "added", "-": "removed", "@": "place"}


@dataclass(frozen=True)
class Diff:
    paths: list[str]
    lines: list[tuple[str, str]]  # each after its kind
    added: int
    removed: int
    left_out: int


@dataclass(frozen=True)
class Entry:
    """A version that came or went, or a run that changed none."""

    event: AnyEvent | Change
    title: str
    target: str
    before: str | None
    version: str | None
    note: str
    evidence: str | None = None
    run: Summary | None = None
    is_active: bool = False


def diff(store: Store, before: str | None, after: str | None, most: int) -> Diff | None:
    """None where `gc` has removed either version."""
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


def proposals(store: Store, run: str) -> list[Entry]:
    return [
        Entry(
            event,
            title=event.body["proposer"],
            target="",
            before=event.body["parent"],
            version=event.body["version"],
            note=without_case_id(event.body["refused"] or "") or event.body["rationale"],
        )
        for event in store.record.events(events.PROPOSED, subject=run)
    ]


def history(store: Store, runs: list[Summary]) -> list[Entry]:
    """Newest first. A run that was promoted stands where its version came in."""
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
        first = "First version" if target not in active else "Taken as it stood"
        title = {"promoted": "Promoted", "rolled_back": "Rolled back to"}.get(change.kind, first)
        note, before = change.reason or change.summary, active.get(target)
        is_active = latest[target] is change
        entries.append(
            Entry(change, title, target, before, change.version, note, evidence, run, is_active)
        )
        active[target] = change.version
    promoted = {entry.run.id for entry in entries if entry.run}
    for run in runs:
        if run.id not in promoted:
            ended = store.record.last(events.RUN_FINISHED, subject=run.id) or run.started
            title, versions = STATES[run.state].capitalize(), (run.baseline, run.candidate)
            entries.append(
                Entry(ended, title, run.target, *versions, run.reason, run.evidence, run)
            )
    return sorted(entries, key=lambda entry: -entry.event.seq)
