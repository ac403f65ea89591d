"""Asks a person to approve mined cases, and starts a config for an agent."""

import textwrap
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from regraft import canonical
from regraft.cases.reader import TO_CHECK, CaseFormat
from regraft.cases.rows import Row
from regraft.engine.edits import skills
from regraft.targets import agents
from regraft.targets.config.load import setup_of
from regraft.targets.config.setup import Setup
from regraft.targets.mining import mined_file
from regraft.ui.cli import output
from regraft.ui.cli.output import command, say
from regraft.ui.cli.views import ending, exchanges
from regraft.ui.demos import agent_starter
from regraft.wording import counted

QUESTION = "Approve? [y]es, [n]o, [s]kip, [a]ll the rest, [q]uit: "
BOOKKEEPING = ("id", "lane_group", "fingerprint", "digest")


def go_through(setup: Setup, rows: Sequence[Row], *, ask: bool) -> tuple[int, int]:
    """Asks about each case, and stores each answer at once. Returns (approved, declined)."""
    approved = declined = 0
    for at, row in enumerate(rows):
        _show(row, f"{at + 1} of {len(rows)}")
        answer = _answer() if ask else "s"
        yes = {"y": [row], "a": rows[at:]}.get(answer, [])
        no = [row] if answer == "n" else []
        mined_file.decide(setup, yes, no, "a person")
        approved, declined = approved + len(yes), declined + len(no)
        if answer in "aq":
            break
    return approved, declined


def show_end(setup: Setup, approved: int, declined: int, waiting: int) -> None:
    say(f"\n{approved} approved, {declined} declined, {waiting} waiting.", "bold")
    flag, steps = ending.config_flag(setup.path), []
    if waiting:
        why = f"Edit any in {output.near(setup.mined)}, and approve those that wait:"
        steps.append((why, command("approve", "--all", *flag)))
    if mined_file.any_approved(setup):
        steps += run_steps(setup.path)
    elif not waiting and setup.form.agent:
        steps.append(("Draw lessons from the agent's logs:", command("mine", *flag)))
    elif not waiting:
        ingest = command("ingest", "FOLDER", "--allow-source-access", *flag)
        steps.append(("Draw cases from documents:", ingest))
    output.show_next(steps)


def next_step(setup: Setup) -> list[tuple[str, str]]:
    """Returns what to do next, after a command that draws cases."""
    if not (waiting := len(mined_file.waiting(setup))):
        return []
    approve = command("approve", *ending.config_flag(setup.path))
    return [(f"Review the {counted(waiting, 'waiting case')}:", approve)]


def run_steps(config: Path) -> list[tuple[str, str]]:
    return [
        ("See what a run would cost and could show:", command("evolve", config, "--dry-run")),
        ("Run it:", command("evolve", config, "--allow-source-access")),
    ]


def _show(row: Row, place: str) -> None:
    output.heading(f"Case {row.cells.get('id', row.place)} ({place})")
    for name, value in row.cells.items():
        if name not in (*BOOKKEEPING, *exchanges.COLUMNS) and value not in (None, "", []):
            items = value if name == TO_CHECK and isinstance(value, list) else [value]
            text = textwrap.indent("\n".join(map(canonical.as_text, items)), " " * 13).lstrip(" ")
            say(f"  {name:<10} {text}", "yellow" if name in ("unchecked", "needs") else "")
    exchanges.show(row.cells)


def _answer() -> str:
    while True:
        try:
            answer = input(QUESTION).strip().lower()[:1]
        except EOFError:
            return "q"
        if answer and answer in "ynsaq":
            return answer


def start(
    config: Path,
    agent: str | None,
    skill: str | None,
    cases: tuple[str, CaseFormat] | None,
    model: Mapping[str, Any],
    as_json: bool,
) -> None:
    """Runs `init` in a project that an agent works in."""
    agent_starter.write(config, agent=agent, skill=skill, cases=cases, model=model)
    setup, names = setup_of(config), list(skills.find(config.parent))
    assert setup.form.agent
    preset = setup.form.agent.preset
    if as_json:
        output.emit_json({"config": str(config), "samples": [], "agent": preset, "skills": names})
        return
    who = "your own agent" if preset == "command" else preset
    say(f"Wrote {config}, to improve {_target(setup)} for {who}.")
    if names:
        say(f"This project's skills: {', '.join(names)}.")
    logs = [] if agents.traits(setup.form.agent).logs else ["LOGS"]
    mine = command("mine", *logs, *ending.config_flag(setup.path))
    runs = run_steps(config) if cases else []
    output.show_next([*runs, ("Draw lessons from its logs:", mine)])


def _target(setup: Setup) -> str:
    if not setup.skill:
        return ", ".join(setup.source.paths)
    return setup.skill + ("" if setup.source.root.exists() else " (a new skill)")
