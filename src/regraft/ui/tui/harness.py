"""The /harness command, and the rendering of a generation's views."""

import json
from collections.abc import Iterator
from pathlib import Path

from rich import box
from rich.console import Group, RenderableType
from rich.panel import Panel
from rich.table import Table
from rich.text import Text

from regraft.agent.generations import declarations
from regraft.agent.generations.declarations import Block, Contribution, GenerationSnapshot, Value
from regraft.agent.supervisor import screen_feed
from regraft.agent.supervisor.conversation import Conversation
from regraft.errors import InputError
from regraft.store.versions import short
from regraft.ui.tui.markdown import Markdown
from regraft.ui.tui.text import one_line, plain
from regraft.wording import counted, safe

USAGE = "write /harness [show | rollback | disable | trust | distrust | set PROVIDER:NAME VALUE]"
BAR_WIDTH = 20
MAX_ROWS = 50  # of a table
MAX_SHOWN = 30_000  # characters of views in `show`; no key is read while they are drawn


class HarnessCommand:
    def __init__(self, conversation: Conversation) -> None:
        self._conversation, self._generations = conversation, conversation.generations
        self._warned = False

    def command(self, snapshot: GenerationSnapshot, *words: str) -> list[RenderableType]:
        match words:
            case [] | ["show"]:
                return self._show(self._generations.snapshot())
            case ["rollback"]:
                if snapshot.ticket != self._generations.snapshot().ticket:
                    raise InputError("the generation has just been replaced; see /harness show")
                self._generations.roll_back()
                return [plain("The generation is rolled back.")]
            case ["disable"]:  # whichever it is by now
                self._generations.disable()
                return [plain("The generation is disabled.")]
            case ["trust", *named]:
                return self._trust(named)
            case ["distrust"]:
                self._generations.trust(False)
                return [plain("Generations may no longer run on the host in this folder.")]
            case ["set", name, *typed] if ":" in name:
                provider, _, setting = name.partition(":")
                self._generations.set(snapshot.ticket, provider, setting, value := " ".join(typed))
                return [plain(f"{name} is now {value or 'empty'}.")]
        raise InputError(USAGE)

    def _show(self, snapshot: GenerationSnapshot) -> list[RenderableType]:
        shown: list[RenderableType] = [
            summary(snapshot, screen_feed.tools(self._conversation), with_settings=True)
        ]
        room, left_out = MAX_SHOWN, 0
        for part in snapshot.contributions:
            view = []
            for block, what in blocks(part):
                if room > 0:
                    view.append(what)
                else:
                    left_out += 1
                room -= len(block.model_dump_json()) if block else 0
            if view:
                shown.append(quoted(part.provider, Group(*view)))
        if left_out:
            shown.append(plain(f"… {counted(left_out, 'more block')}", "dim"))
        return [*shown, plain(f"To act, {USAGE}", "dim")]

    def _trust(self, named: list[str]) -> list[RenderableType]:
        folder = screen_feed.folder(self._conversation)
        name = safe(Path(folder).name)
        if self._warned and named and named == name.split():
            self._warned = False
            self._generations.trust(True)
            return [plain(f"Generations may now run on the host in {folder}.", "yellow")]
        self._warned = True
        warning = (
            "The agent's code would then run outside the sandbox, with all your rights: your"
            " files, your keys and the network. That holds for every later generation in this"
            " folder. Withdrawing it undoes nothing that they have done."
        )
        return [
            plain(f"Trust generations on the host in {folder}?", "bold yellow"),
            plain(warning, "yellow"),
            plain(f"To confirm, type: /harness trust {name}", "cyan"),
        ]


def settings(snapshot: GenerationSnapshot) -> dict[str, Value]:
    return {
        f"{part.provider}:{name}": value
        for part in snapshot.contributions
        for name, value in part.settings.items()
    }


def format_value(value: Value) -> str:
    """Formats a setting's value as the owner would type it."""
    return value if isinstance(value, str) else json.dumps(value)


def summary(
    snapshot: GenerationSnapshot, tools: list[str], *, with_settings: bool = False
) -> Table:
    rows = Table.grid(padding=(0, 2), expand=True)
    rows.add_column(style="dim", width=9, no_wrap=True)
    rows.add_column(ratio=1)
    for title, one in (
        ("active", snapshot.active),
        ("previous", snapshot.previous),
        ("pending", snapshot.pending),
    ):
        rows.add_row(title, one_line(f"{short(one.version)} {one.label}" if one else "none"))
    if snapshot.error:
        rows.add_row("failed", plain(" ".join(snapshot.error[:300].split()), "red"))
    rows.add_row("host", plain("trusted", "bold yellow") if snapshot.trusted else "not trusted")
    rows.add_row("tools", plain(", ".join(tools) or "none of its own"))
    for part in snapshot.contributions:
        drives = "drives" if part.drives else ""
        roles = ("on the host" if part.on_host else "sandboxed", drives, part.error)
        rows.add_row("provider", one_line(f"{part.provider}: {', '.join(filter(None, roles))}"))
        for name, value in part.settings.items() if with_settings else ():
            rows.add_row("setting", one_line(f"{part.provider}:{name} = {format_value(value)}"))
    return rows


def quoted(source: str, what: RenderableType) -> RenderableType:
    """Frames a generation's output and names its source, so it cannot pass for regraft's."""
    body = plain(what) if isinstance(what, str) else what
    title = plain(f"generation: {source}")
    return Panel(body, box.ROUNDED, title=title, title_align="left", border_style="blue")


def blocks(part: Contribution) -> Iterator[tuple[Block | None, RenderableType]]:
    """Yields each block of a provider's view with its rendering, after any error."""
    if part.error:
        yield None, one_line(f"{part.provider} has no view: {part.error}", "red")
    for block in part.blocks:
        yield block, _block(part.provider, block)


def _block(provider: str, block: Block) -> RenderableType:
    match block:
        case declarations.TextBlock():
            return Markdown(block.text) if block.kind == "markdown" else plain(block.text)
        case declarations.ProgressBlock():
            done = round(block.value * BAR_WIDTH)
            line = Text(no_wrap=True, overflow="ellipsis").append("━" * done, "green")
            line.append("─" * (BAR_WIDTH - done), "dim").append(f" {block.value:4.0%} ")
            return line.append_text(one_line(block.label))
        case declarations.ActionBlock():
            line = one_line("").append(f"/{provider}:{block.command}", "cyan underline")
            return line.append(" ").append_text(one_line(block.label))
        case declarations.TableBlock():
            grid = Table(box=None, show_header=bool(block.columns), pad_edge=False)
            for column in block.columns:
                grid.add_column(one_line(str(column)))
            for row in block.rows[:MAX_ROWS]:
                grid.add_row(*(one_line(str(cell)) for cell in row))
            more = len(block.rows) - MAX_ROWS
            return Group(grid, Text(f"… {counted(more, 'more row')}", "dim")) if more > 0 else grid
