"""The tables of regraft.toml, and the code that builds an agent's target from [agent].

`meanings.py` describes each key.
"""

from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, Literal
from urllib.parse import urlsplit

from pydantic import Field

from regraft.cases.case import Bundle
from regraft.cases.reader import CaseFormat
from regraft.cases.task_rows import NO_WORKSPACE, TaskContext, Workspaces
from regraft.engine import plan
from regraft.engine.edits import skills
from regraft.engine.plan import Options, PluginName, SandboxName
from regraft.errors import InputError
from regraft.gates.benchmark import Benchmark
from regraft.gates.measurement import Measurement
from regraft.gates.proven import Proven
from regraft.gates.remeasure import Remeasure
from regraft.gates.replays import Contract
from regraft.gates.reproduction import Reproduction
from regraft.gates.thresholds import Thresholds
from regraft.home import DEFAULT_STORE, expanded
from regraft.logs.exchanges import Exchange
from regraft.models.profile import ModelProfile
from regraft.models.relay.recordings import recorded_urls, redacted
from regraft.sandbox.job import Limits
from regraft.settings import Settings
from regraft.store import snapshot
from regraft.targets import agents
from regraft.targets.agents import images, stand_ins
from regraft.targets.agents.replay import MAX_CALLS
from regraft.targets.agents.target import AgentTarget
from regraft.targets.config.overrides import check_goal
from regraft.targets.prompt.binding import Spelling
from regraft.targets.prompt.target import Step

# An agent writes whole files in one reply, which the default limit would cut off.
OUTPUT_TOKENS = 16_000

DEFAULT_POLICY = "proven"
POLICIES: dict[str, type[Settings]] = {
    "proven": Proven,
    "thresholds": Thresholds,
    "benchmark": Benchmark,
    "remeasure": Remeasure,
    "replay": Reproduction,
}


class AgentTable(agents.Agent):
    """The [agent] table."""

    max_calls: int = Field(default=MAX_CALLS, ge=1, le=10_000)
    recordings: tuple[plan.RelativePath, ...] = ()
    ignored_hosts: tuple[str, ...] = ()
    workspace: str = Field(default=".", min_length=1)
    image: str | None = None


def task_context(
    table: AgentTable,
    folder: Path,
    hidden: Sequence[Path],
    skill: str | None,
    model: ModelProfile | None = None,
) -> TaskContext:
    """Returns what the case reader needs to build an agent's tasks.

    That is how to copy workspaces, the HTTP recordings, and which outside dependencies are
    provided.
    """
    recordings = redacted(snapshot.read_tree(folder, table.recordings))
    # Other copies of the skill are hidden, or nobody could say which one the agent read.
    copies = [f"{place}/{skill}" for place in skills.PLACES] if skill else []
    provided = {need for service in table.services for need in service.provides}
    provided.update(table.ignored_hosts, (url.rstrip("/") for url in recorded_urls(recordings)))

    def is_provided(need: str) -> bool:
        with suppress(ValueError):
            address = urlsplit(need)
            return not provided.isdisjoint((need.rstrip("/"), address.hostname, address.netloc))
        return False

    def serves(exchange: Exchange, image: str | None) -> bool:
        if model and model.is_subscription:  # such a trial has no gateway
            return False
        if exchange.port:
            return not image and exchange.port not in (one.port for one in table.services)
        return exchange.kind != "mcp" or stand_ins.loads_mcp(table)

    usual = None if table.workspace == NO_WORKSPACE else folder / expanded(table.workspace)
    return TaskContext(
        Workspaces(hidden, copies),
        Bundle(recordings),
        is_provided,
        serves,
        folder=usual,
        image=table.image,
        image_id=cache(images.image_id),
    )


def agent_target(
    table: AgentTable, skill: Path | None, model: ModelProfile, limits: Limits
) -> AgentTarget:
    """Builds the target for an [agent] table. `skill` is the skill's folder, if there is one."""
    agent = agents.Agent(**table.model_dump(include=set(agents.Agent.model_fields)))
    if "max_output_tokens" not in model.model_fields_set:
        model = model.model_copy(update={"max_output_tokens": OUTPUT_TOKENS})
    program = ""
    # Only a run needs the agent to be installed, and it checks that before it starts.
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
    """Returns the skill's folder in the agent's workspace.

    Where a custom command loads skills from is unknown, so the skill's present folder is the best
    guess.
    """
    own = [
        place for place in skills.PLACES if agent.preset == "command" and skill.parent.match(place)
    ]
    return f"{own[0] if own else agents.traits(agent).skills}/{skill.name}"


class TargetTable(Settings):
    """The [target] table."""

    root: str = "."
    paths: plan.Paths | None = None
    editable: plan.Editable | None = None
    protected: plan.Protected = ()
    as_is: tuple[plan.RelativePath, ...] = ()
    max_bytes: int = Field(default=snapshot.MAX_BYTES, ge=1, le=2**29)
    skill: str | None = None
    prompt: plan.PathOrPart | None = None
    system: plan.PathOrPart | None = None
    tools: plan.RelativePath | None = None
    response_schema: plan.RelativePath | None = None
    template: Spelling = "auto"
    constants: Options = Field(default_factory=dict)
    steps: tuple[Step, ...] = Field(default=(), max_length=16)
    examples: plan.RelativePath | None = None
    model: ModelProfile | None = None
    command: plan.Command | None = None
    build: tuple[plan.Argument, ...] = ()
    io: Literal["json", "text"] = "json"
    sandbox: SandboxName = "auto"
    image: str | None = None
    runtime: str | None = None

    tests: tuple[plan.Argument, ...] = Field(default=(), max_length=256)
    pytest_options: tuple[plan.Argument, ...] = ()
    environment: dict[str, str] = Field(default_factory=dict)

    program: plan.RelativePath | None = None
    evaluator: plan.RelativePath | None = None
    evaluator_files: tuple[plan.RelativePath, ...] = ()
    evaluator_config: plan.RelativePath | None = None
    metric: str | None = None
    lower_is_better: bool | None = None
    python: plan.Argument | None = None

    plugin: PluginName | None = None
    options: Options = Field(default_factory=dict)


class Cases(CaseFormat):
    """The [cases] table."""

    file: str | None = None
    mined: str | None = None
    held_out_share: float | None = Field(default=None, gt=0, lt=1)
    regression: tuple[str, ...] = ()


class Model(ModelProfile):
    """The [model] table."""

    name: str = ""  # may come from --model


class Budget(plan.Budget):
    """The [budget] table: the limits of one run, of a campaign and of a day."""

    campaign: plan.Limit = plan.Limit()
    day: plan.Limit = plan.Limit()

    def for_one_run(self) -> plan.Budget:
        return plan.Budget(**self.model_dump(exclude={"campaign", "day"}))


class TomlForm(Settings):
    """The top level of regraft.toml."""

    objective: plan.Objective = ""
    store: str = DEFAULT_STORE
    mode: Literal["off", "offline", "shadow", "online"] = "offline"
    seed: int = 0
    allow_source_access: bool = False
    auto_promote: bool = False
    target: TargetTable
    agent: AgentTable | None = None
    contract: Contract = Contract()
    cases: Cases = Cases()
    grader: plan.ChosenGrader | None = None
    model: Model = Model()
    search: plan.Search = plan.Search()
    policy: plan.AnyPolicy = Proven()
    measurement: Measurement = Measurement()
    budget: Budget = Budget()
    limits: Limits = Limits()


def with_policy(data: dict[str, Any], wanted: str | None, goal: str | None) -> dict[str, Any]:
    """Returns the config with `policy` as a table, and --policy and --goal applied to it."""
    written = data.get("policy", {})
    if isinstance(written, str):
        written = {"name": written}
    if not isinstance(written, dict):
        return data
    is_problem = isinstance(target := data.get("target"), dict) and "evaluator" in target
    written = {"name": Remeasure().name if is_problem else DEFAULT_POLICY, **written}
    if is_problem and (goal or {written["name"], wanted} - {Remeasure().name, None}):
        raise InputError(
            "one problem is judged by the remeasure policy, on its evaluator's score alone; name"
            " no other policy, and no goal"
        )
    if wanted and wanted != written["name"]:
        known = POLICIES.get(wanted, plan.PluginRules).model_fields
        written = {key: value for key, value in written.items() if key in known} | {"name": wanted}
        if wanted == "thresholds":
            # --policy thresholds is the fallback for users with too few cases for a proof.
            written["minimum_cases"] = 3
    check_goal(written["name"], goal)
    return data | {"policy": written | ({"goal": goal} if goal else {})}
