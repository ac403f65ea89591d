"""A tool as a project for the engine, which searches, judges and promotes as for any target."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import cycle
from pathlib import Path
from typing import Any

from regraft.broker import outline
from regraft.cases.case import DEVELOPMENT, HELD_OUT, Case
from regraft.cases.reader import CaseFile, CaseFormat, distinct, read_cases, table_of
from regraft.config import plan
from regraft.config.project import Consent, Project
from regraft.config.tool import READ, SOURCES, WRITE, ToolHarness
from regraft.errors import InputError
from regraft.gates.thresholds import Thresholds
from regraft.home import home
from regraft.models.names import split_name
from regraft.models.profile import ModelProfile
from regraft.store.lineage import TOOL
from regraft.store.versions import Version

# Small enough for cases that are written in a conversation.
MEASURED = Thresholds(minimum_cases=3, repeats=2)
MOST_CANDIDATES = 6


def project(
    store: Path,
    tool: Version,
    cases: Sequence[Case],
    model: ModelProfile,
    *,
    objective: str,
    policy: plan.Policy,
    budget: plan.Budget,
    consent: Consent,
) -> Project:
    harness = ToolHarness.model_validate(tool.harness)
    if harness.runtime != "python":
        raise InputError(f"only a Python tool can evolve; submit a new version of {harness.name}")
    if {READ, WRITE} & set(harness.capabilities):
        raise InputError(
            f"{harness.name} uses the workspace, which a trial does not have; move the part that"
            " works on text into a tool of its own, and evolve that"
        )
    called = distinct([replace(case, input=_arguments(harness, case)) for case in cases])
    cases = called.cases
    if policy == MEASURED and not any(case.lane or case.group for case in cases):
        # The usual split is by chance, which can leave a lane of so few cases nearly empty.
        cases = [case.moved_to(lane) for case, lane in zip(cases, cycle((DEVELOPMENT, HELD_OUT)))]
    task = (
        f"{harness.description}\nA case's input is the arguments of `run`, and its answer is what"
        " `run` must return. Keep its signature, and use only the standard library."
    )
    search = plan.Search(max_candidates=MOST_CANDIDATES, brief=split_name(model)[0] == "embedded")
    return Project(
        plan=plan.Plan(
            objective=f"{objective}\n{task}".strip(),
            editable=(SOURCES["python"],),
            harness=harness,
            grader=plan.JsonGrader(),
            model=model,
            search=search,
            policy=policy,
            budget=budget,
        ),
        files=tool.files,
        cases=cases,
        store=store,
        consent=consent,
        private=[("regraft's home", home())],
        notices=called.notices,
        target=TOOL + harness.name,
    )


def cases_in(path: Path, tool: Version, expected_column: str | None) -> CaseFile:
    """The input is one column, or one for each argument. The tool's types say which are text."""
    properties = ToolHarness.model_validate(tool.harness).parameters["properties"]
    form = CaseFormat(expected_column=expected_column, cells="json")
    wanted = form.model_copy(update={"input_column": ",".join(properties) or None})
    columns = [name.strip().lower() for name in table_of(path, wanted).columns]
    if not (named := [name for name in properties if name.lower() in columns]):
        named = list(properties)[:1]
    else:
        form = form.model_copy(update={"input_column": ",".join(named)})
    texts = [properties[name].get("type") == "string" for name in named]
    code = tool.files.get(SOURCES["python"])
    returns = code and outline.read(code.data, "the tool").functions["run"].returns
    found = read_cases(path, form, text_inputs=texts, text_expected=returns == "string")
    if not form.input_column:
        return found

    def keyed(value: Any) -> dict[str, Any]:
        if len(named) == 1:
            return {named[0]: value}
        spelt = {name.lower(): name for name in named}
        return {spelt[key.strip().lower()]: cell for key, cell in value.items()}

    return replace(found, cases=[replace(case, input=keyed(case.input)) for case in found.cases])


def _arguments(harness: ToolHarness, case: Case) -> dict[str, Any]:
    names, needed = harness.parameters["properties"], harness.parameters["required"]
    if isinstance(case.input, dict) and set(needed) <= case.input.keys() <= names.keys():
        return case.input
    if names and len(needed) <= 1:
        only = needed[0] if needed else next(iter(names))
        if not isinstance(case.input, dict) or names[only].get("type") in (None, "object"):
            return {only: case.input}
    raise InputError(
        f"case {case.id}: the input must be the arguments of {harness.name}, which takes"
        f" {', '.join(names) or 'none'} and needs {', '.join(needed) or 'none'}"
    )
