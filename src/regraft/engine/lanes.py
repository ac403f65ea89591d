"""Assigns a new run's cases to lanes, and keeps held-out answers away from candidates.

`assign` uses all that the store knows about each case, so a case that was seen is never held out.
`withhold` leaves out the files that quote held-out cases. A "sealed" case is one that no proposer
may see.
"""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cache
from pathlib import PurePosixPath

from regraft import files
from regraft.cases import likeness, quoted
from regraft.cases.case import DEVELOPMENT, HELD_OUT, Case
from regraft.cases.split import in_lane, split
from regraft.engine import error_budget, stored_cases
from regraft.engine.edits import parts
from regraft.engine.plan import Plan
from regraft.engine.policies import policy_for
from regraft.engine.project import CASE_FILE, INGESTED_FILE, Project
from regraft.engine.search.briefing import SealedChecks
from regraft.errors import InputError
from regraft.progress import Progress
from regraft.store import events, exposure
from regraft.store.store import Store
from regraft.wording import counted, some_of

HOLDS_ANSWERS = "it holds held-out cases"
# A file with so many of the cases is a copy of them, whatever it is called.
COPY_SHARE = 1 / 3

_FOR_TESTING = re.compile(
    r"(?<![a-z])(?:tests?|specs?|evals?|fixtures?|golden|expected|answers?|solutions?|cases)(?![a-z])"
)
_LOADED_BY_NAME = re.compile(r"(?:SKILL|AGENTS|CLAUDE)\.md|(?:__init__|__main__)\.py|index\.\w+")


def assign(store: Store, project: Project, progress: Progress) -> list[Case]:
    """Returns the project's cases, each with its lane.

    It also records which cases are respellings of earlier ones, so that they keep their error
    budget.
    """
    given = _as_given(project)
    cases, respelt = _placed(store, project, given)
    exposure.remember_aliases(store, respelt)
    marked = (case for case in given if case.lane == HELD_OUT)
    exposure.remember_marked(store, {n for c in marked for n in (c.key, c.group) if n})
    both = zip(given, cases, strict=True)
    if moved := sum((asked.lane, used.lane) == (HELD_OUT, DEVELOPMENT) for asked, used in both):
        progress.warn(
            "Seen, or nearly the same as a development case, and so no longer held out:"
            f" {counted(moved, 'case')}."
        )
    if alike := sum(
        a.group is None and b.group is not None for a, b in zip(given, cases, strict=True)
    ):
        progress.note(
            f"{alike} cases differ from another only in letter case, punctuation or spacing. Each"
            " such group is held out whole or not at all, and counts once in a proof."
        )
    _warn_of_shared_checks(cases, progress)
    return cases


def sealed_keys(store: Store, project: Project) -> set[str]:
    """Returns the keys of the cases that no file may reveal in the run that would start now.

    Held-out cases that a search took are among them, since a chance of a gain assumes that they are
    unseen.
    """
    cases, _ = _placed(store, project, _as_given(project))
    opened = exposure.opened(store) - project.quoted
    return {case.key for case in cases if case.lane != DEVELOPMENT or case.key in opened}


def spare(store: Store, project: Project, cases: list[Case]) -> frozenset[str]:
    """Returns the keys of the held-out cases that a search may take.

    Those are the ones that only the default split held out, and that no test has used.
    """
    plan = project.plan
    if plan.held_out_share or not policy_for(store, plan, cases).can_recommend:
        return frozenset()
    kept = exposure.with_aliases(exposure.marked(store), exposure.aliases(store))
    kept |= error_budget.used(store)
    # A group stays sealed even when its tested members have left the file.
    tested = {event.subject for event in store.record.events(events.TESTED)}
    earlier = _stored(store, tested) if any(case.group for case in cases) else []
    groups = kept | {c.group for c in (*earlier, *cases) if c.group and c.key in kept}
    lane = in_lane(cases, HELD_OUT)
    return frozenset(c.key for c in lane if c.key not in kept and c.group not in groups)


def _as_given(project: Project) -> list[Case]:
    bound = project.plan.contract.cases
    # A contract's cases cannot be held out, since they are named when they fail.
    return [case.moved_to(DEVELOPMENT) if case.id in bound else case for case in project.cases]


def _placed(
    store: Store, project: Project, given: list[Case]
) -> tuple[list[Case], dict[str, list[str]]]:
    """Returns the cases with their lanes, and the earlier keys of those that were respelt."""
    earlier = exposure.lanes(store)
    respelt = _respelt(store, given, earlier)
    for key, before in respelt.items():
        lanes = {earlier.get(old) for old in before}
        earlier[key] = DEVELOPMENT if DEVELOPMENT in lanes else HELD_OUT
    earlier |= dict.fromkeys(project.quoted, DEVELOPMENT)
    return split(given, project.plan.seed, project.plan.held_out_share, earlier), respelt


def _respelt(store: Store, cases: list[Case], known: dict[str, str]) -> dict[str, list[str]]:
    if not (new := [case for case in cases if case.key not in known]):
        return {}
    earlier = {case.key: case for case in _stored(store)}
    if not earlier:
        return {}
    return likeness.match_earlier(new, list(earlier.values()), {case.key for case in cases})


def _stored(store: Store, runs: set[str] | None = None) -> list[Case]:
    """Returns the cases of these runs, or of all runs."""
    started = store.record.events(events.RUN_STARTED)
    sets = {e.body["blobs"]["cases"] for e in started if runs is None or e.subject in runs}
    return [case for one in sorted(sets) for case in stored_cases.get(store, one)]


def _warn_of_shared_checks(cases: list[Case], progress: Progress) -> None:
    sealed = SealedChecks(cases)
    if affected := sum(map(sealed.in_reach_of, in_lane(cases, DEVELOPMENT))):
        progress.warn(
            f"For {counted(affected, 'development case')}, a proposer is not shown what the check"
            " printed, since held-out cases use the same files. To show it, give each case its own"
            " files in `checks`."
        )


def withhold(store: Store, project: Project, progress: Progress) -> Project:
    """Returns the project without the files that quote sealed cases.

    A file that the target cannot do without stays, and its cases are no longer held out.
    """
    if project.as_is is None:
        return project
    cases = [case for case in project.cases if case.lane != DEVELOPMENT]
    searched = {p: f.data for p, f in project.files.items() if not files.within(p, project.as_is)}
    found = quoted.find_quoted(cases, searched.values())
    quoted_in = {
        path: keys
        for path, data in searched.items()
        if (keys := _keys(path, found[data], len(cases)))
    }
    quoted_in |= {
        path: {case.key for case in cases} for path in _copies(project, searched) if cases
    }
    staying = {
        path for path in quoted_in if _stays(project, path, len(quoted_in[path]) / len(cases))
    }
    if not staying and len(quoted_in) == len(project.files):
        staying = set(quoted_in)
    sealed = cache(lambda: sealed_keys(store, project))
    if revealing := sorted(path for path in staying if quoted_in[path] & sealed()):
        shown = sealed() & set().union(*(quoted_in[path] for path in revealing))
        _report(some_of(revealing), len(shown), len(sealed()), progress)
    project = replace(project, quoted=frozenset(key for path in staying for key in quoted_in[path]))
    sealed.cache_clear()
    out = sorted(path for path in quoted_in.keys() - staying if quoted_in[path] & sealed())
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


def _keys(path: str, quotes: quoted.QuotedCases, cases: int) -> set[str]:
    return quotes.keys(0 if _FOR_TESTING.search(path.lower()) else cases / 2)


def _copies(project: Project, searched: Mapping[str, bytes]) -> list[str]:
    """Returns the paths of the files that were ingested, or are exact copies of a case file."""
    sizes = set(map(len, searched.values()))
    originals = [
        path.read_bytes()
        for what, path in project.private
        if what in (CASE_FILE, INGESTED_FILE) and path.is_file() and path.stat().st_size in sizes
    ]
    # By its place too, since a file whose secrets were masked is no exact copy.
    root = project.source and project.source.root.resolve()
    ingested = {path for what, path in project.private if what == INGESTED_FILE}
    return [
        path
        for path, data in searched.items()
        if data in originals or (root and root / path in ingested)
    ]


def _stays(project: Project, path: str, share: float) -> bool:
    """Returns whether a file must stay, although it quotes this share of the cases."""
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
    """Hides the workspace files that list tasks with their answers.

    An agent may still read its own task in the workspace.
    """
    answered = [case for case in cases if case.task and case.expected is not None]
    if not answered or not (answered := [case for case in answered if case.key in sealed()]):
        return cases
    tasks = [case.task for case in cases if case.task]
    workspaces = {bundle for task in tasks for bundle in (task.workspace, task.committed)}
    quotes = quoted.find_quoted(
        answered, (f.data for one in workspaces for f in one.files.values())
    )
    copies = {
        workspace: {
            path
            for path, file in workspace.files.items()
            if (count := len(_keys(path, quotes[file.data], len(answered)))) > 1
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
        withheld = tuple(sorted({*task.withheld, *copies[task.workspace], *copies[task.committed]}))
        return replace(case, task=replace(task, withheld=withheld))

    return list(map(without, cases))
