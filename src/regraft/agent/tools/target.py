"""A tool as a target, which the engine evolves like any other.

A trial calls the tool through the broker, as a conversation would.
"""

import time
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, Literal

from regraft import canonical
from regraft.agent.tools.broker import Broker, Resources
from regraft.agent.tools.failure import ToolFailed, ToolStopped
from regraft.agent.tools.program import TYPES, FunctionCall, Program, Programs, read
from regraft.agent.tools.spec import READ, SOURCES, WRITE, ToolLimits, ToolSpec
from regraft.cases.case import DEVELOPMENT, HELD_OUT, Case, Task
from regraft.cases.reader import CaseFile, CaseFormat, distinct, read_cases, table_of
from regraft.engine import plan
from regraft.engine.project import Project, RunConsent
from regraft.engine.target import Target
from regraft.engine.trials.env import TrialEnv
from regraft.errors import Fault, InputError
from regraft.gates.thresholds import Thresholds
from regraft.home import home
from regraft.models.profile import ModelProfile
from regraft.store import exposure
from regraft.store.lineage import TOOL
from regraft.store.store import Store
from regraft.store.versions import Version
from regraft.trial import Output

# Small enough for cases that are written in a conversation.
MEASURED = Thresholds(minimum_cases=3, repeats=2)
MAX_CANDIDATES = 6


class ToolTarget(ToolSpec, Target):
    kind: Literal["tool"] = "tool"

    def run(self, version: Version, value: Any, task: Task | None, env: TrialEnv) -> Output:
        return env.shared(_ToolTrials).run(Program.of(version), self.limits, value)


class _ToolTrials:
    """Runs a run's trials through one shared broker."""

    def __init__(self, env: TrialEnv) -> None:
        self._env = env
        self._broker: Broker | None = None
        self._others: dict[str, Program] = {}  # the same for both sides of every pair

    def run(self, program: Program, limits: ToolLimits, arguments: dict[str, Any]) -> Output:
        env, model = self._env, self._env.run.plan.model
        if self._broker is None:
            self._others = Programs(env.store).callable_tools(program)
            ask = partial(env.gateway.call, model, purpose="trial") if model else None
            self._broker = Broker(limits, Resources(ask, secret=env.run.secret))
        started, tools = time.monotonic(), self._others | {program.name: program}
        value, failure = "", None
        try:
            with self._broker.tree(tools, lambda: not env.stopped) as tree:
                value = tree.run(program, FunctionCall(arguments))
        except ToolStopped:
            raise Fault("the trial was stopped") from None
        except ToolFailed as failed:
            failure = str(failed)
        seconds = time.monotonic() - started
        return Output(value, not failure, failure, seconds, tree.model_usd, tree.tokens)

    def stop(self) -> None:
        if self._broker:
            self._broker.stop()


def project(
    store: Store,
    tool: Version,
    cases: Sequence[Case],
    model: ModelProfile,
    *,
    objective: str,
    policy: plan.AnyPolicy,
    budget: plan.Budget,
    consent: RunConsent,
) -> Project:
    """Returns the project that evolves a tool on these cases."""
    spec = _evolvable(tool)
    called = distinct([replace(case, input=_arguments(spec, case)) for case in cases])
    cases = called.cases
    if policy == MEASURED and not any(case.lane or case.group for case in cases):
        cases = _split_evenly(store, cases)
    task = (
        f"{spec.description}\nA case's input is the arguments of `run`, and its answer is what"
        " `run` must return. Keep its signature, and use only the standard library."
    )
    search = plan.Search(max_candidates=MAX_CANDIDATES, brief=model.is_small)
    return Project(
        plan=plan.Plan(
            objective=f"{objective}\n{task}".strip(),
            editable=(SOURCES["python"],),
            target=spec,
            grader=plan.JsonGrader(),
            model=model,
            search=search,
            policy=policy,
            budget=budget,
        ).with_fixed_held_out(),
        files=tool.files,
        cases=cases,
        store=store.path,
        consent=consent,
        private=[("regraft's home", home())],
        notices=called.notices,
        target=TOOL + spec.name,
    )


def cases_in(path: Path, tool: Version, expected_column: str | None) -> CaseFile:
    """Reads a case file, whose input is one column or one for each of the tool's arguments.

    The tool's types say which cells are text.
    """
    spec = _evolvable(tool)
    properties, only = spec.parameters["properties"], _sole_argument(spec)
    form = CaseFormat(expected_column=expected_column, cells="json")
    wanted = form.model_copy(update={"input_column": ",".join(properties) or None})
    columns = [name.strip().lower() for name in table_of(path, wanted).columns]
    if not (named := [name for name in properties if name.lower() in columns]):
        named = [only] if only else []
    else:
        form = form.model_copy(update={"input_column": ",".join(named)})
    texts = [properties[name].get("type") == "string" for name in named]
    run = read(tool.files[SOURCES["python"]].data, "the tool").functions.get("run")
    is_text = bool(run and run.returns == "string")
    found = read_cases(path, form, text_inputs=texts, text_expected=is_text)

    def keyed(value: Any) -> Any:
        if not form.input_column:
            with suppress(ValueError):  # a cell may hold all the arguments, as `--input` does
                if isinstance(value, str) and _are_arguments(spec, whole := canonical.loads(value)):
                    return whole
            return value
        if len(named) == 1:
            return {named[0]: value}
        by_lower_case = {name.lower(): name for name in named}
        return {by_lower_case[key.strip().lower()]: cell for key, cell in value.items()}

    return replace(found, cases=[replace(case, input=keyed(case.input)) for case in found.cases])


def _split_evenly(store: Store, cases: Sequence[Case]) -> list[Case]:
    """Splits cases evenly between lanes. A random split of so few could leave one nearly empty."""
    with store.db.lock:
        known = exposure.lanes(store)
    sizes, placed = Counter(known.get(case.key) for case in cases), []
    for case in cases:
        if (lane := known.get(case.key)) not in (DEVELOPMENT, HELD_OUT):
            lane = HELD_OUT if sizes[HELD_OUT] < sizes[DEVELOPMENT] else DEVELOPMENT
            sizes[lane] += 1
        placed.append(case.moved_to(HELD_OUT if lane == HELD_OUT else DEVELOPMENT))
    return placed


def _evolvable(tool: Version) -> ToolTarget:
    spec = ToolTarget.model_validate(tool.harness)
    if spec.runtime != "python":
        raise InputError(f"only a Python tool can evolve; submit a new version of {spec.name}")
    if {READ, WRITE} & set(spec.capabilities):
        raise InputError(
            f"{spec.name} uses the workspace, which a trial does not have; move the part that"
            " works on text into a tool of its own, and evolve that"
        )
    return spec


def _sole_argument(spec: ToolTarget) -> str | None:
    """Returns the argument that a bare input stands for, or None if that is ambiguous."""
    names = spec.parameters["required"] or list(spec.parameters["properties"])
    return names[0] if len(names) == 1 else None


def _are_arguments(spec: ToolTarget, given: object) -> bool:
    """Returns whether `given` is a valid set of the tool's arguments, by their names."""
    names, needed = spec.parameters["properties"], spec.parameters["required"]
    return isinstance(given, dict) and set(needed) <= given.keys() <= names.keys()


def _arguments(spec: ToolTarget, case: Case) -> dict[str, Any]:
    names, needed = spec.parameters["properties"], spec.parameters["required"]
    if _are_arguments(spec, case.input):
        return {name: _typed(case, name, names[name], case.input[name]) for name in case.input}
    only = _sole_argument(spec)
    if only and (not isinstance(case.input, dict) or names[only].get("type") in (None, "object")):
        return {only: _typed(case, only, names[only], case.input)}
    raise InputError(
        f"case {case.id}: the input must be the arguments of {spec.name}, which takes"
        f" {', '.join(names) or 'none'} and needs {', '.join(needed) or 'none'}"
    )


def _typed(case: Case, name: str, schema: dict[str, Any], value: Any) -> Any:
    """Checks an argument's type, so that the search never fixes a tool for impossible input."""
    wanted, found = schema.get("type"), TYPES.get(type(value).__name__)
    if (wanted, found) == ("integer", "number") and value.is_integer():
        return int(value)
    if wanted and found not in (None, wanted) and (wanted, found) != ("number", "integer"):
        shown = canonical.dumps(value)[:50]
        raise InputError(f"case {case.id}: {name} must be of type {wanted}, and is {shown}")
    return value
