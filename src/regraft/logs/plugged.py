"""Logs that only a plug-in can read. It gives ATIF, which is redacted and bounded as any other."""

import json
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from regraft import installed
from regraft.errors import Fault, InputError
from regraft.logs.atif_log import AtifLog
from regraft.logs.folders import Problems
from regraft.logs.log import Reading
from regraft.plugins import LogReader
from regraft.trajectory import Trajectory


class PluggedLogs:
    """For one reading. No plug-in is loaded before some file is no built-in kind of log."""

    def __init__(self, reading: Reading, problems: Problems) -> None:
        self._reading, self._problems = reading, problems
        self._readers: dict[installed.Plugin, LogReader] | None = None

    def read(self, path: Path) -> Iterator[Trajectory] | None:
        """None unless one of them recognizes the file."""
        for plugin, reader in self._loaded().items():
            try:
                with plugin.running():
                    if reader.recognizes(path):
                        return self._trajectories(plugin, reader, path)
            except Fault as fault:  # the file may be nothing of its own
                self._problems(f"{path}: {fault}")
        return None

    def _loaded(self) -> dict[installed.Plugin, LogReader]:
        if self._readers is None:
            self._readers = {}
            for name in installed.names("log reader"):
                try:
                    plugin = installed.find("log reader", name)
                    self._readers[plugin] = plugin.make()
                except (Fault, InputError) as error:  # nobody named it, so the rest goes on
                    self._problems(str(error))
        return self._readers

    def _trajectories(
        self, plugin: installed.Plugin, reader: LogReader, path: Path
    ) -> Iterator[Trajectory]:
        log, found = AtifLog(path, self._reading), False
        for document in plugin.each(lambda: reader.read(path), str(path)):
            with plugin.running():
                record = json.loads(json.dumps(dict(document)))
            log.take(record if log.recognizes(record) else record | {"schema_version": "ATIF-v1.0"})
            for trajectory in log.ready:
                found, name = True, installed.PREFIX + plugin.name
                yield replace(trajectory, format=name, skipped=dict(log.skipped))
                log.skipped.clear()
            log.ready.clear()
        if not found:
            self._problems(f"{path}: {plugin} found no steps")
