"""Renders Markdown as plain styled text: no HTML, no live links, and a bounded cost."""

import re
from typing import ClassVar

from markdown_it import MarkdownIt
from rich import markdown
from rich.console import Console, ConsoleOptions, RenderResult
from rich.syntax import Syntax
from rich.table import Table
from rich.text import Text

from regraft.wording import safe

# A reply is drawn in pieces, so that a new word costs one piece and not the whole.
PIECE, LONGEST_PIECE = 1000, 6000
MAX_TOKENS = 3000  # a few thousand characters can spell a table of 65,000 cells
# A slow pattern in a lexer would block every thread, so only widely used lexers are allowed.
HIGHLIGHTED = re.compile(
    "py|python|sh|bash|shell|js|javascript|ts|typescript|json|toml|yaml|diff|go|rust|c|sql|css"
)
LONGEST_HIGHLIGHTED_LINE = 300
_FENCE = re.compile(r" *(`{3,20}(?=[^`]*$)|~{3,20})(.{0,20})")
_PARSER = MarkdownIt("commonmark", {"html": False}).enable(["strikethrough", "table"])
_PARSER.disable("reference")  # a definition is not shown, and each use would repeat its address


class _Code(markdown.CodeBlock):
    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        code = self.text.plain.rstrip()
        tame = max(map(len, code.split("\n"))) <= LONGEST_HIGHLIGHTED_LINE
        lexer = self.lexer_name if tame and HIGHLIGHTED.fullmatch(self.lexer_name) else "text"
        yield Syntax(code, lexer, theme="ansi_dark", word_wrap=True, padding=(0, 0, 0, 2))


class _Heading(markdown.Heading):
    LEVEL_ALIGN: ClassVar = {}


class _Table(markdown.TableElement):
    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        for table in super().__rich_console__(console, options):
            assert isinstance(table, Table)
            table.show_edge = False
            for column in table.columns:
                column.overflow = "fold"
            yield table


class _Document(markdown.Markdown):
    elements: ClassVar = markdown.Markdown.elements | {
        "fence": _Code,
        "code_block": _Code,
        "heading_open": _Heading,
        "table_open": _Table,
    }


class Markdown:
    """Markdown that is parsed only when it is drawn, which most of a very long reply never is."""

    def __init__(self, text: str) -> None:
        self._text = text

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        text, document = safe(self._text), _Document("", hyperlinks=False)
        document.parsed = _PARSER.parse(text)
        inline = [child for token in document.parsed for child in token.children or ()]
        for token in inline:
            if token.type == "softbreak":  # models mean their line breaks
                token.type = "hardbreak"
        yield document if len(document.parsed) + len(inline) <= MAX_TOKENS else Text(text)


def split(text: str) -> tuple[str, str]:
    """Splits off a first piece that later text cannot change. Returns (piece, rest)."""
    fence, language, at, after_gap = "", "", 0, False
    for line in text[:LONGEST_PIECE].split("\n")[:-1]:
        if at >= PIECE and after_gap and not fence and line[:1].strip():
            return text[:at], text[at:]
        if found := _FENCE.match(line):
            if not fence:
                fence, language = found[1], found[2]
            elif found[1].startswith(fence) and not found[2].strip():
                fence = ""
        at, after_gap = at + len(line) + 1, not line.strip()
    if len(text) <= LONGEST_PIECE:
        return text, ""
    at = at if at >= PIECE else LONGEST_PIECE
    return text[:at], (fence and f"{fence}{language}\n") + text[at:]
