"""Commands for a folder's generation: the agent's extensions to the chats in that folder."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from cyclopts import App, Parameter

from regraft.errors import InputError
from regraft.ui.cli.options import Flag, Json

if TYPE_CHECKING:
    from regraft.agent.generations.live import LiveGeneration

harness = App(
    name="harness",
    help="Show, submit, disable or trust the agent's extensions in this folder (a generation).\n\n"
    "To go back to the previous one: regraft rollback --target generation",
)


@harness.command(sort_key=0)
@harness.default
def status(*, json: Json = False) -> None:
    """Show the active generation and its providers. None of its code is run."""
    from regraft.agent.generations.folder import FolderGeneration
    from regraft.ui.cli.commands.switches import existing_history

    shown: dict[str, Any] = dict.fromkeys(("active", "label", "previous"))
    shown |= {"providers": [], "trusted": False}
    with existing_history() as history:
        now = FolderGeneration(history.store, Path.cwd()).as_json() if history else shown
    show(now, json)


def show(now: dict[str, Any], json: bool) -> None:
    from regraft.store.versions import short
    from regraft.ui.cli import output

    if json:
        output.emit_json(now)
        return
    if now["active"]:
        output.say(f"Generation {short(now['active'])}: {now['label']}", "bold")
    else:
        output.say("No generation is active in this folder.")
    for one in now["providers"]:
        host = ", on the host" if one["host"] else ""
        output.say(f"  {one['name']}: {', '.join(one['functions'])}{host}")
    if now["trusted"]:
        output.say("Generations may run on the host in this folder.", "yellow")


@harness.command(sort_key=1)
def submit(
    source: Annotated[Path, Parameter(help="A provider's NAME.py, or a folder of them.")],
    *,
    label: Annotated[
        str | None, Parameter(help="A name to show it by; the source's if left out.")
    ] = None,
    json: Json = False,
) -> None:
    """Prepare a generation, and make it active in this folder."""
    from regraft.agent.tools.program import MAX_SOURCE_BYTES

    paths = sorted(source.glob("[!._]*.py")) if source.is_dir() else [source]
    if not paths or not all(path.is_file() and path.suffix == ".py" for path in paths):
        raise InputError(f"{source} is neither a .py file nor a folder with some")
    sources = {}
    for path in paths:
        with path.open("rb") as file:
            sources[path.stem] = file.read(MAX_SOURCE_BYTES + 1)
    with _live() as (live, group):
        live.submit(label or source.resolve().stem, sources, group, lambda: True)
    status(json=json)


@harness.command(sort_key=2)
def disable(*, json: Json = False) -> None:
    """Go back to the built-in behaviour."""
    with _live() as (live, group):
        live.folder.disable(group)
    status(json=json)


@harness.command(sort_key=3)
def trust(
    *,
    yes: Annotated[Flag, Parameter(help="Do not ask.")] = False,
    revoke: Annotated[Flag, Parameter(help="Take the trust back.")] = False,
    json: Json = False,
) -> None:
    """Let this folder's generations run outside the sandbox, with all your rights."""
    from regraft.ui.cli import output

    if not (yes or revoke):
        if not sys.stdin.isatty():
            raise InputError("there is no terminal to ask at; give --yes if you mean it")
        output.say(
            f"In {Path.cwd().resolve()}, code that the agent writes could then run with all your"
            " rights, keys included. Type yes to allow that.",
            "yellow",
            console=output.err,
        )
        if sys.stdin.readline().strip().lower() != "yes":
            raise InputError("nothing was changed")
    with _live() as (live, _):
        live.folder.trust(not revoke)
    status(json=json)


@contextmanager
def _live() -> Iterator[tuple["LiveGeneration", str]]:
    from regraft.agent.generations.folder import FolderGeneration
    from regraft.agent.generations.live import LiveGeneration
    from regraft.agent.supervisor.standalone import standalone
    from regraft.targets.config.overrides import Overrides
    from regraft.ui.cli.display import display

    with display() as watcher, standalone(Overrides(), watcher) as (store, broker, group):
        live = LiveGeneration(FolderGeneration(store, Path.cwd()), broker, group, watcher.warn)
        try:
            yield live, group
        finally:
            live.close(dispose=True)
