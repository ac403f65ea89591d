"""Gives the cases of a new run their lanes, by all that the store knows of them."""

from regraft.cases import likeness
from regraft.cases.case import DEVELOPMENT, HELD_OUT, Case
from regraft.cases.split import in_lane, split
from regraft.config.project import Project
from regraft.progress import Progress
from regraft.search.sealed_checks import SealedChecks
from regraft.store import exposure
from regraft.store.store import Store
from regraft.trials import error_budget, stored_cases
from regraft.trials.policies import policy_for
from regraft.wording import counted


def assign(store: Store, project: Project, progress: Progress) -> list[Case]:
    """Also records which cases are earlier ones retyped, so that they keep their error budget."""
    for warning in project.plan.target.warnings(project.files):
        progress.warn(warning)
    given = _as_given(project)
    cases, retyped = _placed(store, project, given)
    exposure.remember_retyped(store, retyped)
    marked = (case for case in given if case.lane == HELD_OUT)
    exposure.remember_marked(store, {n for c in marked for n in (c.key, c.group) if n})
    both = zip(given, cases, strict=True)
    if moved := sum((asked.lane, used.lane) == (HELD_OUT, DEVELOPMENT) for asked, used in both):
        progress.warn(
            "Seen, or nearly the same as a development case, and so moved to the development lane:"
            f" {counted(moved, 'held-out case')}."
        )
    if alike := sum(
        a.group is None and b.group is not None for a, b in zip(given, cases, strict=True)
    ):
        progress.note(
            f"{alike} cases differ from another only in letter case, punctuation or spacing. Each"
            " such group stays in one lane, and counts once in a proof."
        )
    _warn_of_shared_checks(cases, progress)
    return cases


def sealed(store: Store, project: Project) -> set[str]:
    """The keys of the cases that no file may give away in the run that would start now.

    Those that a search took back are among them, since a chance rests on their being unseen.
    """
    cases, _ = _placed(store, project, _as_given(project))
    opened = exposure.opened(store) - project.quoted
    return {case.key for case in cases if case.lane != DEVELOPMENT or case.key in opened}


def spare(store: Store, project: Project, cases: list[Case]) -> frozenset[str]:
    """The held-out cases that only the default split put there, and that no test has used."""
    plan = project.plan
    if plan.held_out_share or not policy_for(store, plan, cases).can_recommend:
        return frozenset()
    kept = exposure.as_typed_since(exposure.marked(store), exposure.retypings(store))
    kept |= error_budget.used(store)
    # A group stays sealed even when its tested members have left the file.
    tested = {event.subject for event in store.record.events("tested")}
    earlier = _stored(store, tested) if any(case.group for case in cases) else []
    groups = kept | {c.group for c in (*earlier, *cases) if c.group and c.key in kept}
    lane = in_lane(cases, HELD_OUT)
    return frozenset(c.key for c in lane if c.key not in kept and c.group not in groups)


def _as_given(project: Project) -> list[Case]:
    bound = project.plan.contract.cases
    # A contract's cases are named when they fail.
    return [case.moved_to(DEVELOPMENT) if case.id in bound else case for case in project.cases]


def _placed(
    store: Store, project: Project, given: list[Case]
) -> tuple[list[Case], dict[str, list[str]]]:
    earlier = exposure.lanes(store)
    retyped = _retyped(store, given, earlier)
    for key, before in retyped.items():
        lanes = {earlier.get(old) for old in before}
        earlier[key] = DEVELOPMENT if DEVELOPMENT in lanes else HELD_OUT
    earlier |= dict.fromkeys(project.quoted, DEVELOPMENT)
    return split(given, project.plan.seed, project.plan.held_out_share, earlier), retyped


def _retyped(store: Store, cases: list[Case], known: dict[str, str]) -> dict[str, list[str]]:
    if not (new := [case for case in cases if case.key not in known]):
        return {}
    earlier = {case.key: case for case in _stored(store)}
    if not earlier:
        return {}
    return likeness.retyped(new, list(earlier.values()), {case.key for case in cases})


def _stored(store: Store, runs: set[str] | None = None) -> list[Case]:
    started = store.record.events("run_started")
    sets = {e.body["blobs"]["cases"] for e in started if runs is None or e.subject in runs}
    return [case for one in sorted(sets) for case in stored_cases.get(store, one)]


def _warn_of_shared_checks(cases: list[Case], progress: Progress) -> None:
    sealed = SealedChecks(cases)
    if blind := sum(map(sealed.in_reach_of, in_lane(cases, DEVELOPMENT))):
        progress.warn(
            f"For {counted(blind, 'development case')}, a proposer is not shown what the check"
            " printed, since held-out cases use the same files. To show it, give each case its own"
            " files in `checks`."
        )
