"""The base class of each format's reader, and the state that the logs of one `read` call share."""

import sqlite3
from collections import Counter
from collections.abc import Hashable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar

from regraft.logs.lines import Record, parse_json
from regraft.redaction import Redactor
from regraft.trajectory import Trajectory

RECENT = 50_000
SLOTS = 1 << 23


class SeenLines:
    """Remembers which conversation first had each line, in a fixed amount of memory.

    Older keys move to a temporary database, which is queried only if the key's slot is marked.
    """

    def __init__(self) -> None:
        self._recent: dict[int, int] = {}
        self._marked = bytearray(SLOTS)
        self._older = sqlite3.connect("", check_same_thread=False)
        self._older.execute("CREATE TABLE seen (key INTEGER PRIMARY KEY, owner INTEGER)")

    def claim(self, key: Hashable, owner: int) -> int | None:
        """Returns the key's earlier owner.

        If it had none, assigns it to `owner` and returns None.
        """
        number = hash(key)
        if self._marked[number % SLOTS]:
            if number in self._recent:
                return self._recent[number]
            query = "SELECT owner FROM seen WHERE key = ?"
            if row := self._older.execute(query, (number,)).fetchone():
                return int(row[0])
        self._marked[number % SLOTS] = 1
        self._recent[number] = owner
        if len(self._recent) >= RECENT:
            with self._older:
                rows = sorted(self._recent.items())
                self._older.executemany("INSERT INTO seen VALUES (?, ?)", rows)
            self._recent.clear()
        return None

    def close(self) -> None:
        self._older.close()


@dataclass
class ReadState:
    """What all the logs of one `read` call share."""

    seen: SeenLines = field(default_factory=SeenLines)
    redactor: Redactor = field(default_factory=Redactor)
    # Each conversation's id, by its number. A conversation that repeats it takes that id as its
    # parent.
    ids: list[str | None] = field(default_factory=list)
    uses: Counter[str] = field(default_factory=Counter)  # how often each id is taken
    # The parent of a conversation that is yet to be read, and whether that one is a sub-agent.
    parents: dict[Hashable, tuple[str, bool]] = field(default_factory=dict)
    related: set[str] = field(default_factory=set)  # files that belong with those that were read


class LogParser:
    """Reads one file, in the format of a subclass. It is fed the file's records in order."""

    format: ClassVar[str]

    def __init__(self, path: Path, state: ReadState) -> None:
        self.path = path
        self.state = state
        self.skipped: Counter[str] = Counter()
        self.ready: list[Trajectory] = []

    @staticmethod
    def parse(line: str) -> Any:
        return parse_json(line)

    @staticmethod
    def recognizes(record: Record) -> bool:
        """Returns whether the record shows that the file is in this format."""
        raise NotImplementedError

    @staticmethod
    def follows(record: Record) -> bool:
        """Returns whether a log with this first record continues another.

        That other log is then read first.
        """
        return False

    def take(self, record: Record) -> None:
        """Reads the next record. Raises Skip if it cannot be read."""
        raise NotImplementedError

    def finish(self) -> None:
        """Closes the open conversations at the end of the file."""
