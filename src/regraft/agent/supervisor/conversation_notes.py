"""Gives a conversation its notes, and takes new ones from what is said in it."""

from collections.abc import Callable, Sequence
from typing import Any

from regraft.agent import config
from regraft.agent.notes import citations, evidence, report, use
from regraft.agent.notes.note import Note
from regraft.agent.notes.notebook import Entry, Notebook
from regraft.agent.notes.observer import OBSERVING, Observer
from regraft.agent.notes.proposing import Proposals, read_to
from regraft.agent.supervisor.recorded_dialogue import RecordedDialogue
from regraft.agent.supervisor.sandboxes import Sandboxes
from regraft.errors import InputError
from regraft.models.gateway import Gateway
from regraft.sandbox.process import Json, request

MOST_PROPOSALS = 10  # of the agent's, in one turn


class ConversationNotes:
    """Only `stop` is called with the root's lock held."""

    def __init__(self, dialogue: RecordedDialogue, sandboxes: Sandboxes, gateway: Gateway) -> None:
        self._dialogue, self._sandboxes, self._gateway = dialogue, sandboxes, gateway
        self._history, self._owner = dialogue.history, dialogue.owner
        self._book = Notebook(dialogue.history.store, sandboxes.workspace)
        self._observer = Observer(self._book, gateway, dialogue.owner, dialogue.history.clock)
        self._read = read_to(self._book, dialogue.name)
        self._told = dialogue.history.position()  # the owner knows of notes up to this event
        self._given: set[str] = set()  # only their predictions can this conversation decide
        self._proposals = 0
        self._warned: set[str] = set()
        self._stops: set[Callable[[], None]] = set()  # of the commands that are running
        self.prompt = ""  # for the system prompt
        self.tools: dict[str, Note] = {}  # each has `steps`, and its `text` describes it
        self._tool_notes: dict[str, Entry] = {}

    @property
    def _mode(self) -> config.Mode:
        return self._book.mode(self._dialogue.terms.notes)

    def before_turn(self, text: str) -> None:
        self._observer.wake()
        dialogue = self._dialogue
        with self._history.lock:
            self._catch_up()  # with a turn that failed, or was stopped
            entries = [] if self._mode == "off" else self._book.released()
            chosen = use.brief(entries, dialogue.name, [*dialogue.owner_messages, text])
            use.give(self._book, dialogue.name, len(dialogue.entries), chosen.given)
            self._given.update(entry.target for entry in chosen.given)
            self._warn(entries, chosen.left_out)
        self.prompt, self._proposals = chosen.text, 0
        self._tool_notes = {str(e.whole.name): e for e in chosen.given if e.whole.steps}
        self.tools = {name: entry.whole for name, entry in self._tool_notes.items()}

    def used(self, name: str, ok: bool, arguments: Json) -> None:
        """One of `tools` has been called."""
        if entry := self._tool_notes.get(name):
            use.called(self._book, entry, ok, arguments)

    def after_turn(self) -> None:
        with self._history.lock:
            self._catch_up(admit=True)
            if self._mode in OBSERVING:
                self._observer.idle(self._dialogue.chosen, self._dialogue.terms.notes)

    def command(self, words: list[str]) -> str:
        """What `/refine WORDS` means. It has a connection of its own, and so holds no turn up."""
        # Late, since it imports what opens a conversation, which imports this module.
        from regraft.agent.supervisor.refine_commands import Chat, RefineCommands

        dialogue = self._dialogue
        terms = dialogue.terms.model_copy(update={"model": dialogue.chosen})
        chat = Chat(dialogue.name, terms, self._gateway)
        commands = RefineCommands(self._book.folder, self._owner, "/refine", chat)
        self._stops.add(commands.stop)
        try:
            return commands.run(words)
        finally:
            self._stops.discard(commands.stop)

    def stop(self) -> None:
        """Ends a command's trials, and keeps what the observer finds inactive. It never waits."""
        self._observer.wake()
        for stop in list(self._stops):
            stop()

    def close(self) -> None:
        self._observer.close()
        self.stop()
        with self._history.lock:
            self._catch_up()

    @request
    def on_note(self, files: tuple[str, ...] = (), **fields: Any) -> Json:
        """The agent proposes a note. With `files`, it is a codebase note."""
        self._proposals += 1
        if self._proposals > MOST_PROPOSALS:
            raise InputError(f"a turn may propose {MOST_PROPOSALS} notes")
        cited = citations.cite(self._book.folder, files, self._sandboxes.share().hidden)
        proposed = {"kind": "codebase" if files else None} | fields | {"cites": cited}
        found = Proposals()
        with self._history.lock:
            if self._mode == "off":
                raise InputError("the owner has turned notes off for this folder")
            found.take(self._book, proposed, "the agent", self._dialogue.name)
            self._tell(found, admit=True)
            if found.refused:
                raise InputError(f"the note is refused: {found.refused[0]['reason']}")
            entry = self._book.find((*found.new, *found.known)[0].id)
        return {"id": entry.id, "state": entry.state}

    def _catch_up(self, *, admit: bool = False) -> None:
        found, name, before = Proposals(), self._dialogue.name, self._read
        self._read = found.take_unread(self._book, name, before, self._mode)
        # A `refine status` during the turn has taken some of them first.
        ours = (e for e in found.known if e.state == "candidate" and e.conversation == name)
        found.new += [entry for entry in ours if entry.offer.seq > self._told]
        self._tell(found, admit=admit)
        self._told = self._history.position()
        if self._given and self._read != before:
            for told in use.settle(self._book, self._history.turns(), self._given):
                self._owner.note(told)

    def _tell(self, found: Proposals, *, admit: bool) -> None:
        admit = admit and self._mode == "guarded"
        admitted = [e.id for e in found.new if admit and evidence.admit(self._book, e)]
        for line in report.proposed(found, admitted):
            self._owner.note(line)

    def _warn(self, entries: Sequence[Entry], left_out: dict[str, str]) -> None:
        warnings = [f"The note {name} is left out: {why}." for name, why in left_out.items()]
        warnings += [
            f"The note {entry.id} is ignored ({report.state(entry.state)}): {entry.reason}."
            for entry in entries
            if entry.state not in ("active", "rejected")
        ]
        for warning in warnings:
            if warning not in self._warned:
                self._warned.add(warning)
                self._owner.warn(warning)
