"""The commands of a chat, for both of its forms. A generation's are always /PROVIDER:NAME."""

import re
import shlex
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

from rich.console import RenderableType
from rich.table import Table

from regraft.agent.generations.declarations import Snapshot
from regraft.agent.supervisor.conversation import Conversation
from regraft.errors import InputError
from regraft.ui.tui import harness
from regraft.ui.tui.text import one_line, plain

Shown = list[RenderableType]
_CONTRIBUTED = re.compile(r"/(\w+):(\w+)")


@dataclass(frozen=True)
class Command:
    about: str
    run: Callable[..., Shown]  # given the words after its name
    takes: str = ""
    ends: bool = False  # the chat


@dataclass(frozen=True)
class Result:
    shown: Shown = field(default_factory=list)
    prompt: str = ""  # the agent's next message


@dataclass(frozen=True)
class Order:
    """A command as it was given. Carrying it out may take long."""

    name: str
    carry_out: Callable[[], Result]
    ends: bool = False
    stop: Callable[[], None] | None = None  # from another thread

    @property
    def may_hang(self) -> bool:
        """It waits for a model or a generation."""
        return bool(self.stop) or self.name == "/refine"


class Commands:
    def __init__(self, conversation: Conversation, switches: dict[str, Command]) -> None:
        self._conversation, self._harness = conversation, harness.Harness(conversation)
        self._providers: set[str] = set()  # also those that have gone, whose commands are refused
        leave = Command("End the chat", list, ends=True)
        self._listed = {
            "/help": Command("List the commands", self._help),
            "/harness": Command("Generations, their settings, and tools", list, "..."),
            "/refine": Command("What has been learned from use", self._refine, "..."),
            **switches,
            "/exit": leave,
        }
        self._all = self._listed | {"/quit": leave}

    def offered(self, seen: Snapshot) -> dict[str, str]:
        """What each does, by name. The root's come first."""
        return {name: command.about for name, command in self._listed.items()} | {
            f"/{part.provider}:{name}": f"(generation) {about}"
            for part in seen.contributions
            for name, about in part.commands.items()
        }

    def find(self, text: str, seen: Snapshot) -> Order | None:
        """None for a message, which may begin with a path."""
        name, *words = text.split()
        self._providers |= {part.provider for part in seen.contributions}
        if name == "/harness":
            return Order(name, lambda: Result(self._harness.command(seen, *words)))
        if command := self._all.get(name):
            if words and not command.takes:
                raise InputError(f"{name} takes nothing after it")
            tries = name == "/refine" and "verify" in words[:2]
            stop = self._conversation.notes.stop if tries else None
            return Order(name, lambda: Result(command.run(*words)), command.ends, stop)
        found = _CONTRIBUTED.fullmatch(name)
        if found and (not words or found[1] in self._providers):
            return self.contributed(seen, found[1], found[2], text.removeprefix(name).strip())
        if not words and re.fullmatch(r"/[\w?:-]*", name):
            raise InputError(f"{name} is not a command; there are {', '.join(self.offered(seen))}")
        return None

    def contributed(self, seen: Snapshot, provider: str, name: str, text: str) -> Order:
        run = partial(self._conversation.generations.command, seen.ticket, provider, name, text)
        typed = f"/{provider}:{name}"

        def carry_out() -> Result:
            response = run()
            shown = [harness.quoted(typed, response.text)] if response.text else []
            # The record, the model and the owner all see whose words these are.
            prompt = response.prompt.strip() and f"[from {typed}] {response.prompt}"
            return Result(shown, prompt)

        return Order(typed, carry_out, stop=self._conversation.generations.stop)

    def _help(self) -> Shown:
        rows = Table.grid(padding=(0, 2))
        for name, about in self.offered(self._conversation.generations.snapshot()).items():
            takes = self._listed[name].takes if name in self._listed else ""
            rows.add_row(plain(f"{name} {takes}", "cyan"), plain(one_line(about).plain))
        return [rows]

    def _refine(self, *words: str) -> Shown:
        lexer = shlex.shlex(" ".join(words), posix=True)
        lexer.whitespace_split, lexer.commenters, lexer.escape = True, "", ""
        lexer.quotes = '"'  # an apostrophe is part of a word
        try:
            given = list(lexer)
        except ValueError:
            raise InputError('a " is not closed') from None
        try:
            return [plain(self._conversation.notes.command(given))]
        except OSError as error:  # of a path that was typed
            raise InputError(str(error)) from None
