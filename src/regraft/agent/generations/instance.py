"""A folder's generation on the record, and one generation as a conversation runs it."""

import os
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from pydantic import Field

from regraft import canonical
from regraft.agent.generations import declarations
from regraft.agent.generations.declarations import (
    MAX_BLOCKS,
    Block,
    Contribution,
    GenerationRef,
    ProviderSpec,
    Value,
)
from regraft.agent.tools.broker import Broker
from regraft.agent.tools.failure import ToolFailed, ToolStopped
from regraft.agent.tools.program import FunctionCall, Program, Programs
from regraft.engine.validation import Model, validated
from regraft.errors import InputError, RegraftError
from regraft.files import File
from regraft.settings import Settings
from regraft.store import agent_events, events, lineage
from regraft.store.releases import Releases
from regraft.store.store import Store
from regraft.store.versions import Version

States = dict[str, dict[str, Any]]
Wanted = Callable[[], bool]  # false once the work should stop
# The owner waits for these, and they have no reason to be slow.
QUICK_SECONDS = {"view": 5, "dispose": 5}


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


class View(Settings):
    blocks: tuple[Block, ...] = Field(max_length=MAX_BLOCKS)


class GenerationInstance:
    """One generation in one conversation. Between calls nothing runs; only its state remains."""

    def __init__(
        self, folder: FolderGeneration, broker: Broker, version: Version, states: States
    ) -> None:
        self._folder, self._broker, self.version = folder, broker, version
        # Parsed from the source, since the store writes a default of 1.0 as 1, and sorts by name.
        sources = {path.removesuffix(".py"): file.data for path, file in version.files.items()}
        self.graph = declarations.read(version.harness["label"], sources)
        # A call replaces a state and never mutates it, so the previous instance's are safe.
        self.states = {one.name: states.get(one.name, {}) for one in self.graph.providers}
        self._tools = Programs(folder.store)
        self._prepared: list[ProviderSpec] = []

    def prepare(self, wanted: Wanted) -> tuple[Contribution, ...]:
        """Runs each `activate`, and returns the first views. A failure disposes of them all."""
        try:
            for provider in self.graph.providers:
                self.call(provider, "activate" if "activate" in provider.functions else "", wanted)
                self._prepared.append(provider)
            return tuple(self._contribution(one, self._view(one, wanted)) for one in self._prepared)
        except ToolFailed:
            self.dispose(wanted)
            raise

    def dispose(self, wanted: Wanted) -> None:
        while self._prepared:
            provider = self._prepared.pop()
            if "dispose" in provider.functions:
                with suppress(
                    ToolFailed
                ):  # a failure must not hold up the others, or its successor
                    self.call(provider, "dispose", wanted)

    def contributions(self, wanted: Wanted) -> tuple[Contribution, ...]:
        found = []
        for provider in self.graph.providers:
            try:
                found.append(self._contribution(provider, self._view(provider, wanted)))
            except ToolFailed as failure:
                found.append(self._contribution(provider, (), str(failure)))
        return tuple(found)

    def call(self, provider: ProviderSpec, function: str, wanted: Wanted, **more: object) -> Any:
        """Calls a provider's function, and returns its output. With "", only loads the source."""
        folder, where = self._folder, f"{provider.name}'s {function or 'source'}"
        if provider.host and not folder.trusted():
            raise ToolFailed(
                f"{provider.name} asks to run on the host, and the owner has not trusted this"
                " folder (`regraft harness trust`)"
            )
        offered = more | {
            "state": self.states[provider.name],
            "settings": folder.settings(provider),
            "needs": {name: self.states[name] for name in provider.requires},
        }
        arguments = {name: offered[name] for name in provider.functions.get(function, ())}
        source = self.version.files[f"{provider.name}.py"].data
        sandbox = None if provider.host else "auto"
        program = Program(
            provider.name, "python", source, frozenset(provider.capabilities), sandbox
        )
        try:
            tools = self._tools.callable_tools(program)
            with self._broker.tree(tools, wanted, QUICK_SECONDS.get(function)) as tree:
                reply = tree.run(program, FunctionCall(arguments, function, stateful=True))
        except (ToolFailed, RegraftError) as failure:
            # An outage or a spent budget says nothing of the generation.
            kind = ToolFailed if type(failure) is ToolFailed else ToolStopped
            raise kind(f"{where} {failure}") from None
        reply = reply if isinstance(reply, dict) else {}
        if isinstance(reply.get("state"), dict) and function not in QUICK_SECONDS:
            self.states[provider.name] = reply["state"]
        return reply.get("output")

    def _view(self, provider: ProviderSpec, wanted: Wanted) -> tuple[Block, ...]:
        blocks = self.call(provider, "view", wanted) if "view" in provider.functions else None
        if isinstance(blocks, str):
            blocks = [{"kind": "markdown", "text": blocks}]
        view = checked(View, {"blocks": blocks or ()}, f"{provider.name}'s view")
        for block in view.blocks:
            if block.kind == "action" and block.command not in provider.commands:
                raise ToolFailed(f"{provider.name}'s view names a command that it lacks")
        return view.blocks

    def _contribution(
        self, provider: ProviderSpec, blocks: tuple[Block, ...], error: str | None = None
    ) -> Contribution:
        settings, drives = self._folder.settings(provider), "drive" in provider.functions
        return Contribution(
            provider.name, blocks, provider.commands, settings, drives, provider.host, error
        )


def checked(model: type[Model], output: object, whose: str) -> Model:
    """Validates a provider's output. Invalid output counts as the provider's failure."""
    try:
        return validated(model, output, f"{whose} returned a value that cannot be used")
    except InputError as error:
        raise ToolFailed(str(error)[:1000]) from None
