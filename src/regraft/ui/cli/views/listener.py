"""The owner of a conversation on a plain terminal."""

import select
import sys
import threading

from rich.console import Console
from rich.text import Text

from regraft.agent.supervisor.owner import Owner
from regraft.ui.cli import output

BRIEF = 160


class Listener(Owner):
    def __init__(self, console: Console, *, streams: bool, asks: bool = False) -> None:
        self._console, self._streams, self._asks = console, streams, asks
        self._in_line = False
        self._printing = threading.RLock()
        self._heard: list[str] = []  # since the last tool
        self.turn_over = threading.Event()
        self.typed_ahead: list[str] = []

    def take_heard(self) -> str:
        with self._printing:
            heard, self._heard = "".join(self._heard), []
        return heard

    def show_reply(self, text: str) -> None:
        if self._streams and text:
            with self._printing:
                self._console.print(Text(output.safe(text)), end="", soft_wrap=True)
                self._in_line = not text.endswith("\n")
                self._heard.append(text)

    def show_tool(self, tool: str, brief: str) -> None:
        self.take_heard()
        self._line(f"  {' '.join(f'{tool} {brief}'.split())[:BRIEF]}", "dim")

    def note(self, text: str) -> None:
        self._line(text, "cyan")

    def warn(self, text: str) -> None:
        self._line(text, "yellow")

    def stage(self, title: str, total: int | None = None) -> None:
        self._line(f"{title}...", "dim")

    def allows(self, host: str) -> bool | None:
        if not self._asks:
            self.warn(f"The agent may not reach {host}. To let it, give --allow-host {host}")
            return False
        if (over := self.turn_over).is_set():
            return None
        # What was typed before the question is a message, even if it is "yes".
        while select.select([sys.stdin], [], [], 0)[0] and (line := sys.stdin.readline()):
            self.typed_ahead.append(line.strip())
        self.warn(f"Let the agent reach {host}? [y/N]")
        # Not a plain read, which would take the next message for an answer.
        while not over.is_set():
            if select.select([sys.stdin], [], [], 0.05)[0] and not over.is_set():
                return sys.stdin.readline().strip().lower() in ("y", "yes")
        return None

    def end_line(self) -> None:
        with self._printing:
            if self._in_line:
                self._console.print()
            self._in_line = False

    def _line(self, text: str, style: str) -> None:
        with self._printing:
            self.end_line()
            output.say(text, style, console=self._console)
