"""Reads the project that a regraft.toml describes: its plan, its files and its cases."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from regraft import installed
from regraft.cases.case import NEGATIVE_CONTROL
from regraft.cases.reader import CaseFile, CaseFormat, distinct, read_cases
from regraft.cases.task_rows import withhold_checks
from regraft.engine import plan
from regraft.engine.project import Consent, NoCases, Project
from regraft.errors import InputError
from regraft.store import snapshot
from regraft.targets.config import setup
from regraft.targets.config.overrides import Overrides
from regraft.targets.config.setup import Setup


def read(path: Path, data: dict[str, Any], overrides: Overrides) -> Project:
    found = setup.read(path, data, overrides)
    form, source, target = found.form, found.source, found.form.target
    if form.mode == "off":
        raise InputError(f'{path}: mode is "off"; set it to "offline" to run by hand')
    grader = _grader(found)
    editable = target.editable or source.paths
    source.check_editable(editable)
    survey = source.survey(found.private, draft=bool(target.skill))
    for name in filter(None, (target.prompt, target.examples)):
        if name not in survey.files:
            raise InputError(f"{path}: {name} is not a file among target.paths; add it to them")
    cases = _cases(found, grader)
    return Project(
        plan=plan.Plan(
            objective="\n".join([form.objective, *form.contract.objective_lines()]),
            editable=editable,
            protected=target.protected,
            target=found.target,
            grader=grader,
            model=found.model,
            search=form.search,
            policy=form.policy,
            measurement=form.measurement,
            contract=form.contract,
            budget=form.budget.of_a_run(),
            seed=form.seed if overrides.seed is None else overrides.seed,
            held_out_share=form.cases.held_out_share,
        ),
        files=survey.files,
        left_out=survey.left_out,
        as_is=source.as_is,
        cases=cases.cases,
        store=found.store,
        consent=Consent(form.allow_source_access, form.auto_promote and form.mode != "shadow"),
        source=source,
        grader_files=snapshot.read_tree(path.parent, found.grader_paths),
        private=found.private,
        notices=[*cases.notices, *survey.notices],
        case_format=_format(found, grader),
        surroundings=found.surroundings,
        campaign_limit=form.budget.campaign,
        day_limit=form.budget.day,
    )


def _grader(found: Setup) -> plan.Grader:
    usual = plan.JsonGrader() if _speaks_json(found) else plan.ExactGrader()
    grader = found.form.grader or (plan.JudgeGrader() if found.form.agent else usual)
    if isinstance(grader, plan.NamedGrader):
        return _as_installed(found.path, grader)
    if not isinstance(grader, plan.JudgeGrader) or grader.model:
        return grader
    if (model := found.model or found.form.target.model) is None:
        raise InputError(f"{found.path}: a judge needs a model; set name under [grader.model]")
    return grader.model_copy(update={"model": model})


def _as_installed(path: Path, grader: plan.NamedGrader) -> plan.PluginGrader:
    try:
        plugin = installed.find("grader", grader.name)
    except InputError as error:
        raise InputError(f"{path}: grader.name: {error}") from None
    return plan.PluginGrader(
        **dict(grader), distribution=plugin.distribution, version=plugin.version
    )


def _speaks_json(found: Setup) -> bool:
    return bool(found.form.target.command) and found.form.target.io == "json"


def _format(found: Setup, grader: plan.Grader) -> CaseFormat:
    fields = found.form.cases.model_dump(include=set(CaseFormat.model_fields), exclude_unset=True)
    structured = _speaks_json(found) or isinstance(grader, plan.JsonGrader)
    return CaseFormat(**{"cells": "json" if structured else "text", **fields})


def _cases(found: Setup, grader: plan.Grader) -> CaseFile:
    folder, named, form = found.path.parent, found.form.cases, _format(found, grader)
    read = partial(read_cases, need_expected=plan.needs_answers(grader), around=found.surroundings)
    files = [read(folder / named.file, form)] if named.file else []
    if found.mined.is_file():
        usual = form.model_copy(update={"input_column": None, "expected_column": None})
        files.append(read(found.mined, usual, approved_in=found.store))
    if not any(file.cases for file in files):
        why = " ".join(notice for file in files for notice in file.notices)
        remedy = "Name a file as cases.file, or let `regraft mine` draw them from logs."
        raise NoCases(f"{found.path} has no case to run. {why or remedy}")
    for name in named.regression:
        # A regression suite is sealed like a control, and none of its solved cases may be lost.
        suite = read(folder / name, form)
        sealed = partial(replace, lane=NEGATIVE_CONTROL, guard=True)
        files.append(replace(suite, cases=[sealed(c, id=f"{name}:{c.id}") for c in suite.cases]))
    if len(files) == 1:
        return files[0]
    merged = distinct(withhold_checks([case for file in files for case in file.cases]))
    return CaseFile(merged.cases, [notice for file in (*files, merged) for notice in file.notices])
