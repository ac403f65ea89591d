"""Chooses the active notes that go into a prompt, under one cap."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from regraft.builtin.notes.note import SCOPES, Note
from regraft.builtin.notes.notebook import Entry

CAP = 4096  # bytes
MOST_CODEBASE = 6
HEADING = "# Notes\nLearned from earlier use. What the owner says now comes first."
LABELS = {
    "lesson": "",
    "subagent": "A task to delegate",
    "codebase": "Unverified hint",
}


@dataclass
class Briefing:
    text: str = ""
    given: list[Entry] = field(default_factory=list)
    left_out: dict[str, str] = field(default_factory=dict)  # why, by id


def brief(
    entries: Sequence[Entry], conversation: str | None, messages: Sequence[str] | None
) -> Briefing:
    """With no `messages`, as if every condition were met. Older notes keep their room."""
    active = [
        entry
        for entry in entries
        if entry.state == "active" and entry.whole.kind != "fixture"
        if entry.scope != "conversation" or entry.conversation == conversation
        if messages is None or applies(entry.whole, messages)
    ]
    active.sort(key=lambda entry: (SCOPES.index(entry.scope), entry.change and entry.change.seq))
    surplus = [entry.id for entry in active if entry.whole.cites][:-MOST_CODEBASE]
    briefing = Briefing()
    for entry in active:
        longer = extended(briefing.text, entry.whole)
        if entry.id in surplus:
            briefing.left_out[entry.id] = (
                f"only the newest {MOST_CODEBASE} codebase notes are given"
            )
        elif len(longer.encode()) > CAP:
            briefing.left_out[entry.id] = f"it does not fit in the {CAP:,} bytes for notes"
        else:
            briefing.text = longer
            briefing.given.append(entry)
    return briefing


def extended(text: str, note: Note) -> str:
    label = " ".join(filter(None, [LABELS.get(note.kind, note.kind.capitalize()), note.name]))
    label += f" on {', '.join(note.cites)}" * bool(note.cites)
    # Indented, so that no line of a note reads as a heading of the prompt.
    body = note.text.replace("\n", "\n  ")
    return f"{text or HEADING}\n- {f'{label}: ' * bool(label)}{body}"


def applies(note: Note, messages: Sequence[str]) -> bool:
    """The newest message with one of its words decides, so the cached prompt seldom changes."""
    for message in reversed(messages):
        if _mentions(message, note.unless):
            return False
        if _mentions(message, note.when):
            return True
    return not note.when


def _mentions(message: str, phrases: Sequence[str]) -> bool:
    return any(re.search(rf"(?<![a-z0-9]){re.escape(p)}", message, re.IGNORECASE) for p in phrases)
