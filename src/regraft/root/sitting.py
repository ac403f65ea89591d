"""What one `refine` command works with: the store, the model, and who pays for it."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from regraft.config import owner
from regraft.config.overrides import Overrides
from regraft.config.owner import Terms
from regraft.errors import InputError
from regraft.models.gateway import Gateway
from regraft.notes import report, wording
from regraft.notes.notebook import Notebook
from regraft.notes.proposing import Harvest, read_to
from regraft.notes.report import Report
from regraft.progress import Progress
from regraft.root import opening, stock
from regraft.root.history import History, has_store, open_history
from regraft.root.proof import NoteProof


@dataclass(frozen=True)
class Chat:
    name: str
    terms: Terms
    gateway: Gateway


class Sitting:
    def __init__(
        self, folder: Path, progress: Progress, typed: str, chat: Chat | None = None
    ) -> None:
        """`typed` is how the command is given here."""
        self._folder, self._progress, self._typed, self._chat = folder, progress, typed, chat
        self._conversation = chat.name if chat else None
        self.proof = NoteProof(progress)

    def stop(self) -> None:
        self.proof.stop()

    def _shown(self, note: str) -> report.Json:
        with self._opened() as (book, past):
            return Report(book, past.turns(), self._conversation).of(book.find(note))

    def _catch_up(self, book: Notebook) -> None:
        """With conversations that were killed, or whose last turn has failed or still goes on."""
        mode, harvest = book.mode(owner.read_notes()), Harvest()
        for name in sorted(book.conversations()):
            harvest.take_unread(book, name, read_to(book, name), mode)
        for line in wording.harvested(Harvest(refused=harvest.refused)):
            self._progress.warn(line)

    def _terms(self, model: str | None, base_url: str | None) -> Terms:
        if self._chat and not (model or base_url):
            return self._chat.terms
        return owner.read(Overrides(model, base_url))

    @contextmanager
    def _opened(self, *, create: bool = False) -> Iterator[tuple[Notebook, History]]:
        if not (create or has_store()):
            raise InputError("nothing has been learned yet, so there is no such note")
        with open_history(create=create) as past:
            if create:
                stock.begin(past)
            yield Notebook(past.store, self._folder), past

    @contextmanager
    def _paying(self, book: Notebook, terms: Terms) -> Iterator[Gateway]:
        if self._chat:
            yield self._chat.gateway
            return
        name = f"refine-{book.record.append('refining', book.name).seq}"
        with opening.paying(book.store, name, terms, self._progress) as gateway:
            yield gateway
        book.store.seal()
