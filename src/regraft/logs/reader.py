"""Finds the logs among files and folders, tells each one's format, and feeds it to its reader.

The files that some paths stand for, each once, with earlier conversations first.

Logs that only a plug-in can read. It gives ATIF, which is redacted and bounded as any other.
"""

import json
import os
import re
import stat
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, suppress
from dataclasses import replace
from itertools import islice
from pathlib import Path

from pydantic_core import from_json

from regraft import installed
from regraft.errors import Fault, InputError
from regraft.logs.atif import AtifDraftLog, AtifLog
from regraft.logs.aworld import AWorldLog
from regraft.logs.claude_code import ClaudeCodeLog
from regraft.logs.codex import CodexLog
from regraft.logs.lines import MAX_LINE, Record, Skip, lines, opened, parse_json, record_in
from regraft.logs.log import Log, Reading
from regraft.plugins import LogReader
from regraft.trajectory import Trajectory

Problems = Callable[[str], None]

_RANDOM_NAME = re.compile(r"[0-9a-f-]{36}")
_TIME = re.compile(r'"timestamp": ?"([^"]{1,40})"')

FORMATS: tuple[type[Log], ...] = (ClaudeCodeLog, CodexLog, AtifLog, AtifDraftLog, AWorldLog)
FIRST_LINES = 1000  # in which a log must show its format


def files_in(given: list[Path], done: set[str], problems: Problems) -> Iterator[tuple[Path, bool]]:
    """Each with whether it was named. Its real path is added to `done`."""
    for path in given:
        try:
            mode = path.stat().st_mode
        except OSError as error:
            raise InputError(f"{path}: {error.strerror}; name a log or a folder of logs") from None
        if not (stat.S_ISREG(mode) or stat.S_ISDIR(mode)):
            raise InputError(f"{path}: a log is read twice, so it must be a file; save it first")
    for path in given:
        for file in _walk(path, problems) if path.is_dir() else [path]:
            if (real := os.path.realpath(file)) not in done:
                done.add(real)
                yield file, file is path


def _walk(top: Path, problems: Problems) -> Iterator[Path]:
    def tell(error: OSError) -> None:
        problems(f"{error.filename}: {error.strerror}; check its permissions")

    for folder, folders, names in os.walk(top, onerror=tell):
        folders[:] = sorted(set(folders) - {".git", "node_modules"})
        files = []
        for file in (Path(folder, name) for name in names):
            try:
                if file.is_file():
                    files.append((_order(file), file))
            except OSError as error:
                tell(error)
        yield from (file for _, file in sorted(files))


def _order(file: Path) -> tuple[str, float, str]:
    """By name, or where that is random, by the first time in it. A fork may have copied that."""
    if not _RANDOM_NAME.fullmatch(file.stem):
        return "", 0, re.sub(r"\d+", lambda digits: digits[0].zfill(20), file.stem)
    with opened(file) as text:
        begun = _TIME.search(text.read(1 << 16))
    return begun[1] if begun else "", file.stat().st_mtime, file.stem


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


def read(paths: Iterable[Path], problems: Problems) -> Iterator[Trajectory]:
    """Each conversation in these files and folders.

    A path that was named and is no log raises InputError. Other files that give nothing are told
    to `problems`, and lines that were left out are counted in each trajectory's `skipped`.
    """
    reading, later = Reading(), []
    plugged = PluggedLogs(reading, problems)
    done: set[str] = set()
    with closing(reading.seen):
        for path, named in files_in(list(paths), done, problems):
            try:
                log, follows, whole = _identify(path, named)
            except InputError as error:
                if found := plugged.read(path):
                    yield from found
                elif named:
                    raise
                else:
                    problems(str(error))
                continue
            if follows:
                later.append((path, log, whole))
            else:
                yield from _trajectories(log(path, reading), whole, problems)
        for path, log, whole in later:
            yield from _trajectories(log(path, reading), whole, problems)
    for file in sorted(filter(os.path.isfile, reading.related - done)):
        problems(f"{file}: goes with a log that was read, but was not named; name it or its folder")


def _identify(path: Path, named: bool) -> tuple[type[Log], bool, bool]:
    """A file's reader, whether it goes on from another, and whether it is one JSON value."""
    try:
        for line in islice(lines(path, Counter()), FIRST_LINES):
            for log in FORMATS if "{" in line else ():
                with suppress(Skip):
                    if log.recognizes(record := record_in(line, log.parse)):
                        return log, log.follows(record), False
        if path.stat().st_size == 0:
            raise InputError(f"{path}: not a log; it is empty")
        if AtifLog.recognizes(document := _document(path, Counter())):
            return AtifLog, AtifLog.follows(document), True
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}; check its permissions") from None
    known = "; regraft reads Claude Code, Codex, ATIF and AWorld logs, in UTF-8 and uncompressed"
    raise InputError(f"{path}: not a log{known if named else ''}")


def _document(path: Path, skipped: Counter[str]) -> Record:
    with opened(path) as file:
        text = file.read(1024)
        text += file.read(MAX_LINE) if text.lstrip().startswith("{") else ""
    if not text.lstrip().startswith("{") or '"ATIF-v1.' not in text:
        return {}
    if len(text) > MAX_LINE:
        raise InputError(
            f"{path}: an ATIF file may have {MAX_LINE >> 20} MiB; "
            "leave out its token ids, or continue it in a second file"
        )
    with suppress(Skip):
        return record_in(text, parse_json)
    text = text.rstrip()  # a line break after the cut would be inside a string
    try:
        from_json(text)
    except ValueError as error:
        if not str(error).startswith("EOF"):
            raise InputError(
                f"{path}: not valid JSON ({error}); mend it or save it again"
            ) from None
    document: Record = from_json(text, allow_partial=True)
    skipped["cut off"] += 1
    return document


def _trajectories(log: Log, whole: bool, problems: Problems) -> Iterator[Trajectory]:
    """Each is held until the next, so that the last can carry what was skipped after it."""
    held = None
    for trajectory in _fed(log, whole, problems):
        if held:
            yield replace(held, skipped=dict(log.skipped))
            log.skipped.clear()
        held = trajectory
    if held:
        yield replace(held, skipped=dict(log.skipped))
    else:
        reasons = ", ".join(f"{count:,} {reason}" for reason, count in log.skipped.items())
        problems(f"{log.path}: no steps of its own" + f" (skipped: {reasons})" * bool(reasons))


def _fed(log: Log, whole: bool, problems: Problems) -> Iterator[Trajectory]:
    try:
        if whole:
            log.take(_document(log.path, log.skipped))
        for line in () if whole else lines(log.path, log.skipped):
            try:
                log.take(record_in(line, log.parse))
            except Skip as skip:
                log.skipped[str(skip)] += 1
            while log.ready:
                yield log.ready.pop(0)
    except OSError as error:  # agents delete their old logs
        problems(f"{log.path}: {error.strerror}; the rest of it was not read")
    log.finish()
    yield from log.ready
