"""Finds the logs among files and folders, tells each one's format, and feeds it to its reader."""

import os
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import closing, suppress
from dataclasses import replace
from itertools import islice
from pathlib import Path

from pydantic_core import from_json

from regraft.errors import InputError
from regraft.logs.atif_log import AtifDraftLog, AtifLog
from regraft.logs.aworld import AWorldLog
from regraft.logs.claude_code import ClaudeCodeLog
from regraft.logs.codex import CodexLog
from regraft.logs.folders import Problems, files_in
from regraft.logs.lines import MAX_LINE, Record, Skip, lines, opened, parse_json, record_in
from regraft.logs.log import Log, Reading
from regraft.logs.plugged import PluggedLogs
from regraft.trajectory import Trajectory

FORMATS: tuple[type[Log], ...] = (ClaudeCodeLog, CodexLog, AtifLog, AtifDraftLog, AWorldLog)
FIRST_LINES = 1000  # in which a log must show its format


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
