"""Has a model propose notes from a folder's new turns, while its conversation is idle."""

import sqlite3
import threading
from collections.abc import Callable, Sequence
from contextlib import closing

from regraft.agent import config
from regraft.agent.config import AgentModel, NoteSettings
from regraft.agent.notes import report, sources
from regraft.agent.notes.notebook import Notebook, NoteEntry
from regraft.agent.notes.proposing import Proposals
from regraft.errors import RegraftError
from regraft.models.gateway import Gateway
from regraft.progress import Progress
from regraft.store import agent_events, budgets, ledger
from regraft.store.store import open_store

OBSERVING = ("shadow", "guarded")
DAY_CAPS: dict[str, float] = {"tokens": 40_000, "model_usd": 2}
# Activates the notes that pass the guarded mode's gates, while the last argument returns True.
# Returns why each other note waits, by its id.
Admit = Callable[[Notebook, Sequence[NoteEntry], Callable[[], bool]], dict[str, str]]


def cursor(book: Notebook) -> int:
    """Returns the last event of this folder's conversations that a model has been shown."""
    event = book.record.last(agent_events.OBSERVED, subject=book.name)
    return event.body["cursor"] if event else 0


def _has_enough(book: Notebook, settings: NoteSettings) -> bool:
    """Returns whether there are enough new turns, or a summary has replaced older ones."""
    here, after = book.conversations(), cursor(book)
    turns = book.record.events(agent_events.TURN, after=after)
    entries = book.record.events(agent_events.ENTRY, after=after)
    return sum(turn.body["conversation"] in here for turn in turns) >= settings.every_turns or any(
        entry.subject in here and entry.body["entry"]["kind"] == "summary" for entry in entries
    )


class Observer:
    """Runs each observation in the background, with its own store connection and budget."""

    def __init__(
        self, book: Notebook, lender: Gateway, progress: Progress, clock: Callable[[], float]
    ) -> None:
        self._store, self._folder, self._lender = book.store.path, book.folder, lender
        self._progress, self._clock = progress, clock
        self._woken = threading.Event()
        self._gateway: Gateway | None = None
        self._closed = False

    def idle(self, model: AgentModel, settings: NoteSettings, admit: Admit) -> None:
        """Schedules an observation, which starts if the conversation stays idle."""
        self._woken = woken = threading.Event()
        arguments = (model, settings, admit, woken)
        threading.Thread(target=self._run, args=arguments, name="observer", daemon=True).start()

    def wake(self) -> None:
        """Cancels a scheduled observation. Notes from one that is running stay inactive."""
        self._woken.set()

    def close(self) -> None:
        self._closed = True
        self.wake()
        if gateway := self._gateway:
            gateway.stop()

    def _run(
        self, model: AgentModel, settings: NoteSettings, admit: Admit, woken: threading.Event
    ) -> None:
        if woken.wait(settings.idle_seconds):
            return
        try:
            with open_store(self._store) as store:
                book = Notebook(store, self._folder)
                if begun := self._claim(book, config.read_notes()):
                    self._observe(book, begun, model, settings, admit, woken)
        except (RegraftError, OSError, sqlite3.Error) as error:
            if not self._closed:
                self._progress.warn(f"The observer learned nothing: {error}")

    def _claim(self, book: Notebook, settings: NoteSettings) -> int | None:
        """Records the start of an observation if one is due, and returns that event's number.

        It uses one transaction, so that two conversations in a folder do not both observe.
        """
        with book.store.transaction():
            last = book.record.last(agent_events.OBSERVING, subject=book.name)
            if (
                book.mode(settings) not in OBSERVING
                or not _has_enough(book, settings)
                or (last and self._clock() - last.body["time"] < 60 * settings.cooldown_minutes)
            ):
                return None
            return book.record.append(agent_events.OBSERVING, book.name, time=self._clock()).seq

    def _observe(
        self,
        book: Notebook,
        begun: int,
        model: AgentModel,
        settings: NoteSettings,
        admit: Admit,
        woken: threading.Event,
    ) -> None:
        found, new = Proposals(), sources.conversations(book, cursor(book))
        # An account for each day makes its limits daily ones.
        name, caps = f"observer-{ledger.today()}", DAY_CAPS | settings.day.caps()
        with (
            closing(budgets.account(book.store, name, caps)) as account,
            closing(Gateway(account, Progress(), self._lender)) as gateway,
        ):
            self._gateway = gateway
            if self._closed:
                return
            found.take_proposed(book, new, gateway, model)
        book.record.append(agent_events.OBSERVED, book.name, cursor=max(begun, cursor(book)))
        doubts = admit(book, found.new, lambda: not woken.is_set())
        if not self._closed:
            for line in (*report.proposed(found), *report.decided(book, found.new, doubts)):
                self._progress.note(line)
