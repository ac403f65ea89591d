"""The steps of `mine` at a terminal, and what it and `drain` say of the logs that they read."""

import shlex
import tomllib
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

from regraft.errors import InputError
from regraft.models import providers, subscriptions
from regraft.models.endpoint import NoService
from regraft.store.versions import short
from regraft.targets import agents
from regraft.targets.config import setup as setups
from regraft.targets.config.load import setup_of
from regraft.targets.config.overrides import Overrides
from regraft.targets.config.setup import Setup
from regraft.targets.lessons import mining, sessions
from regraft.targets.lessons.drain import DrainResult
from regraft.targets.lessons.mining import Estimate, Mined
from regraft.targets.lessons.sessions import Survey
from regraft.ui.cli import output, questions
from regraft.ui.cli.display import display
from regraft.ui.cli.output import command, say
from regraft.ui.cli.views import ending, lessons
from regraft.ui.cli.views.mining import next_step
from regraft.ui.demos import agent_starter
from regraft.wording import counted


@dataclass(frozen=True)
class Asked:
    """The arguments of `mine`."""

    config: Path
    paths: Sequence[Path]
    agent: str | None
    skill: str | None
    workspace: Path | None
    any_folder: bool
    overrides: Overrides
    objective: str = ""


def mine(asked: Asked, *, is_allowed: bool, dry_run: bool, as_json: bool) -> int:
    """Reads the logs and shows the lessons. Nothing is written or sent before there is consent."""
    setup = _existing(asked) if asked.config.exists() else None
    found, text = _survey(asked, setup), None
    if found.sessions and not setup:
        text = agent_starter.text_for(
            asked.config,
            agent=asked.agent,
            skill=asked.skill,
            model=asked.overrides.model_table,
            logged=[session.log for session in found.sessions],
        )
        setup = setups.read(asked.config, tomllib.loads(text), asked.overrides)
    asks, mined, estimate = questions.can_ask() and not as_json, Mined(), None
    if not as_json:
        _show_survey(found)
    if setup and found.sessions:
        estimate = mining.estimate(setup, found.sessions)
        plan = _plan(setup, found, estimate)
        if dry_run:
            say(plan, console=output.err if as_json else output.out)
        elif _consents(setup, plan, is_allowed=is_allowed, asks=asks):
            if text:
                asked.config.write_text(text, encoding="utf-8", newline="\n")
                say(f"Wrote {output.near(asked.config)}.", console=output.err)
            with display() as watcher:
                mined = mining.mine(setup, found.sessions, watcher, asked.objective)
        else:
            return 0
    if setup and not dry_run:
        mined.cases = mining.add_cases(setup, lessons.stored(setup))
    if as_json:
        _emit(found, setup, estimate, mined)
    elif not setup:
        say("\nThere is nothing to read. Name logs of work in this project.")
    elif not dry_run:
        return _show_mined(setup, mined, asks=asks)
    return 0


def _existing(asked: Asked) -> Setup:
    """Reads the config. A flag that only fills in a new one is refused, and not ignored."""
    setup = setup_of(asked.config, asked.overrides)
    own, named = (
        mining.agent_of(setup),
        asked.agent and agent_starter.preset_or_command(asked.agent),
    )
    agreed = {
        "--agent": named in (None, own.preset, shlex.join(own.command), " ".join(own.command)),
        "--skill": asked.skill is None or Path(asked.skill).name == setup.skill,
    }
    if flag := next((flag for flag, agrees in agreed.items() if not agrees), None):
        raise InputError(
            f"{flag} is for a new config, and {output.near(setup.path)} says otherwise;"
            " change it there, or name a new file with --config"
        )
    return setup


def _survey(asked: Asked, setup: Setup | None) -> Survey:
    if not (paths := asked.paths or sessions.default_log_folders(list(agents.PRESETS))):
        raise InputError("no agent keeps logs in its usual place; name the files or folders")
    with display() as watcher:
        watcher.stage("Reading logs")
        return sessions.survey(
            paths,
            asked.config.parent,
            mining.marks_of(setup) if setup else {},
            watcher,
            anywhere=asked.any_folder,
            fallback=asked.workspace and asked.workspace.resolve(),
        )


def _show_survey(found: Survey) -> None:
    say(f"Found {counted(len(found.sessions), 'new session')} in {counted(found.logs, 'log')}.")
    if found.skipped:
        why = command("trajectories", *found.paths)
        say(f"Skipped {counted(found.skipped.total(), 'line')}; `{why}` says why.", "dim")
    for reason, count in (+found.left_out).items():
        say(f"Left out sessions that {reason}: {count:,}.", "dim")


def _plan(setup: Setup, found: Survey, estimate: Estimate) -> str:
    assert setup.model
    cost = f"about {estimate.tokens:,} tokens in {counted(estimate.calls, 'call')}"
    return (
        f"This sends {counted(len(found.sessions), 'session')} and"
        f" {mining.places_of(setup).instructions} to {setup.model.name}, with the secrets that"
        f" regraft can recognise masked: {cost}, {lessons.paid(setup, estimate.model_usd)}."
    )


def _consents(setup: Setup, plan: str, *, is_allowed: bool, asks: bool) -> bool:
    assert setup.model
    try:
        providers.check(setup.model)
    except NoService as error:
        preset = mining.agent_of(setup).preset
        if subscriptions.is_signed_in(preset):
            raise InputError(
                f"{error} Or, to use your subscription, give --model {preset}"
            ) from None
        raise InputError(f"{error} Or name another model with --model.") from None
    if is_allowed:
        say(plan, console=output.err)
        return True
    if not asks:
        raise InputError(f"{plan} Allow that with --allow-log-access")
    if not (agreed := questions.agrees(f"{plan} Go on?")):
        say("Nothing was sent.")
    return agreed


def _emit(found: Survey, setup: Setup | None, estimate: Estimate | None, mined: Mined) -> None:
    output.emit_json(
        {
            "conversations": found.logs,
            "skipped_lines": found.skipped,
            "sessions": mined.sessions,
            "unread": mined.unread,
            "left_out": +found.left_out,
            "estimate": estimate and asdict(estimate),
            "spend": mined.spend.shown(),
            "lessons": lessons.listed(setup, lessons.stored(setup)) if setup else [],
            "skill": setup and setup.skill,
            "config": setup and str(setup.path),
            "file": setup and str(setup.mined),
            "cases": mined.cases,
        }
    )


def _show_mined(setup: Setup, mined: Mined, *, asks: bool) -> int:
    if mined.sessions:
        say(f"Read {counted(mined.sessions, 'session')}; {mined.spend.describe()}.")
    if mined.unread:
        count = counted(len(mined.unread), "session")
        say(f"Not read, so the same command tries again: {count}. {mined.unread[0]}", "yellow")
    known = lessons.stored(setup)
    lessons.show(setup, known)
    if asks and (new := lessons.new_among(setup, known)):
        replays = any(lesson.case for lesson in new)
        how = f"after replays ({lessons.replay_cost(setup, new)})" if replays else "as untested"
        if questions.agrees(f"Install {counted(len(new), 'new lesson')}, {how}?"):
            return lessons.install(setup, (), replay=replays)
    output.show_next(lessons.next_steps(setup, known))
    return 0


def show_drained(setup: Setup, done: DrainResult, *, as_json: bool) -> None:
    outcome = done.outcome
    if as_json:
        shown = {"lessons": lessons.listed(setup, done.lessons)}
        output.emit_json(vars(done) | shown | {"outcome": outcome and outcome.as_json()})
        return
    say(f"Drew {counted(len(done.lessons), 'lesson')} from {counted(done.logs, 'queued log')}.")
    if done.problem:
        say(f"Nothing came of this drain: {done.problem}.", "yellow")
    if done.lessons:
        lessons.show(setup, done.lessons)
    for path in dict.fromkeys(done.installed):
        say(f"Installed {output.near(Path(path))}")
    steps = lessons.next_steps(setup, lessons.stored(setup)) or next_step(setup) * (
        not done.lessons
    )
    if outcome:
        say(f"{outcome.run}, {outcome.name.replace('_', ' ')}: {outcome.reason}.", "bold")
    elif setup.form.cases.file:
        say(f"No run: {done.idle}")
    if outcome and outcome.candidate and outcome.name == "awaiting_approval":
        version = short(outcome.candidate.id)
        steps.append(("Read the change:", command("diff", version, "--store", setup.store)))
        steps.append(ending.approval(version, setup.store))
    output.show_next(steps)
