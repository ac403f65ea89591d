"""The owner, as the root's threads see them. Nothing here draws, or waits for the screen."""

import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from queue import SimpleQueue
from typing import Any

from regraft.agent.supervisor.owner import Owner
from regraft.ui.tui.transcript import Transcript

News = str | Callable[[Transcript], object]  # a piece of a reply, or anything else
MOST_HEARD = 200_000  # characters at one look; of a faster flood, only the end is shown
READING_SECONDS = 0.7  # a key that comes sooner after a question was not meant for it


@dataclass
class Consent:
    host: str
    given: bool | None = None
    shown_at: float | None = None
    answered: threading.Event = field(default_factory=threading.Event)

    @property
    def is_read(self) -> bool:
        return self.shown_at is not None and time.monotonic() - self.shown_at > READING_SECONDS


class Inbox(Owner):
    def __init__(self) -> None:
        self._news: SimpleQueue[News] = SimpleQueue()
        self.consent: Consent | None = None  # the root asks about one host at a time
        self.turn_over = threading.Event()
        self.turn_over.set()
        self.doing = ""

    def post(self, news: News) -> None:
        self._news.put(news)

    def show_reply(self, text: str) -> None:
        self.post(text[-MOST_HEARD:])

    def show_entry(self, entry: dict[str, Any]) -> None:
        self.doing = ""
        self.post(lambda transcript: transcript.read(entry))

    def note(self, text: str) -> None:
        self.post(lambda transcript: transcript.note(text))

    def warn(self, text: str) -> None:
        self.post(lambda transcript: transcript.note(text, "yellow"))

    def stage(self, title: str, total: int | None = None) -> None:
        self.doing = title

    def allows(self, host: str) -> bool | None:
        over, consent = self.turn_over, Consent(host)
        self.consent = None if over.is_set() else consent
        while not over.is_set() and not consent.answered.wait(0.05):
            pass
        self.consent = None
        return consent.given

    def deliver(self, transcript: Transcript, seconds: float) -> bool:
        """As much as fits in that time. Gives whether there was anything."""
        heard: list[str] = []
        any_news = not self._news.empty()
        for news in self._until(time.monotonic() + seconds):
            if isinstance(news, str):
                heard.append(news)
                continue
            transcript.hear("".join(heard)[-MOST_HEARD:])
            heard.clear()
            news(transcript)
        transcript.hear("".join(heard)[-MOST_HEARD:])
        return any_news

    def _until(self, deadline: float) -> Iterator[News]:
        while not self._news.empty() and time.monotonic() < deadline:
            yield self._news.get()
