"""Users', models' and tools' text, made fit for a terminal."""

import re

from rich.text import Text

# Controls, and the marks that reorder text on the screen.
_UNSAFE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_DIFF_STYLES = {"+": "green", "-": "red", "@": "cyan"}


def safe(text: str) -> str:
    return _UNSAFE.sub(lambda found: ascii(found[0])[1:-1], text.replace("\r\n", "\n"))


def plain(text: str, style: str = "") -> Text:
    return Text(safe(text), style)


def one_line(text: str, style: str = "") -> Text:
    return Text(safe(" ".join(text[:1000].split())), style, no_wrap=True, overflow="ellipsis")


def diff_lines(diff: str) -> list[Text]:
    return [
        plain(line.removesuffix("\r"), _DIFF_STYLES.get(line[:1], ""))
        for line in diff.removesuffix("\n").split("\n")
    ]
