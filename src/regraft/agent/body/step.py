"""What one step has to work with: the model, the tools, and the sizes that follow from them."""

from collections.abc import Callable
from typing import NamedTuple

from .root import Json

BYTES_IN_A_TOKEN = 3  # on the safe side for code


class Tool(NamedTuple):
    name: str
    description: str
    schema: Json
    run: Callable[["Step", Json], object]
    uses: Callable[["Step", Json], list[str]]


class Step(NamedTuple):
    model: Json
    learnt: Json  # about models, by name: `models` in the root's state
    withheld: list[str]
    tools: dict[str, Tool]
    notes: str = ""  # what has been learned, for the prompt
    driven: bool = False  # a generation's driver has a say
    call: str = ""  # the one that is running

    @property
    def reply_tokens(self) -> int:
        return int(min(self.model["max_output_tokens"], self.model["context_tokens"] // 4))

    @property
    def room(self) -> int:
        """How many bytes a request may have."""
        return int(self.model["context_tokens"] - self.reply_tokens) * BYTES_IN_A_TOKEN

    @property
    def most(self) -> int:
        """How many characters a tool's result may have."""
        return min(30_000, self.room // 4)


def clip(text: str, most: int) -> str:
    if len(text) <= most:
        return text
    half = max(1, most // 2 - 20)
    return f"{text[:half]}\n[{len(text) - 2 * half} characters left out]\n{text[-half:]}"
