"""What the broker runs, and the other tools that are within its reach."""

from dataclasses import dataclass
from functools import lru_cache

from regraft import canonical
from regraft.broker.steps import Steps
from regraft.config.problems import validated
from regraft.config.tool import POWERS, SOURCES, Runtime, ToolSpec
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
        harness = ToolSpec.model_validate(tool.harness)
        source = tool.files[SOURCES[harness.runtime]].data
        granted = frozenset(harness.capabilities)
        return Program(harness.name, harness.runtime, source, granted, harness.sandbox)


class _Listed(Settings):
    steps: Steps


def read_steps(source: bytes, where: str) -> Steps:
    try:
        listed = canonical.loads(source.decode("utf-8-sig"))
    except UnicodeDecodeError:
        raise InputError(f"{where} is not UTF-8 text; save it as UTF-8") from None
    except ValueError as error:
        raise InputError(f"{where} is not JSON ({error}); write a list of steps") from None
    return validated(
        _Listed, listed if isinstance(listed, dict) else {"steps": listed}, where
    ).steps


class Programs:
    """Keeps the last few: a component may be tens of megabytes, and each reading is checked."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self.get = lru_cache(8)(self._read)

    def minable(self, program: Program) -> dict[str, Program]:
        """The active version of each tool that it declares. Nested calls can reach no other."""
        found = {}
        with self._store.db.lock:
            for name in program.capabilities.difference(POWERS):
                active = lineage.active(self._store.record, lineage.TOOL + name)
                if active and (tool := self.get(active)):
                    found[name] = tool
        return found

    def _read(self, version: str) -> Program | None:
        """None for the empty version of a tool that has been taken away."""
        tool = self._store.versions.get(version)
        return Program.of(tool) if tool.files else None
