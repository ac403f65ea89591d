"""What the broker runs, and the other tools that are within its reach."""

from dataclasses import dataclass

from regraft import canonical
from regraft.broker.steps import Steps
from regraft.config.problems import validated
from regraft.config.tool import POWERS, SOURCES, Runtime, ToolHarness
from regraft.errors import InputError
from regraft.settings import Settings
from regraft.store import lineage
from regraft.store.store import Store
from regraft.store.versions import Version


@dataclass(frozen=True)
class Program:
    name: str
    runtime: Runtime
    source: bytes
    capabilities: frozenset[str] = frozenset()
    sandbox: str | None = "auto"  # None for the host itself

    @staticmethod
    def of(tool: Version) -> "Program":
        harness = ToolHarness.model_validate(tool.harness)
        source = tool.files[SOURCES[harness.runtime]].data
        granted = frozenset(harness.capabilities)
        return Program(harness.name, harness.runtime, source, granted, harness.sandbox)


class _Listed(Settings):
    steps: Steps


def read_steps(source: bytes, where: str) -> Steps:
    try:
        listed = canonical.loads(source.decode("utf-8-sig"))
    except ValueError as error:
        raise InputError(f"{where} is not JSON ({error}); write a list of steps") from None
    return validated(
        _Listed, listed if isinstance(listed, dict) else {"steps": listed}, where
    ).steps


def within_reach(store: Store, program: Program) -> dict[str, Program]:
    """As they are now. A nested call gains nothing, so these are all that a call can come to."""
    found = {}
    with store.db.lock:
        for name in program.capabilities.difference(POWERS):
            active = lineage.active(store.record, lineage.TOOL + name)
            if active and (version := store.versions.get(active)).files:
                found[name] = Program.of(version)
    return found
