from .. import files, skills
from ..root import Json
from ..step import Step


def run(step: Step, name: str) -> str:
    """Load a skill's instructions."""
    found = skills.find(step.withheld)
    if not (path := found.get(name)):
        raise LookupError(f"no skill is named {name!r}; there are {list(found)}")
    folder = f"$SELF/body/skills/{name}" if path.is_relative_to(skills.OWN) else path.parent
    return f"[{folder}/SKILL.md]\n{files.head(path)}"


def uses(step: Step, arguments: Json) -> list[str]:
    path = skills.find(step.withheld).get(str(arguments.get("name")))
    own = path and path.is_relative_to(skills.OWN)
    return ["skill", f"skill:{arguments['name']}"] if own else ["skill"]
