"""Reads the paths, model and target of a regraft.toml, but not its cases."""

import os
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any
from urllib.parse import unquote_to_bytes

from regraft import installed
from regraft.cases.skill_tests import EVALS
from regraft.cases.task_rows import TaskContext
from regraft.engine import configs, plan
from regraft.engine.edits import skills
from regraft.engine.project import CASE_FILE, INGESTED_FILE, Source
from regraft.engine.target import Target
from regraft.engine.validation import validated
from regraft.errors import InputError
from regraft.home import DEFAULT_STORE, expanded
from regraft.models.profile import ModelProfile
from regraft.store import target_events
from regraft.store.store import DATABASE, open_store
from regraft.targets.config import skill_project, tables
from regraft.targets.config.overrides import Overrides
from regraft.targets.config.tables import TomlForm, with_policy
from regraft.targets.plugin import PluginTarget
from regraft.targets.program import ProgramTarget
from regraft.targets.prompt.target import PromptTarget

# The keys under [target] that belong to each kind of target.
PROMPT_KEYS = ("prompt", "system", "examples", "tools", "response_schema", "constants", "steps")
KEYS_BY_KIND = {
    "a prompt": {*PROMPT_KEYS, "template", "model"},
    "a command": {"command", "build", "io", "sandbox", "image", "runtime"},
    "an agent": {"skill", "model"},
    "a plug-in": {"plugin", "options", "model"},
    "a pytest": {"tests", "pytest_options", "environment", "model"},
    "an evaluator": {
        *("program", "evaluator", "evaluator_files", "evaluator_config"),
        *("metric", "lower_is_better", "python"),
    },
}


@dataclass(frozen=True)
class Setup:
    """A regraft.toml with its paths resolved and its target built. No case has been read."""

    path: Path
    form: TomlForm
    model: ModelProfile | None
    target: Target | None  # None for a suite or a problem, which `own_checks.py` builds
    source: Source
    store: Path

    @property
    def mined(self) -> Path:
        """The path of the file that holds the mined cases."""
        return self.path.parent / (self.form.cases.mined or f"{self.path.stem}.mined.jsonl")

    @property
    def case_file(self) -> Path | None:
        """The file that the config names, or else a skill's own evals, if it has any."""
        if self.form.cases.file:
            return self.path.parent / self.form.cases.file
        return evals if self.skill and (evals := self.source.root / EVALS).is_file() else None

    @property
    def skill(self) -> str | None:
        """The skill's name, or None if the target is not a skill."""
        return self.form.target.skill and self.source.root.name

    @property
    def grader_paths(self) -> tuple[str, ...]:
        paths: list[str] = []
        for part in plan.parts_of(self.form.grader):
            if isinstance(part, plan.Sandboxed):
                paths += part.files
            if isinstance(part, plan.PythonGrader):
                paths.append(part.function.rpartition(":")[0])
            if isinstance(part, plan.SchemaGrader):
                paths.append(part.file)
        return tuple(dict.fromkeys(paths))

    @property
    def ingested(self) -> list[Path]:
        """The files that `ingest` took answers or ratings from, but for those in target.as_is."""
        if not (self.store / DATABASE).is_file():
            return []
        with open_store(self.store) as store:
            blobs = (event.body["blobs"] for event in store.record.events(target_events.INGESTED))
            lists = {own["private"] for own in blobs if "private" in own}
            names = {name for one in lists for name in store.blobs.get_json(one)}
        places = (self.store / os.fsdecode(unquote_to_bytes(name)) for name in names)
        paths = {Path(os.path.realpath(place)) for place in places}
        as_is = [(self.source.root / name).resolve() for name in self.source.as_is]
        return sorted(path for path in paths if not any(map(path.is_relative_to, as_is)))

    @property
    def private(self) -> list[tuple[str, Path]]:
        """The paths that no candidate may read, each with a description for messages."""
        return [*self._own, *((INGESTED_FILE, path) for path in self.ingested if path.is_file())]

    @property
    def _own(self) -> list[tuple[str, Path]]:
        folder, cases, agent = self.path.parent, self.form.cases, self.form.agent
        case_files = [*filter(None, [self.case_file]), *(folder / n for n in cases.regression)]
        if self.mined.exists():
            case_files.append(self.mined)
        judges = (p for p in plan.parts_of(self.form.grader) if isinstance(p, plan.JudgeGrader))
        return [
            ("the config", self.path),
            ("the store", self.store),
            *((CASE_FILE, path) for path in case_files),
            *(("the grader's file", folder / name) for name in self.grader_paths),
            *(("the rubric", file) for judge in judges if (file := judge.file_in(folder))),
            *(("the recording", folder / name) for name in (agent.recordings if agent else ())),
        ]

    @property
    def secret(self) -> tuple[Path, ...]:
        """The private paths, resolved, for a sandbox to hide."""
        return tuple(path.resolve() for _, path in self.private)

    @property
    def own_paths(self) -> tuple[Path, ...]:
        """The paths of this config and of those beside it, which must not be read as documents."""
        return (*(path.resolve() for _, path in self._own), *configs.files_in(self.path.parent))

    @property
    def hidden_paths(self) -> tuple[Path, ...]:
        """The paths that must not be copied into a task's workspace, even from an old commit."""
        return (*self.own_paths, *self.ingested)

    @cached_property
    def surroundings(self) -> TaskContext | None:
        """What is needed to read an agent's tasks, or None if the target has no agent."""
        if self.form.agent is None:
            return None
        # The version supplies these, and a file that it has deleted must not come back.
        own = [self.source.root / path for path in self.source.paths]
        if self.skill:  # its folder may itself be the workspace
            own += [self.source.root / path for path in (skills.FILE, EVALS)]
        hidden = [*self.hidden_paths, self.mined, *own]
        model = self.target.called_model if self.target else None
        around = tables.task_context(self.form.agent, self.path.parent, hidden, self.skill, model)
        return skill_project.context(around, self.source.root) if self.skill else around


def read(path: Path, data: dict[str, Any], overrides: Overrides) -> Setup:
    """Validates a parsed regraft.toml, resolves its paths and builds its target."""
    data = overrides.applied(data)
    form = validated(TomlForm, with_policy(data, overrides.policy, overrides.goal), str(path))
    model = overrides.profile(form.model.model_dump(exclude_unset=True), f"{path}: model")
    _check_kind(path, form)
    target = form.target
    root = path.parent / target.root / expanded(target.skill or ".")
    named = (target.program,) if target.program else configs.prompt_paths(target.model_dump())
    kind = skill_project.SkillSource if target.skill else Source
    source = kind(root, target.paths or named or (".",), target.max_bytes, target.as_is)
    return Setup(path, form, model, _target(path, form, model, root), source, store_of(path, data))


def store_of(path: Path, data: dict[str, Any]) -> Path:
    """Returns the store's path, without validating the rest of the config."""
    return path.parent / expanded(str(data.get("store", DEFAULT_STORE)))


def _check_kind(path: Path, form: TomlForm) -> None:
    """Raises InputError unless the config names one kind of target, and only its keys."""
    target = form.target
    given = {
        "a prompt": target.prompt,
        "a command": target.command,
        "an agent": form.agent,
        "a plug-in": target.plugin,
        "a pytest": target.tests,
        "an evaluator": target.evaluator or target.program,
    }
    kinds = [kind for kind, value in given.items() if value]
    if len(kinds) != 1:
        raise InputError(
            f"{path}: give exactly one of target.prompt, target.command, [agent], target.tests,"
            " target.evaluator and target.plugin"
        )
    for kind, own in KEYS_BY_KIND.items():
        if misplaced := sorted(own & target.model_fields_set - KEYS_BY_KIND[kinds[0]]):
            raise InputError(f"{path}: target.{misplaced[0]} is only for {kind} target; remove it")
    if form.agent and not (target.skill or target.paths):
        raise InputError(f"{path}: say what to improve, with target.skill or target.paths")
    if target.tests and not target.paths:
        raise InputError(f"{path}: say what to improve, with target.paths")
    if bool(target.program) != bool(target.evaluator):
        raise InputError(f"{path}: target.program and target.evaluator go together; give both")
    if target.tests or target.evaluator:
        judge = "the tests are" if target.tests else "the evaluator is"
        cases = form.cases.file or form.cases.mined or form.cases.regression
        if extra := "[grader]" if form.grader else cases and "the case file":
            raise InputError(f"{path}: {judge} all that a version is judged by; remove {extra}")
    if form.contract.capabilities and not form.agent:
        raise InputError(
            f"{path}: [contract] is only for an agent target; mark guard cases instead"
        )


def _target(path: Path, form: TomlForm, model: ModelProfile | None, root: Path) -> Target | None:
    table = form.target
    if table.tests or table.evaluator:
        return None
    if table.command:
        settings = table.model_dump(include=KEYS_BY_KIND["a command"])
        return ProgramTarget(**settings, limits=form.limits).checked(f"{path}: target")
    if table.plugin:
        plugin = installed.named_in(f"{path}: target.plugin", "target", table.plugin)
        return PluginTarget(
            name=plugin.name,
            options=table.options,
            distribution=plugin.distribution,
            version=plugin.version,
            model=table.model,
            limits=form.limits,
        )
    if (runs_on := table.model or model) is None:
        kind = "an agent" if form.agent else "a prompt"
        raise InputError(f"{path}: {kind} needs a model; set name under [model], or give --model")
    if form.agent:
        return tables.agent_target(form.agent, root if table.skill else None, runs_on, form.limits)
    return PromptTarget(**{key: getattr(table, key) for key in PROMPT_KEYS}, model=runs_on)
