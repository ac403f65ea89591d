"""Reads the project that a regraft.toml describes: its plan, its files and its cases."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from regraft import installed
from regraft.cases.case import NEGATIVE_CONTROL
from regraft.cases.reader import CaseFile, CaseFormat, distinct, is_blank, read_cases, table_of
from regraft.cases.task_rows import withhold_checks
from regraft.engine import configs, plan
from regraft.engine.edits import parts
from regraft.engine.grading import schemas
from regraft.engine.project import NoCases, Project, RunConsent
from regraft.engine.validation import validated
from regraft.errors import InputError
from regraft.files import Tree
from regraft.store import snapshot
from regraft.targets.config import own_checks, setup, skill_project
from regraft.targets.config.grader_choice import is_out_of_date
from regraft.targets.config.overrides import Overrides
from regraft.targets.config.setup import Setup
from regraft.targets.prompt import binding
from regraft.targets.prompt.target import PromptTarget

JUDGED_OF_AN_AGENT = 60_000  # characters: a whole trace, with room for the files and the answer
# Ends a rubric from a file, which may have been written for another tool.
OWN_REPLY = (
    "Judge as the rubric above says. If it describes another input, form of reply or scale, those"
    " below replace them: convert your overall score."
)


def read(path: Path, data: dict[str, Any], overrides: Overrides) -> Project:
    """Returns the project that the parsed config describes."""
    config = setup.read(path, data, overrides)
    form, source, target = config.form, config.source, config.form.target
    if form.mode == "off":
        raise InputError(f'{path}: mode is "off"; set it to "offline" to run by hand')
    grader = grader_of(config)
    source.check_editable(target.editable or ())
    survey = source.survey(config.private, draft=bool(target.skill))
    for name in configs.prompt_paths(target.model_dump()):
        if name not in survey.files:
            raise InputError(f"{path}: {name} is not a file among target.paths; add it to them")
    runs, editable = config.target, target.editable or source.paths
    case_format, notices = _case_format(config, grader), list[str]()
    if isinstance(runs, PromptTarget):
        bound = bind_prompt(config, survey.files, case_format)
        runs, case_format, notices = bound.target, bound.case_format, list(bound.notices)
        if is_out_of_date(grader, runs.prose(survey.files)):
            notices.append(
                "The judge's rubric quotes an earlier prompt. If the task has changed since, edit"
                " the rubric under [grader]."
            )
        if not (target.editable or target.paths):
            editable = bound.target.editable(survey.files)
    if runs:
        cases = _cases(config, grader, case_format)
        if isinstance(runs, PromptTarget):
            binding.check_fills(runs, survey.files, cases.cases)
        if form.agent and config.skill:
            notices += skill_project.notices(form.agent, cases.cases)
            narrower = skill_project.editable(survey.files, cases.cases)
            editable = target.editable or narrower or editable
        files = snapshot.read_tree(path.parent, config.grader_paths)
        checks = own_checks.Checks(runs, grader, cases.cases, cases.notices, files)
    elif target.tests:
        checks = own_checks.of_suite(config)
    else:
        checks = own_checks.of_problem(config, survey.files)
    objective = form.objective or checks.objective
    return Project(
        plan=plan.Plan(
            objective="\n".join([objective, *form.contract.objective_lines()]),
            editable=editable,
            protected=target.protected,
            target=checks.target,
            grader=checks.grader,
            model=config.model,
            search=form.search,
            policy=_policy(path, form.policy),
            measurement=form.measurement,
            contract=form.contract,
            budget=form.budget.for_one_run(),
            seed=form.seed if overrides.seed is None else overrides.seed,
            held_out_share=form.cases.held_out_share,
        ),
        files=survey.files,
        left_out=survey.left_out,
        as_is=source.as_is,
        cases=checks.cases,
        store=config.store,
        consent=RunConsent(form.allow_source_access, form.auto_promote and form.mode != "shadow"),
        source=source,
        grader_files=checks.grader_files,
        private=[*config.private, *checks.private],
        notices=[*notices, *checks.notices, *survey.notices],
        case_format=case_format,
        surroundings=config.surroundings,
        campaign_limit=form.budget.campaign,
        day_limit=form.budget.day,
    )


def bind_prompt(config: Setup, files: Tree, form: CaseFormat) -> binding.Binding:
    """Matches the config's prompt to its case file or, if it has none, to its mined cases."""
    assert isinstance(config.target, PromptTarget)
    file, table = config.form.cases.file, None
    if file or not is_blank(config.mined):
        table = table_of(config.path.parent / file if file else config.mined, form)
    return binding.bind(config.target, files, table, form, config.form.target.template)


def grader_of(config: Setup) -> plan.Grader:
    """Returns the config's grader, or the default for its kind of target."""
    default = plan.JsonGrader() if _is_json_program(config) else plan.ExactGrader()
    usual = plan.JudgeGrader() if config.form.agent else default
    grader: plan.Grader = config.form.grader or usual
    if grader.weight != 1 or grader.required:
        raise InputError(
            f"{config.path}: grader.weight and grader.required are for the parts of a mix;"
            " remove them"
        )
    if isinstance(grader, plan.MixGrader):
        mixed = tuple(_as_installed(config.path, part) for part in grader.parts)
        grader = grader.model_copy(update={"parts": mixed})
    else:
        grader = _as_installed(config.path, grader)
    is_usual = isinstance(grader, plan.Judging) and "max_characters" not in grader.model_fields_set
    if config.form.agent and is_usual:
        grader = grader.model_copy(update={"max_characters": JUDGED_OF_AN_AGENT})
    has_judge = any(isinstance(part, plan.JudgeGrader) for part in plan.parts_of(grader))
    if not isinstance(grader, plan.Judging) or grader.model:
        return grader
    model = config.model or config.form.target.model
    if has_judge and model is None:
        raise InputError(f"{config.path}: a judge needs a model; set name under [grader.model]")
    may_judge = has_judge or isinstance(grader, plan.AssertionsGrader)
    return grader.model_copy(update={"model": model}) if may_judge else grader


def judges_statements(grader: plan.Grader) -> bool:
    """Returns whether the grader can check a case's expectations."""
    return isinstance(grader, plan.JudgeGrader | plan.AssertionsGrader)


def _as_installed(path: Path, grader: plan.Grader) -> plan.Grader:
    """Returns the grader with what it names on this machine found and checked."""
    match grader:
        case plan.PluginGrader():
            plugin = installed.named_in(f"{path}: grader.name", "grader", grader.name)
            return grader.model_copy(
                update={"distribution": plugin.distribution, "version": plugin.version}
            )
        case plan.SchemaGrader():
            file = path.parent / grader.file
            try:
                schemas.from_file(file.read_bytes())
            except OSError as error:
                raise InputError(
                    f"cannot read {file} ({error.strerror}); correct grader.file"
                ) from None
            except ValueError as error:
                raise InputError(f"{file}: {error}") from None
        case plan.JudgeGrader() if rubric := grader.file_in(path.parent):
            return grader.model_copy(update={"rubric": _rubric(rubric)})
        case plan.PythonGrader(python=str(python)) | plan.AssertionsGrader(python=str(python)):
            if "/" in python:
                # Not resolved, since a virtual environment's Python is a link out of it.
                return grader.model_copy(update={"python": str(path.parent.absolute() / python)})
    return grader


def _rubric(file: Path) -> str:
    """Returns the file's text, without the front matter that a judge written as an agent has."""
    try:
        text = file.read_text(encoding="utf-8-sig").lstrip()
    except OSError as error:
        raise InputError(f"cannot read {file} ({error.strerror}); correct grader.rubric") from None
    except UnicodeDecodeError:
        raise InputError(f"{file} is not UTF-8 text; save it as UTF-8") from None
    front = parts.front_matter(text)
    if not (text := text[front.end() if front else 0 :].strip()):
        raise InputError(f"{file} has no rubric; write in it what the judge is asked")
    return validated(plan.JudgeGrader, {"rubric": f"{text}\n\n{OWN_REPLY}"}, str(file)).rubric


def _is_json_program(config: Setup) -> bool:
    return bool(config.form.target.command) and config.form.target.io == "json"


def _policy(path: Path, policy: plan.AnyPolicy) -> plan.AnyPolicy:
    """Returns the policy, with the installed version if it is a plug-in's."""
    if not isinstance(policy, plan.PluginRules):
        return policy
    plugin = installed.named_in(f"{path}: policy", "policy", policy.name)
    return policy.model_copy(
        update={"distribution": plugin.distribution, "version": plugin.version}
    )


def _case_format(config: Setup, grader: plan.Grader) -> CaseFormat:
    fields = config.form.cases.model_dump(include=set(CaseFormat.model_fields), exclude_unset=True)
    kinds = {part.kind for part in plan.parts_of(grader)}
    structured = _is_json_program(config) or "json" in kinds
    return CaseFormat(**{"cells": "json" if structured else "text", **fields})


def _cases(config: Setup, grader: plan.Grader, form: CaseFormat) -> CaseFile:
    """Reads the case file, the approved mined cases and the regression suites."""
    folder, table = config.path.parent, config.form.cases
    read = partial(read_cases, need_expected=plan.needs_answers(grader), around=config.surroundings)
    read = partial(read, for_model=isinstance(config.target, PromptTarget))
    files = [read(config.case_file, form)] if config.case_file else []
    if config.mined.is_file():
        default_columns = form.model_copy(update={"input_column": None, "expected_column": None})
        mined = partial(read, approved_in=config.store, is_judged=judges_statements(grader))
        files.append(mined(config.mined, default_columns))
    if not any(file.cases for file in files):
        why = " ".join(notice for file in files for notice in file.notices)
        remedy = "Name a file as cases.file, or let `regraft mine` draw them from logs."
        if isinstance(config.target, PromptTarget):
            remedy = "Name a file with --cases, or let `regraft draft` have a model write some."
        raise NoCases(f"{config.path} has no case to run. {why or remedy}")
    for name in table.regression:
        # A regression suite is sealed like a control, and none of its solved cases may be lost.
        suite = read(folder / name, form)
        sealed = partial(replace, lane=NEGATIVE_CONTROL, guard=True)
        files.append(replace(suite, cases=[sealed(c, id=f"{name}:{c.id}") for c in suite.cases]))
    if len(files) == 1:
        return files[0]
    merged = distinct(withhold_checks([case for file in files for case in file.cases]))
    return CaseFile(merged.cases, [notice for file in (*files, merged) for notice in file.notices])
