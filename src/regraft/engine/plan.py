"""`Plan`: all the settings that decide what a run does. Every form of config is read into it."""

import re
from operator import not_
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    AliasChoices,
    BeforeValidator,
    ConfigDict,
    Discriminator,
    Field,
    SerializeAsAny,
    Tag,
    ValidationInfo,
    WithJsonSchema,
    field_validator,
    model_validator,
)
from pydantic.json_schema import SkipJsonSchema

from regraft import canonical
from regraft.cases.case import Case
from regraft.cases.split import HELD_OUT_SHARE
from regraft.engine.edits import parts
from regraft.engine.target import Target
from regraft.files import relative
from regraft.gates.benchmark import Benchmark
from regraft.gates.expense import Goal
from regraft.gates.measurement import Measurement
from regraft.gates.policy import TrialPolicySettings
from regraft.gates.proven import Proven
from regraft.gates.replays import Contract
from regraft.gates.thresholds import Thresholds
from regraft.installed import NAME, PREFIX
from regraft.models.profile import ModelProfile
from regraft.sandbox.job import Limits
from regraft.settings import Settings

_PROPOSERS = ("reflect", "examples", "command")
_SANDBOXES = ("auto", "bubblewrap", "landlock", "docker", "podman")
PluginName = Annotated[str, Field(pattern=f"^{NAME}$")]
PrefixedName = Annotated[str, Field(pattern=f"^{PREFIX}{NAME}$")]

RelativePath = Annotated[str, AfterValidator(relative)]
Paths = Annotated[tuple[RelativePath, ...], Field(min_length=1, max_length=256)]
PathOrPart = Annotated[str, AfterValidator(parts.plain)]
Editable = Annotated[tuple[PathOrPart, ...], Field(min_length=1, max_length=256)]
Protected = Annotated[tuple[PathOrPart, ...], Field(max_length=256)]
Argument = Annotated[str, Field(pattern=r"^[^\x00]*$")]
Command = Annotated[tuple[Argument, ...], Field(min_length=1, max_length=128)]
Objective = Annotated[str, Field(max_length=16_000)]

DEFAULT_USD = 5.0
DEFAULT_TOKENS = 5_000_000
AnyTarget = Annotated[
    SerializeAsAny[Target],
    BeforeValidator(lambda given: given if isinstance(given, Target) else Target.load(given)),
]


def _or_plugin(*built_in: str) -> AfterValidator:
    """Returns a validator that accepts these names, or a plug-in's."""

    def check(name: str) -> str:
        if name not in built_in and not re.fullmatch(PREFIX + NAME, name):
            raise ValueError(f"{name!r} is not one of {', '.join(built_in)} or {PREFIX}NAME")
        return name

    return AfterValidator(check)


def _schema(*built_in: str) -> WithJsonSchema:
    plugin = {"pattern": f"^{PREFIX}{NAME}$"}
    return WithJsonSchema({"type": "string", "anyOf": [{"enum": list(built_in)}, plugin]})


def _json_only(options: dict[str, Any]) -> dict[str, Any]:
    """Checks that a plug-in's options are JSON values, since they are stored with the plan."""
    try:
        canonical.dumps(options)
    except ValueError as error:
        raise ValueError(f"{error}; write it as text") from None
    return options


ProposerName = Annotated[str, _or_plugin(*_PROPOSERS), _schema(*_PROPOSERS)]
SandboxName = Annotated[str, _or_plugin(*_SANDBOXES), _schema(*_SANDBOXES)]
Options = Annotated[dict[str, Any], AfterValidator(_json_only)]


class PluginRules(TrialPolicySettings):
    """The settings of a policy that a plug-in provides."""

    name: PrefixedName
    repeats: int = Field(default=3, ge=1, le=100)
    options: Options = Field(default_factory=dict)
    maximum_control_loss: float = Field(default=0, ge=0, le=1)
    # Set from what is installed, so that no verdict outlives an upgrade.
    distribution: SkipJsonSchema[str] = ""
    version: SkipJsonSchema[str] = ""


def _policy_name(policy: Any) -> str | None:
    name = policy.get("name") if isinstance(policy, dict) else getattr(policy, "name", None)
    return name and (f"{PREFIX}NAME" if str(name).startswith(PREFIX) else str(name))


AnyPolicy = Annotated[
    Annotated[Proven, Tag("proven")]
    | Annotated[Thresholds, Tag("thresholds")]
    | Annotated[Benchmark, Tag("benchmark")]
    | Annotated[PluginRules, Tag(f"{PREFIX}NAME")],
    Discriminator(_policy_name),
]


class JsonGrader(Settings):
    kind: Literal["json"] = "json"


class ExactGrader(Settings):
    kind: Literal["exact"] = "exact"
    ignore_case: bool = False
    literal: bool = Field(default=False, exclude_if=not_)


class RegexGrader(Settings):
    kind: Literal["regex"] = "regex"
    ignore_case: bool = False


class NumberGrader(Settings):
    kind: Literal["number"] = "number"
    tolerance: float = Field(default=0, ge=0)
    relative_tolerance: float = Field(default=0, ge=0)


class LeadGrader(Settings):
    """Leaves the grading to the target, as for a reviewer's lenses."""

    kind: Literal["leads"] = "leads"


class CommandGrader(Settings):
    kind: Literal["command"] = "command"
    command: Command
    files: tuple[RelativePath, ...] = ()
    limits: Limits = Limits()


class JudgeGrader(Settings):
    kind: Literal["judge"] = "judge"
    model: ModelProfile | None = None
    rubric: str = Field(
        default="Was the task done, as far as the steps and the answer show?", max_length=16_000
    )
    max_characters: int = Field(default=24_000, ge=400, le=1_000_000)  # of one trial


class NamedGrader(Settings):
    """A plug-in's grader, as a config names it."""

    kind: Literal["plugin"] = "plugin"
    name: PluginName
    options: Options = Field(default_factory=dict)


class PluginGrader(NamedGrader):
    """A plug-in's grader with its installed version, so that an upgrade counts as a new grader."""

    distribution: str
    version: str


_Chosen = JsonGrader | ExactGrader | RegexGrader | NumberGrader | CommandGrader | JudgeGrader
# A config chooses among these. The others come with their target.
ChosenGrader = Annotated[_Chosen | NamedGrader, Field(discriminator="kind")]
Grader = Annotated[_Chosen | PluginGrader | LeadGrader, Field(discriminator="kind")]


def needs_answers(grader: Grader | None) -> bool:
    """Returns whether the grader needs each case to have an expected answer."""
    return not isinstance(grader, CommandGrader | JudgeGrader | PluginGrader)


class Search(Settings):
    """The `[search]` settings."""

    # Empty where candidates come from elsewhere: a person, or the caller's own function.
    proposers: tuple[ProposerName, ...] = ("reflect",)
    max_candidates: int | None = Field(default=None, ge=1, le=100_000)  # else as the budget allows
    max_changed_bytes: int = Field(default=262_144, ge=1)
    repair_replies: bool = True
    reading_turns: int = Field(default=10, ge=0, le=100)
    # Shows only the editable files and a few failures, since more confuses a small model.
    brief: bool = False
    examples: int = Field(default=8, ge=1, le=200)
    # How many candidates of earlier runs are tried again, and may be built on.
    archive: int = Field(default=3, ge=0, le=10)
    command: tuple[Argument, ...] = ()
    command_timeout_seconds: float = Field(default=1800, ge=0.1, le=86_400)
    # Left out while empty, so that a plan with no plug-in keeps its digest.
    options: dict[PluginName, Options] = Field(default_factory=dict, exclude_if=not_)

    @model_validator(mode="after")
    def _options_are_used(self) -> Self:
        for name in self.options if self.proposers else ():
            if PREFIX + name not in self.proposers:
                raise ValueError(f'options.{name} is unused; add "{PREFIX}{name}" to proposers')
        return self

    @property
    def reads_source(self) -> bool:
        """Whether a proposer is shown the source, which takes its owner's consent."""
        return bool(set(self.proposers) - {"examples"})


class Limit(Settings):
    """Limits on spending. A model's price is needed only if a limit in money was set."""

    model_usd: float | None = Field(default=None, ge=0)
    compute_usd: float | None = Field(default=None, ge=0)
    tokens: int | None = Field(default=None, ge=1)
    trials: int | None = Field(default=None, ge=1)
    seconds: float | None = Field(default=None, gt=0)

    def caps(self) -> dict[str, float]:
        return self.model_dump(include=set(Limit.model_fields), exclude_none=True)


class Budget(Limit):
    """The limits of one run. None leaves a limit at its default."""

    compute_usd_per_second: float = Field(default=0, ge=0)


class Plan(Settings):
    """The settings of a run. The store keeps them, so a new field must leave old digests alone."""

    model_config = ConfigDict(serialize_by_alias=True)

    objective: Objective
    editable: Editable
    protected: Protected = ()
    target: AnyTarget = Field(
        validation_alias=AliasChoices("target", "harness"), serialization_alias="harness"
    )
    grader: Grader | None  # None where the caller's `evaluate` grades
    model: ModelProfile | None = None
    search: Search = Search()
    policy: AnyPolicy = Field(default=Proven(), validate_default=True)
    measurement: Measurement = Measurement()
    contract: Contract = Contract()
    budget: Budget = Budget()
    seed: int = 0
    # If it is not set, a search may use the cases that the default split holds out.
    held_out_share: float | None = Field(default=None, gt=0, lt=1)
    # Raise it whenever the same output could get another score, so that no old score is reused.
    # Left out at 1, which stored plans had before there was such a field.
    grading_rules: int = Field(
        default_factory=lambda plan: 2 if plan.get("grader") else 1, exclude_if=lambda n: n == 1
    )

    @field_validator("policy")
    @classmethod
    def _settle_retention(cls, policy: AnyPolicy, info: ValidationInfo) -> AnyPolicy:
        return policy.for_target(keeps_solved=info.data.get("target", Target).keeps_solved)

    @property
    def keeps_solved(self) -> bool:
        return self.policy.keeps_solved

    @property
    def goal(self) -> Goal:
        return self.policy.aim()[0]

    @property
    def allowed_loss(self) -> float:
        return self.policy.aim()[1]

    def with_fixed_held_out(self) -> "Plan":
        """Returns a copy whose search may use no held-out case.

        It is for unattended work, which can act only on a proof.
        """
        return self.model_copy(update={"held_out_share": self.held_out_share or HELD_OUT_SHARE})

    def uses_judge(self, case: Case) -> bool:
        """Returns whether a judge grades the case. A `verify` command overrides any grader."""
        return isinstance(self.grader, JudgeGrader) and not case.verify

    def without_proposers(self) -> "Plan":
        return self.model_copy(update={"search": self.search.model_copy(update={"proposers": ()})})

    def trying(self, target: Target) -> "Plan":
        """Returns a copy for work that only runs trials of that target."""
        return self.without_proposers().model_copy(update={"target": target})

    def models(self) -> list[ModelProfile]:
        """Returns the models that this plan calls."""
        called = list(filter(None, [self.target.called_model]))
        if isinstance(self.grader, JudgeGrader) and self.grader.model:
            called.append(self.grader.model)
        if self.model and "reflect" in self.search.proposers:
            called.append(self.model)
        return called
