"""Versions and blobs, both immutable and known by their SHA-256.

A version is a snapshot of a target: its files, and the settings that say how to run them.
"""

import json
import re
from dataclasses import dataclass
from typing import Any

from regraft import canonical
from regraft.errors import Fault, InputError
from regraft.files import File, Tree
from regraft.store import events
from regraft.store.database import Database, transaction
from regraft.store.lineage import MAIN, is_project, target_of
from regraft.store.record import Record

Manifest = dict[str, dict[str, Any]]


class Blobs:
    def __init__(self, db: Database) -> None:
        self._db = db

    def put(self, data: bytes) -> str:
        digest = canonical.sha256(data)
        self._db.execute("INSERT OR IGNORE INTO blobs VALUES (?, ?)", (digest, data))
        return digest

    def drop(self, digest: str) -> None:
        """Deletes a blob. No event may name it under `blobs`, and nothing else may share it."""
        self._db.execute("DELETE FROM blobs WHERE digest = ?", (digest,))

    def has(self, digest: str) -> bool:
        return bool(self._db.execute("SELECT 1 FROM blobs WHERE digest = ?", (digest,)).fetchall())

    def get(self, digest: str) -> bytes:
        """Returns a blob. It is checked on every read, so damaged bytes are never used."""
        query = "SELECT CAST(data AS BLOB) FROM blobs WHERE digest = ?"
        row = self._db.execute(query, (digest,)).fetchone()
        if row is None or canonical.sha256(row[0]) != digest:
            state = "missing" if row is None else "damaged"
            raise Fault(f"stored object {digest[:12]} is {state}; restore the store from a copy")
        return bytes(row[0])

    def put_json(self, value: Any) -> str:
        # Keys keep their order: a case must read the same to a model after a restart.
        return self.put(json.dumps(value, separators=(",", ":")).encode())

    def get_json(self, digest: str) -> Any:
        return json.loads(self.get(digest))

    def put_tree(self, tree: Tree) -> Manifest:
        return {
            path: {"blob": self.put(file.data), "executable": file.executable}
            for path, file in tree.items()
        }

    def get_tree(self, manifest: Manifest) -> Tree:
        return {
            path: File(self.get(entry["blob"]), entry["executable"])
            for path, entry in manifest.items()
        }


@dataclass(frozen=True, slots=True)
class Version:
    id: str
    files: Tree
    harness: dict[str, Any]  # the target's settings; see `engine/target.py`


def short(version: str) -> str:
    return version[:12]


class Versions:
    def __init__(self, db: Database, blobs: Blobs, record: Record) -> None:
        self._db, self._blobs, self._record = db, blobs, record

    def put(
        self, files: Tree, harness: dict[str, Any], parent: str | None = None, target: str = MAIN
    ) -> Version:
        """Stores a version, and returns it. If it has a parent, it belongs to the parent's target.

        The id includes the target for all but a store's first config, so that no version belongs to
        two configs.
        """
        with transaction(self._db):
            target = self.target(parent) if parent else target
            own: events.WithTarget = (
                {"target": target} if target != MAIN and is_project(target) else {}
            )
            manifest = {"files": self._blobs.put_tree(files), "harness": harness, **own}
            data = canonical.dumps(manifest).encode()
            version = canonical.sha256(data)
            if not self.has(version):
                self._blobs.put(data)
                self._record.append(events.SNAPSHOT, version, parent=parent, **own)
        return Version(version, files, harness)

    def target(self, version: str) -> str:
        """Returns the config's target that a version belongs to, even if the version is damaged."""
        event = self._record.last(events.SNAPSHOT, subject=version)
        return target_of(event) if event else MAIN

    def has(self, version: str) -> bool:
        return self._blobs.has(version) and bool(
            self._record.last(events.SNAPSHOT, subject=version)
        )

    def removed(self) -> set[str]:
        """Returns the versions that `gc` removed, and that nobody has made again."""
        gone: set[str] = set()
        for event in self._record.events(events.SNAPSHOT, events.TRIMMED):
            if events.TRIMMED.matches(event):
                gone.update(event.body["versions"])
            else:
                gone.discard(event.subject)
        return gone

    def get(self, version: str) -> Version:
        manifest = self._blobs.get_json(version)
        return Version(version, self._blobs.get_tree(manifest["files"]), manifest["harness"])

    def find(self, prefix: str) -> str:
        """Returns the one version whose id starts with what a person typed."""
        prefix = prefix.strip().lower()
        valid = re.fullmatch("[0-9a-f]{4,64}", prefix)
        found = self._record.subjects(events.SNAPSHOT, prefix) if valid else []
        if re.fullmatch("[0-9a-f]{1,3}", prefix):
            raise InputError(f"{prefix!r} is too short for a version; give four digits or more")
        if not found:
            raise InputError(f"this store has no version {prefix!r}; `regraft log` lists them")
        if len(found) > 1:
            raise InputError(f"{len(found)} versions start with {prefix}; type more of the id")
        if not self.has(found[0]) and found[0] in self.removed():
            raise InputError(
                f"{short(found[0])} was never judged, and was removed when the store was trimmed"
            )
        return found[0]

    def made_from(self, version: str) -> str | None:
        """Returns the version's nearest ancestor that is still stored, or None."""
        event = next(self._record.events(events.SNAPSHOT, subject=version), None)
        while event and (parent := event.body["parent"]):
            if self.has(parent):
                return parent
            event = next(self._record.events(events.SNAPSHOT, subject=parent), None)
        return None
