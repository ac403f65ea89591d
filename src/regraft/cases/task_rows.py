"""Reads the columns that make a case a task for an agent, and the workspaces that they name.

A workspace is read without what no agent should get: keys, links, answers and ignored files.
"""

import os
import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from difflib import get_close_matches
from pathlib import Path

from pydantic import ValidationError

from regraft import canonical, files, git, redaction
from regraft.canonical import clip
from regraft.cases.case import Bundle, Case, Task, TaskImage
from regraft.cases.checkpoints import Checkpoint
from regraft.cases.dependencies import Dependencies
from regraft.cases.labels import label
from regraft.cases.rows import Row, error_at, shown
from regraft.cases.trace_checks import TraceCheck
from regraft.errors import InputError
from regraft.files import File, Tree
from regraft.home import expanded
from regraft.logs.exchanges import Exchange, Served
from regraft.logs.lines import as_json
from regraft.store.snapshot import MAX_FILES, SKIPPED

MAX_BYTES = 128 * 2**20
MAX_BYTES_IN_ALL = 2**30

VERIFY = ("verify", "verification_command")
CHECKING = (*VERIFY, "trace_check")  # a row with one of these needs no answer
# Columns that only a file of tasks has.
TASK_ONLY_COLUMNS = frozenset({*CHECKING, "workspace", "unchecked"})
COLUMNS = (
    *CHECKING,
    "workspace",
    "commit",
    "fingerprint",
    "checks",
    "frozen",
    "needs",
    "exchanges",
    "matcher",
    "checkpoint",
    "container_image",
)
# A shell takes the command as one argument, whose length Linux limits.
LONGEST_COMMAND = 16_000
NO_WORKSPACE = "none"  # as a workspace: an empty folder


class Workspaces:
    """Reads workspaces, and keeps one copy of each file however many commits have it."""

    def __init__(self, private: Iterable[Path] = (), everywhere: Iterable[str] = ()) -> None:
        """Leaves out the `private` host paths, and in every workspace the paths in `everywhere`."""
        self._everywhere = list(everywhere)
        self._private = [path.resolve() for path in private]
        self._read: dict[tuple[Path, str | None], Bundle] = {}
        self._tasks: dict[tuple[Path, str | None], Task] = {}
        self._blobs: dict[str, bytes] = {}
        self._total_bytes = 0

    def read(self, folder: Path, commit: str | None = None) -> Bundle:
        """Returns the folder's redacted files, as they are now or as they were at `commit`."""
        folder = _real(folder)
        if not os.path.isdir(folder):  # noqa: PTH112 - Path.is_dir raises for a name too long
            raise InputError(
                f"the workspace {clip(str(folder), 300)} is not a folder; correct the path"
            )
        if (folder, commit) not in self._read:
            tree = self._read_commit(folder, commit) if commit else self._read_folder(folder)
            self._read[folder, commit] = Bundle(dict(sorted(tree.items())))
        return self._read[folder, commit]

    def task(self, folder: Path, commit: str | None = None) -> Task:
        """Returns a task in the folder, with its uncommitted edits and its installed packages."""
        folder = _real(folder)
        if (folder, commit) not in self._tasks:
            now = self.read(folder, commit)
            task = Task(
                now if commit else self._last_commit(folder, now.files) or now,
                str(folder),
                installed=Dependencies.of(folder, now.files).fingerprint(),
            )
            self._tasks[folder, commit] = edited(task, now)
        return self._tasks[folder, commit]

    def _last_commit(self, folder: Path, now: Tree) -> Bundle | None:
        """Returns the last commit's copy of these files, or None if a workspace could hold none.

        Its other files may have gone for being private, as a case file that was moved away has.
        """
        if not (commit := git.head(folder)):
            return None
        try:
            entries = [one for one in git.entries(folder, commit) if one.path in now]
            if not entries or sum(one.size for one in entries) > MAX_BYTES:
                return None
            contents = list(git.contents(folder, entries))
        except InputError:  # a partial clone
            return None
        # A submodule's files belong to no commit of this repository, and are not new either.
        parents = {parent for path in now for parent in Path(path).parents[:-1]}
        nested = [one.as_posix() for one in parents if (folder / one / ".git").exists()]
        tree = {path: file for path, file in now.items() if files.within(path, nested)}
        for one, data in zip(entries, contents, strict=True):
            is_same = now[one.path].data == data
            tree[one.path] = File(data if is_same else _redacted(data), one.executable)
        return Bundle(tree)

    def _read_commit(self, folder: Path, commit: str) -> dict[str, File]:
        private = self._excluded_from(folder)
        entries = [one for one in git.entries(folder, commit) if _may_include(one.path, private)]
        new = list({one.blob: one for one in entries if one.blob not in self._blobs}.values())
        self._check_size(folder, [one.size for one in entries], sum(one.size for one in new))
        for one, data in zip(new, git.contents(folder, new), strict=True):
            self._blobs[one.blob] = _redacted(data)
        return {one.path: File(self._blobs[one.blob], one.executable) for one in entries}

    def _read_folder(self, folder: Path) -> dict[str, File]:
        private, found = self._excluded_from(folder), {}
        try:
            paths = git.unignored(folder)
            private += Dependencies.of(folder, paths).folders
            for path in paths:
                place = folder / path
                if _may_include(path, private) and _real(place) == place and place.is_file():
                    found[path] = place.stat()
                if len(found) > MAX_FILES:
                    break
            sizes = [status.st_size for status in found.values()]
            self._check_size(folder, sizes, sum(sizes))
            return {
                path: File(_redacted((folder / path).read_bytes()), files.is_executable(s.st_mode))
                for path, s in found.items()
            }
        except OSError as error:
            raise InputError(
                f"cannot read {error.filename} ({error.strerror}); check its permissions"
            ) from None

    def _excluded_from(self, folder: Path) -> list[str]:
        """Returns the paths to leave out of this folder, relative to it."""
        inside = (path for path in self._private if folder in path.parents)
        return [*self._everywhere, *(path.relative_to(folder).as_posix() for path in inside)]

    def _check_size(self, folder: Path, sizes: list[int], new: int) -> None:
        """Raises InputError if the workspace is too large, or the total with its `new` bytes is."""
        if len(sizes) > MAX_FILES or sum(sizes) > MAX_BYTES:
            raise InputError(
                f"the workspace {folder} holds more than {MAX_FILES:,} files or {MAX_BYTES:,}"
                f' bytes; name a smaller one as `workspace`, or "{NO_WORKSPACE}" for no files'
            )
        self._total_bytes += new
        if self._total_bytes > MAX_BYTES_IN_ALL:
            raise InputError(f"the workspaces hold over {MAX_BYTES_IN_ALL:,} bytes; use fewer")


def edited(task: Task, now: Bundle) -> Task:
    """Returns the task with this workspace, whose differences from its own are uncommitted."""
    last = {p: file for p, file in task.workspace.files.items() if p not in task.uncommitted}
    last |= task.committed.files
    paths = tuple(files.changed(last, now.files))
    committed = Bundle({path: last[path] for path in paths if path in last})
    return replace(task, workspace=now, uncommitted=paths, committed=committed)


def _may_include(path: str, private: list[str]) -> bool:
    """Returns whether a workspace may include the path."""
    try:
        plain = files.relative(path) == path
    except InputError:
        return False
    hidden = SKIPPED.intersection(path.split("/")) or files.looks_like_credential(path)
    hidden = hidden or path.endswith(".mined.jsonl")  # another config's mined cases may be the same
    return plain and not hidden and not files.within(path, private)


def _redacted(data: bytes) -> bytes:
    try:
        text = data.decode()
    except UnicodeDecodeError:
        if b"\0" in data:
            return data
        text = data.decode(errors="surrogateescape")  # text in an older encoding
    return redaction.redact(text).encode(errors="surrogateescape")


def _real(path: Path) -> Path:
    """Resolves the path. `Path.resolve` would raise for a link that leads to itself."""
    return Path(os.path.realpath(path))


@dataclass(frozen=True)
class TaskContext:
    """What a project adds to the tasks of its case files."""

    workspaces: Workspaces = field(default_factory=Workspaces)
    recordings: Bundle = field(default_factory=Bundle)
    # Returns whether a recording or a service replaces an outside dependency.
    meets: Callable[[str], bool] = lambda _need: True
    # Returns whether a trial of this agent, in that image or none, can be served the exchange.
    serves: Callable[[Exchange, str | None], bool] = lambda _exchange, _image: True
    fingerprints: bool = True  # whether a workspace must match the one that its case gives
    folder: Path | None = None  # the workspace of a case that names none; None is an empty one
    image: str | None = None  # likewise; None is this machine's own sandbox
    image_id: Callable[[str], str] = lambda _name: ""  # "" for an image that is not there

    def in_image(self, task: Task, named: str | None = None) -> Task:
        """Returns the task in the image that its case has `named`, or else in the project's."""
        if not (name := named or self.image):
            return task
        return replace(task, image=TaskImage(name=name), installed=self.image_id(name))


def with_tasks(
    path: Path, rows: Sequence[tuple[Row, Case]], around: TaskContext
) -> tuple[list[tuple[Row, Case]], list[str]]:
    """Attaches a task to each case.

    Returns those that can be replayed, and a notice of the rest.
    """
    read: list[tuple[Row, Case, Task]] = []
    unmet: Counter[str] = Counter()
    for row, case in rows:
        try:
            if case.input is None or not canonical.as_text(case.input).strip():
                raise ValueError("the input is empty; say what the agent is to do")
            served, missing = outside_of(row, around)
            if missing:
                unmet.update(missing)
            else:
                read.append((row, case, _task(path, row, around, served)))
        except ValueError as error:
            raise error_at(path, row.place, error) from None
    places = {(case.key, task.workspace.fingerprint) for _, case, task in read}
    inputs = Counter(key for key, _ in places)
    cases = [replace(c, task=replace(t, shares_input=inputs[c.key] > 1)) for _, c, t in read]
    ready = list(zip((row for row, _, _ in read), withhold_checks(cases), strict=True))
    if not unmet:
        return ready, []
    return ready, [
        f"{path}: left out {len(rows) - len(ready)} of {len(rows)} cases, which need what is not"
        f" recorded: {', '.join(need for need, _ in unmet.most_common(5))}. Record it with"
        " `regraft record`, or name a service that provides it, or add it to the case's `exchanges`"
        " and take it out of `needs`."
    ]


def outside_of(row: Row, around: TaskContext) -> tuple[Served, list[str]]:
    """Returns what a case's trials are served, and the needs that nothing meets.

    What the project itself provides takes the place of the case's exchanges.
    """
    given = {name: as_json(row.cells.get(name)) for name in Served.model_fields}
    given["exchanges"] = redaction.redact_value(given["exchanges"])
    try:
        whole = Served(**{name: value for name, value in given.items() if value})
    except ValidationError as error:
        raise ValueError(_first_problem(error)) from None
    image = label(row, "container_image") or around.image
    places = [
        at
        for at, one in enumerate(whole.exchanges)
        if around.serves(one, image) and not around.meets(one.need)
    ]
    needs = [one.need for at, one in enumerate(whole.exchanges) if one.needed and at not in places]
    missing = [need for need in (*listed(row, "needs"), *needs) if not around.meets(need)]
    return whole.only(places), list(dict.fromkeys(missing))


def misspelt(path: Path, columns: Sequence[str]) -> list[str]:
    """Returns a notice for each column that looks like a misspelt task column.

    Unknown columns are not read, so `check` for `checks` would show an agent its tests.
    """
    absent = [name for name in COLUMNS if name not in columns]
    return [
        f"{path}: column {name!r} is ignored; if it means {meant!r}, rename it"
        for name in columns
        if name not in COLUMNS
        for meant in get_close_matches(name, absent, n=1, cutoff=0.8)
    ]


def withhold_checks(cases: Sequence[Case]) -> list[Case]:
    """Returns the cases with every task's checks hidden from all the other tasks.

    That includes tasks whose workspaces lie inside one another.
    """
    tasks = [case.task for case in cases if case.task]
    checks: dict[Path, set[str]] = {Path(task.origin): set() for task in tasks}
    for check in {Path(task.origin, path) for task in tasks for path in task.checks}:
        for folder in checks.keys() & check.parents:
            checks[folder].add(check.relative_to(folder).as_posix())
    withheld = {origin: tuple(sorted(paths)) for origin, paths in checks.items()}
    return [
        replace(c, task=replace(c.task, withheld=withheld[Path(c.task.origin)])) if c.task else c
        for c in cases
    ]


def _task(path: Path, row: Row, around: TaskContext, served: Served) -> Task:
    named = label(row, "workspace")
    folder = (path.parent / expanded(named)).resolve() if named else around.folder
    folder = None if named == NO_WORKSPACE else folder
    if folder and not named and _real(Path.home()).is_relative_to(_real(folder)):
        raise ValueError(
            f"the agent would get {folder}, which holds your home folder; name another as"
            f' `workspace`, here or under [agent], or "{NO_WORKSPACE}" for no files'
        )
    commit = label(row, "commit")
    if commit and not (folder and git.is_id(commit)):
        raise ValueError(f"commit is {shown(commit)}; give a commit's id, and a workspace")
    task = around.workspaces.task(folder, commit) if folder else Task()
    pinned = label(row, "fingerprint") if around.fingerprints else None
    if not task.workspace.fingerprint.startswith(pinned or ""):
        raise ValueError(
            f"the workspace {folder} has changed since this case was written; restore it, or"
            " remove the case's fingerprint to take it as it is now"
        )
    conversation = ""
    if named := label(row, "checkpoint"):
        checkpoint = Checkpoint.read(path.parent / expanded(named))
        task = edited(task, Bundle(checkpoint.applied_to(task.workspace.files)))
        conversation = replace(checkpoint, changes={}).dumps()
    verify = next(filter(None, (label(row, column) for column in VERIFY)), None)
    if verify and ("\0" in verify or len(verify) > LONGEST_COMMAND):
        raise ValueError("verify is no command that a shell could take; move it to a script")
    checks = _paths(row, "checks")
    for check in checks:
        if not any(files.within(path, [check]) for path in task.workspace.files):
            raise ValueError(f"checks names {check}, which is not in the workspace; correct it")
    trace_check = _trace_check(row)
    if verify and trace_check:
        raise ValueError("trace_check may stop the agent before verify could pass; give only one")
    return replace(
        around.in_image(task, label(row, "container_image")),
        verify=verify,
        checks=checks,
        frozen=_paths(row, "frozen"),
        recordings=Bundle(served.added_to(around.recordings.files))
        if served.exchanges
        else around.recordings,
        trace_check=trace_check,
        conversation=conversation,
    )


def _trace_check(row: Row) -> TraceCheck | None:
    if not (value := row.cells.get("trace_check")):
        return None
    try:
        return TraceCheck.model_validate_json(canonical.as_text(value))
    except ValidationError as error:
        raise ValueError(_first_problem(error, "trace_check")) from None


def _first_problem(error: ValidationError, *column: str) -> str:
    first = error.errors()[0]
    place = ".".join(map(str, (*column, *first["loc"])))
    return f"{place}: {first['msg'].removeprefix('Value error, ')}".removeprefix(": ")


def listed(row: Row, column: str) -> tuple[str, ...]:
    """Reads a list from a cell: JSON, or text separated by commas, semicolons or line breaks."""
    value = row.cells.get(column) or []
    if isinstance(value, str) and value.lstrip().startswith("["):
        with suppress(ValueError):
            value = canonical.loads(value)
    if isinstance(value, str):
        value = re.split(r"[,;\r\n]", value)
    if not isinstance(value, list) or not all(isinstance(item, str) for item in value):
        raise ValueError(f"{column} is {shown(value)}; write a list of texts")
    return tuple(filter(None, map(str.strip, value)))


def _paths(row: Row, column: str) -> tuple[str, ...]:
    paths = tuple(map(files.relative, listed(row, column)))
    if "." in paths:
        raise ValueError(f"{column} names the whole workspace; name only the checking files")
    return paths
