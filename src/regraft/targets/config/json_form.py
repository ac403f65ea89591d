"""Reads evolution.json, a stricter config format with its own key names, defaults and limits."""

from pathlib import Path
from typing import Any, Literal

from pydantic import ConfigDict, Field
from pydantic.alias_generators import to_camel

from regraft.cases.case import Case, Lane
from regraft.cases.reader import CaseFile, CaseFormat, distinct, read_cases
from regraft.engine import plan
from regraft.engine.project import CASE_FILE, Project, RunConsent, Source
from regraft.engine.validation import validated
from regraft.errors import InputError
from regraft.gates.benchmark import Benchmark
from regraft.gates.expense import Goal
from regraft.gates.proven import Proven
from regraft.gates.thresholds import Thresholds
from regraft.home import expanded
from regraft.installed import PREFIX
from regraft.models.profile import Prices
from regraft.sandbox.job import Limits
from regraft.settings import Settings
from regraft.store import snapshot
from regraft.targets.config.overrides import Overrides, check_goal
from regraft.targets.program import ProgramTarget

MAX_INLINE_CASES = 1000
# The files that an edit may touch, by the config's `kind`.
EXTENSIONS = {
    "source": (),
    "skill": (".yaml", ".yml", ".md"),
    "router": (".json",),
    "lens": (".json", ".md"),
}
CASE_FORMAT = CaseFormat(cells="json")


class CamelCase(Settings):
    model_config = ConfigDict(alias_generator=to_camel)


class InlineCase(CamelCase):
    """A case that is written in the config itself."""

    id: str = Field(min_length=1)
    lane: Lane
    input: Any
    expected: Any
    guard: bool = False
    slice: str | None = None


class InlineCases(CamelCase):
    cases: tuple[InlineCase, ...] = Field(max_length=MAX_INLINE_CASES)


class PromotionPolicy(CamelCase):
    minimum_cases: int = Field(default=10, ge=3)
    minimum_development_lift: float = Field(default=0.05, ge=0, le=1)
    minimum_held_out_lift: float = Field(default=0.03, ge=0, le=1)
    maximum_negative_control_fp_delta: float = Field(default=0, ge=0, le=1)
    maximum_cost_multiplier: float = Field(default=1.5, gt=0)


class Limit(plan.Limit):
    """A spending limit, with its keys in camel case."""

    model_config = ConfigDict(alias_generator=to_camel)


class JsonForm(CamelCase):
    """The keys of evolution.json. `meanings.py` describes each."""

    json_schema: str | None = Field(default=None, alias="$schema")
    schema_version: Literal[1]
    source_root: str
    store_path: str
    source_paths: plan.Paths
    editable_paths: plan.Editable
    protected_paths: plan.Protected = ()
    as_is_paths: tuple[plan.RelativePath, ...] = ()
    command: plan.Command
    objective: plan.Objective
    cases: Any
    compute_usd_per_second: float = Field(ge=0)
    image: str | None = None
    backend: Literal["auto", "docker", "podman", "bubblewrap", "landlock", "seatbelt", "smolvm"] = (
        "auto"
    )
    runtime: str | None = None
    image_archive: str | None = None
    kind: Literal["source", "skill", "router", "lens"] = "source"
    build_command: plan.Command | None = None
    model: str | None = None
    prices: Prices | None = None
    max_output_tokens: int = Field(default=4096, ge=1, le=1_000_000)
    allow_model_source_access: bool = False
    auto_promote: bool = False
    policy: Literal["thresholds", "proven", "benchmark"] = "thresholds"
    canary_trials: int = Field(default=2, ge=0, le=100)
    repeats: int = Field(default=3, ge=2, le=100)
    max_iterations: int = Field(default=3, ge=1, le=100_000)
    max_model_turns: int = Field(default=12, ge=1)
    max_model_cost_usd: float | None = Field(default=None, ge=0)
    max_evaluation_cost_usd: float = Field(default=plan.DEFAULT_USD, ge=0)
    campaign_budget: Limit = Limit()
    daily_budget: Limit = Limit()
    timeout_ms: int = Field(default=60_000, ge=100, le=600_000)
    memory_mb: int = Field(default=1024, ge=32, le=16_384)
    cpus: float = Field(default=1, gt=0, le=16)
    max_output_bytes: int = Field(default=65_536, ge=1, le=64 * 2**20)
    max_source_bytes: int = Field(default=snapshot.MAX_BYTES, ge=1, le=2**29)
    max_changed_bytes: int = Field(default=262_144, ge=1)
    promotion_policy: PromotionPolicy = PromotionPolicy()
    max_alternative_parents: int = Field(default=0, ge=0, le=10)


def read(path: Path, data: dict[str, Any], overrides: Overrides) -> Project:
    """Returns the project that the parsed config describes."""
    form = validated(JsonForm, data, str(path))
    source = Source(
        path.parent / form.source_root, form.source_paths, form.max_source_bytes, form.as_is_paths
    )
    source.check_editable(form.editable_paths)
    store = store_of(path, data)
    private = [("the config", path), ("the store", store)]
    if isinstance(form.cases, str):
        private.append((CASE_FILE, path.parent / form.cases))
    cases, survey = _cases(path, form.cases), source.survey(private)
    model: dict[str, Any] = {"name": form.model, "prices": form.prices}
    model |= form.model_dump(include={"max_output_tokens"}, exclude_unset=True)
    return Project(
        plan=plan.Plan(
            objective=form.objective,
            editable=form.editable_paths,
            protected=form.protected_paths,
            extensions=EXTENSIONS[form.kind],
            target=_target(path, form),
            grader=plan.JsonGrader(),
            # The prices apply to whichever model is used, since the config may name none.
            model=overrides.profile(model | {"name": overrides.model or form.model}, str(path)),
            search=plan.Search(
                max_candidates=form.max_iterations,
                max_changed_bytes=form.max_changed_bytes,
                repair_replies=form.max_model_turns > 1,
                reading_turns=min(100, max(0, form.max_model_turns - 2)),
                archive=form.max_alternative_parents,
            ),
            policy=_policy(form, overrides.policy or form.policy, overrides.goal),
            budget=plan.Budget(
                model_usd=form.max_model_cost_usd,
                compute_usd=form.max_evaluation_cost_usd,
                compute_usd_per_second=form.compute_usd_per_second,
            ),
            seed=overrides.seed or 0,
        ),
        files=survey.files,
        left_out=survey.left_out,
        as_is=source.as_is,
        cases=cases.cases,
        store=store,
        consent=RunConsent(form.allow_model_source_access, form.auto_promote),
        source=source,
        private=private,
        notices=[*cases.notices, *survey.notices],
        case_format=CASE_FORMAT,
        campaign_limit=form.campaign_budget,
        day_limit=form.daily_budget,
    )


def store_of(path: Path, data: dict[str, Any]) -> Path:
    """Returns the store's path, without validating the rest of the config."""
    if not isinstance(data.get("storePath"), str):
        raise InputError(f"{path}: storePath is missing, so add it")
    return path.parent / expanded(data["storePath"])


def _target(path: Path, form: JsonForm) -> ProgramTarget:
    if form.backend == "smolvm" or form.image_archive:
        raise InputError(
            f"{path}: the smolvm backend is not supported; for a separate kernel use gVisor:"
            ' remove backend and imageArchive, and add "runtime": "runsc"'
        )
    limits = Limits(
        timeout_seconds=form.timeout_ms / 1000,
        memory_mb=form.memory_mb,
        output_bytes=form.max_output_bytes,
        cpus=form.cpus,
    )
    target = ProgramTarget(
        command=form.command,
        build=form.build_command or (),
        sandbox=form.backend,
        image=form.image,
        runtime=form.runtime,
        limits=limits,
    )
    return target.checked(str(path))


def _policy(form: JsonForm, name: str, goal: Goal | None) -> Proven | Thresholds | Benchmark:
    check_goal(name, goal)
    limits = form.promotion_policy
    if name.startswith(PREFIX):
        raise InputError("only a regraft.toml can name a plug-in; choose another policy")
    if name == "benchmark":
        return Benchmark()
    if name == "proven":
        has_cost_limit = "maximum_cost_multiplier" in limits.model_fields_set
        return Proven(
            keep_solved=True,
            goal=goal or "score",
            maximum_control_loss=limits.maximum_negative_control_fp_delta,
            maximum_cost_multiplier=limits.maximum_cost_multiplier if has_cost_limit else None,
        )
    return Thresholds(
        strict=True,
        repeats=form.repeats,
        canaries=form.canary_trials,
        maximum_control_loss=limits.maximum_negative_control_fp_delta,
        **limits.model_dump(exclude={"maximum_negative_control_fp_delta"}),
    )


def _cases(path: Path, written: Any) -> CaseFile:
    if isinstance(written, str):
        return read_cases(path.parent / written, CASE_FORMAT)
    inline = validated(InlineCases, {"cases": written}, str(path)).cases
    try:
        return distinct([Case(**dict(case)) for case in inline])
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
