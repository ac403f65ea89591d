"""The /harness panel. It is drawn from a snapshot, so it runs none of a generation's code.

It never takes the focus from the prompt, where /panic can always be typed.
"""

from collections.abc import Callable
from functools import partial

from textual import events
from textual.content import Content
from textual.widget import Widget

from regraft.agent.generations.declarations import ActionBlock, GenerationSnapshot
from regraft.ui.tui import harness
from regraft.ui.tui.drawing import draw
from regraft.ui.tui.session import ChatSession
from regraft.ui.tui.text import one_line

CLOSE = "Close"
MIN_CHOICES = 5  # rows kept for the choices
Choices = dict[str, tuple[str, Callable[[], object]]]  # by label: its suffix, and its action


class Controls(Widget):
    ALLOW_SELECT = False

    def __init__(
        self, session: ChatSession, to_prompt: Callable[[str, GenerationSnapshot], None]
    ) -> None:
        super().__init__()
        self._session, self._to_prompt = session, to_prompt
        self.border_title, self.border_subtitle = "/harness", "↑↓ Enter · Esc closes"
        self.display = False
        self._shown: tuple[GenerationSnapshot, list[str]] = (GenerationSnapshot(), [])
        self._choices: Choices = {}
        self._chosen = CLOSE
        self._rows: list[str | None] = []

    def toggle(self) -> None:
        self.display, self._chosen = not self.display, CLOSE
        self.sync()
        self.refresh()

    def sync(self) -> None:
        now = (self._session.snapshot, self._session.status.tools)
        if self.display and (now != self._shown or not self._choices):
            self._shown, self._choices = now, self._build_choices(now[0])
            # A key that was meant for one choice must not land on another.
            self._chosen = self._chosen if self._chosen in self._choices else CLOSE
            self.refresh()

    def intercept(self, key: str) -> bool:
        """Handles a key if it is for this panel. Returns whether it was."""
        if not self.display or key not in ("up", "down", "enter"):
            return False
        if key == "enter":
            self.display = False
            self._choices[self._chosen][1]()
        else:
            labels, by = list(self._choices), -1 if key == "up" else 1
            self._chosen = labels[(labels.index(self._chosen) + by) % len(labels)]
            self.refresh()
        return True

    def render(self) -> Content:
        (width, height), labels = self.size, list(self._choices)
        facts = draw(harness.summary(*self._shown), width)
        if len(facts) > (room := max(1, height - 1 - min(len(labels), MIN_CHOICES))):
            facts[room - 1 :] = [Content.styled("… /harness show has the rest", "dim")]
        room = max(1, height - 1 - len(facts))
        labels = labels[max(0, labels.index(self._chosen) - room + 1) :][:room]
        self._rows = [*[None] * (len(facts) + 1), *labels]
        lines = [*facts, Content("")]
        for label in labels:
            line = one_line(f"{label} {self._choices[label][0]}")
            line.stylize("reverse" if label == self._chosen else "")
            lines += draw(line, width)
        return Content("\n").join(lines)

    def on_click(self, event: events.Click) -> None:
        place = event.get_content_offset(self)
        label = self._rows[place.y] if place and place.y < len(self._rows) else None
        if label and label in self._choices:
            self._chosen = label
            self.intercept("enter")

    def _build_choices(self, snapshot: GenerationSnapshot) -> Choices:
        def sending(words: str) -> tuple[str, Callable[[], object]]:
            return "", partial(self._session.send, f"/harness {words}", snapshot)

        choices: Choices = {CLOSE: ("", lambda: None)}
        if snapshot.active or snapshot.previous:
            choices["Roll back the generation"] = sending("rollback")
        if snapshot.active or snapshot.pending:
            choices["Disable the generation"] = sending("disable")
        if snapshot.trusted:
            choices["Withdraw host trust"] = sending("distrust")
        else:
            choices["Trust generations on the host…"] = sending("trust")
        for name, value in harness.settings(snapshot).items():
            now = harness.format_value(value)
            edit: Callable[[], object] = partial(
                self._to_prompt, f"/harness set {name} {now}", snapshot
            )
            if isinstance(value, bool):
                edit = sending(f"set {name} {harness.format_value(not value)}")[1]
            choices[f"Set {name}"] = (f"= {now}", edit)
        for part in snapshot.contributions:
            for block in part.blocks:
                if isinstance(block, ActionBlock):
                    act = partial(self._session.act, snapshot, part.provider, block)
                    label = f"Run /{part.provider}:{block.command} {block.label}"
                    # Buttons may differ in nothing but their text.
                    choices[f"{label} ({block.text})" if block.text else label] = ("", act)
        return choices
