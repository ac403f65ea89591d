"""The bulky part of a trial. A row is sealed with its text's digest, so `gc` can drop the text."""

import json

from regraft import canonical

TABLES = ("trials", "outputs")  # the last two columns of each are `digest` and `text`
SHOWN = 64_000


def digest(text: str) -> str:
    return text and canonical.sha256(text.encode())[:32]


def shown(output: str | None) -> str:
    """A stored output, or both ends of a long one."""
    text = canonical.as_text(json.loads(output.partition("\n")[0])) if output else ""
    return canonical.clip(text, SHOWN).encode(errors="backslashreplace").decode()
