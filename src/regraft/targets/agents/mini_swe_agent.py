"""The preset for mini-swe-agent.

That agent loads neither skills nor project instructions, so they are appended to its task.
"""

from regraft.files import Tree
from regraft.sandbox.programs import PYTHON
from regraft.targets.agents.settings import (
    HOME,
    OWN_FOLDER,
    RETRIES,
    Assignment,
    Launch,
    Preset,
    Traits,
    script_source,
)

TRAITS = Traits(wires=("chat",), skills=".agents/skills", instructions="AGENTS.md")
ENVIRONMENT = {
    "MSWEA_CONFIGURED": "true",
    "MSWEA_SILENT_STARTUP": "1",
    "MSWEA_COST_TRACKING": "ignore_errors",  # the gateway tracks cost
    "MSWEA_MODEL_RETRY_STOP_AFTER_ATTEMPT": "1",  # its HTTP client already retries, and sooner
    # LiteLLM would otherwise download these.
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS": "True",
}
SKILLS_HEADING = (
    "These skills are available. Before you start, read the file of each that fits the task."
)


def _start(assignment: Assignment) -> Launch:
    import yaml

    # Anthropic's models get prompt caching only through Anthropic's own API.
    provider = "anthropic" if assignment.is_anthropic else "openai"
    config = {
        "run": {
            "task": "\n\n".join([assignment.task, *_instructions_and_skills(assignment.files)])
        },
        "agent": {"agent_class": "default", "cost_limit": 0},  # never asks the user
        "model": {
            "model_name": f"{provider}/{assignment.model}",
            "model_kwargs": {"max_tokens": assignment.max_output_tokens, "max_retries": RETRIES},
        },
    }
    folder = f"{HOME}/{OWN_FOLDER}"
    options = ("--config", "mini.yaml", "--config", f"{folder}/config.yaml")
    return Launch(
        (
            str(PYTHON),
            "-I",
            "-S",
            f"{folder}/mini.py",
            assignment.program,
            *options,
            *assignment.arguments,
        ),
        ENVIRONMENT,
        {
            f"{OWN_FOLDER}/config.yaml": yaml.safe_dump(config),
            f"{OWN_FOLDER}/mini.py": script_source("mini.py"),
        },
    )


def _instructions_and_skills(files: Tree) -> list[str]:
    """Returns the text to append to the task: the project's instructions and a list of skills."""
    from regraft.engine.edits import skills

    parts, listed = [], []
    if instructions := files.get(TRAITS.instructions):
        text = instructions.data.decode("utf-8-sig", errors="replace").replace("\r\n", "\n")
        parts.append(f"The project's instructions, from {TRAITS.instructions}:\n\n{text}")
    for path in sorted(files):
        folder = path.removeprefix(f"{TRAITS.skills}/").removesuffix(f"/{skills.FILE}")
        if path == f"{TRAITS.skills}/{folder}/{skills.FILE}" and "/" not in folder:
            skill = skills.read(files[path].data, folder)
            listed.append(f"- {skill.name} ({path}): {' '.join(skill.description.split())}")
    return [*parts, "\n".join([SKILLS_HEADING, *listed])] if listed else parts


PRESET = Preset("mini", "uv tool install mini-swe-agent", TRAITS, _start)
