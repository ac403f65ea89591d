"""Tells whether two machines would run a job alike."""

from functools import cache
from importlib.metadata import version
from pathlib import Path

from regraft import canonical


@cache
def fingerprint() -> str:
    """Two checkouts can share a version number, so the sandbox's source counts too."""
    package = Path(__file__).parents[1]
    source = b"".join(path.read_bytes() for path in sorted(package.rglob("*.py")))
    return f"{version('regraft')}+{canonical.sha256(source)[:8]}"
