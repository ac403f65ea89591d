"""A demo is an ordinary run on a ready-made project, then an audit on cases that it never saw."""

import shutil
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from regraft.cases.case import Case
from regraft.engine import evolve, start
from regraft.engine.project import RunConsent
from regraft.engine.release.audit import Audit, AuditOptions, audit, last_trials
from regraft.errors import InputError
from regraft.gates.statistics import gain
from regraft.store.store import Store, open_store
from regraft.targets.config.load import load
from regraft.targets.config.overrides import Overrides
from regraft.ui.cli import output
from regraft.ui.cli.display import display
from regraft.ui.cli.views import ending
from regraft.ui.demos.projects import AUDIT_FILE, HERE, Demo, lay_out

# What a reply can be, by its key in the JSON.
KINDS = {
    "right": "the right intent",
    "wrong": "a wrong intent",
    "other": "no intent: an answer to the request, or a made-up name",
}


def run_demo(name: Demo, folder: Path, overrides: Overrides, json: bool) -> None:
    config, unseen = folder / "regraft.toml", folder / AUDIT_FILE
    lay_out(name, folder, overrides.seed or 0)
    try:
        project = load(config, overrides)
        # An installed regraft, and so the demo's answers, may lie beside the sandbox's Python.
        private = [*project.private, ("the demos", HERE)]
        consent = RunConsent(source_access=True, auto_promote=True)
        project = replace(project, consent=consent, private=private)
        start.check_project(project)
    except InputError:
        shutil.rmtree(folder)
        raise
    assert project.plan.model
    audited, replies = None, None
    flags = output.flags(
        allow_source_access=True,
        **overrides.model_flags,
        seed=overrides.seed or None,
    )
    with display() as watcher:
        watcher.note(
            f"The project is in {output.near(folder)}; the model is {project.plan.model.name}."
        )
        try:
            outcome = evolve.evolve(project, watcher)
        except KeyboardInterrupt:
            again = output.command("evolve", config, *flags, "--auto-promote")
            watcher.note(f"To go on with this demo rather than start another: {again}")
            raise
        if outcome.verdict and outcome.candidate and unseen.exists():
            with open_store(project.store) as store:
                audited = audit(
                    store, project, AuditOptions(outcome.candidate.id, cases=unseen), watcher
                )
                replies = {
                    "before": _replies(store, audited.baseline, project.cases),
                    "after": _replies(store, audited.candidate, project.cases),
                }
    if json:
        fields = {"model": project.plan.model.name, "store": str(project.store)}
        unseen_cases = {"audit": audited and audited.model_dump(), "replies": replies}
        output.emit_json(outcome.as_json() | fields | unseen_cases)
        return
    ending.show_outcome(outcome, project, ("evolve", config, *flags))
    if audited and replies:
        _show_audit(audited, replies)


def _replies(store: Store, version: str, cases: Sequence[Case]) -> dict[str, int]:
    """Counts the version's replies in the audit, of each of the `KINDS`."""
    intents = {case.expected for case in cases}
    found = Counter(
        "right" if trial.solved else "wrong" if reply.strip() in intents else "other"
        for trial in last_trials(store, version)
        for reply in store.trials.texts(trial.id)[:1]
    )
    return {kind: found[kind] for kind in KINDS}


def _show_audit(audited: Audit, replies: dict[str, dict[str, int]]) -> None:
    output.heading("What the gain consists of, on requests that no decision used")
    output.table(
        ("the reply is", *replies),
        ((said, *(str(side[kind]) for side in replies.values())) for kind, said in KINDS.items()),
    )
    output.say(f"  That is {gain(audited.estimate)}.")
