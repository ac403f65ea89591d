"""Refuses, before anything is spent, a run that could not work."""

from regraft.config.plan import Limit
from regraft.config.project import Project
from regraft.errors import InputError
from regraft.installed import PREFIX
from regraft.search.proposal import scope_of
from regraft.search.proposers import examples, reflect
from regraft.search.proposers.plugged import Plugged
from regraft.trials import graders
from regraft.trials.run import check_models


def check_project(project: Project) -> None:
    plan = project.plan
    graders.check_answers(plan.grader, project.cases)
    plan.target.check_setup(project.files)
    scope_of(plan, project.files).check(project.files)
    if unknown := plan.contract.cases - {case.id for case in project.cases}:
        raise InputError(f"the contract names the case {min(unknown)}, and no case has that id")
    if plan.goal in ("tokens", "cost") and not plan.trying(plan.target).models():
        raise InputError(
            f"regraft does not see this target's model calls, so it cannot count its {plan.goal};"
            ' make the goal "length" (of its files) or "time"'
        )
    _check_proposers(project)
    check_models(plan, project.campaign_limit, project.day_limit or Limit())


def check_search(project: Project) -> None:
    if not project.plan.search.proposers:
        raise InputError("search.proposers is empty; name one, or give --candidate")


def _check_proposers(project: Project) -> None:
    plan, named = project.plan, project.plan.search.proposers
    if plan.search.reads_source and not project.consent.source_access:
        raise InputError(
            "proposing sends the source and some development cases to a model;"
            " allow that with --allow-source-access"
        )
    for name in named:
        if name.startswith(PREFIX):
            Plugged(name, plan.search)
    if "reflect" in named:
        if plan.model is None:
            raise InputError("no model is named to propose changes; give --model NAME")
        reflect.editable_texts(plan, project.files)
    if "examples" in named:
        examples.destination(plan, project.files)
    if "command" in named and not plan.search.command:
        raise InputError("the command proposer needs search.command; add it")
