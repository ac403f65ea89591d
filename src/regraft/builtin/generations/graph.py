"""A generation's providers, as their source declares them, in the order of their needs."""

from collections.abc import Mapping
from graphlib import CycleError, TopologicalSorter
from typing import Literal

from pydantic import Field

from regraft.broker import outline
from regraft.builtin.generations.contributions import Label, Value
from regraft.config.problems import validated
from regraft.config.tool import Name
from regraft.errors import InputError
from regraft.settings import Settings

MOST_PROVIDERS = 8
COMMAND = "command_"
COMMON = ("state", "settings", "needs")
# What each function may ask for besides.
PHASES = {"activate": (), "view": (), "drive": ("step",), "dispose": (), COMMAND: ("text",)}


class Provider(Settings):
    name: Name
    requires: tuple[Name, ...] = ()
    capabilities: tuple[Name, ...] = Field(default=(), max_length=64)
    host: bool = False
    settings: dict[Name, Value] = Field(default_factory=dict, max_length=16)
    commands: dict[Name, Label] = Field(default_factory=dict, max_length=16)
    functions: dict[str, tuple[str, ...]]  # each with the arguments that it takes


class Graph(Settings):
    """A generation's harness. Its files are one NAME.py for each provider."""

    kind: Literal["generation"] = "generation"
    label: Label = Field(min_length=1)
    providers: tuple[Provider, ...]  # each after those that it requires

    @property
    def driver(self) -> Provider | None:
        return next((one for one in self.providers if "drive" in one.functions), None)


def read(label: str, sources: Mapping[str, bytes]) -> Graph:
    if not 0 < len(sources) <= MOST_PROVIDERS:
        raise InputError(f"a generation has 1 to {MOST_PROVIDERS} providers")
    providers = {name: _provider(name, source) for name, source in sorted(sources.items())}
    for provider in providers.values():
        if missing := set(provider.requires) - providers.keys():
            raise InputError(f"{provider.name} requires {min(missing)}; submit them together")
    if len(drivers := [name for name in providers if "drive" in providers[name].functions]) > 1:
        raise InputError(f"only one provider may drive, and {' and '.join(drivers)} do")
    needs = {name: providers[name].requires for name in providers}
    try:
        ordered = [providers[name] for name in TopologicalSorter(needs).static_order()]
    except CycleError as error:
        raise InputError(f"providers require each other: {' -> '.join(error.args[1])}") from None
    fields = {"label": " ".join(label.split()), "providers": ordered}
    return validated(Graph, fields, "the generation")


def _provider(name: str, source: bytes) -> Provider:
    where = f"the provider {name[:50]}"
    module = outline.read(source, where)
    functions, commands = {}, {}
    for called, function in module.functions.items():
        if (phase := COMMAND if called.startswith(COMMAND) else called) not in PHASES:
            continue
        offered = (*COMMON, *PHASES[phase])
        if wrong := set(function.schema["required"]).difference(offered):
            raise InputError(f"{where}: {called} takes {min(wrong)}; it can take {offered}")
        functions[called] = [each for each in function.arguments if each in offered]
        if phase == COMMAND:
            commands[called.removeprefix(COMMAND)] = function.description[:200]
    if not functions:
        raise InputError(f"{where} has none of activate, view, drive, dispose and command_NAME")
    fields = {"name": name, "functions": functions, "commands": commands}
    for key in ("requires", "capabilities", "host", "settings"):
        if (value := module.constant(key.upper(), None)) is not None:
            fields[key] = value
    return validated(Provider, fields, where)
