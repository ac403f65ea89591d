"""The tables and settings that regraft.toml may have."""

from typing import Any, Literal

from pydantic import Field

from regraft.cases.reader import CaseFormat
from regraft.config import plan
from regraft.config.agent_form import AgentTable
from regraft.config.overrides import check_goal
from regraft.config.plugged import Options, PluginName, SandboxName
from regraft.gates.benchmark import Benchmark
from regraft.gates.measurement import Measurement
from regraft.gates.proven import Proven
from regraft.gates.replays import Contract
from regraft.gates.thresholds import Thresholds
from regraft.home import DEFAULT_STORE
from regraft.models.profile import ModelProfile
from regraft.sandbox.job import Limits
from regraft.settings import Settings
from regraft.store import snapshot

DEFAULT_POLICY = "proven"
POLICIES: dict[str, type[Settings]] = {
    "proven": Proven,
    "thresholds": Thresholds,
    "benchmark": Benchmark,
}


class TargetTable(Settings):
    root: str = "."
    paths: plan.Paths | None = None
    editable: plan.Editable | None = None
    protected: plan.Protected = ()
    as_is: tuple[plan.RelativePath, ...] = ()
    max_bytes: int = Field(default=snapshot.MAX_BYTES, ge=1, le=2**29)
    skill: str | None = None
    prompt: plan.RelativePath | None = None
    examples: plan.RelativePath | None = None
    model: ModelProfile | None = None
    command: plan.Command | None = None
    build: tuple[plan.Argument, ...] = ()
    io: Literal["json", "text"] = "json"
    sandbox: SandboxName = "auto"
    image: str | None = None
    runtime: str | None = None

    plugin: PluginName | None = None
    options: Options = Field(default_factory=dict)


class Cases(CaseFormat):
    file: str | None = None
    mined: str | None = None
    held_out_share: float | None = Field(default=None, gt=0, lt=1)
    regression: tuple[str, ...] = ()


class Model(ModelProfile):
    name: str = ""  # may come from --model


class Budget(plan.Budget):
    campaign: plan.Limit = plan.Limit()
    day: plan.Limit = plan.Limit()

    def of_a_run(self) -> plan.Budget:
        return plan.Budget(**self.model_dump(exclude={"campaign", "day"}))


class TomlForm(Settings):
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
    written = data.get("policy", {})
    if isinstance(written, str):
        written = {"name": written}
    if not isinstance(written, dict):
        return data
    written = {"name": DEFAULT_POLICY, **written}
    if wanted and wanted != written["name"]:
        known = POLICIES.get(wanted, plan.PluginRules).model_fields
        written = {key: value for key, value in written.items() if key in known} | {"name": wanted}
        if wanted == "thresholds":
            # The flag is the way out for those with too few cases for a proof.
            written["minimum_cases"] = 3
    check_goal(written["name"], goal)
    return data | {"policy": written | ({"goal": goal} if goal else {})}
