"""`Plan`: all the settings that decide what a run does. Every form of config is read into it."""

import os
import re
from operator import not_
from pathlib import Path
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
from pydantic_core import PydanticKnownError

from regraft import canonical
from regraft.cases import answers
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
from regraft.gates.remeasure import Remeasure
from regraft.gates.replays import Contract
from regraft.gates.reproduction import Reproduction
from regraft.gates.thresholds import Thresholds
from regraft.home import expanded
from regraft.installed import NAME, PREFIX
from regraft.models.profile import ModelProfile
from regraft.sandbox.job import Limits
from regraft.settings import WRITTEN, Settings

_PROPOSERS = ("reflect", "examples", "command")
_SANDBOXES = ("auto", "bubblewrap", "landlock", "seatbelt", "docker", "podman")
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


def _function(name: str) -> str:
    path, _, function = name.rpartition(":")
    if not (path.endswith(".py") and function.isidentifier()):
        raise ValueError(f'{name!r} must name a file and a function, such as "grade.py:score"')
    return f"{relative(path)}:{function}"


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
    | Annotated[Remeasure, Tag("remeasure")]
    | Annotated[Reproduction, Tag("replay")]
    | Annotated[PluginRules, Tag(f"{PREFIX}NAME")],
    Discriminator(_policy_name),
]


class BaseGrader(Settings):
    """The settings that a grader has as a part of a mix."""

    weight: float = Field(default=1, ge=0, le=1_000_000, exclude_if=lambda weight: weight == 1)
    required: bool = Field(default=False, exclude_if=not_)


class JsonGrader(BaseGrader):
    kind: Literal["json"] = "json"


class ExactGrader(BaseGrader):
    kind: Literal["exact"] = "exact"
    ignore_case: bool = False
    literal: bool = Field(default=False, exclude_if=not_)


class RegexGrader(BaseGrader):
    kind: Literal["regex"] = "regex"
    ignore_case: bool = False


class Numeric(BaseGrader):
    tolerance: float = Field(default=0, ge=0)
    relative_tolerance: float = Field(default=0, ge=0)


class NumberGrader(Numeric):
    kind: Literal["number"] = "number"


class FinalNumberGrader(Numeric):
    kind: Literal["final_number"] = "final_number"


class ContainsGrader(BaseGrader):
    kind: Literal["contains"] = "contains"
    ignore_case: bool = True
    labels: tuple[Annotated[str, Field(pattern=r"\S")], ...] | None = None  # else the cases' own


class ChoiceGrader(BaseGrader):
    kind: Literal["choice"] = "choice"


class F1Grader(BaseGrader):
    kind: Literal["f1"] = "f1"


class FieldsGrader(BaseGrader):
    kind: Literal["json_fields"] = "json_fields"
    fields: tuple[str, ...] = ()
    text_fields: tuple[str, ...] = ()
    allow_extra: bool = True
    ignore_case: bool = False
    ignore_order: bool = False


class SchemaGrader(BaseGrader):
    kind: Literal["json_schema"] = "json_schema"
    file: RelativePath


class ToolGrader(BaseGrader):
    kind: Literal["tool_call"] = "tool_call"
    arguments: bool = True
    ignore_case: bool = False


class LeadGrader(BaseGrader):
    """Leaves the grading to the target, as for a reviewer's lenses."""

    kind: Literal["leads"] = "leads"


class Sandboxed(BaseGrader):
    """The settings of a grader that runs the user's code."""

    files: tuple[RelativePath, ...] = ()
    limits: Limits = Limits()


class CommandGrader(Sandboxed):
    kind: Literal["command"] = "command"
    command: Command


class PythonGrader(Sandboxed):
    kind: Literal["python"] = "python"
    function: Annotated[str, AfterValidator(_function)]
    python: Argument | None = None


class Judging(BaseGrader):
    """The settings of a grader that may ask a judge."""

    model: ModelProfile | None = None
    max_characters: int = Field(default=24_000, ge=400, le=1_000_000)  # of one trial


class JudgeGrader(Judging):
    kind: Literal["judge"] = "judge"
    rubric: str = Field(
        default="Was the task done, as far as the steps and the answer show?", max_length=16_000
    )

    def file_in(self, folder: Path) -> Path | None:
        """Returns the file that `rubric` names, whose text replaces it when the config is read."""
        file = folder / expanded(self.rubric)
        is_meant = len(self.rubric.split()) == 1 and self.rubric.lower().endswith((".md", ".txt"))
        # Path.is_file would raise for a text that is too long to be a name.
        return file if is_meant or os.path.isfile(file) else None  # noqa: PTH113


class AssertionsGrader(Sandboxed, Judging):
    """Gives the cases' own assertions their files and their judge."""

    kind: Literal["assertions"] = "assertions"
    python: Argument | None = None


class PluginGrader(BaseGrader):
    kind: Literal["plugin"] = "plugin"
    name: PluginName
    options: Options = Field(default_factory=dict)
    # Set from what is installed, so that an upgrade counts as a new grader.
    distribution: SkipJsonSchema[str] = ""
    version: SkipJsonSchema[str] = ""

    @field_validator("distribution", "version")
    @classmethod
    def _not_written(cls, value: str, info: ValidationInfo) -> str:
        if info.context == WRITTEN:
            raise PydanticKnownError("extra_forbidden")
        return value


# These compare the output with a case's answer.
Comparing = (
    JsonGrader
    | ExactGrader
    | RegexGrader
    | NumberGrader
    | FinalNumberGrader
    | ContainsGrader
    | ChoiceGrader
    | F1Grader
    | FieldsGrader
    | ToolGrader
)
Part = Comparing | SchemaGrader | CommandGrader | PythonGrader | JudgeGrader | PluginGrader


class MixGrader(Judging):
    kind: Literal["mix"] = "mix"
    parts: tuple[Annotated[Part, Field(discriminator="kind")], ...] = Field(
        min_length=1, max_length=32
    )

    @model_validator(mode="after")
    def _can_be_scored(self) -> Self:
        if not any(part.weight for part in self.parts):
            raise ValueError("every part has the weight 0; give one a weight above 0")
        judges = (part for part in self.parts if isinstance(part, JudgeGrader))
        if any(one.model or one.max_characters != Judging().max_characters for one in judges):
            raise ValueError(
                "the parts share one judge; move its model to [grader.model], and max_characters"
                " to [grader]"
            )
        return self


# A config chooses among these. The other comes with its target.
ChosenGrader = Annotated[Part | MixGrader | AssertionsGrader, Field(discriminator="kind")]
Grader = Annotated[Part | MixGrader | AssertionsGrader | LeadGrader, Field(discriminator="kind")]


def parts_of(grader: Grader | None) -> tuple[Grader, ...]:
    """Returns the parts of a mix, or else the grader itself."""
    if isinstance(grader, MixGrader):
        return grader.parts
    return (grader,) if grader else ()


def needs_answers(grader: Grader | None) -> bool:
    """Returns whether the grader needs each case to have an expected answer."""
    reading = Comparing | AssertionsGrader | LeadGrader
    return grader is None or any(isinstance(part, reading) for part in parts_of(grader))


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
    calls: int | None = Field(default=None, ge=1, exclude_if=lambda calls: calls is None)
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
    # If there are any, only data files with one of these endings may change.
    extensions: tuple[str, ...] = Field(default=(), exclude_if=lambda found: not found)
    target: AnyTarget = Field(
        validation_alias=AliasChoices("target", "harness"), serialization_alias="harness"
    )
    grader: Grader | None  # None where the caller's `evaluate` or the target's `scorer` grades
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
    def is_one_problem(self) -> bool:
        """Whether there is one problem with a score in the user's units, in place of cases."""
        return isinstance(self.policy, Remeasure)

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
        """Returns whether a judge grades the case. A task's own check overrides any grader."""
        if isinstance(self.grader, AssertionsGrader):
            return bool(answers.for_a_judge(case.expected)) and not case.is_checked
        return (
            any(isinstance(p, JudgeGrader) for p in parts_of(self.grader)) and not case.is_checked
        )

    @property
    def judge_model(self) -> ModelProfile | None:
        return self.grader.model if isinstance(self.grader, Judging) else None

    def without_proposers(self) -> "Plan":
        return self.model_copy(update={"search": self.search.model_copy(update={"proposers": ()})})

    def trying(self, target: Target) -> "Plan":
        """Returns a copy for work that only runs trials of that target."""
        return self.without_proposers().model_copy(update={"target": target})

    def models(self) -> list[ModelProfile]:
        """Returns the models that this plan calls."""
        called = list(filter(None, [self.target.called_model, self.judge_model]))
        if self.model and "reflect" in self.search.proposers:
            called.append(self.model)
        return called
