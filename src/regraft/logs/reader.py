"""Finds the logs among files and folders, detects their formats, and feeds them to the readers.

Each file is read once, and earlier conversations come first.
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
from regraft.logs import sets
from regraft.logs.atif import AtifDraftLog, AtifLog
from regraft.logs.aworld import AWorldLog
from regraft.logs.claude_code import ClaudeCodeLog
from regraft.logs.codex import CodexLog
from regraft.logs.lines import MAX_LINE, Record, Skip, lines, open_text, parse_json, parse_record
from regraft.logs.log import LogParser, ReadState
from regraft.plugins import LogReader
from regraft.trajectory import Trajectory

Problems = Callable[[str], None]

_RANDOM_NAME = re.compile(r"[0-9a-f-]{36}")
_TIME = re.compile(r'"timestamp": ?"([^"]{1,40})"')

FORMATS: tuple[type[LogParser], ...] = (ClaudeCodeLog, CodexLog, AtifLog, AtifDraftLog, AWorldLog)
FIRST_LINES = 1000  # in which a log must show its format


def files_in(given: list[Path], done: set[str], problems: Problems) -> Iterator[tuple[Path, bool]]:
    """Yields each file under the paths, and whether the user named that very file.

    Files whose real path is in `done` are skipped, and the others are added to it.
    """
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
    def report(error: OSError) -> None:
        problems(f"{error.filename}: {error.strerror}; check its permissions")

    for folder, folders, names in os.walk(top, onerror=report):
        folders[:] = sorted(set(folders) - {".git", "node_modules"})
        files = []
        for file in (Path(folder, name) for name in names):
            try:
                if file.is_file():
                    files.append((_order(file), file))
            except OSError as error:
                report(error)
        yield from (file for _, file in sorted(files))


def _order(file: Path) -> tuple[str, float, str]:
    """Returns a sort key: the file's name or, if that is random, its first timestamp.

    A fork may have copied that timestamp, so the modification time breaks ties.
    """
    if not _RANDOM_NAME.fullmatch(file.stem):
        return "", 0, re.sub(r"\d+", lambda digits: digits[0].zfill(20), file.stem)
    with open_text(file) as text:
        begun = _TIME.search(text.read(1 << 16))
    return begun[1] if begun else "", file.stat().st_mtime, file.stem


class PluginReaders:
    """Reads logs with plug-ins. None is loaded until some file has no built-in format.

    A plug-in returns ATIF, which is redacted and bounded like any other log.
    """

    def __init__(self, state: ReadState, problems: Problems) -> None:
        self._state, self._problems = state, problems
        self._readers: dict[installed.Plugin, LogReader] | None = None

    def read(self, path: Path) -> Iterator[Trajectory] | None:
        """Returns the file's trajectories, or None if no plug-in recognizes the file."""
        for plugin, reader in self._loaded().items():
            try:
                with plugin.running():
                    if reader.recognizes(path):
                        return self._trajectories(plugin, reader, path)
            except Fault as fault:  # the file may not be in its format at all
                self._problems(f"{path}: {fault}")
        return None

    def _loaded(self) -> dict[installed.Plugin, LogReader]:
        if self._readers is None:
            self._readers = {}
            for name in installed.names("log reader"):
                try:
                    plugin = installed.find("log reader", name)
                    self._readers[plugin] = plugin.make()
                except (Fault, InputError) as error:  # the user did not ask for it, so go on
                    self._problems(str(error))
        return self._readers

    def _trajectories(
        self, plugin: installed.Plugin, reader: LogReader, path: Path
    ) -> Iterator[Trajectory]:
        log, found = AtifLog(path, self._state), False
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


def read(
    paths: Iterable[Path], problems: Problems, *, lenient: bool = False
) -> Iterator[Trajectory]:
    """Yields each conversation in these files and folders.

    Unless `lenient`, raises InputError if a file that was named is not a log. Other files that
    yield nothing are reported to `problems`. Lines that were left out are counted in each
    trajectory's `skipped`.
    """
    others = []
    for path in paths:
        if picked := sets.members(path):
            yield from _picked(path, picked, problems)
        else:
            others.append(path)
    state, later = ReadState(), []
    plugins = PluginReaders(state, problems)
    done: set[str] = set()
    with closing(state.seen):
        for path, named in files_in(others, done, problems):
            try:
                log, follows, whole = _identify(path, named)
            except InputError as error:
                if found := plugins.read(path):
                    yield from found
                elif named and not lenient:
                    raise
                else:
                    problems(str(error))
                continue
            if follows:
                later.append((path, log, whole))
            else:
                yield from _trajectories(log(path, state), whole, problems)
        for path, log, whole in later:
            yield from _trajectories(log(path, state), whole, problems)
    for file in sorted(filter(os.path.isfile, state.related - done)):
        problems(f"{file}: goes with a log that was read, but was not named; name it or its folder")


def _picked(path: Path, picked: dict[Path, set[str]], problems: Problems) -> Iterator[Trajectory]:
    """Yields the tasks that a trajectory set picks from its logs."""
    for log, tasks in picked.items():
        if sets.members(log):
            raise InputError(f"{path}: {log.name} is a set, not a log; name its logs instead")
        found = [one for one in read([log], problems) if one.id in tasks]
        if missing := sorted(tasks - {one.id for one in found}):
            raise InputError(f"{path}: {log.name} has no task {missing[0]!r}; correct its task_id")
        yield from found


def _identify(path: Path, named: bool) -> tuple[type[LogParser], bool, bool]:
    """Returns the file's reader, whether it continues another log, and if it is one JSON value."""
    try:
        for line in islice(lines(path, Counter()), FIRST_LINES):
            for log in FORMATS if "{" in line else ():
                with suppress(Skip):
                    if log.recognizes(record := parse_record(line, log.parse)):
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
    """Parses a file that is one ATIF document, even if it is cut off.

    Returns {} for other files.
    """
    with open_text(path) as file:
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
        return parse_record(text, parse_json)
    text = text.rstrip()  # a line break after the cut would be inside a string
    try:
        from_json(text)
    except ValueError as error:
        if not str(error).startswith("EOF"):
            raise InputError(f"{path}: not valid JSON ({error}); fix it or save it again") from None
    document: Record = from_json(text, allow_partial=True)
    skipped["cut off"] += 1
    return document


def _trajectories(log: LogParser, whole: bool, problems: Problems) -> Iterator[Trajectory]:
    """Yields the log's trajectories.

    Each is held back until the next, so that the last can count the lines skipped after it.
    """
    previous = None
    for trajectory in _feed(log, whole, problems):
        if previous:
            yield replace(previous, skipped=dict(log.skipped))
            log.skipped.clear()
        previous = trajectory
    if previous:
        yield replace(previous, skipped=dict(log.skipped))
    else:
        reasons = ", ".join(f"{count:,} {reason}" for reason, count in log.skipped.items())
        skipped = f" (skipped: {reasons})" if reasons else ""
        problems(f"{log.path}: no steps of its own{skipped}")


def _feed(log: LogParser, whole: bool, problems: Problems) -> Iterator[Trajectory]:
    try:
        if whole:
            log.take(_document(log.path, log.skipped))
        for line in () if whole else lines(log.path, log.skipped):
            try:
                log.take(parse_record(line, log.parse))
            except Skip as skip:
                log.skipped[str(skip)] += 1
            while log.ready:
                yield log.ready.pop(0)
    except OSError as error:  # agents delete their old logs
        problems(f"{log.path}: {error.strerror}; the rest of it was not read")
    log.finish()
    yield from log.ready
