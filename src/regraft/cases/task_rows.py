"""The columns of a case file that make a case a task for an agent."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from difflib import get_close_matches
from pathlib import Path

from regraft import canonical, files, git
from regraft.cases.case import Case
from regraft.cases.labels import label
from regraft.cases.rows import Row, error_at, shown
from regraft.cases.task import Bundle, Task
from regraft.cases.workspaces import Workspaces
from regraft.home import expanded

VERIFY = ("verify", "verification_command")
# Columns that only a file of tasks has.
SIGNS = frozenset({*VERIFY, "workspace", "unchecked"})
COLUMNS = (*VERIFY, "workspace", "commit", "fingerprint", "checks", "frozen", "needs")
# A shell takes it as one argument, and the kernel limits those.
LONGEST_COMMAND = 16_000


@dataclass(frozen=True)
class Surroundings:
    """What a project adds to the tasks of its case files."""

    workspaces: Workspaces = field(default_factory=Workspaces)
    recordings: Bundle = field(default_factory=Bundle)
    # Whether something offline stands in for an outside dependency.
    meets: Callable[[str], bool] = lambda _need: True
    fingerprints: bool = True  # whether a workspace must match the one that its case gives


def with_tasks(
    path: Path, rows: Sequence[tuple[Row, Case]], around: Surroundings
) -> tuple[list[tuple[Row, Case]], list[str]]:
    """The cases that can be replayed, and a notice of those that cannot."""
    read: list[tuple[Row, Case, Task]] = []
    unmet: Counter[str] = Counter()
    for row, case in rows:
        try:
            if case.input is None or not canonical.as_text(case.input).strip():
                raise ValueError("the input is empty; say what the agent is to do")
            if missing := [need for need in listed(row, "needs") if not around.meets(need)]:
                unmet.update(missing)
            else:
                read.append((row, case, _task(path, row, around)))
        except ValueError as error:
            raise error_at(path, row.place, error) from None
    places = {(case.key, task.workspace.fingerprint) for _, case, task in read}
    inputs = Counter(key for key, _ in places)
    cases = [replace(c, task=replace(t, shares_input=inputs[c.key] > 1)) for _, c, t in read]
    ready = list(zip((row for row, _, _ in read), withholding(cases), strict=True))
    if not unmet:
        return ready, []
    return ready, [
        f"{path}: left out {len(rows) - len(ready)} of {len(rows)} cases, which need what is not"
        f" recorded: {', '.join(need for need, _ in unmet.most_common(5))}. Record it with"
        " `regraft record`, or name a service that provides it."
    ]


def misspelt(path: Path, columns: Sequence[str]) -> list[str]:
    """Unknown columns are not read, so `check` for `checks` would show an agent its tests."""
    absent = [name for name in COLUMNS if name not in columns]
    return [
        f"{path}: column {name!r} is ignored; if it means {meant!r}, rename it"
        for name in columns
        if name not in COLUMNS
        for meant in get_close_matches(name, absent, n=1, cutoff=0.8)
    ]


def withholding(cases: Sequence[Case]) -> list[Case]:
    """No one's agent may find another's checks, whichever of the two workspaces holds the other."""
    tasks = [case.task for case in cases if case.task]
    checks: dict[Path, set[str]] = {Path(task.origin): set() for task in tasks}
    for check in {Path(task.origin, path) for task in tasks for path in task.checks}:
        for folder in checks.keys() & check.parents:
            checks[folder].add(str(check.relative_to(folder)))
    withheld = {origin: tuple(sorted(paths)) for origin, paths in checks.items()}
    return [
        replace(c, task=replace(c.task, withheld=withheld[Path(c.task.origin)])) if c.task else c
        for c in cases
    ]


def _task(path: Path, row: Row, around: Surroundings) -> Task:
    named = label(row, "workspace")
    folder = (path.parent / expanded(named)).resolve() if named else None
    commit = label(row, "commit")
    if commit and not (folder and git.is_id(commit)):
        raise ValueError(f"commit is {shown(commit)}; give a commit's id, and a workspace")
    workspace = around.workspaces.read(folder, commit) if folder else Bundle()
    pinned = label(row, "fingerprint") if around.fingerprints else None
    if not workspace.fingerprint.startswith(pinned or ""):
        raise ValueError(
            f"the workspace {folder} has changed since this case was written; restore it, or"
            " remove the case's fingerprint to take it as it is now"
        )
    verify = next(filter(None, (label(row, column) for column in VERIFY)), None)
    if verify and ("\0" in verify or len(verify) > LONGEST_COMMAND):
        raise ValueError("verify is no command that a shell could take; move it to a script")
    checks = _paths(row, "checks")
    for check in checks:
        if not any(files.within(path, [check]) for path in workspace.files):
            raise ValueError(f"checks names {check}, which is not in the workspace; correct it")
    return Task(
        workspace, str(folder), verify, checks, _paths(row, "frozen"), (), around.recordings
    )


def listed(row: Row, column: str) -> tuple[str, ...]:
    """A JSON list, or text with commas, semicolons or line breaks between."""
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
