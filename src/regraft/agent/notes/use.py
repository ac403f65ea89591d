"""Which turns had which notes, what the owner said of them, and whether predictions have held.

Chooses the active notes that go into a prompt, under one cap.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import islice
from typing import Any

from regraft import canonical
from regraft.agent.notes.note import SCOPES, Note, masked
from regraft.agent.notes.notebook import Entry, Notebook
from regraft.errors import InputError
from regraft.gates import predictions
from regraft.gates.predictions import NoteTurn, PredictionOutcome
from regraft.gates.sentinel import USUAL_TURNS, Turn
from regraft.store import agent_events
from regraft.store.events import Event

MAX_REMARK = 500

CAP = 4096  # bytes
MOST_CODEBASE = 6
HEADING = "# Notes\nLearned from earlier use. What the owner says now comes first."
LABELS = {
    "lesson": "",
    "subagent": "A task to delegate",
    "codebase": "Unverified hint",
}


def give(book: Notebook, conversation: str, start: int, entries: Sequence[Entry]) -> None:
    """From entry `start` on, the conversation's turns have these notes. Only changes are kept."""
    last = book.record.last(agent_events.NOTES_GIVEN, subject=conversation)
    given = {entry.target: entry.change.seq for entry in entries if entry.change}
    if given != (last.body["notes"] if last else {}):
        book.record.append(agent_events.NOTES_GIVEN, conversation, start=start, notes=given)


def called(book: Notebook, entry: Entry, ok: bool, arguments: Mapping[str, Any]) -> None:
    book.record.append(
        agent_events.NOTE_CALLED, entry.target, ok=ok, input=canonical.digest(arguments)
    )


def remark(words: Sequence[str]) -> str:
    return masked(" ".join(words))[:MAX_REMARK]


class Use:
    """`turns` are oldest first, and named CONVERSATION/ENTRY."""

    def __init__(self, book: Notebook, turns: Mapping[str, Turn]) -> None:
        self._book, self._turns = book, turns
        changes: dict[str, list[Event[agent_events.NotesGiven]]] = defaultdict(list)
        for event in book.record.events(agent_events.NOTES_GIVEN):
            changes[event.subject].append(event)
        # By turn: each note that it had, and by which event that note had become active.
        self._had: dict[str, dict[str, int]] = {}
        self._places: dict[str, int] = {}
        count = Counter[str]()
        for name, turn in turns.items():
            count[turn.conversation] += 1
            self._places[name], self._had[name] = count[turn.conversation], {}
            for event in changes.get(turn.conversation, ()):
                if event.body["start"] <= int(name.rpartition("/")[2]):
                    self._had[name] = event.body["notes"]

    def uses(self, entry: Entry) -> list[str]:
        return [name for name, had in self._had.items() if entry.target in had]

    def feedback(self, entry: Entry) -> list[Event[agent_events.Feedback]]:
        return list(self._book.record.events(agent_events.FEEDBACK, subject=entry.target))

    def add_feedback(self, entry: Entry, useful: bool, words: Sequence[str]) -> None:
        """On the note's last use."""
        if not (uses := self.uses(entry)):
            raise InputError(
                f"no turn has had the note {entry.id} yet, so there is no use to judge"
            )
        said = agent_events.Feedback(turn=uses[-1], useful=useful, remark=remark(words))
        self._book.record.append(agent_events.FEEDBACK, entry.target, **said)

    def prediction(self, entry: Entry) -> PredictionOutcome:
        """Of an active note, since it last became so."""
        assert entry.change
        if held := _held(self._book, entry):
            return PredictionOutcome("held", held.body["reason"])
        since, names = entry.change.seq, self._unblamed
        after = [name for name in names if self._had[name].get(entry.target) == since]
        if not after:
            return predictions.check(None, [], [])
        before = (
            name
            for name in reversed(names[: names.index(after[0])])
            if entry.target not in self._had[name]
            if entry.scope == "global" or self._turns[name].conversation in self._here
        )
        liked = {event.body["turn"]: event.body["useful"] for event in self.feedback(entry)}

        def seen(side: Iterable[str]) -> Iterator[NoteTurn]:
            """Another model, like another project, has its own usual."""
            for name in side:
                if (turn := self._turns[name]).model == self._turns[after[-1]].model:
                    yield NoteTurn(turn, self._places[name], liked.get(name) is False)

        usual = [*islice(seen(before), USUAL_TURNS)][::-1]
        return predictions.check(entry.whole.saves, usual, [*seen(after)])

    @cached_property
    def _here(self) -> set[str]:
        return self._book.conversations()

    @cached_property
    def _unblamed(self) -> list[str]:
        """Turns that a falsified note has answered for are no evidence about another."""
        blamed = {
            (e.subject, e.body["since"]) for e in self._book.record.events(agent_events.FALSIFIED)
        }
        return [name for name, had in self._had.items() if blamed.isdisjoint(had.items())]


def settle(book: Notebook, turns: Mapping[str, Turn], among: Container[str] | None) -> list[str]:
    """Rolls back the note whose prediction has failed most plainly. Gives what it did."""
    with book.store.transaction():
        watched = {
            entry.change.seq: entry
            for entry in book.released()
            if entry.state == "active" and entry.change
            if (among is None or entry.target in among) and not _held(book, entry)
        }
        if not watched:
            return []
        use = Use(book, turns)
        outcomes = {since: use.prediction(entry) for since, entry in watched.items()}
        for since, outcome in outcomes.items():
            if outcome.state == "held":
                book.record.append(
                    agent_events.NOTE_HELD,
                    watched[since].target,
                    since=since,
                    reason=outcome.reason,
                )
        if not (failed := [since for since in outcomes if outcomes[since].state == "falsified"]):
            return []
        since = min(failed, key=lambda since: (outcomes[since].chance, -since))
        entry, reason = watched[since], outcomes[since].reason
        book.record.append(agent_events.FALSIFIED, entry.target, since=since, reason=reason)
        book.roll_back(entry, f"its prediction failed: {reason}")
    return [f"Rolled back the note {entry.id}, whose prediction failed: {reason}."]


def _held(book: Notebook, entry: Entry) -> Event[agent_events.Prediction] | None:
    event = book.record.last(agent_events.NOTE_HELD, subject=entry.target)
    return event if event and entry.change and event.body["since"] == entry.change.seq else None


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
