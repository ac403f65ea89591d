"""Versions: immutable, content-addressed snapshots of a target, with how to run them."""

import re
from dataclasses import dataclass
from typing import Any

from regraft import canonical
from regraft.errors import InputError
from regraft.files import Tree
from regraft.store.blobs import Blobs
from regraft.store.database import Database, transaction
from regraft.store.lineage import MAIN, is_project, target_of
from regraft.store.record import Record

TRIMMED = "trimmed"


@dataclass(frozen=True, slots=True)
class Version:
    id: str
    files: Tree
    harness: dict[str, Any]


def short(version: str) -> str:
    return version[:12]


class Versions:
    def __init__(self, db: Database, blobs: Blobs, record: Record) -> None:
        self._db, self._blobs, self._record = db, blobs, record

    def put(
        self, files: Tree, harness: dict[str, Any], parent: str | None = None, target: str = MAIN
    ) -> Version:
        """A version is of its parent's target, if it has a parent.

        A store's later configs have their target in the id, so that no version is two configs'.
        """
        with transaction(self._db):
            target = self.target(parent) if parent else target
            own = {"target": target} if target != MAIN and is_project(target) else {}
            manifest = {"files": self._blobs.put_tree(files), "harness": harness, **own}
            data = canonical.dumps(manifest).encode()
            version = canonical.sha256(data)
            if not self.has(version):
                self._blobs.put(data)
                self._record.append("snapshot", version, parent=parent, **own)
        return Version(version, files, harness)

    def target(self, version: str) -> str:
        """Among the targets of configs. From the record, so that it works for a damaged version."""
        event = self._record.last("snapshot", subject=version)
        return target_of(event) if event else MAIN

    def has(self, version: str) -> bool:
        return self._blobs.has(version) and bool(self._record.last("snapshot", subject=version))

    def removed(self) -> set[str]:
        """The versions that `gc` took, and that nobody has made again."""
        gone: set[str] = set()
        for event in self._record.events("snapshot", TRIMMED):
            if event.kind == TRIMMED:
                gone.update(event.body["versions"])
            else:
                gone.discard(event.subject)
        return gone

    def get(self, version: str) -> Version:
        manifest = self._blobs.get_json(version)
        return Version(version, self._blobs.get_tree(manifest["files"]), manifest["harness"])

    def find(self, prefix: str) -> str:
        """The one version whose id starts with what a person typed."""
        prefix = prefix.strip().lower()
        valid = re.fullmatch("[0-9a-f]{4,64}", prefix)
        found = self._record.subjects("snapshot", prefix) if valid else []
        if re.fullmatch("[0-9a-f]{1,3}", prefix):
            raise InputError(f"{prefix!r} is too short for a version; give four digits or more")
        if not found:
            raise InputError(f"this store has no version {prefix!r}; `regraft log` lists them")
        if len(found) > 1:
            raise InputError(f"{len(found)} versions start with {prefix}; type more of the id")
        if not self.has(found[0]) and found[0] in self.removed():
            raise InputError(f"{short(found[0])} was never judged, and `regraft gc` has removed it")
        return found[0]

    def made_from(self, version: str) -> str | None:
        """Its nearest forebear that is still kept."""
        event = next(self._record.events("snapshot", subject=version), None)
        while event and (parent := event.body["parent"]):
            if self.has(parent):
                return str(parent)
            event = next(self._record.events("snapshot", subject=parent), None)
        return None
