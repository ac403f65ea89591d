"""A window on the transcript. Only what is in sight is drawn, so its length costs nothing."""

from textual import events
from textual.content import Content
from textual.widget import Widget

from regraft.tui.transcript import Item, Transcript

WHEEL_LINES = 3
Place = tuple[int, int]  # an item, and a line of it


class TranscriptView(Widget):
    def __init__(self, transcript: Transcript) -> None:
        super().__init__()
        self._transcript = transcript
        self._top: tuple[Item, int] | None = None  # None follows the end
        self._rows: list[Item] = []

    @property
    def following(self) -> bool:
        return self._top is None

    def follow(self) -> None:
        self._top = None
        self.refresh()

    def move(self, lines: int) -> None:
        self._hold(self._moved(self._first(), lines))

    def page(self, by: int) -> None:
        self.move(by * max(1, self.size.height - 2))

    def fold_all(self) -> None:
        transcript = self._transcript
        transcript.unfolded = not transcript.unfolded
        for item in transcript.items:
            item.unfolded = transcript.unfolded
        self.refresh()

    def render(self) -> Content:
        (first, skipped), height = self._first(), self.size.height
        lines: list[Content] = []
        self._rows = []
        for item in self._transcript.items[first:]:
            if len(lines) >= height:
                break
            shown = item.lines(self.size.width)[skipped : skipped + height - len(lines)]
            lines += shown
            self._rows += [item] * len(shown)
            skipped = 0
        return Content("\n").join(lines)

    def on_click(self, event: events.Click) -> None:
        item = self._rows[event.y] if event.y < len(self._rows) else None
        if item and item.whole and not self.screen.get_selected_text():
            top, item.unfolded = self._first(), not item.unfolded
            self._hold(top)

    def on_mouse_scroll_up(self) -> None:
        self.move(-WHEEL_LINES)

    def on_mouse_scroll_down(self) -> None:
        self.move(WHEEL_LINES)

    def _hold(self, place: Place) -> None:
        at, line = place = self._moved(place, 0)
        self._top = (self._transcript.items[at], line) if place < self._last() else None
        self.refresh()

    def _first(self) -> Place:
        items = self._transcript.items
        if not self._top:
            return self._last()
        item, line = self._top
        return self._moved((items.index(item), line), 0) if item in items else (0, 0)

    def _last(self) -> Place:
        """Where the last screenful begins."""
        return self._moved((len(self._transcript.items), 0), -self.size.height)

    def _moved(self, place: Place, lines: int) -> Place:
        items, width = self._transcript.items, self.size.width
        at, line = place
        if at < len(items):  # it may have been folded since
            line = min(line, len(items[at].lines(width)))
        line += lines
        while line < 0 and at > 0:
            at -= 1
            line += len(items[at].lines(width))
        while at < len(items) and line >= (height := len(items[at].lines(width))):
            at, line = at + 1, line - height
        return at, max(line, 0)
