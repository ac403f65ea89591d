"""`regraft.evolve`, which builds a project from its arguments and runs the engine on it."""

import os
import tempfile
from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

from regraft import masking
from regraft.cases.case import Case
from regraft.cases.reader import distinct
from regraft.engine import evolve as runs
from regraft.engine.evolve import CallerFunctions
from regraft.engine.plan import Plan
from regraft.engine.project import Project, RunConsent, Source
from regraft.engine.validation import validated
from regraft.errors import InputError
from regraft.files import Tree, looks_like_credential, relative
from regraft.home import expanded
from regraft.sandbox.workers import Placement
from regraft.targets.callback import CallbackTarget
from regraft.ui.api import callbacks
from regraft.ui.api.callbacks import EvaluateFunction, ProposeFunction
from regraft.ui.api.result import Result, result_of


def evolve(
    files: Mapping[str, str] | str | os.PathLike[str],
    cases: Iterable[Case],
    evaluate: EvaluateFunction,
    propose: ProposeFunction | None = None,
    *,
    model: str | Mapping[str, Any] | None = None,
    base_url: str | None = None,
    objective: str = "",
    editable: Iterable[str] | None = None,
    protected: Iterable[str] = (),
    as_is: Iterable[str] = (),
    max_candidates: int | None = None,
    max_trials: int = 2000,
    max_model_usd: float | None = None,
    policy: str | Mapping[str, Any] = "proven",
    goal: str | None = None,
    held_out_share: float | None = None,
    seed: int = 0,
    store: str | os.PathLike[str] | None = None,
    workers: int = 1,
) -> Result:
    """Searches for better `files`, and promotes them only on evidence. See docs/python.md.

    `evaluate(files, case)` returns a score from 0 to 1, or `(score, feedback)`. Candidates come
    from `propose(files, feedback)`, which returns the files that change, or from `model`. With no
    `store` nothing is kept, the error budget included. With `workers`, that many threads call
    `evaluate` at once.
    """
    if (propose is None) == (model is None):
        raise InputError("give exactly one of propose and model")
    if not callable(evaluate) or not (propose is None or callable(propose)):
        raise InputError("evaluate and propose must be functions")
    cases = list(cases)
    if not all(isinstance(case, Case) for case in cases):
        raise InputError("cases must be regraft.Case objects")
    unique = distinct(cases)
    with ExitStack() as stack:
        folder = Path(store or stack.enter_context(tempfile.TemporaryDirectory(prefix="regraft-")))
        as_is_paths = tuple(map(relative, as_is))
        originals, notices = _tree(files, folder, as_is_paths)
        # Only a model needs secrets masked: the caller's `propose` is trusted, like `evaluate`.
        tree = masking.masked_tree(originals, as_is_paths) if model else dict(originals)
        profile = {"name": model} if isinstance(model, str) else model
        policy_settings = (
            {"name": policy} if isinstance(policy, str) else {"name": "proven", **policy}
        )
        settings = {
            "objective": objective,
            "editable": ["."] if editable is None else list(editable),
            "protected": protected,
            "target": CallbackTarget(),
            "grader": None,
            "model": profile and {"base_url": base_url, **profile},
            "search": {"proposers": ["reflect"] if model else [], "max_candidates": max_candidates},
            "policy": policy_settings | ({"goal": goal} if goal else {}),
            "held_out_share": held_out_share,
            "budget": {"trials": max_trials, "model_usd": max_model_usd},
            "seed": seed,
        }
        # Naming a model here is the consent to show it the files.
        consent = RunConsent(source_access=True, auto_promote=True)
        project = Project(
            validated(Plan, settings, "evolve"),
            tree,
            unique.cases,
            folder,
            consent,
            as_is=as_is_paths,
        )
        waiter = callbacks.AsyncRunner(stack)
        caller = CallerFunctions(
            evaluate=callbacks.Evaluator(evaluate, waiter, originals),
            proposers=[callbacks.FunctionProposer(propose, waiter)] if propose else [],
            identity=callbacks.identity(evaluate, propose),
        )
        watcher = _WarningCollector([*unique.notices, *notices])
        outcome = runs.evolve(project, watcher, caller=caller, placement=Placement(workers))
        return result_of(outcome, originals, tuple(watcher.warnings))


class _WarningCollector(runs.Watcher):
    """Collects a run's warnings for the result."""

    def __init__(self, warnings: list[str]) -> None:
        self.warnings = list(warnings)

    def warn(self, text: str) -> None:
        self.warnings.append(text)


def _tree(
    files: Mapping[str, str] | str | os.PathLike[str], store: Path, as_is: tuple[str, ...]
) -> tuple[Tree, list[str]]:
    """Returns the files of a mapping or a folder, unmasked, and any notices about them."""
    if not isinstance(files, Mapping):
        survey = Source(expanded(files), as_is=as_is).survey([("the store", store)])
        return survey.unmasked, replace(survey, unmasked=survey.files).notices
    tree = callbacks.as_tree(files)
    if not tree:
        raise InputError("files is empty; give at least one path with its text")
    for path in tree:
        if relative(path) != path or path == ".":
            raise InputError(f"write the path {path!r} plainly, as in 'prompts/system.md'")
        if looks_like_credential(path):
            raise InputError(f"{path} is named like a credential; take it out of files")
    return tree, []
