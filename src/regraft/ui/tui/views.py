"""The one bounded, labelled area in which a generation's views are shown."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass
from itertools import islice

from textual import events
from textual.content import Content
from textual.widget import Widget

from regraft.agent.generations.declarations import Action, Snapshot
from regraft.ui.tui import harness
from regraft.ui.tui.drawing import draw
from regraft.ui.tui.text import one_line

MOST_LINES = 200
FRAME = 4  # columns
EVERY_SECONDS = 0.2


@dataclass(frozen=True)
class _Row:
    line: Content
    provider: str
    action: Action | None


class Views(Widget):
    def __init__(
        self, look: Callable[[], Snapshot], act: Callable[[Snapshot, str, Action], None]
    ) -> None:
        super().__init__()
        self._look, self._act = look, act
        self._seen, self._rows, self._top = Snapshot(), list[_Row](), 0
        self.display = False

    def on_mount(self) -> None:
        self.run_worker(self._keep_up())

    def move(self, lines: int) -> None:
        height, count = self.size.height, len(self._rows)
        self._top = max(0, min(self._top + lines, count - height))
        where = f"{self._top + 1}-{self._top + height} of {count}, Ctrl-↑↓ · "
        self.border_subtitle = Content(f"{where * (0 < height < count)}Ctrl-G controls")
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
                    self._act(self._seen, row.provider, row.action)

    async def _keep_up(self) -> None:
        drawn_at = 0
        while True:
            seen, width = self._look(), self.app.size.width - FRAME
            if (seen, width) != (self._seen, drawn_at):
                # In a thread, so that a view which is costly to draw holds up no key.
                self._rows = await asyncio.to_thread(_rows, seen, width)
                self._seen, drawn_at, self.display = seen, width, bool(self._rows)
                label = one_line(seen.active.label if seen.active else "").plain[:40]
                self.border_title = Content(f"generation: {label}")
                self.styles.height = len(self._rows) + 2
                self.move(0)
            await asyncio.sleep(EVERY_SECONDS)


def _rows(seen: Snapshot, width: int) -> list[_Row]:
    rows = (
        _Row(line, part.provider, block if isinstance(block, Action) else None)
        for part in seen.contributions
        for block, what in harness.blocks(part)
        for line in draw(what, width)
    )
    return list(islice(rows, MOST_LINES))
