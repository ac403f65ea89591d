"""How a job's ending is told."""

from regraft.redaction import redact
from regraft.sandbox.job import Exit

SHOWN_STDERR, SEARCHED_STDERR = 1500, 20_000


def explain(ended: Exit) -> str:
    """A job's failure, with the end of what it said."""
    # Masked first, since a cut could take away what a secret is known by.
    said = redact(ended.stderr.decode(errors="replace").strip()[-SEARCHED_STDERR:])[-SHOWN_STDERR:]
    return f"{ended.failure}: {said}" if said else str(ended.failure)
