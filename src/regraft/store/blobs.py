"""Immutable bytes, known by their SHA-256."""

import json
from typing import Any

from regraft import canonical
from regraft.errors import Fault
from regraft.files import File, Tree
from regraft.store.database import Database

Manifest = dict[str, dict[str, Any]]


class Blobs:
    def __init__(self, db: Database) -> None:
        self._db = db

    def put(self, data: bytes) -> str:
        digest = canonical.sha256(data)
        self._db.execute("INSERT OR IGNORE INTO blobs VALUES (?, ?)", (digest, data))
        return digest

    def drop(self, digest: str) -> None:
        """Only for one that no event names under `blobs`, and that nothing else can share."""
        self._db.execute("DELETE FROM blobs WHERE digest = ?", (digest,))

    def has(self, digest: str) -> bool:
        return bool(self._db.execute("SELECT 1 FROM blobs WHERE digest = ?", (digest,)).fetchall())

    def get(self, digest: str) -> bytes:
        """Checked on every read, so that damaged bytes are never run or installed."""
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
