"""Makes text from users, models and tools safe for a terminal."""

from rich.text import Text

from regraft.wording import safe

_DIFF_STYLES = {"+": "green", "-": "red", "@": "cyan"}


def plain(text: str, style: str = "") -> Text:
    return Text(safe(text), style)


def one_line(text: str, style: str = "") -> Text:
    return Text(safe(" ".join(text[:1000].split())), style, no_wrap=True, overflow="ellipsis")


def diff_lines(diff: str) -> list[Text]:
    return [
        plain(line.removesuffix("\r"), _DIFF_STYLES.get(line[:1], ""))
        for line in diff.removesuffix("\n").split("\n")
    ]
