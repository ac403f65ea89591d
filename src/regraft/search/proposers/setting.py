"""Tells a proposer how the files are run, and what earns their score."""

from regraft import masking
from regraft.config import plan as plans
from regraft.config.plan import Plan
from regraft.files import File, Tree


def setting(plan: Plan, tree: Tree) -> list[str]:
    """A section of the request, or none where only the caller's own code knows."""
    said = " ".join(filter(None, (plan.target.describe(tree), _grading(plan.grader))))
    # A command may have a key among its arguments.
    said = masking.masked(File(said.encode(errors="replace"))).data.decode()
    return [f"## How it is run\n{said}"] if said else []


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
