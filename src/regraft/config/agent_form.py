"""The part of regraft.toml that is about an agent: its table, its skill, and its surroundings."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlsplit

from pydantic import Field

from regraft import agents
from regraft.cases.task import Bundle
from regraft.cases.task_rows import Surroundings
from regraft.cases.workspaces import Workspaces
from regraft.config import plan
from regraft.errors import InputError
from regraft.kinds.agent import AgentTarget
from regraft.models.profile import ModelProfile
from regraft.models.relay.recordings import recorded_urls, redacted
from regraft.sandbox.job import Limits
from regraft.store import snapshot
from regraft.targets import skills
from regraft.trials.replay import MAX_CALLS

# An agent writes whole files in one reply, which the usual cap would cut off.
OUTPUT_TOKENS = 16_000


class AgentTable(agents.Agent):
    max_calls: int = Field(default=MAX_CALLS, ge=1, le=10_000)
    recordings: tuple[plan.RelativePath, ...] = ()
    ignored_hosts: tuple[str, ...] = ()


def surroundings(
    table: AgentTable, folder: Path, hidden: Sequence[Path], skill: str | None
) -> Surroundings:
    recordings = redacted(snapshot.read_tree(folder, table.recordings))
    # With another copy of the skill in reach, nobody could say which one the agent read.
    copies = [f"{place}/{skill}" for place in skills.PLACES] if skill else []
    provided = {need for service in table.services for need in service.provides}
    provided.update(table.ignored_hosts, (url.rstrip("/") for url in recorded_urls(recordings)))

    def meets(need: str) -> bool:
        with suppress(ValueError):
            address = urlsplit(need)
            return not provided.isdisjoint((need.rstrip("/"), address.hostname, address.netloc))
        return False

    return Surroundings(Workspaces(hidden, copies), Bundle(recordings), meets)


def target(
    table: AgentTable, skill: Path | None, model: ModelProfile, limits: Limits
) -> AgentTarget:
    agent = agents.Agent(**table.model_dump(include=set(agents.Agent.model_fields)))
    if "max_output_tokens" not in model.model_fields_set:
        model = model.model_copy(update={"max_output_tokens": OUTPUT_TOKENS})
    program = ""
    # Only a run needs the agent to be there, and says so before it starts.
    with suppress(InputError):
        program = agents.fingerprint(agent)
    return AgentTarget(
        agent=agent,
        program=program,
        model=model,
        place=_place(agent, skill) if skill else ".",
        max_calls=table.max_calls,
        ignored_hosts=table.ignored_hosts,
        limits=agents.DEFAULT_LIMITS.model_copy(update=limits.model_dump(exclude_unset=True)),
    )


def _place(agent: agents.Agent, skill: Path) -> str:
    """Where one's own agent loads skills from is best told by where they lie."""
    own = [
        place for place in skills.PLACES if agent.preset == "command" and skill.parent.match(place)
    ]
    return f"{own[0] if own else agents.traits(agent).skills}/{skill.name}"
