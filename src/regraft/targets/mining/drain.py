"""Mines the logs that the hook has queued, and starts a run if there are new cases."""

import os
from dataclasses import dataclass, field, replace
from pathlib import Path

from regraft import hook
from regraft.engine import evolve, start
from regraft.engine.outcome import Outcome
from regraft.engine.policies import TooFewCases
from regraft.engine.project import NoCases, Project, RunConsent
from regraft.engine.release import install
from regraft.errors import InputError
from regraft.gates.comparison import LIKELY
from regraft.store import lineage, target_events
from regraft.store.store import Store, open_store
from regraft.targets.config.load import load
from regraft.targets.config.overrides import Overrides
from regraft.targets.config.setup import Setup
from regraft.targets.mining import mined_file, survey
from regraft.targets.mining.episodes import Episode
from regraft.targets.mining.mining import Miner


@dataclass
class DrainResult:
    """What one `drain` did."""

    logs: int = 0
    mined: int = 0
    waiting: int = 0  # for approval
    outcome: Outcome | None = None
    idle: str | None = None  # why there was no run
    installed: list[str] = field(default_factory=list)


def drain(
    setup: Setup,
    overrides: Overrides,
    consent: RunConsent,
    watcher: evolve.Watcher,
    *,
    approve: bool,
) -> DrainResult:
    """Mines the queued logs and, if the cases have changed, searches for a better version.

    Each step can be repeated, so after a kill the same command finishes the work.
    """
    mode = setup.form.mode
    if not setup.form.agent:
        raise InputError(f"{setup.path} has no [agent]; drain works on an agent's logs")
    if mode not in hook.QUEUEING_MODES:
        raise InputError(
            f'{setup.path}: mode is "{mode}", so the hook queues nothing; write mode = "shadow"'
            ' or "online" at the top of the file'
        )
    if mode == "online" and not consent.auto_promote:
        raise InputError('mode "online" installs without asking; allow that with --auto-promote')
    consent = replace(consent, auto_promote=mode == "online")
    with open_store(setup.store, create=True) as store, store.lock("drain"):
        done = _mine_queue(setup, watcher)
        if approve:
            checked = [row for row in mined_file.waiting(setup) if row.cells.get("verify")]
            mined_file.decide(setup, checked, [], "drain --approve")
        done.waiting = len(mined_file.waiting(setup))
        try:
            _improve(store, replace(load(setup.path, overrides), consent=consent), watcher, done)
        except (NoCases, TooFewCases) as error:
            done.idle = str(error)
    return done


def _mine_queue(setup: Setup, watcher: evolve.Watcher) -> DrainResult:
    assert setup.form.agent
    queues = hook.queues_to_drain(setup.store, setup.path)
    # Renamed first, so that a conversation that continues meanwhile is queued again.
    for entry in [entry for queue in queues for entry in queue.glob("[0-9a-f]" * 32)]:
        entry.replace(entry.with_suffix(".taken"))
    taken = [entry for queue in queues for entry in queue.glob("*.taken")]
    named = {os.fsdecode(entry.read_bytes()) for entry in taken}
    paths = [Path(name) for name in sorted(named) if name and Path(name).is_file()]
    paths += survey.default_log_folders([setup.form.agent.preset]) if "" in named else []
    episodes: list[Episode] = []
    if paths:
        watcher.stage("Reading logs")
    for path in paths:
        try:
            found = survey.survey_logs([path], setup.path.parent, watcher, anywhere=False)
            episodes += found.about(setup)
        except InputError as error:
            watcher.warn(str(error))
    rows = Miner(setup, None, watcher).mine(episodes).rows if episodes else []
    for entry in taken:
        entry.unlink()
    return DrainResult(len(taken), len(rows))


def _improve(store: Store, project: Project, watcher: evolve.Watcher, done: DrainResult) -> None:
    """Runs a search unless one has finished on the same cases. Online, it also installs."""
    subject = start.subject_of(project)
    earlier = [
        e
        for e in store.record.events(target_events.DRAINED)
        if lineage.target_of(e) == project.target
    ]
    if earlier and earlier[-1].subject == subject:
        done.idle = "no case has been approved since the last run"
        return
    done.outcome = evolve.evolve(replace(project, plan=project.plan.with_fixed_held_out()), watcher)
    active = lineage.lineage(store.record, project.target)[-1]
    if project.consent.auto_promote and active.evidence not in (None, LIKELY) and project.source:
        done.installed = install.install(store, active.version, project.source.root, watcher)
    if not done.outcome.paused:
        store.record.append(
            target_events.DRAINED, subject, run=done.outcome.run, target=project.target
        )
