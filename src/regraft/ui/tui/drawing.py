"""Renders untrusted text for the screen, as lines with no links, markup or control codes."""

from rich.console import Console, RenderableType
from rich.segment import Segment
from rich.theme import Theme
from textual.content import Content
from textual.style import Style

from regraft.wording import safe

_STYLES = {"code": "cyan", "code_block": "none", "block_quote": "dim", "link": "none"}
_STYLES |= {"link_url": "underline", "table.border": "dim", "table.header": "bold"}
_STYLES |= {f"h{n}": "bold" for n in range(1, 7)} | {"h1": "bold underline"}
_THEME = Theme({f"markdown.{name}": style for name, style in _STYLES.items()})


def draw(what: RenderableType, width: int) -> list[Content]:
    """Renders to a list of lines."""
    console = Console(width=max(width, 8), height=25, markup=False, emoji=False, theme=_THEME)
    return [_line(segments) for segments in console.render_lines(what, pad=False)]


def drawn(what: RenderableType, width: int) -> Content:
    """Renders to one block."""
    return Content("\n").join(draw(what, width))


def _line(segments: list[Segment]) -> Content:
    # Made safe once more, since Markdown's entities have been decoded by now.
    parts = (
        (safe(text), Style.from_rich_style(style.clear_meta_and_links()) if style else "")
        for text, style, _ in Segment.simplify(segments)
    )
    return Content.assemble(*parts).rstrip()
