"""One generation in one conversation. Between calls, nothing of it runs: it is only its state."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

from pydantic import Field

from regraft.broker.calls import Broker
from regraft.broker.failure import Failed, Halted
from regraft.broker.program import Program, Programs
from regraft.broker.scripts import Order
from regraft.builtin.generations import graph
from regraft.builtin.generations.contributions import MOST_BLOCKS, Block, Contribution
from regraft.builtin.generations.folder import FolderGeneration
from regraft.builtin.generations.graph import Provider
from regraft.config.problems import Model, validated
from regraft.errors import InputError, RegraftError
from regraft.settings import Settings
from regraft.store.versions import Version

States = dict[str, dict[str, Any]]
Wanted = Callable[[], bool]  # false once the work should stop
# The owner waits for these, and they have no reason to be slow.
QUICK_SECONDS = {"view": 5, "dispose": 5}


class View(Settings):
    blocks: tuple[Block, ...] = Field(max_length=MOST_BLOCKS)


class Instance:
    def __init__(
        self, folder: FolderGeneration, broker: Broker, version: Version, states: States
    ) -> None:
        self._folder, self._broker, self.version = folder, broker, version
        # From the source, since the store spells a default of 1.0 as 1, and sorts by name.
        sources = {path.removesuffix(".py"): file.data for path, file in version.files.items()}
        self.graph = graph.read(version.harness["label"], sources)
        # A call replaces a state and never changes it, so those of the last instance are safe.
        self.states = {one.name: states.get(one.name, {}) for one in self.graph.providers}
        self._tools = Programs(folder.store)
        self._prepared: list[Provider] = []

    def prepare(self, wanted: Wanted) -> tuple[Contribution, ...]:
        """Migrates each state, and gives the first views. If that fails, nothing is left of it."""
        try:
            for provider in self.graph.providers:
                self.call(provider, "activate" if "activate" in provider.functions else "", wanted)
                self._prepared.append(provider)
            return tuple(self._shown(one, self._view(one, wanted)) for one in self._prepared)
        except Failed:
            self.dispose(wanted)
            raise

    def dispose(self, wanted: Wanted) -> None:
        while self._prepared:
            provider = self._prepared.pop()
            if "dispose" in provider.functions:
                with suppress(Failed):  # it must not keep its successor, or the others, waiting
                    self.call(provider, "dispose", wanted)

    def contributions(self, wanted: Wanted) -> tuple[Contribution, ...]:
        found = []
        for provider in self.graph.providers:
            try:
                found.append(self._shown(provider, self._view(provider, wanted)))
            except Failed as failure:
                found.append(self._shown(provider, (), str(failure)))
        return tuple(found)

    def call(self, provider: Provider, function: str, wanted: Wanted, **more: object) -> Any:
        folder, where = self._folder, f"{provider.name}'s {function or 'source'}"
        if provider.host and not folder.trusted():
            raise Failed(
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
            tools = self._tools.minable(program)
            with self._broker.tree(tools, wanted, QUICK_SECONDS.get(function)) as tree:
                reply = tree.run(program, Order(arguments, function, stateful=True))
        except (Failed, RegraftError) as failure:
            # An outage or a spent budget says nothing of the generation.
            kind = Failed if type(failure) is Failed else Halted
            raise kind(f"{where} {failure}") from None
        reply = reply if isinstance(reply, dict) else {}
        if isinstance(reply.get("state"), dict) and function not in QUICK_SECONDS:
            self.states[provider.name] = reply["state"]
        return reply.get("output")

    def _view(self, provider: Provider, wanted: Wanted) -> tuple[Block, ...]:
        blocks = self.call(provider, "view", wanted) if "view" in provider.functions else None
        if isinstance(blocks, str):
            blocks = [{"kind": "markdown", "text": blocks}]
        view = checked(View, {"blocks": blocks or ()}, f"{provider.name}'s view")
        for block in view.blocks:
            if block.kind == "action" and block.command not in provider.commands:
                raise Failed(f"{provider.name}'s view names a command that it lacks")
        return view.blocks

    def _shown(
        self, provider: Provider, blocks: tuple[Block, ...], error: str | None = None
    ) -> Contribution:
        settings, drives = self._folder.settings(provider), "drive" in provider.functions
        return Contribution(
            provider.name, blocks, provider.commands, settings, drives, provider.host, error
        )


def checked(model: type[Model], output: object, whose: str) -> Model:
    try:
        return validated(model, output, f"{whose} gave what cannot be used")
    except InputError as error:
        raise Failed(str(error)[:1000]) from None
