"""A folder's generation on the record: which is active, its settings, and the owner's trust."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from regraft import canonical
from regraft.agent.generations import declarations
from regraft.agent.generations.declarations import (
    GenerationRef,
    Value,
)
from regraft.errors import InputError
from regraft.files import File
from regraft.store import agent_events, events, lineage
from regraft.store.releases import Releases
from regraft.store.store import Store
from regraft.store.versions import Version


class FolderGeneration:
    """A folder's active generation, its settings and the owner's trust. It is thread-safe."""

    def __init__(self, store: Store, path: Path) -> None:
        self.store, self.path = store, path.resolve()
        self._releases = Releases(store)
        self.target = lineage.GENERATION + canonical.sha256(os.fsencode(self.path))[:16]

    def ticket(self) -> int:
        """Returns a number that changes whenever the active generation or the trust does."""
        with self.store.db.lock:
            event = self.store.record.last(
                *events.CHANGES, agent_events.TRUSTED, subject=self.target
            )
        return event.seq if event else 0

    def active(self) -> Version | None:
        with self.store.db.lock:
            change = lineage.addition(self.store.record, self.target)
            return self.store.versions.get(change.version) if change else None

    def previous(self) -> GenerationRef | None:
        """Returns the generation that a rollback would activate, or None if there is none."""
        with self.store.db.lock:
            line = lineage.lineage(self.store.record, self.target)
        if len(line) < 2 or line[-2].version == line[0].version:
            return None
        return GenerationRef(line[-2].version, line[-2].label)

    def put(self, label: str, sources: Mapping[str, bytes]) -> Version:
        harness = declarations.read(label, sources).model_dump(mode="json")
        files = {f"{name}.py": File(source) for name, source in sorted(sources.items())}
        with self.store.db.lock:
            parent = lineage.active(self.store.record, self.target)
            return self.store.versions.put(files, harness, parent)

    def activate(self, version: Version, group: str) -> None:
        label = version.harness["label"]
        with self.store.transaction():
            self.store.versions.put(version.files, version.harness)  # `gc` may have run since
            self._releases.activate(
                self.target,
                version.id,
                run=group,
                evidence="structural",
                label=label,
                summary=f"Generation: {label}",
            )

    def roll_back(self, reason: str) -> None:
        self._releases.roll_back(self.target, reason)

    def disable(self, group: str) -> None:
        with self.store.transaction():
            if not lineage.addition(self.store.record, self.target):
                raise InputError("no generation is active in this folder")
            self._releases.remove(self.target, run=group, summary="Disable the generation")

    def as_json(self) -> dict[str, Any]:
        active, previous = self.active(), self.previous()
        return {
            "active": active.id if active else None,
            "label": active.harness["label"] if active else None,
            "previous": previous.version if previous else None,
            "providers": active.harness["providers"] if active else [],
            "trusted": self.trusted(),
        }

    def trusted(self) -> bool:
        with self.store.db.lock:
            event = self.store.record.last(agent_events.TRUSTED, subject=self.target)
        return bool(event and event.body["granted"])

    def trust(self, granted: bool) -> None:
        if granted != self.trusted():
            self.store.record.append(
                agent_events.TRUSTED, self.target, granted=granted, folder=str(self.path)
            )

    def settings(self, provider: declarations.ProviderSpec) -> dict[str, Value]:
        """Returns a provider's settings. An owner's value lasts while its name and type do."""
        with self.store.db.lock:
            event = self.store.record.last(
                agent_events.SET, subject=f"{self.target}/{provider.name}"
            )
        chosen = event.body["settings"] if event else {}
        return {
            name: chosen[name] if type(chosen.get(name)) is type(default) else default
            for name, default in provider.settings.items()
        }

    def set(self, provider: declarations.ProviderSpec, name: str, value: Value) -> None:
        subject = f"{self.target}/{provider.name}"
        with self.store.transaction():
            event = self.store.record.last(agent_events.SET, subject=subject)
            chosen = event.body["settings"] if event else {}
            self.store.record.append(agent_events.SET, subject, settings=chosen | {name: value})


def named(version: Version | None) -> GenerationRef | None:
    return GenerationRef(version.id, version.harness["label"]) if version else None
