"""Refuses, before anything is spent, a run that could not work."""

from collections.abc import Sequence, Set

from regraft import agents
from regraft.cases.case import DEVELOPMENT, HELD_OUT, Case
from regraft.cases.split import in_lane
from regraft.config.plan import AgentHarness, Limit, Plan, PromptHarness
from regraft.config.project import Project
from regraft.errors import InputError
from regraft.gates import thresholds
from regraft.gates.proven import Proven
from regraft.gates.thresholds import Thresholds
from regraft.installed import PREFIX
from regraft.models.relay.session import wires
from regraft.sandbox import backends
from regraft.search.proposal import scope_of
from regraft.search.proposers import examples, reflect
from regraft.search.proposers.plugged import Plugged
from regraft.store.store import Store
from regraft.trials import graders, prompts, proof
from regraft.trials.run import check_models


class TooFewCases(InputError):
    """More cases would let the run start."""


def check_project(project: Project) -> None:
    plan = project.plan
    graders.check_answers(plan.grader, project.cases)
    if isinstance(plan.harness, PromptHarness):
        prompts.request(plan.harness, project.files, "")
    scope_of(plan, project.files).check(project.files)
    if isinstance(plan.harness, AgentHarness):
        check_agent(plan.harness)
    if unknown := plan.contract.cases - {case.id for case in project.cases}:
        raise InputError(f"the contract names the case {min(unknown)}, and no case has that id")
    if plan.goal in ("tokens", "cost") and not plan.trying(plan.harness).models():
        raise InputError(
            f"regraft does not see this target's model calls, so it cannot count its {plan.goal};"
            ' make the goal "length" (of its files) or "time"'
        )
    _check_proposers(project)
    check_models(plan, project.campaign_limit, project.day_limit or Limit())


def check_agent(harness: AgentHarness) -> None:
    agents.check(harness.agent)
    spoken = agents.traits(harness.agent).wires
    if set(spoken).isdisjoint(wires(harness.model)):
        remedy = "an anthropic: model" if "messages" in spoken else "an openai: model"
        raise InputError(
            f"{harness.agent.preset} speaks the {spoken[0]} API, which {harness.model.name} does"
            f" not serve; name {remedy} under [target.model], or a base_url that serves it"
        )
    backends.pin(harness.isolation)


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


def check_lanes(
    store: Store, plan: Plan, cases: Sequence[Case], spare: Set[str], *, needs_held_out: bool
) -> None:
    policy = plan.policy
    # A search can end in a recommendation with nothing held out.
    needs_held_out |= not isinstance(policy, Proven) or policy.only_untested
    for lane in (*[DEVELOPMENT] * (not spare), *[HELD_OUT] * needs_held_out):
        if not in_lane(cases, lane):
            seen = "; a case that a search has used is never held out" * (
                lane == HELD_OUT and bool(store.record.last("run_started"))
            )
            raise TooFewCases(
                f"none of the {len(cases)} cases is in the {lane} lane{seen};"
                " add cases, or give each its lane"
            )
    if isinstance(policy, Thresholds):
        if not (gate := thresholds.sample_size(policy, cases)).passed:
            setting = "promotionPolicy.minimumCases" if policy.strict else "policy.minimum_cases"
            raise TooFewCases(f"there are {gate.reason}; add cases, or lower {setting}")
    elif needs_held_out and isinstance(policy, Proven) and not proof.held_out(store, policy, cases):
        raise TooFewCases("every held-out case has been tested; add cases, or unset only_untested")
