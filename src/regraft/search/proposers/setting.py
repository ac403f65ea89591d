"""Tells a proposer how the files are run, and what earns their score."""

import shlex

from regraft import masking
from regraft.config import plan as plans
from regraft.config.plan import Plan
from regraft.files import File, Tree
from regraft.models.profile import USUAL_LIMIT
from regraft.trials.prompts import PLACEHOLDER


def setting(plan: Plan, tree: Tree) -> list[str]:
    """A section of the request, or none where only the caller's own code knows."""
    said = " ".join(filter(None, (_running(plan.harness, tree), _grading(plan.grader))))
    # A command may have a key among its arguments.
    said = masking.masked(File(said.encode(errors="replace"))).data.decode()
    return [f"## How it is run\n{said}"] if said else []


def _running(harness: plans.Harness, tree: Tree) -> str:
    if isinstance(harness, plans.PromptHarness):
        model, path = harness.model.name, harness.prompt
        how = " as its system prompt, and then a case's input"
        if path in tree and PLACEHOLDER.encode() in tree[path].data:
            how = f", with a case's input for {PLACEHOLDER}"
        most = harness.model.max_output_tokens
        limit = f" Its reply is cut off at {most:,} tokens." * (most < USUAL_LIMIT)
        return f"The model {model} gets {path}{how}.{limit} Every word is paid for in every call."
    if isinstance(harness, plans.CommandHarness):
        return f"`{shlex.join(harness.command)}` gets a case's input on stdin, as {harness.io}."
    if isinstance(harness, plans.AgentHarness):
        return f"An agent on {harness.model.name} does each task, with these in {harness.place}."
    return ""


def _grading(grader: plans.Grader | None) -> str:
    match grader:
        case plans.ExactGrader(ignore_case=loose):
            return f"Its whole output must be the expected text{', in any letter case' * loose}."
        case plans.JsonGrader():
            return "Its whole output must be the expected JSON value."
        case plans.RegexGrader():
            return "Its output must match the expected pattern."
        case plans.NumberGrader():
            return "Its whole output must be the expected number."
        case plans.JudgeGrader(rubric=rubric):
            return f"Where a case has no check of its own, a judge is asked: {rubric}"
    return ""
