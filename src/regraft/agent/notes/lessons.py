"""Finds the lessons that a message states outright, as in "Reusable lesson: use tabs"."""

import re
from collections.abc import Iterator
from itertools import takewhile

_NAME = r"re-?use?able[^\S\n]+lessons?"
_LABEL = re.compile(_NAME, re.IGNORECASE)
_STATED = re.compile(
    # At the start of a line, after any bullet, number or emoji; or of a sentence or clause.
    r"""(?:^(?:[^\w`"'\u201c\u2018]|\d{1,3}[.)]|\[[ x]\]){0,24}?"""
    r"""|(?<=[.!?,;:\u2013\u2014-])[*_"')\u201d]{0,3}\s{1,8}|(?<=[\u3002\u2014])|\s(?=\())"""
    r"(?P<bracket>\()?(?:(?:here(?:['\u2019]s| is) )?(?:a|one|another) )?"
    rf"(?P<open>[*_]{{0,3}}){_NAME}(?: (?:learn(?:ed|t)|for next time|#?\d+|\([\w ]{{1,30}}\)))?"
    r"(?P<shut>[*_]{0,3})\s?(?:[:\uff1a\u2013\u2014]|\s-+\s|$)",
    re.IGNORECASE,
)
_NONE = re.compile(
    r"\W*(none|n/?a|nothing|no)?( (here|today|(for |from |in )?this \w+))?\W*|<.*>", re.IGNORECASE
)
_BULLET = re.compile(r"^\s*(?:[-*+•>]|\d+[.)])\s+")
_DANGLING = re.compile(r"(?:,|\b(?:an?|the|and|or|to|of|in|for|with|before|after))$")
_COLOUR = re.compile(r"\x1b\[[\d;]*m")  # in text that was piped from another program
WRAPPED = 60  # characters; a shorter line was not wrapped
MAX_LINES = 200  # of one lesson, or one list of them


def stated(message: str) -> list[str]:
    """Returns each distinct lesson in a message. Fenced code is skipped."""
    if not _LABEL.search(message):
        return []
    lines, found = _prose(_COLOUR.sub("", message)), list[str]()
    for at, line in enumerate(lines):
        labels = list(_STATED.finditer(line)) if _LABEL.search(line) else []
        for label, following in zip(labels, [*labels[1:], None], strict=False):
            text = _unmarked(label, line[label.end() : following and following.start()].strip())
            below = [] if following else lines[at + 1 : at + MAX_LINES]
            found += [_with_continuation(text, line, below)] if text else _under_heading(below)
    found = [" ".join(re.sub(r"^(\*{1,3}|_{1,2})([^*_]+)\1$", r"\2", t).split()) for t in found]
    return list(dict.fromkeys(t for t in found if len(t) > 40 or not _NONE.fullmatch(t)))


def _prose(message: str) -> list[str]:
    """Returns the message's lines, with a bare fence in place of each line of fenced code."""
    from markdown_it import MarkdownIt

    lines = [line.strip() for line in re.split(r"\r\n?|\n", message)]
    for token in MarkdownIt().disable(["inline", "html_block", "code"]).parse(message):
        if token.type == "fence" and token.map:
            first, after = token.map
            lines[first:after] = ["```"] * (after - first)
    return lines


def _unmarked(label: re.Match[str], text: str) -> str:
    """Strips from `text` the end of any emphasis or bracket that opened before the label."""
    mark = "" if label["shut"] else label["open"]
    text = text.removeprefix(mark) if text.startswith(mark) else text.replace(mark, "", 1)
    return (text.rsplit(")", 1)[0] if label["bracket"] else text).strip()


def _under_heading(below: list[str]) -> Iterator[str]:
    """Yields the next paragraph's first line, or each item of the next list."""
    first = next((at for at, line in enumerate(below) if line), len(below))
    block = list(takewhile(lambda line: line and not _LABEL.search(line), below[first:]))
    for at, line in enumerate(block):
        if _BULLET.match(line) if at else not line.startswith("#"):
            yield _with_continuation(_BULLET.sub("", line), line, block[at + 1 :])
        if line.endswith(":") or not _BULLET.match(block[0]):
            return


def _with_continuation(text: str, line: str, below: list[str]) -> str:
    """Returns `text` with its wrapped continuation, or with the list that it introduces."""
    below = list(takewhile(lambda line: not _LABEL.search(line), below))
    if text.endswith(":"):
        items = takewhile(_BULLET.match, filter(None, below))
        return f"{text} {'; '.join(_BULLET.sub('', item) for item in items)}"
    for following in below:
        is_wrapped = len(line) >= WRAPPED and line[-1] not in ".!?" and following[:1].islower()
        if not (is_wrapped or (_DANGLING.search(line[-8:]) and following[:1].isalpha())):
            break
        text, line = f"{text} {following}", following
    return text
