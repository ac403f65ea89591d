"""How long work tells a person what it is doing."""

from collections.abc import Iterator
from contextlib import contextmanager


class Progress:
    """Says nothing. The command line overrides these to draw on the terminal."""

    def stage(self, title: str, total: int | None = None) -> None:
        """A new piece of work starts, of `total` steps where that is known."""

    def advance(self, steps: int = 1) -> None:
        """Steps of the current stage are done."""

    def note(self, text: str) -> None:
        """Something worth keeping on the screen."""

    def scored(self, text: str) -> None:
        """How a version has just done."""
        self.note(text)

    def warn(self, text: str) -> None:
        """Something that the user did not ask for, and must hear of even with no screen."""
        self.note(text)

    @contextmanager
    def aside(self) -> Iterator[None]:
        """Stages that interrupt the current one, which then goes on."""
        yield
