"""The `regraft hook` command, which queues a finished conversation's log for `regraft drain`.

An agent waits for its hooks, so this module loads only the standard library, and never fails.
"""

import hashlib
import json
import os
import select
import sys
import tomllib
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from regraft.home import DEFAULT_STORE, expanded, make_private

QUEUE = "queue"
QUEUEING_MODES = ("shadow", "online")
WAIT_SECONDS = 0.02
MAX_EVENT_BYTES = 2**24


def main(words: Sequence[str]) -> None:
    """Queues the log that the agent's event names.

    Claude Code passes the event on stdin. Codex's `notify` passes it as the last argument.
    """
    try:
        events = [word for word in words if word.startswith("{")]
        config = Path(next((word for word in words if not word.startswith(("{", "-"))), "."))
        config = config / "regraft.toml" if config.is_dir() else config
        if config.is_file():
            _enqueue(config, events[0] if events else None)
    except Exception as error:
        print(f"regraft: nothing was queued ({error!a})", file=sys.stderr)


def _enqueue(config: Path, event: str | None) -> None:
    settings = tomllib.loads(config.read_text(encoding="utf-8-sig"))
    if settings.get("mode") not in QUEUEING_MODES:
        return
    # If the event names no log, `drain` searches the agent's usual log folder.
    log = ""
    with suppress(ValueError, LookupError, TypeError):
        log = str(expanded(json.loads(event or _stdin())["transcript_path"]).absolute())
    store = config.parent / expanded(settings.get("store", DEFAULT_STORE))
    make_private(store)
    queue = queue_of(store, config)
    queue.mkdir(exist_ok=True)
    staged = queue / f".{os.getpid()}"
    staged.write_bytes(os.fsencode(log))
    staged.replace(queue / hashlib.sha256(os.fsencode(log)).hexdigest()[:32])


def queue_of(store: Path, config: Path) -> Path:
    """Returns the config's queue folder.

    Configs that share a store each have a queue, so that one's drain does not take another's logs.
    """
    return store / (QUEUE if config.stem == "regraft" else f"{QUEUE}-{config.stem[:200]}")


def queues_to_drain(store: Path, config: Path) -> list[Path]:
    """Returns the config's own queue, and any queue whose config has since been renamed."""
    others = {queue_of(store, one) for one in config.parent.glob("*.toml") if one != config}
    found = [store / QUEUE, *store.glob(f"{QUEUE}-*")]
    return [queue for queue in found if queue not in others]


def _stdin() -> bytes:
    """Reads what is waiting on stdin. It cannot wait for the end: the agent may not close it."""
    data = bytearray()
    while len(data) < MAX_EVENT_BYTES and select.select([0], [], [], WAIT_SECONDS)[0]:
        if not (chunk := os.read(0, 2**16)):
            break
        data += chunk
    return bytes(data)
