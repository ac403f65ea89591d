"""What a screen shows of a conversation, from the record. Each read waits for the root's lock."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from regraft import files
from regraft.builtin.notes.notebook import Notebook
from regraft.builtin.root.conversation import Conversation
from regraft.errors import Fault
from regraft.release import additions
from regraft.store.ledger import Spend
from regraft.store.lineage import CHANGES, SELF
from regraft.store.record import Event
from regraft.store.versions import short

MOST_PAST_CHANGES = 50


@dataclass(frozen=True)
class Status:
    version: str
    level: int
    spent: Spend
    context: float
    model: str
    tools: list[str]


@dataclass(frozen=True)
class Change:
    title: str
    diff: str


def folder(conversation: Conversation) -> str:
    return str(conversation.dialogue.greeting["workspace"])


def tools(conversation: Conversation) -> list[str]:
    history = conversation.dialogue.history
    with history.lock:
        standing = additions.standing(history.store, additions.TOOL)
    return [target.removeprefix(additions.TOOL) for target in standing]


class ScreenFeed:
    def __init__(self, conversation: Conversation) -> None:
        self._conversation, self._history = conversation, conversation.dialogue.history
        with self._history.lock:
            self._seen = self._history.position()
        self._tools = tools(conversation)

    def read(self) -> Status:
        conversation, dialogue = self._conversation, self._conversation.dialogue
        with self._history.lock:
            version, level = self._history.active_id(), dialogue.level
        spent = conversation.account.spent()
        return Status(
            version, level, spent, conversation.context, dialogue.chosen.name, self._tools
        )

    def changes(self) -> list[Change]:
        """Those made since the last call, by anyone. Other folders' are left out."""
        with self._history.lock:
            events = list(self._history.record.events("promoted", "rolled_back", after=self._seen))
        if events:
            self._seen, self._tools = events[-1].seq, tools(self._conversation)
        here = {self._conversation.generations.folder.target}
        if any(event.subject.startswith(additions.NOTE) for event in events):
            book = Notebook(self._history.store, Path(folder(self._conversation)))
            with self._history.lock:
                here |= {entry.target for entry in book.entries()}
        local = (additions.GENERATION, additions.NOTE)
        return [
            self._change(event)
            for event in events
            if event.subject in here or not event.subject.startswith(local)
        ]

    def past(self, most: int) -> list[dict[str, Any] | Change]:
        """The conversation's last entries, with the changes that it made among them."""
        name, record = self._conversation.name, self._history.record
        with self._history.lock:
            entries = list(record.events("entry", subject=name))[-most:]
            since = record.events("promoted", after=entries[0].seq) if entries else ()
            made = [event for event in since if event.body["run"].startswith(f"{name}/")]
        events = sorted(entries + made[-MOST_PAST_CHANGES:], key=lambda event: event.seq)
        return [e.body["entry"] if e.kind == "entry" else self._change(e) for e in events]

    def _change(self, event: Event) -> Change:
        what = "the agent" if event.subject == SELF else additions.title(event.subject)
        summary, versions = " ".join(additions.summary(event).split()), self._history.store.versions
        if event.kind == "rolled_back":
            return Change(f"Rolled back {what} from {short(event.body['retired'])}: {summary}", "")
        with self._history.lock:
            line = self._history.record.events(*CHANGES, subject=event.subject)
            before = [earlier.body["active"] for earlier in line if earlier.seq < event.seq][-1]
            try:
                old, new = versions.get(before), versions.get(event.body["active"])
            except Fault as damage:
                return Change(f"Changed {what}: {summary}. It has no diff, since {damage}", "")
        if new.harness == additions.NOTHING:
            return Change(summary, "")
        title = f"Changed {what} to {short(new.id)}: {summary}"
        return Change(title, files.diff(old.files, new.files))
