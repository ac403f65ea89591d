"""Where state lives: a user's, and a project's."""

import os
from pathlib import Path

DEFAULT_STORE = ".regraft"


def expanded(path: str | os.PathLike[str]) -> Path:
    """As a shell does. `Path.expanduser` raises for the `~name` of a user who does not exist."""
    return Path(os.path.expanduser(path))  # noqa: PTH111


def home() -> Path:
    """The folder for per-user state. Whoever first writes there creates it."""
    return expanded(os.environ.get("REGRAFT_HOME") or "~/.regraft")


def agent_store() -> Path:
    return home() / "agent"


def outputs_store() -> Path:
    """It knows the files that commands have written, and keeps those that they replaced."""
    return home() / "outputs"


def make_private(store: Path) -> None:
    """A store holds the answers, so it is closed to others and stays out of commits."""
    if not store.is_dir():
        store.mkdir(mode=0o700, parents=True, exist_ok=True)
        (store / ".gitignore").write_text("*\n")
