"""Queues a finished conversation's log for `regraft drain`.

An agent waits for its hooks, so this loads only the standard library, and never fails.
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
LONGEST_EVENT = 2**24


def main(words: Sequence[str]) -> None:
    """Claude Code gives its event on stdin; Codex's `notify` gives it as a last argument."""
    try:
        given = [word for word in words if word.startswith("{")]
        config = Path(next((word for word in words if not word.startswith(("{", "-"))), "."))
        config = config / "regraft.toml" if config.is_dir() else config
        if config.is_file():
            _enqueue(config, given[0] if given else None)
    except Exception as error:
        print(f"regraft: nothing was queued ({error!a})", file=sys.stderr)


def _enqueue(config: Path, event: str | None) -> None:
    settings = tomllib.loads(config.read_text(encoding="utf-8-sig"))
    if settings.get("mode") not in QUEUEING_MODES:
        return
    # With no log named, `drain` looks where the agent keeps them.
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
    """Configs that share a store each have a queue, or one's drain would take the other's logs."""
    return store / (QUEUE if config.stem == "regraft" else f"{QUEUE}-{config.stem[:200]}")


def queues_to_drain(store: Path, config: Path) -> list[Path]:
    """The config's own, and any whose config has been renamed since."""
    others = {queue_of(store, one) for one in config.parent.glob("*.toml") if one != config}
    found = [store / QUEUE, *store.glob(f"{QUEUE}-*")]
    return [queue for queue in found if queue not in others]


def _stdin() -> bytes:
    """Whatever is there, though the agent may keep the pipe open."""
    data = bytearray()
    while len(data) < LONGEST_EVENT and select.select([0], [], [], WAIT_SECONDS)[0]:
        if not (chunk := os.read(0, 2**16)):
            break
        data += chunk
    return bytes(data)
