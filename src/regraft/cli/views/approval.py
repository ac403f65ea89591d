"""Shows mined cases one by one, whole, and takes a person's word on each."""

import textwrap
from collections.abc import Sequence
from pathlib import Path

from regraft import canonical
from regraft.cases.rows import Row
from regraft.cli import output
from regraft.cli.output import command, say
from regraft.cli.views import ending
from regraft.config.setup import Setup
from regraft.learn import approving
from regraft.wording import counted

QUESTION = "Approve? [y]es, [n]o, [s]kip, [a]ll the rest, [q]uit: "
BOOKKEEPING = ("id", "lane_group", "fingerprint", "digest")


def go_through(setup: Setup, rows: Sequence[Row], *, ask: bool) -> tuple[int, int]:
    """Gives how many were approved and declined. Each answer is kept at once."""
    approved = declined = 0
    for at, row in enumerate(rows):
        _show(row, f"{at + 1} of {len(rows)}")
        answer = _answer() if ask else "s"
        yes = {"y": [row], "a": rows[at:]}.get(answer, [])
        no = [row] * (answer == "n")
        approving.decide(setup, yes, no, "a person")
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
    if approving.any_approved(setup):
        steps += run_steps(setup.path)
    elif not waiting and setup.form.agent:
        steps.append(("Draw cases from the agent's logs:", command("mine", *flag)))
    elif not waiting:
        ingest = command("ingest", "FOLDER", "--allow-source-access", *flag)
        steps.append(("Draw cases from documents:", ingest))
    output.show_next(steps)


def next_step(setup: Setup) -> list[tuple[str, str]]:
    """For the end of a command that draws cases, whether or not these are new."""
    if not (waiting := len(approving.waiting(setup))):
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
        if name not in BOOKKEEPING and value not in (None, "", []):
            text = textwrap.indent(canonical.as_text(value), " " * 13).lstrip(" ")
            say(f"  {name:<10} {text}", "yellow" if name in ("unchecked", "needs") else "")


def _answer() -> str:
    while True:
        try:
            answer = input(QUESTION).strip().lower()[:1]
        except EOFError:
            return "q"
        if answer and answer in "ynsaq":
            return answer
