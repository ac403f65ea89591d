"""Queues updates from the supervisor's threads for the thread that draws the screen."""

import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from queue import SimpleQueue
from typing import Any

from regraft.agent.supervisor.owner import Owner
from regraft.ui.tui.transcript import Transcript

Update = str | Callable[[Transcript], object]  # a piece of a reply, or any other update
MAX_STREAMED = 200_000  # characters a delivery; beyond that, only the end is shown
READING_SECONDS = 0.7  # a key that comes sooner after a question was not meant for it


@dataclass
class HostQuestion:
    """A question to the owner: may the agent reach this host?"""

    host: str
    allowed: bool | None = None
    shown_at: float | None = None
    answered: threading.Event = field(default_factory=threading.Event)

    @property
    def is_read(self) -> bool:
        """Whether the question has been on the screen long enough to be answered."""
        return self.shown_at is not None and time.monotonic() - self.shown_at > READING_SECONDS


class Inbox(Owner):
    """The `Owner` of a chat on the screen. It never draws, and only `allows` blocks."""

    def __init__(self) -> None:
        self._updates: SimpleQueue[Update] = SimpleQueue()
        self.question: HostQuestion | None = None  # one host is asked about at a time
        self.turn_over = threading.Event()
        self.turn_over.set()
        self.doing = ""

    def post(self, update: Update) -> None:
        self._updates.put(update)

    def show_reply(self, text: str) -> None:
        self.post(text[-MAX_STREAMED:])

    def show_entry(self, entry: dict[str, Any]) -> None:
        self.doing = ""
        self.post(lambda transcript: transcript.add_entry(entry))

    def note(self, text: str) -> None:
        self.post(lambda transcript: transcript.note(text))

    def warn(self, text: str) -> None:
        self.post(lambda transcript: transcript.note(text, "yellow"))

    def stage(self, title: str, total: int | None = None) -> None:
        self.doing = title

    def allows(self, host: str) -> bool | None:
        over, question = self.turn_over, HostQuestion(host)
        self.question = None if over.is_set() else question
        while not over.is_set() and not question.answered.wait(0.05):
            pass
        self.question = None
        return question.allowed

    def deliver(self, transcript: Transcript, seconds: float) -> bool:
        """Applies queued updates for up to `seconds`. Returns whether there were any."""
        pieces: list[str] = []
        any_updates = not self._updates.empty()
        for update in self._until(time.monotonic() + seconds):
            if isinstance(update, str):
                pieces.append(update)
                continue
            transcript.stream("".join(pieces)[-MAX_STREAMED:])
            pieces.clear()
            update(transcript)
        transcript.stream("".join(pieces)[-MAX_STREAMED:])
        return any_updates

    def _until(self, deadline: float) -> Iterator[Update]:
        while not self._updates.empty() and time.monotonic() < deadline:
            yield self._updates.get()
