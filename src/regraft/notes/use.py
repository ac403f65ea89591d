"""Which turns had which notes, what the owner said of them, and whether predictions have held."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from regraft import canonical
from regraft.errors import InputError
from regraft.gates.use import predictions
from regraft.gates.use.facts import Turn
from regraft.gates.use.predictions import Outcome, Seen
from regraft.notes.evidence import FALSIFIED
from regraft.notes.notebook import Entry, Notebook
from regraft.redaction import redact
from regraft.store.record import Event

GIVEN, CALLED = "notes_given", "note_called"
MAX_REMARK = 500


def give(book: Notebook, conversation: str, start: int, entries: Sequence[Entry]) -> None:
    """From entry `start` on, the conversation's turns have these notes. Only changes are kept."""
    last = book.record.last(GIVEN, subject=conversation)
    given = {entry.target: entry.change and entry.change.seq for entry in entries}
    if given != (last.body["notes"] if last else {}):
        book.record.append(GIVEN, conversation, start=start, notes=given)


def called(book: Notebook, entry: Entry, ok: bool, arguments: Mapping[str, Any]) -> None:
    book.record.append(CALLED, entry.target, ok=ok, input=canonical.digest(arguments))


def remark(words: Sequence[str]) -> str:
    return redact(" ".join(words))[:MAX_REMARK]


class Use:
    """`turns` are oldest first, and named CONVERSATION/ENTRY."""

    def __init__(self, book: Notebook, turns: Mapping[str, Turn]) -> None:
        self._book, self._turns = book, turns
        changes: dict[str, list[Event]] = defaultdict(list)
        for event in book.record.events(GIVEN):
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

    def feedback(self, entry: Entry) -> list[Event]:
        return list(self._book.record.events("feedback", subject=entry.target))

    def add_feedback(self, entry: Entry, useful: bool, words: Sequence[str]) -> None:
        """On the note's last use."""
        if not (uses := self.uses(entry)):
            raise InputError(
                f"no turn has had the note {entry.id} yet, so there is no use to judge"
            )
        said = {"turn": uses[-1], "useful": useful, "remark": remark(words)}
        self._book.record.append("feedback", entry.target, **said)

    def prediction(self, entry: Entry) -> Outcome:
        """Of an active note, since it last became so."""
        assert entry.change
        record, since = self._book.record, entry.change.seq
        liked = {event.body["turn"]: event.body["useful"] for event in self.feedback(entry)}
        # Turns that a falsified note has answered for are no evidence about another.
        blamed = {(event.subject, event.body["since"]) for event in record.events(FALSIFIED)}
        names = [name for name, had in self._had.items() if blamed.isdisjoint(had.items())]
        after = [name for name in names if self._had[name].get(entry.target) == since]
        if not after:
            return predictions.check(None, [], [])
        # Another model, or another project, has its own usual.
        model, here = self._turns[after[0]].model, self._book.conversations()
        before = [
            name
            for name in names[: names.index(after[0])]
            if entry.target not in self._had[name]
            if entry.scope == "global" or self._turns[name].conversation in here
        ]
        sides = (
            [
                Seen(self._turns[name], self._places[name], liked.get(name) is False)
                for name in side
                if self._turns[name].model == model
            ]
            for side in (before, after)
        )
        return predictions.check(entry.whole.saves, *sides)


def settle(book: Notebook, turns: Mapping[str, Turn]) -> list[str]:
    """Rolls back the note whose prediction has failed most plainly. Gives what it did."""
    with book.store.transaction():
        if not (active := [entry for entry in book.entries() if entry.state == "active"]):
            return []
        use = Use(book, turns)
        active.sort(key=lambda entry: -entry.change.seq if entry.change else 0)
        entry, outcome = min(((e, use.prediction(e)) for e in active), key=lambda x: x[1].chance)
        if outcome.state != "falsified" or not entry.change:
            return []
        book.record.append(FALSIFIED, entry.target, since=entry.change.seq, reason=outcome.reason)
        book.roll_back(entry, f"its prediction failed: {outcome.reason}")
    return [f"Rolled back the note {entry.id}, whose prediction failed: {outcome.reason}."]
