"""What every format's reader is given, and what all the logs of one reading share.

Which conversation first held a line, remembered exactly and in a fixed amount of memory.
"""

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


class Seen:
    """Older keys move to a temporary file, which is asked only about a key whose slot is marked."""

    def __init__(self) -> None:
        self._recent: dict[int, int] = {}
        self._marked = bytearray(SLOTS)
        self._older = sqlite3.connect("", check_same_thread=False)
        self._older.execute("CREATE TABLE seen (key INTEGER PRIMARY KEY, owner INTEGER)")

    def claim(self, key: Hashable, owner: int) -> int | None:
        """Gives the key's earlier owner. If it had none, it is now this one's."""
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
class Reading:
    seen: Seen = field(default_factory=Seen)
    redactor: Redactor = field(default_factory=Redactor)
    # By each conversation's number, the id that a conversation which repeats it goes on from.
    ids: list[str | None] = field(default_factory=list)
    uses: Counter[str] = field(default_factory=Counter)  # of each id
    # The parent of a conversation that is yet to be read, and whether that one is a sub-agent.
    parents: dict[Hashable, tuple[str, bool]] = field(default_factory=dict)
    related: set[str] = field(default_factory=set)  # files that belong with those that were read


class Log:
    """One file, in the format that a subclass reads. It is fed the file's records in order."""

    format: ClassVar[str]

    def __init__(self, path: Path, reading: Reading) -> None:
        self.path = path
        self.reading = reading
        self.skipped: Counter[str] = Counter()
        self.ready: list[Trajectory] = []

    @staticmethod
    def parse(line: str) -> Any:
        return parse_json(line)

    @staticmethod
    def recognizes(record: Record) -> bool:
        raise NotImplementedError

    @staticmethod
    def follows(record: Record) -> bool:
        """Whether a log that begins so goes on from another, which is then best read first."""
        return False

    def take(self, record: Record) -> None:
        """Raises Skip for a record that cannot be read."""
        raise NotImplementedError

    def finish(self) -> None:
        """The file has ended."""
