"""The interface through which long work reports its progress to the user."""

from collections.abc import Iterator
from contextlib import contextmanager


class Progress:
    """Reports nothing. The command line overrides these methods to draw on the terminal."""

    def stage(self, title: str, total: int | None = None) -> None:
        """Starts a new stage of the work, of `total` steps if that is known."""

    def advance(self, steps: int = 1) -> None:
        """Marks steps of the current stage as done."""

    def note(self, text: str) -> None:
        """Shows a message that stays on the screen."""

    def scored(self, text: str) -> None:
        """Shows a version's latest score."""
        self.note(text)

    def warn(self, text: str) -> None:
        """Shows a warning, which must reach the user even when progress is not displayed."""
        self.note(text)

    @contextmanager
    def aside(self) -> Iterator[None]:
        """Wraps stages that interrupt the current one, which resumes afterwards."""
        yield
