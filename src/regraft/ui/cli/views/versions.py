"""The built-in agent's versions, in words."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from regraft.agent.supervisor.history import History
from regraft.agent.supervisor.reasons import in_words
from regraft.gates.autonomy import LEVEL_NAMES
from regraft.home import agent_store
from regraft.store.lineage import VersionChange
from regraft.store.versions import short
from regraft.ui.cli import output
from regraft.ui.cli.output import command, heading, say, table
from regraft.wording import counted, gist

MOST_ROWS = 10
# What each of LEVEL_NAMES means to the owner.
ALLOWS = (
    "change its body (its loop, prompt, tools and skills)",
    "change its kernel (the code that checks and applies its changes)",
    "have more changes under watch at once",
    "reach hosts that you allowed in an earlier chat",
    "choose among your other models",
)


def show(agent: dict[str, Any]) -> None:
    needs, today = ", ".join(agent["next_level_needs"]), agent["today"]
    cost = "unknown cost" if today["model_usd"] is None else f"${today['model_usd']:.2f}"
    level, top = agent["level"], len(LEVEL_NAMES) - 1
    say(f"Version {short(agent['active'])}, autonomy level {level} of {top}.", "bold")
    say(f"On its own, the agent may {'; '.join(ALLOWS[: level + 1])}.")
    if needs:
        say(f"Level {level + 1} lets it also {ALLOWS[level + 1]}. That needs {needs}.")
    if "clean group" in needs:
        say("A clean group is one turn's changes to its body that were watched and did no harm.")
    say(f"Today: {counted(today['tokens'], 'token')}, {cost}.")
    lists = {
        "Changes": [
            (
                short(c["version"]),
                f"{c['evidence'] or ''}{', watched' if c['watched'] else ''}",
                c["summary"],
            )
            for c in agent["changes"]
        ],
        "Tools, generations and notes": [
            (short(c["version"]), c["evidence"] or "", c["summary"]) for c in agent["additions"]
        ],
        "Rolled back": [
            (short(c["version"]), c["summary"], gist(in_words(c["reason"])))
            for c in agent["rolled_back"]
        ],
        "Refused": [
            (
                short(c["version"]),
                c["summary"],
                f"{in_words(c['gate'])}: {gist(in_words(c['reason']))}",
            )
            for c in agent["refused"]
        ],
        "Capabilities": [(name, state, "") for name, state in agent["capabilities"].items()],
        "Conversations": [
            (
                c["id"],
                "running" if c["running"] else f"{c['at'][:16]}Z",
                f"{c['title']} ({c['folder']})".lstrip(),
            )
            for c in agent["conversations"]
        ],
    }
    for title, rows in lists.items():
        if rows:
            heading(title if len(rows) <= MOST_ROWS else f"{title}, the last {MOST_ROWS}")
            table(("", "", ""), rows[-MOST_ROWS:])
    store = ("--store", Path(agent["store"]))
    steps = [
        ("To read a change:", command("diff", "VERSION", *store)),
        ("To read them all in a browser:", command("report", *store)),
    ]
    if agent["rolled_back"]:
        steps.append(("To bring one back:", command("redo", "VERSION")))
    output.show_next(steps)


def show_rollback(
    history: History | None,
    taken: Sequence[VersionChange],
    stopped: list[str] | None,
    *,
    json: bool,
) -> None:
    active = history.active_id() if history else None
    level = history.level() if history else 0
    if json:
        retired = [change.version for change in taken]
        fields = {} if stopped is None else {"stopped": stopped}
        output.emit_json({"active": active, "retired": retired, "level": level, **fields})
        return
    if stopped is not None:
        say(f"Ended {', '.join(stopped)}." if stopped else "No conversation is running.")
    for change in reversed(taken):
        say(f"Rolled back {short(change.version)}: {change.description}")
    if active:
        say(f"{short(active)} is active, at autonomy level {level}.", "bold")
    # `redo` knows only the agent's own store, and `rollback` may have been given a copy.
    if taken and history and history.store.path.resolve() == agent_store().resolve():
        output.show_next([("To bring that back:", command("redo"))])
