"""Parses an embedded model's name into a local file or a model on huggingface.co."""

import re
from dataclasses import dataclass
from pathlib import Path

from regraft.errors import InputError
from regraft.home import expanded


@dataclass(frozen=True, slots=True)
class HubModel:
    repository: str
    file: str | None = None


_SHORT_NAMES = {
    "135m": HubModel("HuggingFaceTB/SmolLM2-135M-Instruct"),
    "360m": HubModel("HuggingFaceTB/SmolLM2-360M-Instruct"),
    "1.7b": HubModel("HuggingFaceTB/SmolLM2-1.7B-Instruct"),
}
_HUB_NAME = re.compile(r"(\w[\w.-]*/\w[\w.-]*)(?::(.+\.gguf))?", re.ASCII)


def parse(name: str) -> Path | HubModel:
    """Returns where the weights are. `name` is what follows `embedded:`."""
    if name.lower() in _SHORT_NAMES:
        return _SHORT_NAMES[name.lower()]
    hub = _HUB_NAME.fullmatch(name)
    if hub and (hub[2] or not name.endswith(".gguf")):
        return HubModel(hub[1], hub[2])
    if name.endswith(".gguf"):
        return _local_file(name)
    choices = ", ".join(f"embedded:{short}" for short in _SHORT_NAMES)
    raise InputError(
        f"There is no embedded model {name!r}. Use {choices}, embedded:PATH.gguf, "
        "or embedded:OWNER/REPOSITORY[:FILE.gguf] for one on huggingface.co."
    )


def _local_file(name: str) -> Path:
    try:
        path = expanded(name).absolute()
        with path.open("rb") as file:
            magic = file.read(4)
    except (OSError, RuntimeError, ValueError) as error:
        raise InputError(f"Cannot read the model file {name} ({error}). Check the path.") from None
    if magic != b"GGUF":
        raise InputError(f"{path} is not a GGUF file. Download it again, or name another.")
    return path
