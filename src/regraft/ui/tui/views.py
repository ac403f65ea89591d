"""The one bounded, labelled area in which a generation's views are shown."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass
from itertools import islice

from textual import events
from textual.content import Content
from textual.widget import Widget

from regraft.agent.generations.declarations import ActionBlock, GenerationSnapshot
from regraft.ui.tui import harness
from regraft.ui.tui.drawing import draw
from regraft.ui.tui.text import one_line

MAX_LINES = 200
FRAME_WIDTH = 4  # columns
POLL_SECONDS = 0.2


@dataclass(frozen=True)
class _ViewRow:
    line: Content
    provider: str
    action: ActionBlock | None


class Views(Widget):
    def __init__(
        self,
        get_snapshot: Callable[[], GenerationSnapshot],
        act: Callable[[GenerationSnapshot, str, ActionBlock], None],
    ) -> None:
        super().__init__()
        self._get_snapshot, self._act = get_snapshot, act
        self._snapshot, self._rows, self._top = GenerationSnapshot(), list[_ViewRow](), 0
        self.display = False

    def on_mount(self) -> None:
        self.run_worker(self._poll_snapshot())

    def move(self, lines: int) -> None:
        height, count = self.size.height, len(self._rows)
        self._top = max(0, min(self._top + lines, count - height))
        subtitle = "Ctrl-G controls"
        if 0 < height < count:
            subtitle = f"{self._top + 1}-{self._top + height} of {count}, Ctrl-↑↓ · {subtitle}"
        self.border_subtitle = Content(subtitle)
        self.refresh()

    def render(self) -> Content:
        return Content("\n").join(row.line for row in self._rows[self._top :][: self.size.height])

    def on_resize(self) -> None:
        self.move(0)

    def on_mouse_scroll_up(self) -> None:
        self.move(-1)

    def on_mouse_scroll_down(self) -> None:
        self.move(1)

    def on_click(self, event: events.Click) -> None:
        if event.chain == 1 and (place := event.get_content_offset(self)):
            for row in self._rows[self._top + place.y :][:1]:
                if row.action:
                    self._act(self._snapshot, row.provider, row.action)

    async def _poll_snapshot(self) -> None:
        drawn_width = 0
        while True:
            snapshot, width = self._get_snapshot(), self.app.size.width - FRAME_WIDTH
            if (snapshot, width) != (self._snapshot, drawn_width):
                # In a thread, so that a view which is costly to draw holds up no key.
                self._rows = await asyncio.to_thread(_rows, snapshot, width)
                self._snapshot, drawn_width, self.display = snapshot, width, bool(self._rows)
                label = one_line(snapshot.active.label if snapshot.active else "").plain[:40]
                self.border_title = Content(f"generation: {label}")
                self.styles.height = len(self._rows) + 2
                self.move(0)
            await asyncio.sleep(POLL_SECONDS)


def _rows(snapshot: GenerationSnapshot, width: int) -> list[_ViewRow]:
    rows = (
        _ViewRow(line, part.provider, block if isinstance(block, ActionBlock) else None)
        for part in snapshot.contributions
        for block, what in harness.blocks(part)
        for line in draw(what, width)
    )
    return list(islice(rows, MAX_LINES))
