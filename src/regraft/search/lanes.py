"""Gives the cases of a new run their lanes, by all that the store knows of them."""

from regraft.cases.case import DEVELOPMENT, HELD_OUT, NEGATIVE_CONTROL, Case
from regraft.cases.split import in_lane, retyped, split
from regraft.config.project import Project
from regraft.files import Tree
from regraft.progress import Progress
from regraft.search.sealed_checks import SealedChecks
from regraft.store import exposure
from regraft.store.store import Store
from regraft.trials import prompts
from regraft.trials.run import Run
from regraft.wording import counted


def assign(store: Store, project: Project, baseline: Tree, progress: Progress) -> list[Case]:
    _warn_of_placeholders(project, progress)
    cases = _with_lanes(store, project, progress)
    _warn_of_shared_checks(cases, progress)
    return cases


def _with_lanes(store: Store, project: Project, progress: Progress) -> list[Case]:
    plan = project.plan
    bound = plan.contract.cases
    # A judge's word proves nothing, and a contract's cases are named when they fail.
    opened = [
        case.moved_to(DEVELOPMENT)
        if case.id in bound or (plan.only_judges(case) and case.lane != NEGATIVE_CONTROL)
        else case
        for case in project.cases
    ]
    if judged := sum(map(plan.only_judges, opened)):
        progress.warn(
            f"{judged} of {len(opened)} cases have no check, so a judge grades them. They guide"
            " the search and prove nothing, even if you give them a check later."
        )
    earlier = exposure.lanes(store)
    last = store.record.last("run_started")
    if last and any(case.key not in earlier for case in opened):
        again = retyped(opened, Run.load(store, last.subject).cases)
        earlier |= {case.key: DEVELOPMENT for case in again}
    cases = split(opened, plan.seed, plan.held_out_share, earlier)
    both = zip(opened, cases, strict=True)
    if moved := sum((given.lane, used.lane) == (HELD_OUT, DEVELOPMENT) for given, used in both):
        progress.warn(
            f"Seen, and so moved to the development lane: {counted(moved, 'held-out case')}."
        )
    return cases


def _warn_of_placeholders(project: Project, progress: Progress) -> None:
    if unfilled := sorted(prompts.unfilled(project.plan.harness, project.files)):
        progress.warn(
            f"Trials send {', '.join(unfilled[:5])} as it stands. If a case's input belongs there,"
            f" write {prompts.PLACEHOLDER} instead."
        )


def _warn_of_shared_checks(cases: list[Case], progress: Progress) -> None:
    sealed = SealedChecks(cases)
    if blind := sum(map(sealed.in_reach_of, in_lane(cases, DEVELOPMENT))):
        progress.warn(
            f"For {counted(blind, 'development case')}, a proposer is not shown what the check"
            " printed, since held-out cases use the same files. To show it, give each case its own"
            " files in `checks`."
        )
