"""Finds the lessons that a message states outright."""

import re

_LABEL = re.compile(r"reusable[^\S\n]+lesson", re.IGNORECASE)
# At the start of a line, after any bullet, number or emoji; or as a sentence of its own.
_STATED = re.compile(
    r"""(?:^(?:[^\w`"'“‘\n]|\d{1,3}[.)]|\[[ x]\]){0,24}?|(?<=[.!?。])\s)(?P<open>[*_]{0,3})"""  # noqa: RUF001
    r"reusable\s+lesson(?P<shut>[*_]{0,3})\s?(?:[:\uff1a\u2013\u2014]|\s-+\s|$)(?P<rest>.*)",
    re.IGNORECASE,
)
_NONE = re.compile(r"\W*(none|n/?a|nothing|no)?( (here|this time|today))?\W*|<.*>", re.IGNORECASE)
_BULLET = re.compile(r"^\s*(?:[-*+•>]|\d+[.)])\s+")
_COLOUR = re.compile(r"\x1b\[[\d;]*m")  # in text that was piped from another program
WRAPPED = 60  # a shorter line was not broken for its width


def stated(message: str) -> list[str]:
    if not _LABEL.search(message):
        return []
    lines = _prose(_COLOUR.sub("", message))
    found = (
        _lesson(match, lines, at + 1)
        for at, line in enumerate(lines)
        if (match := _STATED.search(line.strip()))
    )
    return list(
        dict.fromkeys(text for text in found if len(text) > 40 or not _NONE.fullmatch(text))
    )


def _prose(message: str) -> list[str]:
    """Its lines, with a bare fence in place of each line of fenced code."""
    from markdown_it import MarkdownIt

    lines = re.split(r"\r\n?|\n", message)
    for token in MarkdownIt().disable(["inline", "html_block", "code"]).parse(message):
        if token.type == "fence" and token.map:
            first, after = token.map
            lines[first:after] = ["```"] * (after - first)
    return lines


def _lesson(match: re.Match[str], lines: list[str], at: int) -> str:
    text, mark = match["rest"].strip(), "" if match["shut"] else match["open"]
    text = (text.removeprefix(mark) if text.startswith(mark) else text.replace(mark, "", 1)).strip()
    if not text:  # the label is a heading
        at = next((n for n in range(at, len(lines)) if lines[n].strip()), len(lines)) + 1
        text = _BULLET.sub("", "".join(lines[at - 1 : at])).strip()
        if _LABEL.search(text):
            return ""
    while at < len(lines) and _goes_on(lines[at - 1].rstrip(), lines[at].strip()):
        text, at = f"{text} {lines[at].strip()}", at + 1
    return " ".join(re.sub(r"^(\*{1,3}|_{1,2})([^*_]+)\1$", r"\2", text).split())


def _goes_on(line: str, following: str) -> bool:
    is_open = len(line) >= WRAPPED and line[-1] not in ".!?"
    return is_open and following[:1].islower() and not _LABEL.search(following)
