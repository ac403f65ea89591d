"""Keeps the answers of sealed cases out of every version and workspace."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cache
from pathlib import PurePosixPath

from regraft import files
from regraft.cases import quoted
from regraft.cases.case import DEVELOPMENT, Case
from regraft.config.plan import Plan
from regraft.config.project import CASE_FILE, Project
from regraft.errors import InputError
from regraft.progress import Progress
from regraft.search import lanes
from regraft.store.store import Store
from regraft.targets import parts
from regraft.wording import counted, some_of

HOLDS_ANSWERS = "it holds held-out cases"
# A file with so many of the cases is a copy of them, whatever it is called.
COPY_SHARE = 1 / 3

_FOR_TESTING = re.compile(
    r"(?<![a-z])(?:tests?|specs?|evals?|fixtures?|golden|expected|answers?|solutions?|cases)(?![a-z])"
)
_LOADED_BY_NAME = re.compile(r"(?:SKILL|AGENTS|CLAUDE)\.md|(?:__init__|__main__)\.py|index\.\w+")


def withhold(store: Store, project: Project, progress: Progress) -> Project:
    """Leaves out the files that hold sealed cases.

    A file that the target cannot do without stays, and its cases are no longer held out.
    """
    if project.as_is is None:
        return project
    cases = [case for case in project.cases if case.lane != DEVELOPMENT]
    searched = {p: f.data for p, f in project.files.items() if not files.within(p, project.as_is)}
    found = quoted.held(cases, searched.values())
    held = {
        path: keys
        for path, data in searched.items()
        if (keys := _keys(path, found[data], len(cases)))
    }
    held |= {path: {case.key for case in cases} for path in _copies(project, searched) if cases}
    staying = {path for path in held if _stays(project, path, len(held[path]) / len(cases))}
    if not staying and len(held) == len(project.files):
        staying = set(held)
    sealed = cache(lambda: lanes.sealed(store, project))
    if telling := sorted(path for path in staying if held[path] & sealed()):
        shown = sealed() & set().union(*(held[path] for path in telling))
        _report(some_of(telling), len(shown), len(sealed()), progress)
    project = replace(project, quoted=frozenset(key for path in staying for key in held[path]))
    sealed.cache_clear()
    out = sorted(path for path in held.keys() - staying if held[path] & sealed())
    if out:
        progress.warn(
            f"Left out of every version, for holding held-out cases: {some_of(out)}. If the target"
            " is meant to look answers up there, list that in target.as_is."
        )
    return replace(
        project,
        files={path: file for path, file in project.files.items() if path not in out},
        source=project.source and replace(project.source, withheld=tuple(out)),
        left_out={**project.left_out, **dict.fromkeys(out, HOLDS_ANSWERS)},
        cases=_with_clean_workspaces(project.cases, sealed, progress),
    )


def _keys(path: str, held: quoted.Held, cases: int) -> set[str]:
    return held.keys(0 if _FOR_TESTING.search(path.lower()) else cases / 2)


def _copies(project: Project, searched: Mapping[str, bytes]) -> list[str]:
    sizes = set(map(len, searched.values()))
    originals = [
        path.read_bytes()
        for what, path in project.private
        if what == CASE_FILE and path.is_file() and path.stat().st_size in sizes
    ]
    return [path for path, data in searched.items() if data in originals]


def _stays(project: Project, path: str, share: float) -> bool:
    if _is_essential(project.plan, path):
        return True
    if _is_copy(path, share):
        return False
    if project.source is None or path in project.source.paths:
        return True
    # One of many like it in a folder, as in a knowledge base, is read through the folder's name.
    pure = PurePosixPath(path)
    return any(
        pure.stem.encode() in file.data
        or (
            pure.parent.name
            and not other.startswith(f"{pure.parent}/")
            and pure.parent.name.encode() in file.data
        )
        for other, file in project.files.items()
        if other != path
    )


def _is_copy(path: str, share: float) -> bool:
    return share >= COPY_SHARE or bool(_FOR_TESTING.search(path.lower()))


def _is_essential(plan: Plan, path: str) -> bool:
    named = {
        part.path for entry in (*plan.editable, *plan.protected) if (part := parts.parse(entry))
    }
    if len(plan.editable) == 1:
        named.update(plan.editable)
    named.update(plan.target.required_files())
    return path in named or bool(_LOADED_BY_NAME.fullmatch(PurePosixPath(path).name))


def _report(paths: str, shown: int, sealed: int, progress: Progress) -> None:
    if shown == sealed:
        raise InputError(
            f"every held-out case is in {paths}, which the target needs, so nothing could be shown"
            " to work on new ones; take the cases out of there, or add others. If that is"
            " data that the target is meant to look answers up in, list it in target.as_is"
        )
    progress.warn(f"Already in {paths}, and so not held out: {counted(shown, 'case')}.")


def _with_clean_workspaces(
    cases: Sequence[Case], sealed: Callable[[], set[str]], progress: Progress
) -> Sequence[Case]:
    """An agent may read its task in the workspace, but not a list of tasks with their answers."""
    answered = [case for case in cases if case.task and case.expected is not None]
    if not answered or not (answered := [case for case in answered if case.key in sealed()]):
        return cases
    workspaces = {case.task.workspace for case in cases if case.task}
    held = quoted.held(answered, (f.data for one in workspaces for f in one.files.values()))
    copies = {
        workspace: {
            path
            for path, file in workspace.files.items()
            if (count := len(_keys(path, held[file.data], len(answered)))) > 1
            and _is_copy(path, count / len(answered))
        }
        for workspace in workspaces
    }
    if not (out := sorted(set().union(*copies.values()))):
        return cases
    progress.warn(f"Hidden from the agent, for holding held-out cases: {some_of(out)}.")

    def without(case: Case) -> Case:
        if not (task := case.task):
            return case
        withheld = tuple(sorted({*task.withheld, *copies[task.workspace]}))
        return replace(case, task=replace(task, withheld=withheld))

    return list(map(without, cases))
