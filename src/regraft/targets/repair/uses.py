"""Records real uses of the program: which version ran which task, and how it failed.

Each failure gets a signature, which leaves out its particulars so that failures with one cause
match.
"""

import re
from collections.abc import Container, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import re2
from pydantic import BaseModel, ConfigDict, Field

from regraft import canonical, logs
from regraft.canonical import clip
from regraft.engine.validation import validated
from regraft.errors import InputError
from regraft.logs.lines import Skip, open_text, parse_json, parse_record
from regraft.progress import Progress
from regraft.redaction import Redactor, redact
from regraft.store import target_events
from regraft.store.events import EventKind
from regraft.store.store import Store
from regraft.targets.repair import checkouts, test_runs

MAX_SIGNATURE_CHARACTERS = 160
NO_MESSAGE = "no message"

_PYTHON_FRAME = re2.compile(r'(?m)^[ |]*File "([^"\n]+)", line \d+, in (\S+)')
# As Node, Java and .NET print one: `at total (src/cart.js:3:9)`, or with no function.
_OTHER_FRAME = re2.compile(r"(?m)^\s+at (?:(?:async |new )?([^\s(]+) ?\()?([^\s()]+?):\d+")
_RAISED = re2.compile(r"(?m)^(?: *\| )?([A-Za-z_][\w.]*)(?::.*)?$")
_NAMED = re2.compile(r"(?m)^(?:.*Exception in thread \S+ )?([\w.$]*(?:Error|Exception))\b")
_ERROR_LINE = re2.compile(r"(?im)^.*\b(?:error|fatal|panic|panicked)\b.*$")
_PARTICULARS = re2.compile(r"""\B'[^']*'|"[^"]*"|`[^`]*`|\S*[/\\@\d]\S*""")
# Python 3.12 gives these no frame, and one fault should have one signature in every version.
_INLINED = ("<listcomp>", "<dictcomp>", "<setcomp>")
_COLOURS = re2.compile(r"\x1b\[[\d;]*m")

USES = (target_events.REPAIR_USE, target_events.REPAIR_FAILURE)
MAX_LINE_CHARACTERS = 2**20
LINES_AT_ONCE = 200  # per transaction, which a finishing `repair exec` has to wait for
EXAMPLE_CHARACTERS, NAME_CHARACTERS = 4000, 200
Batch = list[tuple[int, str]]  # lines, with their numbers


def uncoloured(text: str) -> str:
    return str(_COLOURS.sub("", text))


def one_line(text: str) -> str:
    return " ".join("".join(c if c.isprintable() else " " for c in text).split())


def signature(error: str, top: Container[str] = ()) -> str:
    """Returns the exception and where it was raised, or else the error's line without details.

    `top` has the names in the repository's top folder.
    """
    found = exception_signature(error, top)
    if found is None:
        lines = _ERROR_LINE.findall(error) or error.strip().splitlines() or [""]
        found = _PARTICULARS.sub("_", lines[-1])
    return clip(one_line(found) or NO_MESSAGE, MAX_SIGNATURE_CHARACTERS)


def exception_signature(error: str, top: Container[str] = ()) -> str | None:
    """Returns text such as `KeyError in shop/cart.py:total`, or None if there is no stack trace."""
    if frames := list(_PYTHON_FRAME.finditer(error)):
        kind = _RAISED.search(error[frames[-1].end() :].partition("\n")[2])
        places = [(frame[1], frame[2]) for frame in reversed(frames) if frame[2] not in _INLINED]
    else:
        kind = _NAMED.search(error)
        places = [(frame[2], frame[1] or "") for frame in _OTHER_FRAME.finditer(error)]
    if not (kind and places):
        return None
    path, function = next(_own_frames(places), places[0])
    # Only the path's end is kept, since an installed copy is elsewhere on each machine.
    steps = path.replace("\\", "/").split("/")
    path = steps[-1] if steps[-1] in top else "/".join(steps[-2:])
    return f"{kind[1]} in {path}:{function}".removesuffix(":")


def _own_frames(places: list[tuple[str, str]]) -> Iterator[tuple[str, str]]:
    """Returns the project's own frames, since different faults can end in one library function."""
    foreign = ("/lib/python", "site-packages/", "node_modules/", "node:", "<")
    return (
        (path, function)
        for path, function in places
        if not any(part in path for part in foreign) and not function.startswith("java.")
    )


class UseLine(BaseModel):
    """The JSON line that a program appends for each run. Extra fields are ignored."""

    model_config = ConfigDict(coerce_numbers_to_str=True, defer_build=True)

    run: str = Field(min_length=1)
    ok: bool
    task: str | None = None
    error: str | None = None
    version: str | None = None


@dataclass(frozen=True, slots=True)
class RecordedUse:
    """One run of the program, as stored in the record."""

    seq: int
    run: str  # this and `task` are digests
    task: str
    version: str | None
    failure: str | None  # its signature; None if it went well
    example: str | None  # the blob with the redacted error


def recorded(
    store: Store,
    kinds: tuple[EventKind[..., target_events.RepairUse], ...] = USES,
    *,
    after: int = 0,
) -> list[RecordedUse]:
    """Returns the uses that were recorded after event number `after`, oldest first."""
    return [
        RecordedUse(
            seq=e.seq,
            run=e.body["run"],
            task=e.body["task"],
            version=e.body["version"],
            failure=e.body["failure"],
            example=e.body["blobs"].get("example"),
        )
        for e in store.record.events(*kinds, after=after)
    ]


class UseRecorder:
    """Adds redacted uses to the record, each only once, however often its file is read."""

    def __init__(self, store: Store, root: Path, progress: Progress) -> None:
        self._store, self._progress = store, progress
        # Paths are made relative to the repository, whichever copy of it ran.
        copy = rf"{re.escape(str(checkouts.folder_of(store)))}/\w+"
        self._copies = re.compile(rf"(?:file://)?(?:{copy}|{re.escape(str(root))})/")
        self._root, self._top = root, {path.name for path in root.iterdir()}

    @cached_property
    def _redactor(self) -> Redactor:
        return Redactor(test_runs.working_tree_secrets(self._root))

    def add(self, key: str, line: UseLine, command: str = "") -> None:
        """Records one use. `key` identifies it, so that it is not read again."""
        blobs, failure, version = {}, None, canonical.encodable(line.version or "")
        with self._store.transaction():
            if not line.ok:
                error = self._clean(line.error or "")
                failure = signature(error, self._top)
                asked = f"$ {command}" if command else line.task and f"Task: {line.task}"
                example = canonical.clip(self._clean(asked or ""), EXAMPLE_CHARACTERS // 4)
                example += f"\n{error[len(example) + 1 - EXAMPLE_CHARACTERS :]}"
                blobs["example"] = self._store.blobs.put(example.strip().encode())
            self._store.record.append(
                target_events.REPAIR_USE if line.ok else target_events.REPAIR_FAILURE,
                key,
                run=_digest(line.run),
                task=_digest(line.task or ""),
                version=redact(version).strip()[:NAME_CHARACTERS] or None,
                failure=failure,
                blobs=blobs,
            )

    def read_file(self, path: Path) -> None:
        """Records a file's new lines. A bad line only gets a warning: the service must go on."""
        if not path.exists():
            globs = " Name each file: * is not expanded here." if "*" in str(path) else ""
            self._progress.note(f"{path} does not exist yet, so it gives no failures.{globs}")
            return
        if not path.is_file():
            raise InputError(f"{path} is not a file; under failures, name files of JSON lines")
        first, count = "", 0
        for batch in _batches(_lines(path)):
            if problems := self._read_batch(batch):
                first, count = first or problems[0], count + len(problems)
        if count:
            self._progress.warn(f"{path}: left out {count:,} of its lines. The first: {first}.")

    def read_logs(self, paths: list[Path]) -> None:
        """Records an agent's commands that ended in a stack trace, in or through the repository."""
        for trajectory in logs.read(paths, self._progress.note):
            here = Path(trajectory.folder or "/").is_relative_to(self._root)
            for call in trajectory.calls():
                error = call.result or ""
                if not (call.failed and (here or self._copies.search(error))):
                    continue
                key = _digest(f"{trajectory.id} {call.id}")
                if self._is_new(key) and exception_signature(self._clean(error)):
                    task = canonical.as_text(call.arguments)
                    self.add(key, UseLine(run=trajectory.id, task=task, ok=False, error=error))

    def _read_batch(self, batch: Batch) -> list[str]:
        """Records a batch's lines, and returns their problems.

        A full batch's digest is recorded too, so that later passes skip it whole.
        """
        key = _digest("".join(text for _, text in batch))
        if self._store.record.last(target_events.REPAIR_LINES, subject=key):
            return []
        with self._store.transaction():
            problems = [problem for line in batch if (problem := self._read_line(*line))]
            if _is_full(len(batch), sum(len(text) for _, text in batch)):
                self._store.record.append(target_events.REPAIR_LINES, key)
        return problems

    def _read_line(self, number: int, text: str) -> str | None:
        try:
            if len(text) > MAX_LINE_CHARACTERS:
                raise Skip(f"longer than {MAX_LINE_CHARACTERS:,} characters")
            if self._is_new(key := _digest(text.strip())):
                self.add(key, validated(UseLine, _fields(text), f"line {number}"))
        except Skip as skip:
            return f"line {number} is {skip}; write one JSON object on each line"
        except InputError as error:
            return str(error)
        return None

    def _is_new(self, key: str) -> bool:
        return self._store.record.last(*USES, subject=key) is None

    def _clean(self, text: str) -> str:
        text = uncoloured(canonical.encodable(text).replace("\r\n", "\n"))
        return self._redactor.text(self._copies.sub("", text))


def _batches(lines: Iterator[tuple[int, str]]) -> Iterator[Batch]:
    batch, size = Batch(), 0
    for line in lines:
        batch.append(line)
        if _is_full(len(batch), size := size + len(line[1])):
            yield batch
            batch, size = [], 0
    yield batch


def _is_full(lines: int, characters: int) -> bool:
    return lines >= LINES_AT_ONCE or characters >= MAX_LINE_CHARACTERS


def _lines(path: Path) -> Iterator[tuple[int, str]]:
    """Yields each non-blank line with its number. A line that is too long is cut short."""
    with open_text(path) as file:
        for number, line in enumerate(iter(lambda: file.readline(MAX_LINE_CHARACTERS + 1), ""), 1):
            rest = line
            while len(rest) > MAX_LINE_CHARACTERS and not rest.endswith("\n"):
                rest = file.readline(MAX_LINE_CHARACTERS + 1)
            if not line.isspace():
                yield number, line


def _fields(text: str) -> dict[str, Any]:
    """Parses one line. If it has an error and no `ok`, it counts as a failure."""
    fields = {name.strip().lower(): value for name, value in parse_record(text, parse_json).items()}
    for name in ("task", "error"):
        if fields.get(name):  # either may be any JSON value, or hold a lone surrogate
            fields[name] = canonical.encodable(canonical.as_text(fields[name]))
    return {"ok": False} | fields if fields.get("error") else fields


def _digest(text: str) -> str:
    return canonical.sha256(text.encode(errors="replace"))[:24]
