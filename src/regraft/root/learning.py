"""A conversation's side of the notes."""

from typing import Any

from regraft.models.gateway import Gateway
from regraft.root.kept import Kept
from regraft.root.quarters import Quarters


class Learning:
    """Nothing here is called with the root's lock held."""

    def __init__(self, kept: Kept, quarters: Quarters, gateway: Gateway) -> None:
        self._kept, self._quarters, self._gateway = kept, quarters, gateway
        self.notes = ""  # for the system prompt
        self.tools: dict[str, Any] = {}

    def before_turn(self, text: str) -> None:
        pass

    def after_turn(self, turn: str, text: str, answer: str) -> None:
        pass

    def command(self, words: list[str]) -> str:
        return ""

    def close(self) -> None:
        pass
